"""Reads the worksheets of an xlsx file as rows of text."""

from datetime import datetime, time
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum


class Worksheet(NamedTuple):
    is_hidden: bool
    rows: list[list[str]]


def read_worksheets(path: Path, row_limit: int) -> list[Worksheet]:
    """Raise a `CalamineError` if `path` is not a valid workbook."""
    with CalamineWorkbook.from_path(path) as workbook:
        return [
            Worksheet(
                metadata.visible != SheetVisibleEnum.Visible,
                read_rows(workbook.get_sheet_by_name(metadata.name, load_merged_cells=True), row_limit),
            )
            for metadata in workbook.sheets_metadata
            if metadata.typ == SheetTypeEnum.WorkSheet
        ]


def read_rows(sheet: CalamineSheet, row_limit: int) -> list[list[str]]:
    """Return the rows from A1 on. A merged cell's value is repeated in each row that it spans."""
    values = sheet.to_python(skip_empty_area=False, nrows=row_limit, preserve_errors=True)
    rows = [[format_cell(value) for value in row] for row in values]
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
        for row in rows[first_row + 1 : last_row + 1]:
            if column < len(row) and any(row):
                row[column] = rows[first_row][column]
    return rows


def format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    return value.value if isinstance(value, CellError) else str(value)
