"""A command's set of files in a folder that may also hold the user's own."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3

from chili_meta.errors import some
from chili_meta.output.files import read_json, require_known_format, sole_writer, write_json
from chili_meta.output.overwrite import back_up_file_set, find_available_path

FORMAT_VERSION = 1
RECORD = ".chili-meta-files.json"
SCRATCH = ".chili-meta-unfinished"

Digests = dict[str, str]  # Of files, by their paths in the folder.


def read_record(folder: Path) -> dict[str, Digests]:
    """The files that each command last wrote in the folder."""
    if (record := read_json(folder / RECORD, "format_version", "commands")) is None:
        return {}
    require_known_format(folder / RECORD, record["format_version"], FORMAT_VERSION)
    return record["commands"]


def digest_of(path: Path) -> str:
    return blake3(path.read_bytes()).hexdigest()


class OutputFolder:
    """The new files are written apart, and take the place of the command's last set only once all are complete."""

    def __init__(
        self,
        folder: Path,
        command: str,
        recognise: Callable[[Path], Iterable[Path]],
        keep_earlier: bool = False,
    ) -> None:
        """`recognise` finds the command's files in a folder that has no record of them."""
        self.folder, self.command, self.recognise, self.keep_earlier = folder, command, recognise, keep_earlier
        self.paths: dict[str, Path] = {}  # Where each new file ended up.
        self.notes: list[str] = []

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields the folder to write the new files in."""
        scratch = self.folder / SCRATCH
        with sole_writer(self.folder):
            shutil.rmtree(scratch, ignore_errors=True)  # That of a killed command.
            scratch.mkdir()
            try:
                yield scratch
                self._take_over(scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _take_over(self, scratch: Path) -> None:
        record = read_record(self.folder)
        replaced, kept = self._last_set(record.get(self.command))
        new = {file.relative_to(scratch).as_posix(): file for file in sorted(scratch.rglob("*")) if file.is_file()}
        leaving = {*replaced, *kept}
        for name in new:
            self.paths[name] = find_available_path(self.folder / name, leaving.__contains__, set(self.paths.values()))
        written = {self._name(self.paths[name]): digest_of(file) for name, file in new.items()}
        # Written before anything moves, since a full disk could refuse it. What follows needs no room.
        write_json(scratch / RECORD, {"format_version": FORMAT_VERSION, "commands": record | {self.command: written}})

        if kept:
            self.notes.append(f"The earlier files are kept in {back_up_file_set(self.folder, kept)}.")
        for path in replaced:
            path.unlink()
        (scratch / RECORD).replace(self.folder / RECORD)
        for name, file in new.items():
            self.paths[name].parent.mkdir(exist_ok=True)
            file.replace(self.paths[name])
        self._remove_emptied({path.parent for path in leaving})
        if taken := [
            f"{name} (the new one is {path.name})" for name, path in self.paths.items() if self._name(path) != name
        ]:
            self.notes.append(f"These files in {self.folder} are yours, and stay as they are: {some(taken)}.")

    def _last_set(self, digests: Digests | None) -> tuple[list[Path], list[Path]]:
        """Its files to delete, and those to keep apart. One that the user has edited is never deleted."""
        if digests is None:
            return [], list(self.recognise(self.folder))
        paths = {self.folder / name: digest for name, digest in digests.items() if self._holds(name)}
        if self.keep_earlier:
            return [], list(paths)
        return [path for path, digest in paths.items() if digest_of(path) == digest], []

    def _holds(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and path.resolve().is_relative_to(self.folder.resolve())

    def _remove_emptied(self, folders: set[Path]) -> None:
        for folder in folders - {self.folder}:
            if not any(folder.iterdir()):
                folder.rmdir()

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()
