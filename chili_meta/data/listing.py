"""The files in a user's folder: its photos, its tables, and what to say of the rest."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from blake3 import blake3

from chili_meta.data.photos import RAW_SUFFIXES, is_photo
from chili_meta.data.sheets import MAX_ROWS, TABLE_SUFFIXES
from chili_meta.data.thumbnails import find_chat_assets, find_thumbnails
from chili_meta.errors import UserError, some
from chili_meta.output.files import OUTPUT_MARK
from chili_meta.output.folder import RECORD, read_record

JUNK = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
ARCHIVES = {".zip", ".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz"}
DOCUMENTS = {".md", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".html", ".aae", ".py", ".css", ".js"}
ANNOTATION_SUFFIXES = {".xml", ".json", ".yaml", ".yml", ".names", ".xmp"}
YOLO_NAME_FILES = {"classes.txt", "_darknet.labels", "labelmap.txt"}
EDITABLE_OUTPUT = re.compile(r"(diagnoses|to_label|possible_classes)(-\d+)?\.csv")
NOTE_BYTES = 50_000  # A file without an extension that is smaller is no photo.


class Listing(NamedTuple):
    """Paths are relative to `root`."""

    root: Path
    photos: list[PurePosixPath]
    others: list[PurePosixPath]
    annotations: list[PurePosixPath]  # Files in the formats of labelling tools. They are not among `others`.
    notes: list[str]


def list_photos(root: Path) -> Listing:
    files = list_files(root)
    pictures = {file for file in files if is_photo(root / file)}
    others = [file for file in files if file not in pictures]
    archives = [file for file in others if file.suffix.lower() in ARCHIVES]
    if archives and not pictures:
        raise UserError(f"{root} holds archives and no photos. Unzip them first: {some(archives)}.")

    raws = {file for file in pictures if file.suffix.lower() in RAW_SUFFIXES}
    if raws:
        developed = {file.with_suffix("") for file in pictures - raws}
        raws = {file for file in raws if file.with_suffix("") in developed}
    thumbnails = find_thumbnails(root, pictures) | find_chat_assets(pictures, others)
    annotations = find_annotation_files(others, pictures)
    others = sorted(set(others) - set(annotations))
    passed_over = {
        "RAW files are passed over for the photos of the same names": sorted(raws),
        "Thumbnails and a chat export's own graphics are skipped": sorted(thumbnails),
        "Archives are not read, so unzip any that hold photos": archives,
        "These files are not photos or tables that can be read": [file for file in others if is_unknown(root / file)],
    }
    notes = [f"{reason}: {some(paths)}." for reason, paths in passed_over.items() if paths]
    return Listing(root, sorted(pictures - raws - thumbnails, key=lambda file: file.parts), others, annotations, notes)


def find_annotation_files(files: list[PurePosixPath], pictures: set[PurePosixPath]) -> list[PurePosixPath]:
    """Return the files with an annotation suffix, and the text files that are named after a picture, as in YOLO."""
    stems = {picture.stem for picture in pictures} if any(file.suffix == ".txt" for file in files) else set()
    return [
        file
        for file in files
        if file.suffix.lower() in ANNOTATION_SUFFIXES
        or file.name.lower() in YOLO_NAME_FILES
        or (file.suffix == ".txt" and file.stem in stems)
    ]


def describe_unused_annotations(files: list[PurePosixPath], reason: str) -> list[str]:
    return [f"These annotation or metadata files are not used, as {reason}: {some(files)}."] if files else []


def require_folder(root: Path) -> None:
    if root.is_file() and root.suffix.lower() in ARCHIVES:
        raise UserError(f"{root} is an archive. Unzip it, and name the folder that comes out.")
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Set DATA (--data.root) to the folder that holds your photos.")


def is_unknown(path: Path) -> bool:
    if path.suffix:
        return path.suffix.lower() not in ARCHIVES | DOCUMENTS | TABLE_SUFFIXES
    return not path.is_file() or path.stat().st_size > NOTE_BYTES


def is_junk(name: str) -> bool:
    if name.endswith(".icloud"):  # It stands for a photo that is not downloaded.
        return False
    return name.startswith((".", "~$")) or name.lower() in JUNK


def list_unedited_output(directory: Path) -> Iterator[str]:
    """Yield the files that commands wrote in `directory`, except for tables in which the user has typed labels."""
    for digests in read_record(directory).values():
        for name, digest in digests.items():
            path = directory / name
            if (
                not (EDITABLE_OUTPUT.fullmatch(name) and path.is_file())
                or blake3(path.read_bytes()).hexdigest() == digest
            ):
                yield name


def list_files(root: Path) -> list[PurePosixPath]:
    """Without junk, our own output, or links back to a parent."""
    ours: set[PurePosixPath] = set()

    def walk(folder: Path, relative: PurePosixPath, ancestors: set[Path]) -> Iterator[PurePosixPath]:
        entries = {entry.name: entry for entry in os.scandir(folder)}
        if RECORD in entries:
            ours.update(relative / name for name in list_unedited_output(folder))
        for name, entry in sorted(entries.items()):
            if is_junk(name) or relative / name in ours:
                continue
            if not entry.is_dir():
                yield relative / name
            elif (target := Path(entry).resolve()) not in ancestors and not (target / OUTPUT_MARK).exists():
                yield from walk(Path(entry), relative / name, ancestors | {target})

    files = []
    for file in walk(root, PurePosixPath(), {root.resolve()}):
        files.append(file)
        if len(files) > 2 * MAX_ROWS:
            raise UserError(f"{root} is over the limit of {2 * MAX_ROWS:,} files. Name the photos' own folder.")
    return files
