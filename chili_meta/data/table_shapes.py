"""Recognises exports whose rows do not pair a photo with its label, so that an error can name the cause."""

import contextlib

import pandas as pd

from chili_meta.data.cells import is_missing_id
from chili_meta.data.columns import PARENT_KEY, SUBMISSION_KEY, VALUE, VARIABLE, key
from chili_meta.data.references import refers_to_photo
from chili_meta.data.sheets import TABLE_SUFFIXES, Sheet, read_sheets
from chili_meta.errors import UserError

MAX_SIBLING_TABLES = 20


def describe_long_format(sheet: Sheet, photo_cells: pd.Series | None) -> str:
    """Return an error message if `sheet` has a row for each variable of a plant, else ""."""
    keys = [*map(key, sheet.header)]
    columns = [column for column, name in enumerate(keys) if name in VARIABLE] if set(keys) & set(VALUE) else []
    if not columns and photo_cells is not None:
        columns = find_variable_columns(sheet, photo_cells)
    if not columns:
        return ""
    return (
        f"{sheet.path} is in long format: it has a row for each value of its column '{sheet.header[columns[0]]}', so "
        "no row holds both a photo and a label column. Export it in wide (table) format, with a column for each trait."
    )


def find_variable_columns(sheet: Sheet, photo_cells: pd.Series) -> list[int]:
    """Return the columns whose value decides whether `photo_cells` holds a photo or another value in that row."""
    is_photo = photo_cells[~photo_cells.map(is_missing_id).astype(bool)].map(refers_to_photo).astype(bool)
    if not is_photo.any() or is_photo.mean() > 0.75:
        return []
    return [
        column
        for column, values in sheet.cells.loc[is_photo.index].items()
        if column != photo_cells.name
        if values.nunique() <= len(values) / 2 and is_photo.groupby(values).nunique().max() == 1
    ]


def describe_repeat_group(sheet: Sheet) -> str:
    """Return an error message if `sheet` is a repeat group of a form, or the parent table of one, else ""."""
    if heading := find_heading(sheet, PARENT_KEY):
        cause = f"is a repeat group of an ODK-style form, and its column '{heading}' refers to the form's main table"
    elif find_heading(sheet, SUBMISSION_KEY) and (name := find_repeat_table(sheet)):
        cause = f"is the main table of an ODK-style form, which has a repeat group in {name}"
    else:
        return ""
    return (
        f"{sheet.path} {cause}. The photos and the labels are in separate tables. Join the two by that key, and save "
        "the result as manifest.csv, with the columns path,label,plant_id."
    )


def find_heading(sheet: Sheet, keys: tuple[str, ...]) -> str | None:
    return next((heading for heading in sheet.header if key(heading) in keys), None)


def find_repeat_table(sheet: Sheet) -> str | None:
    """Return the name of a file next to `sheet` that holds a repeat group."""
    siblings = sorted(path for path in sheet.path.parent.iterdir() if path.suffix.lower() in TABLE_SUFFIXES)
    for path in siblings[:MAX_SIBLING_TABLES]:
        with contextlib.suppress(UserError):
            if any(find_heading(sibling, PARENT_KEY) for sibling in read_sheets(path)):
                return path.name
    return None
