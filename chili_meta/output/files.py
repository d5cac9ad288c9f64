"""Writes that leave the whole file or none."""

import contextlib
import json
import os
import shlex
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from blake3 import blake3
from filelock import FileLock, Timeout

from chili_meta.errors import UserError

PARTIAL = ".partial"
DIRECTORY_LOCK = ".chili-meta.lock"
OUTPUT_MARK = ".chili-meta-output"
# What a study's report needs to draw its own figures.
TSNE_DATA, GRAD_CAM_DATA = "figures/tsne.npz", "figures/grad_cam.npz"


def get_sidecar_prefix(path: Path) -> str:
    """Return the prefix of the hidden lock and partial files of `path`. Its length does not depend on the name."""
    return f".chili-meta-{blake3(os.fsencode(path.name)).hexdigest(4)}"


@contextlib.contextmanager
def whole_file(path: Path, durable: bool = True, locked_path: Path | None = None) -> Iterator[BinaryIO]:
    """A file to write, which takes the name `path` only once it is complete, and if `durable`, on disk.

    If the process is killed, the next `lock_file` on `locked_path`, which defaults to `path`, deletes the partial file.
    """
    partial = path.with_name(f"{get_sidecar_prefix(locked_path or path)}.{uuid.uuid4().hex}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Make room or choose another folder, then give the command again."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview, durable: bool = True) -> None:
    with whole_file(path, durable) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path, *keys: str) -> dict[str, Any] | None:
    """A file of ours; None if it is missing, or damaged so that it does not parse or lacks one of the `keys`."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return content if isinstance(content, dict) and content.keys() >= {*keys} else None


def require_known_format(path: Path, found: int, known: int) -> None:
    if found > known:
        raise UserError(f"{path} has format {found}, from a newer chili-meta. Upgrade to open it.")


def remaking(path: Path) -> str:
    """How to make a file of a run's folder again; "" for any other file."""
    config = path.with_name("config.yaml")
    if not (config.exists() and path.with_name(OUTPUT_MARK).exists() and path.stem == "model"):
        return ""
    command = "pretrain" if "pretrain" in path.parent.name.split("-")[:2] else "meta"
    return f"To make it again, give: chili-meta {command} --config {shlex.quote(str(config))}"


def write_arrays(path: Path, **arrays: Any) -> None:
    with whole_file(path) as file:
        np.savez_compressed(file, format_version=1, **arrays)


def mark_as_output(folder: Path) -> None:
    """So that its figures are never read as photos, should it lie in the user's data."""
    (folder / OUTPUT_MARK).touch()


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed writer left. The caller must be the folder's only writer."""
    for partial in folder.rglob(f".*{PARTIAL}"):
        partial.unlink()


def require_outside(out: Path, photos: Path) -> None:
    if out.resolve().is_relative_to(photos.resolve()):
        raise UserError(f"OUT (--out) {out} is inside {photos}, which chili-meta never changes. Choose one outside it.")


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Creates the folder, and waits until no other process is writing to it."""
    with hold_lock(folder / DIRECTORY_LOCK, folder):
        yield


@contextlib.contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Exclude other writers of `path`, and delete the partial files that a killed writer left. It is reentrant."""
    prefix = get_sidecar_prefix(path)
    with hold_lock(path.with_name(f"{prefix}.lock"), path):
        for partial in path.parent.glob(f"{prefix}.*{PARTIAL}"):
            partial.unlink()
        yield


@contextlib.contextmanager
def hold_lock(lock_path: Path, protected_path: Path) -> Iterator[None]:
    """Acquire the lock at `lock_path`. If another process holds it, print that and wait."""
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path.resolve(), is_singleton=True)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print(f"Another process is working on {protected_path}; waiting for it.", flush=True)
        held = lock.acquire()
    with held:
        yield
