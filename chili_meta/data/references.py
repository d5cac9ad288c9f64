"""Parses the cells that refer to photos: paths, URLs, content URIs, link formulas and lists of them."""

import posixpath
import re
from urllib.parse import parse_qsl, unquote

from chili_meta.data.photos import OTHER_SUFFIXES, RAW_SUFFIXES, SUFFIXES

PHOTO_SUFFIX = "|".join(map(re.escape, sorted(SUFFIXES | RAW_SUFFIXES | OTHER_SUFFIXES)))
PHOTO_NAME = re.compile(f"({PHOTO_SUFFIX})$", re.IGNORECASE)
ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+://|/[^?]*\?\w+=", re.IGNORECASE)
LINK_FORMULA = re.compile(r'=(?:hyperlink|image)\(\s*"([^"]+)"', re.IGNORECASE)
LINK_IN_BRACKETS = re.compile(r" ?\(https?://[^)]*\)")  # Airtable exports an attachment as "NAME (URL)".
LIST_SEPARATOR = re.compile(rf"({PHOTO_SUFFIX})[\"']?[,;|\s]+", re.IGNORECASE)
NAME_PARAMETERS = {"id", "name", "file", "filename"}
SIZE_NAMES = {"original", "large", "medium", "small", "square"}  # iNaturalist's URLs end in PHOTO_ID/SIZE.jpg.


def is_address(cell: str) -> bool:
    return bool(ADDRESS.match(cell))


def is_photo_name(cell: str) -> bool:
    """Return whether `cell` is a file path with the suffix of a photo."""
    return bool(PHOTO_NAME.search(cell)) and not is_address(cell)


def split_references(cell: str) -> list[str]:
    """Return the paths or addresses in `cell`, without the syntax of a list or a link."""
    if formula := LINK_FORMULA.match(cell):
        return [formula[1]]
    text = LINK_IN_BRACKETS.sub("", cell)
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip("\"'")
    if not LIST_SEPARATOR.search(text):
        return [text]
    references = [part.strip("\"'") for part in LIST_SEPARATOR.sub("\\1\0", text).split("\0") if part]
    return references if all(map(PHOTO_NAME.search, references)) else [text]


def refers_to_photo(cell: str) -> bool:
    """Return whether `cell` holds a photo's name or any address."""
    return any(PHOTO_NAME.search(reference) or is_address(reference) for reference in split_references(cell))


def list_address_paths(address: str) -> list[str]:
    """Return the paths under which the file at `address` may have been saved, the most specific first."""
    location, _, query = address.partition("#")[0].partition("?")
    paths = [value for name, value in parse_qsl(query) if PHOTO_NAME.search(value) or name.lower() in NAME_PARAMETERS]
    path = unquote(location).replace(":", "/")  # Android's document ids have the form VOLUME:PATH.
    paths.append(path)
    directory, name = posixpath.split(path)
    if posixpath.splitext(name)[0] in {*SIZE_NAMES, "view"}:  # Google Drive's URLs end in FILE_ID/view.
        paths.append(directory)
    return paths
