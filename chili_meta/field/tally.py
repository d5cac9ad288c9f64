"""What a set of diagnoses comes to: the counts, and the score where the photos have labels."""

import contextlib
from collections import Counter
from pathlib import Path

import pandas as pd

from chili_meta.data.catalog import read_catalog
from chili_meta.data.names import name_key
from chili_meta.data.read_options import ReadOptions
from chili_meta.errors import UserError, some
from chili_meta.model.diagnoser import Diagnosis


def counts_by_class(found: list[Diagnosis], classes: list[str]) -> pd.DataFrame:
    sure = Counter(each.predicted for each in found if each.status == "ok")
    leaning = Counter(each.predicted for each in found if each.status == "unsure")
    return pd.DataFrame([(name, sure[name], leaning[name]) for name in classes], columns=["class", "ok", "unsure"])


def counts_by_status(found: list[Diagnosis]) -> str:
    counts = Counter(each.status for each in found)
    reasons = Counter(each.reason for each in found if each.status == "unsure")
    why = f" ({', '.join(f'{count} {reason}' for reason, count in reasons.most_common())})" if reasons else ""
    return f"{counts['ok']} ok, {counts['unsure']} unsure{why}, {counts['unreadable']} unreadable"


def given_labels(paths: list[Path], photos: list[Path], classes: list[str]) -> dict[Path, str]:
    """From the folders' layout or table, if that names any of the model's classes."""
    known = {name_key(name): name for name in classes}
    labels = {photo: photo.parent.name for photo in photos if name_key(photo.parent.name) in known}
    for path in filter(Path.is_dir, map(Path.expanduser, paths)):
        with contextlib.suppress(UserError):  # Photos to diagnose need not be sorted in any way.
            table = read_catalog(path, ReadOptions(for_enrolling=True, known_classes=classes)).table
            table = table[table.problem == ""]
            if table.label.map(name_key).isin(known).any():
                labels |= {path / photo: label for photo, label in zip(table.path, table.label, strict=True)}
    return {photo: known.get(name_key(label), label) for photo, label in labels.items()}


def score(found: list[Diagnosis], labels: dict[Path, str], learned: set[int], classes: list[str]) -> list[str]:
    """`learned` are the positions of the photos that the model learned from, which would only flatter it."""
    labelled = {row: each for row, each in enumerate(found) if each.path in labels and each.predicted is not None}
    rows = [
        (labels[each.path], each.predicted, each.status == "ok")
        for row, each in labelled.items()
        if row not in learned and each.path
    ]
    table = pd.DataFrame(rows, columns=["label", "predicted", "sure"]).astype({"sure": bool})
    known, others = table[table.label.isin(classes)], table[~table.label.isin(classes)]
    right, lines = known.label == known.predicted, []
    if len(known):
        lines.append(
            f"Against their own labels, {right.sum()} of {len(known)} photos are right ({right.mean():.1%}), and "
            f"{right[known.sure].sum()} of the {known.sure.sum()} ok ones."
        )
    if len(others):
        lines.append(
            f"{len(others)} photos are labelled with classes that the model lacks ({some(others.label.unique())}), and "
            f"{others.sure.sum()} of them got an ok answer."
        )
    if learned:
        lines.append(f"{len(learned)} labelled photos are not scored, since they are enrolled or trained the encoder.")
    return lines
