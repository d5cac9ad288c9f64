"""Recognises the thumbnails and interface graphics that messengers and galleries export next to photos."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePath

from PIL import Image

from chili_meta.data.photos import FORMATS

THUMBNAIL_WORD = r"(?:thumb(?:nail)?|preview)"
# Each pattern captures the stem of the original. Telegram numbers equal names as "NAME_thumb (1)".
THUMBNAIL_STEMS = (
    re.compile(rf"(.+)[-_. ]{THUMBNAIL_WORD}( ?\(\d+\))?"),
    re.compile(rf"(?:{THUMBNAIL_WORD}|tn|th)[-_. ](.+)"),
    re.compile(r"(.+)-\d{2,3}x\d{2,3}"),
)
THUMBNAIL_DIRECTORY = re.compile(rf"_?{THUMBNAIL_WORD}s?")
ATTACHMENT_PREVIEW = re.compile(r".+\.(mp4|mov|webm|tgs|gif|pdf)_thumb( ?\(\d+\))?")
# The directories without photos in a Telegram export, by the file that identifies the export's format.
TELEGRAM_ASSETS = {
    "messages.html": {"images", "stickers", "profile_pictures"},
    "result.json": {"stickers", "profile_pictures"},
}


def find_thumbnails[P: PurePath](root: Path, pictures: Collection[P]) -> set[P]:
    """Return the `pictures` that preview a video or a document, or that are named after a larger one of them."""
    candidates = {picture: stems for picture in pictures if (stems := list_original_stems(picture))}
    if not candidates:
        return set()
    by_name = defaultdict(list)
    for picture in pictures:
        for name in (picture.stem, picture.name):
            by_name[name.lower()].append(picture)

    def is_thumbnail(picture: P) -> bool:
        scope = picture.parent.parent if is_in_thumbnail_directory(picture) else picture.parent
        originals = [
            original
            for stem in candidates[picture]
            for original in by_name[stem]
            if original.parent == scope or (scope != picture.parent and original.is_relative_to(scope))
        ]
        return any(count_pixels(root / original) > count_pixels(root / picture) for original in originals)

    return {picture for picture in candidates if ATTACHMENT_PREVIEW.fullmatch(picture.stem) or is_thumbnail(picture)}


def is_in_thumbnail_directory(picture: PurePath) -> bool:
    return bool(THUMBNAIL_DIRECTORY.fullmatch(picture.parent.name.lower()))


def list_original_stems(picture: PurePath) -> list[str]:
    """Return the lower-case stems that the original of `picture` can have, if it is named like a thumbnail."""
    stem = picture.stem.lower()
    matches = filter(None, (pattern.fullmatch(stem) for pattern in THUMBNAIL_STEMS))
    stems = ["".join(match.groups("")) for match in matches]
    return [*stems, stem] if is_in_thumbnail_directory(picture) else stems


def count_pixels(path: Path) -> int:
    try:
        with Image.open(path, formats=FORMATS) as image:
            return image.width * image.height
    except Exception:  # Each decoder fails on corrupt data in its own way.
        return 0


def find_chat_assets[P: PurePath](pictures: Collection[P], other_files: Collection[P]) -> set[P]:
    """Return the icons, stickers and profile pictures of each Telegram export."""
    directories = {file.parent / name for file in other_files for name in TELEGRAM_ASSETS.get(file.name, ())}
    return {picture for picture in pictures if picture.parent in directories} if directories else set()
