"""A table as spreadsheets and labelling tools save it."""

import csv
import io
import json
import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import pandas as pd
from python_calamine import CalamineError

from chili_meta.data.headers import DELIMITERS, find_header_index, find_packed_header, is_footer, rank_row
from chili_meta.data.workbooks import read_worksheets
from chili_meta.errors import UserError
from chili_meta.output.tables import from_text

MAX_ROWS = 200_000
MAX_BYTES = 64 * 2**20
HEADER_WITHIN = 50
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".jsonl"}
SAVE_AS_UTF8 = "Save it as 'CSV UTF-8' or xlsx."
LOST_LETTERS = re.compile(r"\?\?|^[? ]+$|\w\?\w|\ufffd")
# What text of another alphabet becomes when it is read as Western European.
FOREIGN_LETTERS = re.compile(
    r"[^\x00-\x7f]{3}|(?<![A-Za-z])[^\x00-\x7f\xa0]{2}(?![A-Za-z])|[ƒ†‡ˆ˜‰¤¥¦¨¬¯¶¸¼¾ÐÞðþ÷]|[A-Za-z][¹³¿£]"  # noqa: RUF001
)

Rows = Iterable[list[str]]


class UnreadableTable(UserError):
    """The file cannot be parsed, so it is unknown whether it lists photos."""


class Sheet(NamedTuple):
    path: Path
    header: list[str]
    cells: pd.DataFrame  # Text, under the header's positions and the row numbers that a spreadsheet shows.
    long_rows: list[int]
    western: bool  # Whether the file was read as Windows-1252.
    is_hidden: bool = False

    def require_legible(self, names: Iterable[str]) -> None:
        for name in names:
            if LOST_LETTERS.search(name):
                raise UserError(f"'{name}' in {self.path} has lost letters in saving. Type them again. {SAVE_AS_UTF8}")
            if self.western and FOREIGN_LETTERS.search(name):
                raise UserError(f"{self.path} is in a code page that garbles names, such as '{name}'. {SAVE_AS_UTF8}")


def read_sheets(path: Path) -> list[Sheet]:
    """The tables in a file that may list photos."""
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableTable(
            f"{path} is over the limit of {MAX_BYTES // 2**20} MB. Keep only the rows and columns needed."
        )
    if path.suffix.lower() == ".xlsx":
        return read_workbook(path)
    readings = charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"])
    # Nearly any bytes can be read as Windows-1252, but hardly any by chance as UTF-8.
    text = next((each for each in readings if each.encoding == "utf_8" and "\0" not in str(each)), readings.best())
    if text is None:
        raise UnreadableTable(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {SAVE_AS_UTF8}")
    try:
        rows = json_lines(str(text)) if path.suffix.lower() == ".jsonl" else parse_delimited(str(text), path)
        return [sheet] if (sheet := below_header(rows, path, text.encoding == "cp1252")) else []
    except (csv.Error, ValueError, TypeError) as error:
        raise UnreadableTable(f"{path} is not a valid table ({error}). Look for a stray quotation mark.") from error


def read_workbook(path: Path) -> list[Sheet]:
    try:
        worksheets = read_worksheets(path, 2 * MAX_ROWS)
    except CalamineError as error:
        raise UnreadableTable(f"{path} is not a readable workbook ({error}). Save it again as xlsx or CSV.") from error
    sheets = []
    for worksheet in worksheets:
        if find_packed_header(worksheet.rows[:HEADER_WITHIN]) is not None:
            raise build_one_column_error(path)
        if sheet := below_header(worksheet.rows, path, western=False):
            sheets.append(sheet._replace(is_hidden=worksheet.is_hidden))
    return sheets


def build_one_column_error(path: Path) -> UserError:
    return UserError(
        f"{path} has all its fields in one column: a spreadsheet opened the CSV file with another delimiter, and saved "
        "it so. Split column A with Data > Text to Columns, move anything that you typed under its heading, and save."
    )


def json_lines(text: str) -> Rows:
    table = pd.DataFrame(
        [json.loads(line) for line in io.StringIO(text, newline=None) if line.strip()], dtype=object
    ).fillna("")
    return [[*map(str, table.columns)], *table.astype(str).to_numpy().tolist()]


def parse_delimited(text: str, path: Path) -> Rows:
    """Parse `text` with the delimiter that gives the most plausible header."""

    def parse(delimiter: str) -> Rows:
        return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)

    top_rows = {delimiter: list(islice(parse(delimiter), HEADER_WITHIN)) for delimiter in DELIMITERS}
    best_delimiter = max(DELIMITERS, key=lambda delimiter: max(map(rank_row, top_rows[delimiter]), default=0))
    for delimiter, rows in top_rows.items():
        if (index := find_packed_header(rows)) is None:
            continue
        # Any file has one column under a wrong delimiter. A spreadsheet also quotes that column, or adds others.
        header = rows[index]
        has_added_column = len(header) > 1 and not any(header[1:])
        has_added_heading = delimiter == ";" and all(len(row) > 1 for row in rows[index:] if row)
        if delimiter == best_delimiter or has_added_column or has_added_heading:
            raise build_one_column_error(path)
    return parse(best_delimiter)


def below_header(rows: Rows, path: Path, western: bool) -> Sheet | None:
    filled = ((number, row) for number, row in enumerate(rows, start=1) if "".join(row).strip())
    top = list(islice(filled, HEADER_WITHIN))
    if (position := find_header_index([row for _, row in top])) is None:
        return None
    header = top[position][1] if position >= 0 else [f"column {number + 1}" for number in range(len(top[0][1]))]

    body = dict(islice(((n, row) for n, row in chain(top[position + 1 :], filled) if row != header), MAX_ROWS + 1))
    if len(body) > MAX_ROWS:
        raise UnreadableTable(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a sample of the photos.")
    while body and is_footer(body[next(reversed(body))]):
        body.popitem()
    width = len(header)
    long_rows = [number for number, row in body.items() if "".join(row[width:]).strip()]
    cells = [[from_text(cell.strip()) for cell in row[:width]] + [""] * (width - len(row)) for row in body.values()]
    table = pd.DataFrame(cells, list(body), range(width), object)
    return Sheet(path, [from_text(cell.strip()) for cell in header], table, long_rows, western)
