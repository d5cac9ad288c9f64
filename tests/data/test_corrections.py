"""A diagnoses.csv that the user has corrected in a spreadsheet."""

import numpy as np
import pandas as pd
import pytest
from helpers import fill
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.data.labels import read_corrections
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.sheets import read_sheets
from chili_meta.errors import UserError
from chili_meta.field.support_reader import read_support_catalog
from chili_meta.output.folder import OutputFolder
from chili_meta.output.tables import write_csv

CLASSES = ["healthy", "miner", "rust"]
PROBABILITIES = np.array([[0.999447, 0.000251, 0.000302], [0.2, 0.45, 0.35], [0.001092, 0.014203, 0.984705]])
NUMBER_FORMATS = {
    "unchanged": str,
    "percent": "{:.0%}".format,
    "rounded": "{:.2f}".format,
    "scientific": "{:.2E}".format,
    "decimal comma": lambda value: str(value).replace(".", ","),
}


def build_diagnoses(classes=CLASSES, probabilities=PROBABILITIES):
    columns = {
        "path": [f"photos/{index}.jpg" for index in range(len(probabilities))],
        "predicted": [classes[index] for index in probabilities.argmax(1)],
        "confidence": probabilities.max(1),
        "status": "ok",
    }
    return pd.DataFrame(columns | dict(zip(classes, probabilities.T, strict=True))).assign(
        reason="", likely="", label=""
    )


def read_labels(directory, table, known_classes=CLASSES, accept=None):
    fill(directory, [f"photos/{index}.jpg" for index in range(3)])
    (directory / "out").mkdir(exist_ok=True)
    table.to_csv(directory / "out/diagnoses.csv", index=False)
    catalog = read_support_catalog(directory / "out/diagnoses.csv", ReadOptions(True, known_classes, accept))
    return {
        int(path[-5]): label for path, label in zip(catalog.table.path, catalog.table.label, strict=True)
    }, catalog.notes


@pytest.mark.parametrize("number_format", NUMBER_FORMATS)
@pytest.mark.parametrize("columns", [["confidence"], ["confidence", *CLASSES]])
@pytest.mark.parametrize("typed", ["miner", "scab"])
def test_a_correction_survives_any_number_format(tmp_path, number_format, columns, typed):
    table = build_diagnoses().assign(label=["rust", "", ""])
    table.loc[2, "predicted"] = typed
    table[columns] = table[columns].map(NUMBER_FORMATS[number_format])
    assert read_labels(tmp_path, table)[0] == {0: "rust", 2: typed}


@pytest.mark.parametrize("dropped", [["confidence"], ["status", "reason", "likely", "label"], ["healthy"]])
def test_a_correction_survives_deleted_and_added_columns(tmp_path, dropped):
    table = build_diagnoses().drop(columns=dropped)
    table.insert(3, "checked", 1)
    table.loc[2, "predicted"] = "miner"
    assert read_labels(tmp_path, table)[0] == {2: "miner"}


def test_without_probabilities_the_rows_that_may_hold_a_correction_are_named(tmp_path):
    table = build_diagnoses().drop(columns=CLASSES)
    with pytest.raises(UserError, match="changed answer cannot be recognised in 3 rows"):
        read_labels(tmp_path, table)
    labels, notes = read_labels(tmp_path, table.assign(label=["rust", "", ""]))
    assert labels == {0: "rust"}
    assert "cannot be recognised in 2 rows of diagnoses.csv (3, 4)" in notes[0]


def test_a_correction_in_another_column_is_used_or_named(tmp_path):
    table = build_diagnoses().assign(disease=["rust", "NA", ""], remark=["", "", "miner"])
    labels, notes = read_labels(tmp_path, table)
    assert labels == {0: "rust"}
    assert "under remark" in notes[0]


@pytest.mark.parametrize("converted", [["7", "02-Jan", "cafÃ©"], ["007", "2026-01-02", "café"]])
def test_converted_classes_are_neither_corrections_nor_new_classes(tmp_path, converted):
    classes = ["007", "1-2", "café"]
    table = build_diagnoses(converted)
    assert read_labels(tmp_path, table, classes, accept="ok")[0] == dict(enumerate(classes))
    table.loc[0, "predicted"] = converted[1]
    assert read_labels(tmp_path, table, classes)[0] == {0: "1-2"}


def test_an_output_directory_gives_its_corrections_once_it_is_edited(tmp_path):
    fill(tmp_path, [f"photos/{index}.jpg" for index in range(3)])
    with OutputFolder(tmp_path / "out", "diagnose", lambda _: []).writing() as directory:
        write_csv(directory / "diagnoses.csv", build_diagnoses())
    assert (tmp_path / "out/diagnoses.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,predicted,confidence,status,")
    with pytest.raises(UserError, match="no photos"):
        read_support_catalog(tmp_path / "out", ReadOptions(True, CLASSES))
    write_csv(tmp_path / "out/diagnoses.csv", build_diagnoses().assign(label=["rust", "", ""]))
    assert list(read_support_catalog(tmp_path / "out", ReadOptions(True, CLASSES)).table.label) == ["rust"]


@given(
    st.integers(0, 2**32 - 1),
    st.lists(st.sampled_from([None, *CLASSES, "scab"]), min_size=1, max_size=8),
    st.sampled_from(list(NUMBER_FORMATS)),
)
def test_exactly_the_changed_answers_are_corrections(tmp_path_factory, seed, typed_answers, number_format):
    probabilities = np.random.default_rng(seed).dirichlet(3 * [0.5], len(typed_answers)).round(6)
    table = build_diagnoses(probabilities=probabilities)
    expected = [
        typed if typed not in (None, old) else "" for typed, old in zip(typed_answers, table.predicted, strict=True)
    ]
    table["predicted"] = [typed or old for typed, old in zip(typed_answers, table.predicted, strict=True)]
    table[CLASSES] = table[CLASSES].map(NUMBER_FORMATS[number_format])
    write_csv(path := tmp_path_factory.mktemp("table") / "diagnoses.csv", table)
    labels, notes = read_corrections(read_sheets(path)[0], None, CLASSES)
    # Rounding can make the two highest probabilities equal. Such a row is named in a note.
    is_tied = [
        list(row).count(row[index]) > 1
        for row, index in zip(table[CLASSES].to_numpy(), probabilities.argmax(1), strict=True)
    ]
    for label, expected_label, is_row_tied in zip(labels, expected, is_tied, strict=True):
        assert label == expected_label or (is_row_tied and label == "" and "cannot be recognised" in notes[0])
    assert any(is_tied) or notes == []
