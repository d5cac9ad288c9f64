"""Finds the header row of a table, below any title rows, and recognises a footer row."""

import csv
import re

from chili_meta.data.columns import LABEL, PATH, PHOTO_HEADING, PLANT, SUBMISSION_KEY, VALUE, VARIABLE, key
from chili_meta.data.references import refers_to_photo

DELIMITERS = ",;\t|"
# What a row shows, in ascending order of evidence for a table of photos.
UNKNOWN_ROW, FORM_HEADER, PHOTO_ROW, PATH_HEADER, FULL_HEADER = range(5)
KNOWN_HEADINGS = {*LABEL, *PLANT, *SUBMISSION_KEY, *VARIABLE, *VALUE}
FOOTER = re.compile(r"((grand )?totals?|sum|count|jumlah):?( \d+)?|```", re.IGNORECASE)
PACKED_RANKS = {(FORM_HEADER, PHOTO_ROW), (PATH_HEADER, PHOTO_ROW)}


def rank_row(row: list[str]) -> int:
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) < 2:
        return UNKNOWN_ROW
    if any(map(refers_to_photo, cells)):
        return PHOTO_ROW
    keys = set(map(key, cells))
    if not keys.isdisjoint(PATH):
        return PATH_HEADER if keys.isdisjoint([*LABEL, *PLANT]) else FULL_HEADER
    return FORM_HEADER if count_known_headings(cells) > 1 or not keys.isdisjoint(SUBMISSION_KEY) else UNKNOWN_ROW


def count_known_headings(row: list[str]) -> int:
    return sum(name in KNOWN_HEADINGS or bool(PHOTO_HEADING.search(name)) for name in map(key, row))


def find_header_index(rows: list[list[str]]) -> int | None:
    """Return the index of the header in `rows`, -1 if the photos start without one, or None if there is no table."""
    ranks = [*map(rank_row, rows)]
    if not any(ranks):
        return None
    index = ranks.index(max(ranks))
    if ranks[index] != PHOTO_ROW:
        return index

    def score_header(candidate: int) -> tuple[int, int, int]:
        cells = [cell for cell in rows[candidate] if cell.strip()]
        return count_known_headings(cells) if len(cells) > 1 else 0, len(cells), candidate

    # The rows above the first photo are titles, the header, and data rows without a photo.
    return max(range(index), key=score_header, default=-1)


def is_footer(row: list[str]) -> bool:
    """Return whether `row` is a total, or the end of a Markdown code block."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return bool(FOOTER.fullmatch(cells[0])) and not any(map(refers_to_photo, cells))


def find_packed_header(rows: list[list[str]]) -> int | None:
    """Return the index of a row whose first cell holds a whole delimited header, above rows that are packed alike."""
    first_cells = [" ".join(row[0].splitlines()) if row else "" for row in rows]
    for index, cell in enumerate(first_cells):
        later_cells = [later_cell for later_cell in first_cells[index + 1 :] if later_cell]
        for delimiter in DELIMITERS:
            if delimiter not in cell or not later_cells or delimiter not in later_cells[0]:
                continue
            header, first_row = (next(csv.reader([text], delimiter=delimiter)) for text in (cell, later_cells[0]))
            if rank_row(header) == FULL_HEADER or (rank_row(header), rank_row(first_row)) in PACKED_RANKS:
                return index
    return None
