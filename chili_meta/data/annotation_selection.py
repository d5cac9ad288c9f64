"""Decides whether annotation files give a directory's labels, rather than its tables or subdirectories."""

from chili_meta.data.annotations import AnnotatedPhotos, read_annotations
from chili_meta.data.folders import from_folders
from chili_meta.data.layout import LAYOUT_FILE, stated_layout
from chili_meta.data.listing import Listing, describe_unused_annotations
from chili_meta.data.locator import Locator
from chili_meta.data.manifest import Manifest
from chili_meta.data.names import means_no_label, name_key
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.vocabulary import has_class_name, is_disease
from chili_meta.errors import UserError, some


def select_annotations(
    listing: Listing, manifests: list[Manifest], options: ReadOptions
) -> tuple[list[Manifest], list[str]]:
    """Return the manifest of the annotation files if they are the source of the labels, and notes on unused ones."""
    files = listing.annotations
    if not files or not listing.photos:
        return [], describe_unused_annotations(files, "their photos are missing")
    if tables := [manifest.file for manifest in manifests if manifest.has_labels]:
        return [], describe_unused_annotations(files, f"{some(tables)} gives the labels")
    if stated_layout(listing.root):
        return [], describe_unused_annotations(files, f"{LAYOUT_FILE} makes the directories the classes")
    annotated = read_annotations(files, Locator(listing.root, listing.photos), options)
    if annotated and (reason := get_reason_to_prefer_directories(annotated, listing, options)):
        return [], describe_unused_annotations(files, reason)
    unread_files = sorted(set(files) - set(annotated.files if annotated else []))
    notes = describe_unused_annotations(unread_files, "they give these photos no class in a format that can be read")
    return [annotated.manifest] if annotated else [], notes


def get_reason_to_prefer_directories(annotated: AnnotatedPhotos, listing: Listing, options: ReadOptions) -> str:
    """Return why the annotations are not the classes of the photos, as boxes around leaves are not, or else ""."""
    try:
        directory_labels = set(from_folders(listing, options.known_classes)[0].label)
    except UserError:
        return ""
    rows = annotated.manifest.rows
    classes = {name_key(label) for label in rows.label if label and not means_no_label(label)}
    if not annotated.has_tags and has_class_name(directory_labels, options.known_classes):
        return "they label regions, and the directories name the classes"
    if len(classes) < 2 and not any(map(is_disease, classes)):
        return "they do not sort the photos into classes"
    return ""
