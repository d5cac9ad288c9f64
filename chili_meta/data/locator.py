"""Resolves the path or address in a table cell to a photo file."""

import contextlib
import filecmp
import os
import posixpath
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from chili_meta.data.cells import repair_mojibake
from chili_meta.data.listing import list_photos
from chili_meta.data.names import INVISIBLE, name_key, part_named
from chili_meta.data.references import is_address, list_address_paths
from chili_meta.errors import UserError

ABSOLUTE_PATH = re.compile(r"/|[a-z]+:/")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before each name.
MAX_NARROWED = 100
MAX_PADDED_DIGITS = 12


def list_tails(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `a/b/c`."""
    names = path.split("/")
    return ["/".join(names[start:]) for start in range(len(names))]


def with_slashes(reference: str) -> str:
    return INVISIBLE.sub("", reference).replace("\\", "/")


class Locator:
    """Results are relative to `root`, except for some photos outside it, which are absolute."""

    def __init__(self, root: Path, photos: list[PurePosixPath] | None = None) -> None:
        """Without `photos`, `root` is listed only once a path is not found as it is written."""
        self.root = root
        self._absolute_root = root.absolute()
        self._provided_photos = photos
        self._search_directories: dict[tuple[PurePosixPath, str], list[Path]] = {}

    @cached_property
    def photos(self) -> list[PurePosixPath]:
        if self._provided_photos is not None:
            return self._provided_photos
        with contextlib.suppress(UserError, OSError):  # A table can be in any directory, such as the home directory.
            return list_photos(self.root).photos
        return []

    @cached_property
    def _directories(self) -> set[PurePosixPath]:
        parents = {photo.parent for photo in self.photos}
        return {directory for parent in parents for directory in (parent, *parent.parents)}

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for photo in map(str, self.photos):
            index[name_key(photo)].append(photo)
        return dict(index)

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for path_key, photos in self._by_path.items():
            for spelling in {path_key, posixpath.splitext(path_key)[0]}:
                for tail in list_tails(spelling):
                    index[tail] += photos
        return dict(index)

    def join_path(self, reference: str, table: PurePosixPath) -> str:
        """Return `reference`, which is relative to `table`'s directory, as a path relative to the root."""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(table), with_slashes(reference)))
        if not path.startswith("..") and not ABSOLUTE_PATH.match(path.lower()):
            return path
        # Windows's own relpath refuses a path on another drive.
        return posixpath.relpath((self._absolute_root / path).as_posix(), self._absolute_root.as_posix())

    def find_matches(self, reference: str, table: PurePosixPath, label: str = "") -> list[str]:
        """Return one photo, or none, or all that fit equally well. Letter case and Unicode form are ignored."""
        if is_address(reference):
            return self._match_address(reference, table)
        if matches := self._match_path(reference, table, label):
            return matches
        # KoboToolbox replaces the spaces in the name of an uploaded file.
        for spelling in (repair_mojibake(reference), reference.replace(" ", "_")):
            if spelling != reference and (matches := self._match_path(spelling, table, label)):
                return matches
        return self._match_unpadded_number(reference, table)

    def _match_path(self, reference: str, table: PurePosixPath, label: str) -> list[str]:
        path = self.join_path(reference, table)
        if self._provided_photos is not None and len(exact := self._by_path.get(name_key(path), [])) == 1:
            return exact
        if os.path.isfile(os.path.join(self.root, path)):  # noqa: PTH113, PTH118  Unlike Path, it accepts any text.
            return [path]
        if len(exact := self._by_path.get(name_key(path), [])) == 1:
            return exact
        path_key = name_key(posixpath.normpath(with_slashes(reference)))
        if matches := self._by_tail.get(f"{name_key(label)}/{path_key}") or self._by_tail.get(path_key):
            return self._narrow(matches, table)
        moved = self._narrow(self._match_moved(unquote(path_key), table, bool(ABSOLUTE_PATH.match(path_key))), table)
        if not (external := self._find_external(reference, table)):
            return moved
        # A data set that was copied uses its own copy of each photo.
        is_copy = len(moved) == 1 and filecmp.cmp(self.root / moved[0], self.root / external, shallow=False)
        return moved if is_copy else [external]

    def _find_external(self, reference: str, table: PurePosixPath) -> str | None:
        """Resolve a path that starts in the working directory or above the table, as `diagnose` writes them."""
        directory, name = posixpath.split(os.path.expanduser(with_slashes(reference)))  # noqa: PTH111
        if (table, directory) not in self._search_directories:
            table_directory = self._absolute_root / table.parent
            starts = [table_directory, Path.cwd(), *table_directory.parents]
            candidates = dict.fromkeys(Path(os.path.normpath(start / directory)) for start in starts)
            self._search_directories[table, directory] = list(filter(os.path.isdir, candidates))
        path = next(
            filter(os.path.isfile, (start / name for start in self._search_directories[table, directory])), None
        )
        if path is None:
            return None
        return (path.relative_to(self._absolute_root) if path.is_relative_to(self._absolute_root) else path).as_posix()

    def _match_address(self, address: str, table: PurePosixPath) -> list[str]:
        if address.startswith("file://"):
            return self._match_path(unquote(address.removeprefix("file://")), table, "")
        for path in list_address_paths(address):
            if matches := self._match_moved(name_key(with_slashes(path)), table, is_absolute=True):
                return self._narrow(matches, table)
        return []

    def _match_moved(self, path_key: str, table: PurePosixPath, is_absolute: bool) -> list[str]:
        """Match a path whose leading directories do not exist here."""
        tails, directory_key = list_tails(path_key), name_key(posixpath.dirname(table))
        for tail in tails:
            if matches := self._by_path.get(posixpath.join(directory_key, tail)) or self._by_path.get(tail):
                return matches
        if not is_absolute:
            return []
        tails.append(UPLOAD_PREFIX.sub("", tails[-1]))
        return next((self._by_tail[tail] for tail in tails if tail in self._by_tail), [])

    def _match_unpadded_number(self, reference: str, table: PurePosixPath) -> list[str]:
        """Match `7` to `007.jpg`: a spreadsheet removes the leading zeros of a name without a suffix."""
        if not reference.isdecimal():
            return []
        padded_names = (reference.zfill(width) for width in range(len(reference) + 1, MAX_PADDED_DIGITS + 1))
        return self._narrow([photo for name in padded_names for photo in self._by_tail.get(name, [])], table)

    def _narrow(self, matches: list[str], table: PurePosixPath) -> list[str]:
        """Keep the matches that are in `table`'s directory, and in the split that its name gives."""
        if len(matches) > MAX_NARROWED:
            return matches
        if (directory := posixpath.dirname(table)) and table.parent in self._directories:
            matches = [photo for photo in matches if photo.startswith(f"{directory}/")]
        if len(matches) < 2 or not (part := part_named(table.stem)):
            return matches
        return [photo for photo in matches if part in map(part_named, photo.split("/")[:-1])] or matches
