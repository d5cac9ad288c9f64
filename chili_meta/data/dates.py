"""Parses dates as people, spreadsheets and cameras write them."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Literal

from chili_meta.data.names import name_key
from chili_meta.errors import UserError

# English, Indonesian, Spanish, Portuguese, French and German. A prefix of 3 or more letters is an abbreviation.
MONTH_NAMES = (
    "january januari enero janeiro janvier januar",
    "february februari febrero fevereiro février februar",
    "march maret marzo março mars märz mrz",
    "april abril avril",
    "may mei mayo maio mai",
    "june juni junio junho juin",
    "july juli julio julho juillet",
    "august agustus agt agosto août",
    "september septiembre setembro septembre",
    "october oktober octubre outubro octobre",
    "november noviembre novembro novembre",
    "december desember diciembre dezembro décembre dezember",
)
MONTHS = {
    name[:length]: month
    for month, names in enumerate(MONTH_NAMES, start=1)
    for name in names.split()
    for length in range(3, len(name) + 1)
}
WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
TIME_OF_DAY = re.compile(
    r"(?:,? |t| at )(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<meridiem>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:[+-]\d\d?(?::?\d\d)?)?$"
)
SEPARATOR = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:de|of)\b|[-/.:,_ 年月日]|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d)")
SERIAL_EPOCH = date(1899, 12, 30)
SERIAL_RANGE = range(36526, 73051)  # The spreadsheet serial numbers of the years 2000 to 2099.
YEAR_RANGE = range(1900, 2100)

FieldOrder = Literal["day first", "month first", "unambiguous"]


def split_date_fields(text: str) -> list[str]:
    """Return the 2 or 3 numbers and month names of a date, without its time of day, or [] if `text` is no date."""
    day_text = TIME_OF_DAY.sub("", WEEKDAY.sub("", name_key(text)))
    fields = [field for field in SEPARATOR.split(day_text) if field]
    is_valid = all(field in MONTHS or re.fullmatch(r"[0-9]{1,4}", field) for field in fields)
    return fields if is_valid and len(fields) in (2, 3) else []


def parse_field(field: str) -> int:
    return MONTHS.get(field) or int(field)


def list_date_readings(text: str) -> dict[FieldOrder, date]:
    """Return each valid date that `text` can mean. `01/02/2026` has two, and text that is no date has none."""
    if compact := re.fullmatch(r"([0-9]{4})([0-9]{2})([0-9]{2})(?:[T_ ]?[0-9]{6})?", text.strip()):
        return build_dates({"unambiguous": compact.groups()})
    if (serial := re.fullmatch(r"([0-9]{5})(?:[.,][0-9]+)?", text.strip())) and int(serial[1]) in SERIAL_RANGE:
        return {"unambiguous": SERIAL_EPOCH + timedelta(days=int(serial[1]))}
    if len(fields := split_date_fields(text)) != 3:
        return {}
    first, second, third = fields
    if len(first) == 4 and first.isdecimal():
        return build_dates({"unambiguous": (first, second, third)})
    if first in MONTHS:
        return build_dates({"unambiguous": (third, first, second)})
    if second in MONTHS:
        return build_dates({"unambiguous": (third, second, first)})
    return build_dates({"day first": (third, second, first), "month first": (third, first, second)})


def build_dates(candidates: dict[FieldOrder, tuple[str, ...]]) -> dict[FieldOrder, date]:
    """Convert each (year, month, day) to a date, and omit the invalid ones."""
    dates = {}
    for order, (year, month, day) in candidates.items():
        try:
            value = date(int(year) + (2000 if len(year) == 2 else 0), parse_field(month), int(day))
        except ValueError:
            continue
        if value.year in YEAR_RANGE:
            dates[order] = value
    return dates


def parse_date(cell: str) -> str | None:
    """Return the ISO day of an unambiguous date, else None. A time of day and a time zone are ignored."""
    dates = set(list_date_readings(cell).values())
    return dates.pop().isoformat() if len(dates) == 1 else None


def parse_seconds_of_day(text: str) -> int | None:
    """Return the time of day that follows the date in `text` as seconds since midnight, or None if it has none."""
    if not (time := TIME_OF_DAY.search(name_key(text))):
        return None
    hour = int(time["hour"])
    if time["meridiem"]:
        hour = hour % 12 + (12 if time["meridiem"] == "pm" else 0)
    return 3600 * hour + 60 * int(time["minute"]) + int(time["second"] or 0)


def normalize_dates(cells: Iterable[str], column_name: str) -> dict[str, str]:
    """Map each date among the cells of one column to a text that is equal for equal days.

    That text is the ISO day. A date such as `20/10/2026` determines the field order of `01/02/2026`. If the order is
    unknown and all dates share it, they keep it. If they are mixed with other forms, a `UserError` is raised.
    """
    readings = {cell: dates for cell in cells if (dates := list_date_readings(cell))}
    days = {cell: day for cell in readings if (day := parse_date(cell))}
    ambiguous_cells = [cell for cell in readings if cell not in days]
    orders = {order for dates in readings.values() if len(dates) == 1 for order in dates}
    if len(known_orders := orders - {"unambiguous"}) == 1:
        order = known_orders.pop()
        return days | {cell: readings[cell][order].isoformat() for cell in ambiguous_cells}
    if not ambiguous_cells:
        return days
    if orders:
        raise UserError(
            f"The date '{ambiguous_cells[0]}' in {column_name} can be day first or month first, and the column mixes "
            "date formats. Write its dates as YYYY-MM-DD."
        )
    return {cell: f"{dates['day first']:%d/%m/%Y}" for cell, dates in readings.items()}
