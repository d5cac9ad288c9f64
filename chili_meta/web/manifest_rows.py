"""Converts between the store's records and the rows of manifest.csv, as a spreadsheet may have saved them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from chili_meta.data.cells import find_original_names, is_missing, is_missing_id, restore_name
from chili_meta.data.columns import key
from chili_meta.data.dates import list_date_readings, parse_date
from chili_meta.data.locator import with_slashes
from chili_meta.data.names import means_no_label, name_key, tidy
from chili_meta.data.photos import UnreadablePhoto, read_photo
from chili_meta.data.sheets import read_sheets
from chili_meta.errors import UserError
from chili_meta.web.album import checked_name
from chili_meta.web.store import Record

MANIFEST = "manifest.csv"
OWN_COLUMNS = ["path", "label", "plant_id", "plot", "date", "uploaded_as", "purpose"]
REVISION = "revision"
UNLABELLED = "unlabelled"
PURPOSES = ("diagnose", "teach", "pile", "suggested", "skipped")

Cells = dict[str, str]  # One row, by column name.


class ManifestContent(NamedTuple):
    user_columns: list[str]
    rows: dict[int, Cells]  # By row number, without the `REVISION` column.
    revision: int | None  # The revision of the file that the user opened; None if the file does not state one.


def read_manifest(path: Path) -> ManifestContent:
    """Raise a `UserError` if the file is no table with the columns path and label."""
    sheets = read_sheets(path)
    own_names = {key(name): name for name in [*OWN_COLUMNS, REVISION]}
    header = [own_names.get(key(heading), heading) for heading in sheets[0].header] if sheets else []
    if not {"path", "label"} <= set(header):
        raise UserError(f"{path} has no header row with the columns path and label.")
    if sheets[0].long_rows:
        raise UserError(f"Row {sheets[0].long_rows[0]} of {path} has more cells than the header.")
    table = sheets[0].cells.set_axis([name or f"column {index + 1}" for index, name in enumerate(header)], axis=1)
    if table.columns.has_duplicates:
        raise UserError(f"{path} has several columns called {table.columns[table.columns.duplicated()][0]}.")
    revisions = [int(match[0]) for cell in table.get(REVISION, []) if (match := re.match(r"\d{1,9}", cell))]
    table = table.drop(columns=REVISION, errors="ignore")
    user_columns = [name for name in table.columns if name not in OWN_COLUMNS]
    return ManifestContent(user_columns, table.to_dict("index"), max(revisions, default=None))


def format_row(record: Record, label: str) -> Cells:
    """Return the row of a photo whose label in the model is `label`."""
    return record.user_columns | {name: getattr(record, name) for name in OWN_COLUMNS} | {"label": label or UNLABELLED}


def identify_photos(rows: Iterable[Cells], directory: Path, records: Iterable[Record]) -> list[str | None]:
    """Return the id of each row's photo, or None if its path is neither known nor that of a readable file."""
    ids_by_path = {record.path: record.id for record in records if record.path}

    def identify_photo(path: str) -> str | None:
        if path in ids_by_path:
            return ids_by_path[path]
        if uploaded := re.fullmatch(r"photos/([0-9a-f]{64})\.\w+", path):  # Its file may be away.
            return uploaded[1]
        try:
            return blake3(read_photo(directory / path)).hexdigest()
        except (OSError, ValueError, UnreadablePhoto):
            return None

    return [identify_photo(with_slashes(row["path"])) for row in rows]


def is_same_value(column: str, cell: str, base_cell: str) -> bool:
    """Return whether `cell` is `base_cell`, as a spreadsheet may have converted it."""
    if cell == base_cell or (base_cell == "" and is_missing(cell)):
        return True
    if column == "date" and base_cell in [day.isoformat() for day in list_date_readings(cell).values()]:
        return True
    is_retyped = name_key(cell) == name_key(base_cell)
    return not is_retyped and bool(base_cell and find_original_names(cell, [base_cell]))


def parse_cell(column: str, cell: str, classes: Sequence[str]) -> str:
    """Return the value of the record's field for an edited cell. Raise a `UserError` if the cell is not valid."""
    if column == "path":
        return with_slashes(cell)
    if is_missing(cell) or (column == "label" and means_no_label(cell)):
        return ""
    if column in ("plant_id", "date") and is_missing_id(cell):
        return ""
    if column == "date":
        if (day := parse_date(cell)) is None:
            raise UserError(f"The date '{cell}' is ambiguous or not valid. Write it as YYYY-MM-DD.")
        return day
    if column == "purpose":
        if name_key(cell) not in PURPOSES:
            raise UserError(f"The purpose '{cell}' is none of {', '.join(PURPOSES)}.")
        return name_key(cell)
    return checked_name(restore_name(cell, classes)) if column == "label" else tidy(cell)
