"""Missing-value markers, names that a spreadsheet converted, and date formats."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.data.cells import is_missing, is_missing_id, parse_date, restore_name
from chili_meta.data.dates import normalize_dates
from chili_meta.errors import UserError


@pytest.mark.parametrize(
    "cell",
    ["", " ", "NA", "n/a", "N.A.", "#N/A", "#NV", "NaN", "<NA>", "NULL", "-", "--", "—", ".", "?", r"\N", "-999"],
)
def test_markers_are_missing(cell):
    assert is_missing(cell)
    assert is_missing_id(cell)


@pytest.mark.parametrize("cell", ["0", "-1", "N", "nana", "NA1", "+", "rust"])
def test_values_are_not_missing(cell):
    assert not is_missing_id(cell)


@pytest.mark.parametrize("cell", ["none", "None", "nil", "unknown"])
def test_none_can_be_a_class_but_not_an_id(cell):
    assert (is_missing(cell), is_missing_id(cell)) == (False, True)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("1-2", ["02-Jan", "1-Feb", "01. Feb", "02-ene", "1/2/2026", "2026-01-02", "2026-02-01 00:00:00", "46024"]),
        ("11-25", ["25-Nov", "Nov-25", "2025-11-01", "11月25日"]),
        ("SEPT2", ["02-Sep"]),
        ("007", ["7", "7.0"]),
        ("1.10", ["1.1", "1,1"]),
        ("2E3", ["2.00E+03", "2000"]),
        ("123456789012", ["1.23457E+11"]),
        ("25%", ["0.25", "25.00%"]),
        ("1:5", ["01:05", "1:05:00 AM"]),
        ("true", ["TRUE", "WAHR"]),
        ("café", ["cafÃ©", "caf√©", "cafÃƒÂ©", "caf?"]),
        ("voilà", ["voilÃ"]),
        ("锈病", ["é”ˆç—…", "??", "閿堢梾"]),
    ],
)
def test_converted_names_are_restored(name, cells):
    assert {restore_name(cell, ["healthy", "0", "3-5", name]) for cell in cells} == {name}


@pytest.mark.parametrize("cell", ["scab", "2-1", "6-9", "07", "1.10", "8", "mar", "Sept 2", "pão", "none"])
def test_other_names_are_unchanged(cell):
    assert restore_name(cell, ["1-2", "7", "1.1", "café"]) == cell


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("02-Jan", "1-2, 2-1"), ("09-Jun", "a date"), ("1.00E+05", "scientific"), ("#NAME?", "error"), ("7", "07, 007")],
)
def test_ambiguous_or_unknown_conversions_raise(cell, cause):
    with pytest.raises(UserError, match=cause):
        restore_name(cell, ["1-2", "2-1", "07", "007"])


@given(st.text("abcéãñçüж病", min_size=1, max_size=12))
def test_any_name_is_restored_after_decoding_as_windows_1252(name):
    assert restore_name(name.encode().decode("cp1252", "replace"), ["healthy", name]) == name


@given(st.dates(datetime.date(2000, 1, 1), datetime.date(2068, 12, 31)))
def test_unambiguous_formats_give_the_iso_day(day):
    formats = ["%Y-%m-%d", "%Y/%m/%d 9:30", "%Y:%m:%d 23:59:59", "%Y-%m-%dT09:01:00.000+07:00", "%Y%m%d", "%d-%b-%y"]
    cells = [day.strftime(pattern) for pattern in [*formats, "%A, %B %d, %Y", "%d %B %Y 1:05 PM", "%d%b%Y"]]
    cells.append(str((day - datetime.date(1899, 12, 30)).days))
    assert set(map(parse_date, cells)) == {day.isoformat()}
    is_unambiguous = day.day > 12 or day.day == day.month
    for pattern in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y"):
        assert parse_date(day.strftime(pattern)) == (day.isoformat() if is_unambiguous else None)


@pytest.mark.parametrize("cell", ["", "NA", "week 2", "2026", "2026-10", "2026-02-30", "0000:00:00 00:00:00", "12"])
def test_other_text_is_no_date(cell):
    assert parse_date(cell) is None


def test_a_column_determines_the_field_order():
    assert normalize_dates(["01/02/2026", "20/10/2026"], "date")["01/02/2026"] == "2026-02-01"
    assert normalize_dates(["01/02/2026", "10/20/2026"], "date")["01/02/2026"] == "2026-01-02"
    assert set(normalize_dates(["01/02/2026", "1/2/26 9:30"], "date").values()) == {"01/02/2026"}
    with pytest.raises(UserError, match="day first or month first"):
        normalize_dates(["01/02/2026", "2026-01-02"], "date")
