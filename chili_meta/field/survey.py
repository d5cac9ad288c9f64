"""Each class's share of the plants in a plot, on a date, or in any other group that a table names."""

import numpy as np
import pandas as pd

from chili_meta.field.plants import PLANT
from chili_meta.field.shares import PlantEvidence, estimate_shares
from chili_meta.field.verdicts import compute_plant_probabilities, is_unknown_plant, verdict
from chili_meta.model.diagnoser import Diagnosis

COLUMNS = ["class", "plants", "answered", "unsure", "share", "low", "high"]


def survey(found: list[Diagnosis], places: pd.DataFrame, classes: list[str], min_confidence: float) -> pd.DataFrame:
    """Return a row for each group and class.

    `plants` counts the class's sure verdicts. `share`, `low` and `high` are of all plants, including unsure ones.
    `places` has a row for each photo's path, with the columns that group it and its plant. A photo with no plant
    counts as one.
    """
    photos = places.reindex([each.path for each in found]).fillna("").reset_index(drop=True)
    photos[PLANT] = photos[PLANT].mask(photos[PLANT] == "", photos.index.map("\0{}".format))
    by, rows = [name for name in places if name != PLANT], []
    for place, group in photos.groupby(by):
        plants = [[found[row] for row in plant_rows] for plant_rows in group.groupby(PLANT).groups.values()]
        evidence = collect_evidence(plants, classes, min_confidence)
        totals = int(evidence.sure_counts.sum()), evidence.unsure_count
        for name, count, estimate in zip(classes, evidence.sure_counts, estimate_shares(evidence), strict=True):
            rounded = [None if value is None else round(value, 4) for value in estimate]
            rows.append([*place, name, int(count), *totals, *rounded])
    return pd.DataFrame(rows, columns=[*(f"{name} (group)" if name in COLUMNS else name for name in by), *COLUMNS])


def collect_evidence(plants: list[list[Diagnosis]], classes: list[str], min_confidence: float) -> PlantEvidence:
    """Sort the plants, each given as the diagnoses of its photos, by their verdicts."""
    sure_counts, no_leaf_count = np.zeros(len(classes), int), 0
    ambiguous: list[list[float]] = []
    unknown: list[list[float]] = []
    for diagnoses in plants:
        plant_verdict = verdict(diagnoses, min_confidence)
        if plant_verdict["status"] == "ok":
            sure_counts[classes.index(str(plant_verdict["predicted"]))] += 1
        elif probabilities := compute_plant_probabilities(diagnoses):
            destination = unknown if is_unknown_plant(diagnoses) else ambiguous
            destination.append([probabilities.get(name, 0) for name in classes])
        else:
            no_leaf_count += 1
    shape = (-1, len(classes))
    return PlantEvidence(sure_counts, np.reshape(ambiguous, shape), np.reshape(unknown, shape), no_leaf_count)
