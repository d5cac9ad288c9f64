"""Accuracy's spread, and scores for each class."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchmetrics.functional import classification


def spread(values: ArrayLike) -> tuple[float | None, float | None]:
    """The sample standard deviation, and the CV: that over the mean. None where one is not defined."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return None, None
    std = float(values.std(ddof=1))
    return std, float(std / values.mean()) if values.mean() else None


def class_scores(labels: ArrayLike, predicted: ArrayLike, classes: list[str]) -> dict[str, dict[str, float]]:
    """Precision, recall and F1 by class name, for the classes that occur in `labels`."""
    if not np.size(labels):
        return {}
    arguments = torch.tensor(np.asarray(predicted)), torch.tensor(np.asarray(labels)), len(classes)
    scores = {
        "precision": classification.multiclass_precision(*arguments, average=None),
        "recall": classification.multiclass_recall(*arguments, average=None),
        "f1": classification.multiclass_f1_score(*arguments, average=None),
    }
    return {classes[c]: {name: values[c].item() for name, values in scores.items()} for c in np.unique(labels)}


def confusion(labels: ArrayLike, predicted: ArrayLike, count: int) -> np.ndarray:
    """(count, count) numbers of photos, with the true classes as rows."""
    counts = np.zeros((count, count), np.int64)
    np.add.at(counts, (np.asarray(labels), np.asarray(predicted)), 1)
    return counts
