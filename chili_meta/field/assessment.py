"""How accurate a model is on its own left-out plants, and what would improve it."""

from dataclasses import dataclass

import pandas as pd

from chili_meta.analysis.intervals import compute_balanced_interval, interval_over_plants
from chili_meta.data.source import SYNTHETIC
from chili_meta.encoders.base import Encoded
from chili_meta.errors import some
from chili_meta.model.model import Model

FEW_PLANTS = 10  # With fewer, the interval spans most of the scale.
PLANTS_A_CLASS = 5
WEAK = 0.8  # A class's accuracy.
SHOWN_CONFUSIONS = 3


@dataclass(frozen=True)
class Assessment:
    accuracy: float | None  # The mean over the tested classes. None where there are too few photos to tell.
    interval: tuple[float, float] | None
    photos: int  # That were left out in turn,
    plants: int  # and their plants.
    classes: pd.DataFrame  # A row for each class: photos, plants, tested, right and interval.
    notes: list[str]

    @property
    def untested_classes(self) -> list[str]:
        """The classes of which no plant could be left out. The accuracy says nothing about them."""
        return list(self.classes.index[self.classes.tested == 0])

    @property
    def headline(self) -> str:
        tested_counts = self.classes.tested[self.classes.tested > 0]
        if self.accuracy is None or self.interval is None:
            sentences = [f"There are too few photos to tell the accuracy: {self.photos} could be left out in turn."]
        else:
            scope = f" of {len(tested_counts)} of the {len(self.classes)} classes" if self.untested_classes else ""
            sentences = [
                f"Accuracy on left-out plants{scope}: {self.accuracy:.0%} (95% interval {span(self.interval)}, from "
                f"{self.photos} photos of {self.plants} plants)."
            ]
            if tested_counts.nunique() > 1:
                sentences.append("Each class counts equally.")
        if self.untested_classes and len(tested_counts):
            sentences.append(f"Untested, because no plant could be left out: {some(self.untested_classes)}.")
        return " ".join(sentences)

    def lines(self) -> list[str]:
        table = self.classes.assign(right=self.classes.right.astype(str) + " of " + self.classes.tested.astype(str))
        table = table.drop(columns="tested").rename(columns={"interval": "95% interval"}).reset_index(names="class")
        return [self.headline, table.to_string(index=False), *self.notes]


