"""Reads SUPPORT, the directory or table of labelled photos that `enroll` takes."""

from pathlib import Path, PurePosixPath

from chili_meta.data.annotations import PARSERS, read_annotations
from chili_meta.data.catalog import Catalog, keep_labelled, read_catalog
from chili_meta.data.collection import Collection, collect
from chili_meta.data.labels import Accept, has_predictions
from chili_meta.data.locator import Locator
from chili_meta.data.manifest import Manifest, read_manifest
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.sheets import TABLE_SUFFIXES, read_sheets
from chili_meta.errors import UserError, some
from chili_meta.model.support import MAX_PHOTOS
from chili_meta.output.kinds import kind_of


def read_support(path: Path, size: int, skip_bad: bool, accept: Accept, known_classes: list[str]) -> Collection:
    catalog = read_support_catalog(path, ReadOptions(for_enrolling=True, known_classes=known_classes, accept=accept))
    return collect(path if path.is_dir() else path.parent, catalog, size, skip_bad, MAX_PHOTOS)


def read_support_catalog(path: Path, options: ReadOptions) -> Catalog:
    """Return the labelled photos of a directory, a table or an annotation file."""
    if not path.exists():
        raise UserError(f"There is no folder or table {path}.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        return read_catalog(path, options)
    manifest = read_label_file(path, options)
    if not manifest.has_labels:
        raise UserError(manifest.missing_label_cause or describe_missing_labels(path, manifest))
    return keep_labelled(path, Catalog(manifest.rows.assign(listed_id=manifest.rows.plant_id != ""), manifest.notes))


def read_label_file(path: Path, options: ReadOptions) -> Manifest:
    file, locator = PurePosixPath(path.name), Locator(path.parent)
    if path.suffix.lower() in TABLE_SUFFIXES and (manifest := read_manifest(file, locator, options, is_required=True)):
        return manifest
    if path.suffix.lower() in PARSERS:
        if annotated := read_annotations([file], locator, options):
            return annotated.manifest
        raise UserError(
            f"{path} gives no photo in its directory a class, in a format that can be read. SUPPORT is a directory "
            "that holds the photos and their annotations, or a table."
        )
    raise UserError(f"{path} is {kind_of(path) or 'a file'}. SUPPORT is a folder of class folders, or a table.")


def describe_missing_labels(path: Path, manifest: Manifest) -> str:
    advice = "Type the right class in its label column"
    if any(map(has_predictions, read_sheets(path))):
        advice += ", or give --accept ok to take the model's sure answers as labels"
    elif not manifest.unused.empty:
        advice += f", or give the heading label to one of its columns {some(manifest.unused.columns, 8)}"
    return " ".join([f"No row of {path} has a label. {advice}.", *manifest.notes])
