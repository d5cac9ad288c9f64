"""Converts the cells of a label column to class names."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import pandas as pd

from chili_meta.data.cells import find_original_names, is_missing, restore_name
from chili_meta.data.columns import SEVERAL
from chili_meta.data.names import name_key, tidy
from chili_meta.errors import UserError

SEVERAL_CLASSES = "ticks several classes"
UNUSABLE_LABEL = "has an unusable label"
# A marker is a class beside one of these classes: "-" for negative, and "Na" for sodium.
MARKER_COMPANIONS = {"-": {"+", "++"}, "Na": {"N", "P", "K", "Ca", "Mg", "Fe", "Zn", "Cl"}}
CHOICE_SEPARATOR = re.compile(r"[\s,;|]+")
MAX_CHOICE_WORDS = 20


def parse_labels(cells: pd.Series, paths: pd.Series, known_classes: Sequence[str]) -> pd.DataFrame:
    """Return the columns `label` and `problem` for the `cells` of the photos at `paths`. Each is "" for none."""
    cell_values = set(cells)
    labels, problems = {}, {}
    for cell, cell_paths in paths.groupby(cells):
        is_class = cell == SEVERAL or not cell_values.isdisjoint(MARKER_COMPANIONS.get(cell, ()))
        try:
            labels[cell] = cell if is_class else parse_label(cell, known_classes, list_shared_directories(cell_paths))
        except UserError as error:
            labels[cell], problems[cell] = "", f"{UNUSABLE_LABEL}. {error}"
    class_keys = set(map(name_key, [*labels.values(), *known_classes])) - {""}
    for cell, label in labels.items():  # Phone keyboards add a full stop.
        if label not in known_classes and name_key(label.rstrip(".,;")) in class_keys:
            labels[cell] = label.rstrip(".,;")
    combinations = find_combinations(set(labels.values()) - {"", SEVERAL}, known_classes) | {SEVERAL}
    for cell, label in labels.items():
        if label in combinations and name_key(label) not in map(
            name_key, list_shared_directories(paths[cells == cell])
        ):
            labels[cell], problems[cell] = "", SEVERAL_CLASSES
    return pd.DataFrame(
        {"label": cells.map(labels), "problem": [problems.get(cell, "") for cell in cells]}, dtype=object
    )


def list_shared_directories(paths: Iterable[str]) -> list[str]:
    """Return the directory names that occur in all `paths`. One of them can be the photos' class."""
    directories = {path.rpartition("/")[0] for path in paths}
    return sorted(set.intersection(*(set(directory.split("/")) for directory in directories)) - {""})


def parse_label(cell: str, known_classes: Sequence[str], directory_names: Sequence[str]) -> str:
    """Return the class in `cell`, "" for none, or `SEVERAL`. Raise a `UserError` for a name that was converted."""
    if (choices := parse_choice_list(cell)) is not None:
        if len(choices) > 1:
            return SEVERAL
        cell = choices.pop() if choices else ""
    if not (cell := tidy(cell)):
        return ""
    if find_original_names(cell, known_classes):
        return restore_name(cell, known_classes)
    if name_key(cell) in map(name_key, directory_names):
        return cell
    if is_missing(cell):
        return ""
    return restore_name(cell, directory_names)


def parse_choice_list(cell: str) -> set[str] | None:
    """Return the classes in a JSON or Python list, or in Label Studio's JSON. Return None for any other cell."""
    if not cell.startswith(("[", "{")):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            return collect_choices(parse(cell))
        except (ValueError, SyntaxError, TypeError):
            continue
    return None


def collect_choices(value: object) -> set[str]:
    """Return the class names in a list, or in a Label Studio result such as `{"choices": ["rust"]}`."""
    if isinstance(value, dict):
        return collect_choices([names for field, names in value.items() if str(field).endswith(("choices", "labels"))])
    if isinstance(value, list | set):
        return {name for item in value for name in collect_choices(item)}
    return {str(value)}


def find_combinations(labels: Collection[str], known_classes: Sequence[str]) -> set[str]:
    """Return the `labels` that list several classes, as the answer to a select-multiple question does.

    Such a label consists of other classes, or occurs in two orders, or has a class next to a semicolon or a bar.
    """
    words = {label: tuple(filter(None, CHOICE_SEPARATOR.split(name_key(label)))) for label in [*labels, *known_classes]}
    classes = set(words.values())
    order_counts = Counter(tuple(sorted(class_words)) for class_words in classes)

    @cache
    def can_split(label_words: tuple[str, ...]) -> bool:
        splits = ((label_words[:index], label_words[index:]) for index in range(1, len(label_words)))
        return any(head in classes and (tail in classes or can_split(tail)) for head, tail in splits)

    def is_combination(label: str) -> bool:
        parts = [tuple(part.split()) for part in re.split("[;|]", name_key(label)) if part.strip()]
        return (
            can_split(words[label])
            or (order_counts[tuple(sorted(words[label]))] > 1 and any(word.isalpha() for word in words[label]))
            or (len(parts) > 1 and not classes.isdisjoint(parts))
        )

    return {
        label
        for label in labels
        if label not in known_classes and 1 < len(words[label]) <= MAX_CHOICE_WORDS and is_combination(label)
    }
