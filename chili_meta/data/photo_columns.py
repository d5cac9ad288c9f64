"""Selects the columns of a table that name its photos."""

import re
from collections.abc import Callable, Iterable
from itertools import filterfalse, islice
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from chili_meta.data.cells import is_missing_id
from chili_meta.data.columns import PATH, PHOTO_HEADING, key
from chili_meta.data.references import is_photo_name, refers_to_photo, split_references
from chili_meta.data.vocabulary import is_variant
from chili_meta.errors import some

SAMPLED_ROWS = 200
# Columns of pictures or file names that are not further photos of the row's plant.
AUXILIARY_HEADING = re.compile(r"uploadedas|original|source|duplicate|copyof|thumb|signature|barcode|qrcode|overview")

FindMatches = Callable[[str], list[str]]


class PhotoColumns(NamedTuple):
    used: list[int]  # Column indices. The first is the main column.
    unused: list[int]  # Columns that name photos, which are missing or shared by many rows.


def split_cell(cell: str, find_matches: FindMatches) -> list[str]:
    """Return the references in `cell`. A file name that only resembles a list is not split."""
    references = split_references(cell)
    if references != [cell] and not find_matches(references[0]) and find_matches(cell):
        return [cell]
    return references


def resolve_cells(cells: Iterable[str], find_matches: FindMatches) -> list[str]:
    """Return the first match of each reference in `cells` that has one."""
    references = (reference for cell in cells if cell for reference in split_cell(cell, find_matches))
    return [matches[0] for matches in map(find_matches, references) if matches]


def find_photo_columns(header: list[str], cells: pd.DataFrame, find_matches: FindMatches) -> PhotoColumns:
    keys = [*map(key, header)]
    samples = {
        column: list(islice(filterfalse(is_missing_id, values), SAMPLED_ROWS)) for column, values in cells.items()
    }
    referring = [column for column, sample in samples.items() if any(map(refers_to_photo, sample))]
    candidates = [
        column
        for column in samples
        if column in referring or keys[column] in PATH or PHOTO_HEADING.search(keys[column])
    ]
    if not candidates:
        return PhotoColumns([], [])
    auxiliary = [
        column for column in candidates if AUXILIARY_HEADING.search(keys[column]) or is_variant(header[column])
    ]

    def rank_column(column: int) -> tuple[bool, int, bool, int]:
        """File names win over ids, which can match photos by coincidence. Addresses do so only if they resolve."""
        photo_count = len(set(resolve_cells(samples[column], find_matches)))
        names_files = any(map(is_photo_name, samples[column])) or (column in referring and photo_count > 1)
        heading_rank = PATH.index(keys[column]) if keys[column] in PATH else len(PATH)
        return names_files and column not in auxiliary, photo_count, column in referring, -heading_rank

    main_column = keys.index("path") if "path" in keys else max(candidates, key=rank_column)
    further_columns = [
        column
        for column in candidates
        if column != main_column and column not in auxiliary
        if column in referring or (PHOTO_HEADING.search(keys[column]) and not all(map(str.isdecimal, samples[column])))
    ]
    columns = PhotoColumns([main_column], [])
    known_photos = set(resolve_cells(cells[main_column], find_matches)) if further_columns else set()
    for column in further_columns:
        photos = resolve_cells(cells[column], find_matches)
        new_photos = set(photos) - known_photos
        if new_photos and 2 * len(new_photos) > len(photos):
            columns.used.append(column)
            known_photos |= new_photos
        elif new_photos or (not photos and any(map(is_photo_name, samples[column]))):
            columns.unused.append(column)
    return columns


def describe_photo_columns(columns: PhotoColumns, header: list[str], file: PurePosixPath) -> list[str]:
    notes = []
    if len(columns.used) > 1:
        notes.append(f"Photos are from the columns {some(header[column] for column in columns.used)} of {file}.")
    if columns.unused:
        notes.append(
            f"The columns {some(header[column] for column in columns.unused)} of {file} are not used: their photos "
            "are missing, or are shared by several rows."
        )
    return notes
