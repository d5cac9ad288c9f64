"""CSV files in which a spreadsheet finds no formula."""

import re
from pathlib import Path

import pandas as pd

from chili_meta.output.files import write_bytes

FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, so that a table written here can be read back as a manifest."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def csv_bytes(table: pd.DataFrame, encoding: str = "utf-8-sig") -> bytes:
    """Encode `table` with a BOM by default. Without one, Excel decodes a CSV file with the system code page."""
    text = table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")
    return text.encode(encoding, errors="backslashreplace")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, csv_bytes(table))
