"""Interprets single table cells: markers for a missing value, and names that a spreadsheet has converted."""

import re
from collections.abc import Sequence
from decimal import Decimal

from chili_meta.data.dates import MONTHS, list_date_readings, parse_date, parse_field, split_date_fields
from chili_meta.data.names import name_key, tidy
from chili_meta.errors import UserError, some

__all__ = [
    "find_original_names",
    "is_missing",
    "is_missing_id",
    "parse_date",
    "parse_number",
    "repair_mojibake",
    "restore_name",
]

MISSING_MARKER = re.compile(
    r"[<(\[]?(n[/.]?a\.?|n[/.]d\.?|nan|nat|null|undefined|missing|blank|empty|no data"
    r"|not (applicable|available|recorded))[>)\]]?"
    r"|#(n/?[adv]|n/a n/a|null!)|\\n|[-_.\u2010-\u2015\u2212]*|\?|-9{3,}([.,]0+)?"
)
# These can be a class or a treatment ("none" for no disease), but not an identifier.
MISSING_ID_MARKER = re.compile(
    rf"{MISSING_MARKER.pattern}|none|nil|unknown|nd|tbd|no (id|tag|photo|image)|#(ref!|value!)"
)
SPREADSHEET_ERROR = re.compile(r"#(ref!|value!|name\?|div/0!|num!|#{2,})|err:\d+")
NUMBER = re.compile(r"([+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[+-]?[0-9]{1,3})?) ?(%?)")
SCIENTIFIC_NOTATION = re.compile(r"[0-9](?:[.,]([0-9]+))?e[+-][0-9]{2,3}")
PADDED_NUMBER = re.compile(r"0[0-9].*|.*[.,][0-9]*[1-9]0+")
CLOCK_TIME = re.compile(r"([0-9]{1,2}):([0-9]{1,2})(?::00)?(?: am)?")
BOOLEANS = {
    "true": {"wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "benar"},
    "false": {"falsch", "faux", "falso", "onwaar", "salah"},
}
# The code pages in which Excel opens a CSV file without a BOM, depending on the system's language.
CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254", "cp1256", "cp1258", "cp874", "mac_roman", "gbk", "cp932", "cp949")
UNDECODABLE = re.compile("[\x80-\x9f\ufffd?]")


def is_missing(cell: str) -> bool:
    """Return whether `cell` is blank or a marker such as NA, #N/A, NaN, null or -. The word "none" is a value."""
    return bool(MISSING_MARKER.fullmatch(name_key(cell)))


def is_missing_id(cell: str) -> bool:
    """Return `is_missing` for a column of identifiers, paths or dates, where "none" and "unknown" are markers too."""
    return bool(MISSING_ID_MARKER.fullmatch(name_key(cell)))


def parse_number(cell: str) -> Decimal | None:
    """Parse a number with a decimal point or comma, an exponent or a percent sign. Return None for other text."""
    if not (number := NUMBER.fullmatch(cell.strip().lower())):
        return None
    return Decimal(number[1].replace(",", ".")) / (100 if number[2] else 1)


def repair_mojibake(cell: str) -> str:
    """Undo the decoding of UTF-8 text with a single-byte code page."""
    if cell.isascii():
        return cell
    from ftfy import fix_encoding  # Imported lazily to keep the start-up time low.

    return fix_encoding(cell)


def restore_name(cell: str, known_names: Sequence[str]) -> str:
    """Return the known name that a spreadsheet converted to `cell`, or else `cell` without mojibake.

    Raise a `UserError` if `cell` fits several known names, or is a converted value that fits none.
    """
    originals = find_original_names(cell, known_names)
    if len(originals) > 1:
        raise UserError(
            f"'{cell}' can be a spreadsheet's conversion of any of the names {some(originals)}. "
            "Format the column as text, and type the name again."
        )
    if originals:
        return originals[0]
    if conversion := describe_conversion(cell):
        raise UserError(
            f"'{cell}' is not a class name: a spreadsheet has probably converted the name to {conversion}. "
            "Format the column as text, and type the name again."
        )
    return repair_mojibake(cell)


def find_original_names(cell: str, known_names: Sequence[str]) -> list[str]:
    """Return the known name that equals `cell`, or else all that a spreadsheet can convert to `cell`."""
    for spelling in (cell, repair_mojibake(cell)):
        if equal_names := [name for name in known_names if name_key(name) == name_key(spelling)]:
            return equal_names[:1]
    conversions = (is_misdecoded, is_converted_number, is_converted_date, is_converted_time, is_converted_boolean)
    return [name for name in dict.fromkeys(known_names) if any(check(name, cell) for check in conversions)]


def describe_conversion(cell: str) -> str:
    """Name the kind of value that a spreadsheet made of a name, or return "" if `cell` shows no conversion."""
    key = name_key(cell)
    if SPREADSHEET_ERROR.fullmatch(key):
        return "an error value"
    if SCIENTIFIC_NOTATION.fullmatch(key):
        return "a number in scientific notation"
    fields = split_date_fields(cell)
    is_short_date = len(fields) == 2 and sum(field in MONTHS for field in fields) == 1 and re.search("[-/.]", cell)
    if is_short_date or (fields and list_date_readings(cell)):
        return "a date"
    return ""


def is_misdecoded(name: str, cell: str) -> bool:
    """Return whether `cell` is `name` read or saved with the wrong code page."""
    if name.isascii():
        return False
    if tidy(cell) in (name.encode(code_page, "replace").decode(code_page) for code_page in ("cp1252", "ascii")):
        return True
    spellings = {name.encode(errors="replace").decode(code_page, "replace") for code_page in CODE_PAGES}
    decodable_key = name_key(UNDECODABLE.sub("", cell))
    return not cell.isascii() and decodable_key in {name_key(UNDECODABLE.sub("", text)) for text in spellings}


def is_converted_number(name: str, cell: str) -> bool:
    """Return whether `cell` is the number `name` without its padding, or rounded in scientific notation."""
    name_value, cell_value = parse_number(name), parse_number(cell)
    if name_value is None or cell_value is None:
        return False
    if scientific := SCIENTIFIC_NOTATION.fullmatch(name_key(cell)):
        decimal_count = len(scientific[1] or "")
        return abs(name_value - cell_value) <= Decimal(5).scaleb(cell_value.adjusted() - decimal_count - 1)
    return name_value == cell_value and not PADDED_NUMBER.fullmatch(cell)  # A spreadsheet adds no padding.


def is_converted_date(name: str, cell: str) -> bool:
    """Return whether `cell` is a date that a spreadsheet of any locale makes of `name`, such as `1-2` or `SEPT2`."""
    if not (name_fields := split_date_fields(name)):
        return False
    cell_fields = split_date_fields(cell)
    candidates: list[list[int]] = []
    if len(cell_fields) == 2 and (any(field in MONTHS for field in cell_fields) or "月" in cell):
        candidates.append([parse_field(field) % 100 for field in cell_fields])
    for day in list_date_readings(cell).values():
        candidates += [[day.day, day.month], [day.day, day.month, day.year % 100]]
        if day.day == 1:  # A month and a year become the first of that month.
            candidates.append([day.month, day.year % 100])
    return sorted(parse_field(field) % 100 for field in name_fields) in map(sorted, candidates)


def is_converted_time(name: str, cell: str) -> bool:
    name_time, cell_time = CLOCK_TIME.fullmatch(name_key(name)), CLOCK_TIME.fullmatch(name_key(cell))
    return bool(name_time and cell_time and [*map(int, name_time.groups())] == [*map(int, cell_time.groups())])


def is_converted_boolean(name: str, cell: str) -> bool:
    return name_key(cell) in BOOLEANS.get(name_key(name), ())
