"""The overwrite policy: what a command does when the path that it writes to exists.

| The existing file                                        | What happens                                            |
| -------------------------------------------------------- | ------------------------------------------------------- |
| Ours, and the new file loses nothing of it               | It is replaced.                                         |
| Ours, with labels, answers or a run that would be lost   | It is backed up first: `back_up`, `back_up_file_set`.   |
| Not ours, at a path that the user named                  | The command refuses: `require_replaceable`.             |
| Not ours, at a path that the command chose               | The command uses a numbered path: `find_available_path`. |
"""

import itertools
import shutil
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from chili_meta.errors import UserError
from chili_meta.output.files import lock_file, mark_as_output, whole_file, write_bytes
from chili_meta.output.kinds import kind_of

BACKUP_DIRECTORY = "earlier"


def require_replaceable(path: Path, kind: str) -> None:
    """Raise a `UserError` if `path` exists and is not one of our files of that `kind`."""
    if path.exists() and (path.is_dir() or kind_of(path) != kind):
        raise UserError(f"{path} exists and is not {kind}, so it is not replaced. Name a new file, or delete it.")


def replace_file(
    path: Path, content: bytes, kind: str, needs_backup: Callable[[Path], bool] = lambda path: False
) -> Path | None:
    """Write `content`, a file of that `kind`, to `path`. Return the backup of the existing file if one was needed."""
    with lock_file(path):
        require_replaceable(path, kind)
        backup = back_up(path) if path.exists() and needs_backup(path) else None
        write_bytes(path, content)
    return backup


def find_available_path(
    path: Path, is_reusable: Callable[[Path], bool] = lambda path: False, reserved: Container[Path] = ()
) -> Path:
    """Return the first of table.csv, table-2.csv and so on that is not `reserved`, and is absent or `is_reusable`."""
    numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    candidates = (candidate for candidate in itertools.chain([path], numbered_paths) if candidate not in reserved)
    return next(candidate for candidate in candidates if not candidate.exists() or is_reusable(candidate))


def back_up(path: Path) -> Path:
    """Copy a file to NAME-earlier.SUFFIX, or rename a directory to NAME.earlier. Return that path.

    A file is copied so that `path` exists at every moment. The copy is atomic, so a backup is never truncated.
    """
    if path.is_dir():
        return path.rename(find_available_path(path.with_name(f"{path.name}.earlier")))
    backup = find_available_path(path.with_stem(f"{path.stem}-earlier"))
    with path.open("rb") as source, whole_file(backup, locked_path=path) as target:
        shutil.copyfileobj(source, target)
    return backup


def back_up_file_set(directory: Path, paths: Iterable[Path]) -> Path:
    """Move `paths`, which are in `directory`, to its next subdirectory earlier/NNN. Return that subdirectory."""
    numbers = [int(path.name) for path in directory.glob(f"{BACKUP_DIRECTORY}/*") if path.name.isdecimal()]
    backup = directory / BACKUP_DIRECTORY / f"{max(numbers, default=0) + 1:03}"
    targets = {path: backup / path.relative_to(directory) for path in paths}
    for target in targets.values():
        target.parent.mkdir(parents=True, exist_ok=True)
    mark_as_output(backup)
    for path, target in targets.items():
        path.replace(target)
    return backup
