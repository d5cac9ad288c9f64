"""Labels photos from the annotation files of labelling tools."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from chili_meta.data.annotation_formats import (
    PARSE_ERRORS,
    Annotation,
    parse_json,
    parse_xml,
    parse_yolo,
    parse_yolo_class_names,
)
from chili_meta.data.folders import UNLABELLED
from chili_meta.data.label_cells import SEVERAL_CLASSES
from chili_meta.data.listing import YOLO_NAME_FILES
from chili_meta.data.locator import Locator
from chili_meta.data.manifest import ROW_COLUMNS, Manifest
from chili_meta.data.names import name_key, tidy
from chili_meta.data.read_options import ReadOptions
from chili_meta.errors import some

PARSERS = {".xml": parse_xml, ".json": parse_json}
MAX_ANNOTATION_BYTES = 2**29


class AnnotatedPhotos(NamedTuple):
    manifest: Manifest
    files: list[PurePosixPath]  # The files that gave the manifest's rows or class names.
    has_tags: bool  # Whether any class is that of a whole image, not of a region.


def read_annotations(files: list[PurePosixPath], locator: Locator, options: ReadOptions) -> AnnotatedPhotos | None:
    """Return a row for each annotated photo, or None if `files` give no existing photo a class.

    A photo's class is its tag, or else the class of its regions.
    """
    tags: dict[str, set[str]] = defaultdict(set)
    regions: dict[str, set[str]] = defaultdict(set)
    problems: dict[str, str] = {}
    sources: dict[str, PurePosixPath] = {}
    used_files, name_files = set(), read_yolo_class_names(files, locator)
    for file, annotation in parse_files(files, name_files, locator):
        matches = locate_image(annotation, file, locator)
        if not matches and not annotation.image:
            continue
        path = matches[0] if len(matches) == 1 else locator.join_path(annotation.image or file.stem, file)
        if len(matches) > 1:
            problems[path] = f"its name in {file} fits several photos"
        if matches:
            used_files.add(file)
        tags[path] |= normalize_class_names(annotation.tags)
        regions[path] |= normalize_class_names(annotation.regions)
        sources.setdefault(path, file)

    rows = []
    for path, file in sources.items():
        names = sorted({name_key(name): name for name in sorted(tags[path] or regions[path])}.values())
        label, problem = names[0] if len(names) == 1 else "", problems.get(path, "")
        if len(names) > 1:
            problem = f"{file} {SEVERAL_CLASSES} for it ({some(names)})"
        elif not names and options.for_enrolling:
            label = UNLABELLED
        elif not names:
            problem = f"{file} gives it no label"
        rows.append((path, label, "", "", problem))
    if not used_files or not any(tags[path] or regions[path] for path in sources):
        return None
    table = pd.DataFrame(rows, columns=ROW_COLUMNS, dtype=object)
    manifest = Manifest(min(used_files), table, pd.DataFrame(index=table.index), [])
    return AnnotatedPhotos(manifest, sorted(used_files) + sorted(name_files), any(tags.values()))


def normalize_class_names(names: Iterable[object]) -> set[str]:
    return {tidy(str(name)) for name in names if name is not None} - {""}


def read_yolo_class_names(files: list[PurePosixPath], locator: Locator) -> dict[PurePosixPath, dict[int, str]]:
    name_files = {}
    for file in files:
        if file.name.lower() in YOLO_NAME_FILES or file.suffix.lower() in (".names", ".yaml", ".yml"):
            with contextlib.suppress(*PARSE_ERRORS):
                name_files[file] = parse_yolo_class_names(locator.root / file)
    return name_files


def parse_files(
    files: list[PurePosixPath], name_files: dict[PurePosixPath, dict[int, str]], locator: Locator
) -> Iterator[tuple[PurePosixPath, Annotation]]:
    """Yield the annotations of each file that has a known format. The caller reports the other files."""
    names_by_directory = {file.parent: names for file, names in name_files.items()}
    for file in files:
        path, suffix, annotations = locator.root / file, file.suffix.lower(), []
        with contextlib.suppress(*PARSE_ERRORS):
            if suffix in PARSERS and path.stat().st_size <= MAX_ANNOTATION_BYTES:
                annotations = PARSERS[suffix](path)
            elif suffix == ".txt" and file not in name_files:
                directory = next((parent for parent in file.parents if parent in names_by_directory), None)
                annotations = parse_yolo(path, names_by_directory[directory] if directory else {})
        yield from ((file, annotation) for annotation in annotations)


def locate_image(annotation: Annotation, file: PurePosixPath, locator: Locator) -> list[str]:
    """Return the photos that `annotation` can describe. A sidecar's own name wins, as its content can be outdated."""
    references = [annotation.image] if annotation.image else []
    if annotation.is_sidecar:
        mirrored_path = "/".join("images" if name == "labels" else name for name in file.with_suffix("").parts)
        if matches := locator.find_matches(mirrored_path, PurePosixPath(file.name)):
            return matches
        references.insert(0, file.stem)
    return next(filter(None, (locator.find_matches(reference, file) for reference in references)), [])
