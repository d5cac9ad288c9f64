"""A verdict for each plant, from the diagnoses of its photos."""

from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd

from chili_meta.data.vocabulary import is_healthy
from chili_meta.model.diagnoser import UNFAMILIAR, UNKNOWN, Diagnosis

COLUMNS = ["plant", "predicted", "confidence", "status", "photos", "sure_answers"]


def verdicts(found: list[Diagnosis], plants: dict[Path, str], min_confidence: float) -> pd.DataFrame:
    by_plant = defaultdict(list)
    for diagnosis in found:
        by_plant[plants[diagnosis.path or Path()]].append(diagnosis)
    rows = [{"plant": plant, "photos": len(each)} | verdict(each, min_confidence) for plant, each in by_plant.items()]
    return pd.DataFrame(rows, columns=COLUMNS)


def verdict(found: list[Diagnosis], min_confidence: float) -> dict[str, object]:
    """Return one plant's `status`, and its `predicted` class, `confidence` and `sure_answers` if a photo shows a leaf.

    The status is `unsure` if the `ok` photos name two diseases, if none is `ok`, if more photos are of no enrolled
    class than are `ok`, or if the plant's confidence is below `min_confidence`.
    """
    probabilities = compute_plant_probabilities(found)
    if not probabilities:
        is_readable = any(diagnosis.status != "unreadable" for diagnosis in found)
        return {"status": "unsure" if is_readable else "unreadable"}
    predicted = max(probabilities, key=probabilities.__getitem__)
    ok_counts = Counter(diagnosis.predicted for diagnosis in found if diagnosis.status == "ok")
    ok_classes = {diagnosis.predicted for diagnosis in found if is_confirmed_sick(diagnosis)} or set(ok_counts)
    is_ok = ok_classes == {predicted} and probabilities[predicted] >= min_confidence and not is_unknown_plant(found)
    return {
        "predicted": predicted,
        "confidence": round(probabilities[predicted], 6),
        "status": "ok" if is_ok else "unsure",
        "sure_answers": "; ".join(f"{name} {count}" for name, count in ok_counts.most_common()),
    }


def compute_plant_probabilities(diagnoses: list[Diagnosis]) -> dict[str, float]:
    """Return the mean class probabilities of one plant's photos that show a leaf, or {} if there are none.

    A sick plant also has healthy leaves. So once a photo is `ok` for a disease, photos that are `ok` as healthy are
    excluded, and unsure photos count only as evidence for which disease the plant has.
    """
    is_sick = any(map(is_confirmed_sick, diagnoses))
    totals: dict[str, float] = defaultdict(float)
    for diagnosis in diagnoses:
        is_other_leaf = is_sick and not is_confirmed_sick(diagnosis)
        if diagnosis.reason == UNFAMILIAR or (is_other_leaf and diagnosis.status == "ok"):
            continue
        for name, probability in diagnosis.probabilities.items():
            totals[name] += 0 if is_other_leaf and is_healthy(name) else probability
    total = sum(totals.values())
    return {name: value / total for name, value in totals.items()}


def is_confirmed_sick(diagnosis: Diagnosis) -> bool:
    """Return whether the photo is `ok` for a class whose name does not mean healthy."""
    return diagnosis.status == "ok" and not is_healthy(diagnosis.predicted or "")


def is_unknown_plant(diagnoses: list[Diagnosis]) -> bool:
    """Return whether more of one plant's photos are of no enrolled class than are `ok`."""
    unknown_count = sum(diagnosis.reason == UNKNOWN for diagnosis in diagnoses)
    return unknown_count > sum(diagnosis.status == "ok" for diagnosis in diagnoses)
