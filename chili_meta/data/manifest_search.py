"""Finds the tables that list a directory's photos, whatever they are called."""

import re
from pathlib import PurePosixPath

from chili_meta.data.listing import Listing
from chili_meta.data.locator import Locator
from chili_meta.data.manifest import MANIFESTS, Manifest, read_manifest
from chili_meta.data.names import name_key
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.sheets import MAX_BYTES, TABLE_SUFFIXES, UnreadableTable
from chili_meta.errors import UserError, some

UNREAD_TABLE = re.compile(r"(manifest|metadata|labels?).*\.(xls[mb]?|ods|numbers|parquet)", re.IGNORECASE)
PHOTO_MENTION = re.compile(rb"\w\.(jpe?g|png|hei[cf]|tiff?|webp|bmp)\b", re.IGNORECASE)


def find_manifests(listing: Listing, options: ReadOptions) -> tuple[list[Manifest], list[str]]:
    """Return the manifests, and notes on the tables that are skipped."""
    require_one_readable_manifest(listing)
    # A competition's sample submission has made-up labels.
    files = [
        file
        for file in listing.others
        if file.suffix.lower() in TABLE_SUFFIXES and "submission" not in name_key(file.name)
    ]
    locator = Locator(listing.root, listing.photos)
    manifests, skipped_files, errors = [], [], []
    for file in files:
        try:
            manifest = read_manifest(file, locator, options, is_required=file.name.lower() in MANIFESTS)
        except UserError as error:
            if file.stem.lower().startswith("manifest"):
                raise
            is_plain_text = file.suffix.lower() == ".txt"
            if not isinstance(error, UnreadableTable) or (not is_plain_text and mentions_photos(listing, file)):
                errors.append(error)
            skipped_files.append(file)
            continue
        if manifest:
            manifests.append(manifest)
        elif mentions_photos(listing, file):
            skipped_files.append(file)
    # A manifest.csv with labels takes precedence, so a defect in another table does not matter.
    if errors and not any(manifest.by_name and manifest.has("label") for manifest in manifests):
        raise errors[0]
    if not skipped_files:
        return manifests, []
    return manifests, [f"These files are not used as tables of the photos: {some(skipped_files)}."]


def require_one_readable_manifest(listing: Listing) -> None:
    manifests = [file for file in listing.others if file.name.lower() in MANIFESTS]
    if len(manifests) > len({file.parent for file in manifests}):
        raise UserError(f"{listing.root} holds several manifests ({some(manifests)}). Keep one.")
    readable = {file.with_suffix("") for file in listing.others if file.suffix.lower() in TABLE_SUFFIXES}
    for file in listing.others:
        if UNREAD_TABLE.fullmatch(file.name) and file.with_suffix("") not in readable and not manifests:
            raise UserError(f"{listing.root / file} looks like a manifest. Save it as CSV UTF-8 or xlsx.")


def mentions_photos(listing: Listing, file: PurePosixPath) -> bool:
    with (listing.root / file).open("rb") as table:
        return bool(PHOTO_MENTION.search(table.read(MAX_BYTES // 1000).replace(b"\0", b"")))
