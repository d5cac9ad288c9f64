"""Extracts the user's corrections from a diagnoses.csv."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import pandas as pd

from chili_meta.data.cells import find_original_names, is_missing, parse_number
from chili_meta.data.columns import LABEL, key
from chili_meta.data.names import map_distinct, name_key
from chili_meta.data.sheets import Sheet
from chili_meta.errors import some

ANSWER_COLUMNS = ["path", "predicted", "confidence", "status"]  # The first of a diagnoses.csv,
LAST_COLUMNS = ["reason", "likely", "label"]  # and those after its column for each class.
CLASS_SUFFIX = " (class)"
SUM_TOLERANCE = 0.06  # The probabilities of a row may have been rounded.

Accept = Literal["ok", "all"] | None


class Corrections(NamedTuple):
    labels: pd.Series  # The cell that labels each row, or "".
    notes: list[str]


def column_of(name: str) -> str:
    """The heading of a class's probability in diagnoses.csv."""
    return name + CLASS_SUFFIX if name_key(name) in ANSWER_COLUMNS + LAST_COLUMNS else name


def has_predictions(sheet: Sheet) -> bool:
    return "predicted" in map(key, sheet.header)


def get_column(sheet: Sheet, heading_key: str) -> pd.Series:
    """Return the last column with that heading, since a class can have it too, or a blank column."""
    columns = [column for column, heading in enumerate(sheet.header) if key(heading) == heading_key]
    return sheet.cells[columns[-1]] if columns else pd.Series("", sheet.cells.index, object)


def read_corrections(sheet: Sheet, accept: Accept, known_classes: Sequence[str]) -> Corrections:
    """Return what the user typed in the label column or over a prediction, and the predictions that `accept` takes."""
    probabilities = read_probabilities(sheet, known_classes)
    predicted, labels = get_column(sheet, "predicted"), read_typed_labels(sheet, probabilities.columns, known_classes)
    is_blank = labels == ""

    edits = detect_edits(sheet, predicted, probabilities, known_classes)
    is_taken = (edits == "edited") | (accept == "all")
    if accept == "ok":
        is_taken |= get_column(sheet, "status").str.lower() == "ok"
    is_skipped = is_blank & ~is_taken
    notes = describe_misplaced_labels(sheet, is_skipped, known_classes)
    if (is_unverified := is_skipped & (edits == "unknown")).any():
        notes.append(
            f"A changed answer cannot be recognised in {is_unverified.sum()} rows of {sheet.path.name} "
            f"({some(predicted.index[is_unverified])}), because their class probabilities are missing or altered. "
            "If you typed over `predicted` there, type that class in the label column."
        )
    return Corrections(labels.mask(is_blank, predicted.where(is_taken, "")), notes)


def read_typed_labels(sheet: Sheet, class_columns: pd.Index, known_classes: Sequence[str]) -> pd.Series:
    """Return the cells of the label column, or where it is blank, of a column such as `disease` that the user added."""
    labels = pd.Series("", sheet.cells.index, object)
    for cells in (get_column(sheet, name) for name in LABEL):
        if cells.name not in class_columns:
            typed = map_distinct(cells, lambda cell: "" if is_missing(cell) and cell not in known_classes else cell)
            labels = labels.mask(labels == "", typed)
    return labels


def parse_probability(cell: str) -> float:
    number = parse_number(cell)
    return float(number) if number is not None and 0 <= number <= 1 else math.nan


def read_probabilities(sheet: Sheet, known_classes: Sequence[str]) -> pd.DataFrame:
    """Return the columns of class probabilities as floats, without numeric columns that the user added."""
    keys = [*map(key, sheet.header)]
    own_columns = [column for column, name in enumerate(keys) if name in ANSWER_COLUMNS + LAST_COLUMNS]
    numbers = sheet.cells.drop(columns=own_columns).map(parse_probability).astype(float).dropna(axis=1, how="all")
    names = {column: sheet.header[column].removesuffix(CLASS_SUFFIX) for column in numbers}
    class_names = [*known_classes, *get_column(sheet, "predicted").unique()]
    named_columns = [column for column, name in names.items() if find_original_names(name, class_names)]
    candidates = [named_columns, list(numbers)]
    if "status" in keys and "reason" in keys:
        candidates.insert(1, [column for column in numbers if keys.index("status") < column < keys.index("reason")])
    for columns in candidates:
        if ((numbers[columns].dropna(how="all").sum(axis=1) - 1).abs() <= SUM_TOLERANCE).mean() > 0.9:
            return numbers[columns]
    return numbers[named_columns]


def detect_edits(
    sheet: Sheet, predicted: pd.Series, probabilities: pd.DataFrame, known_classes: Sequence[str]
) -> pd.Series:
    """Return "edited", "unchanged" or "unknown" for each row. The model predicts the most probable class."""

    def identify_class(cell: str) -> set[str]:
        return set(map(name_key, find_original_names(cell, known_classes) or [cell]))

    names = {column: sheet.header[column].removesuffix(CLASS_SUFFIX) for column in probabilities}
    own_probability = pd.Series(math.nan, predicted.index)
    for cell in predicted.unique():
        columns = [
            column
            for column, name in names.items()
            if identify_class(name) & identify_class(cell) or find_original_names(name, [cell])
        ]
        own_probability[predicted == cell] = probabilities.loc[predicted == cell, columns].max(axis=1)

    highest = probabilities.max(axis=1)
    # Columns may have been deleted, so the highest one is the model's class only if the rest cannot exceed it.
    is_decisive = highest > 1 - probabilities.sum(axis=1)
    is_tied = probabilities.eq(highest, axis=0).sum(axis=1) > 1
    edits = pd.Series("unknown", predicted.index, object)
    edits[is_decisive & ~is_tied & (own_probability == highest)] = "unchanged"
    edits[(own_probability < highest) | (is_decisive & own_probability.isna())] = "edited"
    edits[get_column(sheet, "status").str.lower() == "unreadable"] = "edited"  # The model left these blank.
    edits[predicted == ""] = "unchanged"
    return edits


def describe_misplaced_labels(sheet: Sheet, is_skipped: pd.Series, known_classes: Sequence[str]) -> list[str]:
    """Return a note if rows without a label have a class name in a column that is not read."""
    class_keys = {*map(name_key, [*known_classes, *get_column(sheet, "predicted").unique()])} - {"", "ok", "unsure"}
    class_keys = {name for name in class_keys if parse_number(name) is None}
    headings = [
        sheet.header[column] or f"column {column + 1}"
        for column, cells in sheet.cells[is_skipped].items()
        if key(sheet.header[column]) not in ("path", "predicted", "likely")
        if not class_keys.isdisjoint(map(name_key, cells.unique()))
    ]
    if not headings:
        return []
    return [f"The class names under {some(headings)} in {sheet.path.name} are not used. Move them to the label column."]