def span(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{100 * interval[0]:.0f} to {interval[1]:.0%}"


def interval_of(judged: pd.DataFrame) -> tuple[float, float] | None:
    return interval_over_plants(judged.label == judged.predicted, judged.plant, judged.digest) if len(judged) else None


def assess(model: Model, earlier: Model | None = None) -> Assessment:
    photos, judged = model.support.labelled.table, model.left_out
    right = judged.label == judged.predicted
    by_class = photos.groupby("label")
    classes = pd.DataFrame({"photos": by_class.size(), "plants": by_class.plant.nunique()}).loc[model.classes]
    classes["tested"] = judged.label.value_counts().reindex(model.classes, fill_value=0)
    classes["right"] = judged.label[right].value_counts().reindex(model.classes, fill_value=0)
    classes["interval"] = [span(interval_of(judged[judged.label == name])) for name in model.classes]

    notes = [
        comparison(earlier, model) if earlier else "",
        confusions(judged[~right]),
        needs(classes),
        *leanings(model),
    ]
    notes += [f"Confidence is calibrated on {model.calibration.source}."]
    notes += [f"This model learned from {SYNTHETIC}"] * model.synthetic
    accuracy, interval = None, None
    # One tested class is not enough: a model that always answers that class would score 100%.
    if judged.plant.nunique() >= FEW_PLANTS and judged.label.nunique() > 1:
        accuracy = float(right.groupby(judged.label).mean().mean())
        interval = compute_balanced_interval(right, judged.plant, judged.label)
    return Assessment(accuracy, interval, len(judged), judged.plant.nunique(), classes, [*filter(None, notes)])


def confusions(wrong: pd.DataFrame) -> str:
    counts = wrong.groupby(["label", "predicted"]).size().sort_values(ascending=False, kind="stable")
    pairs = [f"{label} for {predicted} ({count})" for (label, predicted), count in counts.items()]
    return f"It mistakes {some(pairs, SHOWN_CONFUSIONS)}." if pairs else ""


def needs(classes: pd.DataFrame) -> str:
    classes = classes.assign(accuracy=classes.right / classes.tested)
    wanting = classes[(classes.plants < PLANTS_A_CLASS) | (classes.accuracy < WEAK)]
    names = wanting.sort_values(["accuracy", "plants"], na_position="first").index
    return f"Photos of more plants are needed most for: {some(names)}." if len(names) else ""


def leanings(model: Model) -> list[str]:
    """What makes the accuracy too high or too low."""
    photos, judged, notes = model.support.table, model.left_out, []
    if trained := int(photos.trained.sum()):
        notes.append(f"{trained} photos are of plants that trained the encoder, so they do not count for the accuracy.")
    if suggested := int(judged.suggested.sum()):
        notes.append(
            f"{suggested} of the photos were suggested for being hard or unusual, so the accuracy on ordinary photos "
            "is likely to be higher."
        )
    if unlabelled := int((photos.label == "").sum()):
        notes.append(
            f"It also learned from its own guesses for {(photos.guess != '').sum()} of {unlabelled} unlabelled photos. "
            "The accuracy is measured without them."
        )
    return notes


def comparison(earlier: Model, model: Model) -> str:
    """On the same photos, since corrections are harder than average and would hide a gain."""
    judged, photos = model.left_out, model.support.labelled
    if not len(earlier.support) or judged.empty:
        return ""
    answers = earlier.judge(Encoded(photos.embeddings, photos.textures))
    # The earlier model would be flattered on a new photo of a plant that it holds.
    is_known_plant = (
        photos.table.digest.isin(earlier.support.labels_by_digest).groupby(photos.table.plant).transform("any")
    )
    unseen = ~answers.enrolled.cpu().numpy() & ~is_known_plant.to_numpy()
    best = pd.Series(answers.probabilities.argmax(1).cpu(), photos.table.digest).map(earlier.classes.__getitem__)
    before = judged.digest.map(
        {**best[unseen], **dict(zip(earlier.left_out.digest, earlier.left_out.predicted, strict=True))}
    )
    both = judged[before.notna()]
    if both.label.nunique() < 2:  # On one class alone, a bias towards it would look like a gain.
        return ""
    was, now = before[both.index] == both.label, both.predicted == both.label
    # McNemar's test, on the photos that only one of the two has right.
    by_chance = abs(now.sum() - was.sum()) <= 2 * (now != was).sum() ** 0.5
    return (
        f"On the same {len(both)} photos, the model that it started from had {was.mean():.0%} right and this one has "
        f"{now.mean():.0%}, a change of {100 * (now.mean() - was.mean()):+.0f} points."
        + " With so few photos, that may be chance."
        * bool(by_chance and (now != was).any())
    )


def changes(earlier: Model, model: Model) -> list[str]:
    """What the user's command has done to the model's photos and classes."""
    old, new = (
        dict(zip(each.table.digest, each.table.label, strict=True))
        for each in (earlier.support.labelled, model.support.labelled)
    )
    corrected = sum(old[digest] != label for digest, label in new.items() if digest in old)
    lines = [f"{len(new.keys() - old.keys())} photos are new to the model, and {corrected} have a new label."]
    if added := [name for name in model.classes if name not in earlier.classes]:
        lines.append(f"New classes: {some(added)}. If one is a typing error, take it out with --remove.")
    if removed := [name for name in earlier.classes if name not in model.classes]:
        lines.append(f"Classes that are gone: {some(removed)}.")
    return lines
