"""Bias and interval coverage of survey shares, on simulated plots of real photos.

python benchmarks/survey.py papaya cassava banana_five_class rice_paddy_doctor

A plot's plants are drawn at known shares from photos of plants that the model has not seen. The rule "all" is
`survey`. The rule "sure" is the share of the sure verdicts alone, with Wilson's interval.
All figures are in percent. `bias` is of the healthy share, and the others are means over the classes.
"""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from embedded_crops import create_parser, load_photos, split_photos

from chili_meta.analysis.intervals import wilson
from chili_meta.data.vocabulary import is_healthy
from chili_meta.encoders.base import Encoded
from chili_meta.field.plants import PLANT
from chili_meta.field.shares import Z
from chili_meta.field.start import built_in_basis
from chili_meta.field.survey import survey
from chili_meta.model.diagnoser import MIN_CONFIDENCE, Diagnosis
from chili_meta.model.model import Basis, Model, fit_model
from chili_meta.model.support import Support

CLASS_SIZES = [(3, 3), (10, 10), (20, 3), (1, 1, 1, 1), (3, 3, 3, 3), (10, 10, 10, 10)]  # The first class is healthy.
PLANT_COUNTS = [15, 50, 150]
HEALTHY_SHARES = [0.1, 1 / 3, 0.9]
QUERY_SHARE = 0.55


class Scenario(NamedTuple):
    unknown_share: float = 0  # Of the plants: those with a disease that is not enrolled.
    photos_per_plant: int = 1  # One photo of a sick plant that has several shows a healthy leaf.


SCENARIOS = {"plain": Scenario(), "unknown disease": Scenario(0.25), "three photos": Scenario(photos_per_plant=3)}


def diagnose_by_class(model: Model, queries: Support) -> dict[str, list[Diagnosis]]:
    judgement = model.judge(Encoded(queries.embeddings, queries.textures))
    diagnoses: dict[str, list[Diagnosis]] = {name: [] for name in queries.classes}
    for label, row, reason in zip(queries.table.label, judgement.probabilities, model.reasons(judgement), strict=True):
        probabilities = dict(zip(model.classes, row.tolist(), strict=True))
        predicted, status = model.classes[row.argmax()], "unsure" if reason else "ok"
        diagnoses[label].append(Diagnosis(None, predicted, probabilities[predicted], status, reason, probabilities))
    return diagnoses


def survey_plot(
    diagnoses: dict[str, list[Diagnosis]],
    photo_labels: np.ndarray,
    classes: list[str],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the survey of one plot, with a random photo for each of the `photo_labels` (plants, photos)."""
    photos = [
        diagnoses[label][rng.integers(len(diagnoses[label]))]._replace(path=Path(str(index)))
        for index, label in enumerate(photo_labels.flat)
    ]
    plants = np.arange(len(photo_labels)).repeat(photo_labels.shape[1]).astype(str)
    plots = pd.DataFrame({"plot": "A", PLANT: plants}, [photo.path for photo in photos])
    return survey(photos, plots, classes, MIN_CONFIDENCE)


def score_rules(table: pd.DataFrame, true_shares: np.ndarray) -> list[dict[str, object]]:
    """Return each rule's metrics. A rule that gives no shares is scored as equal shares with the interval 0 to 1."""
    answered = table.answered[0]
    sure_rule = np.full((len(table), 3), np.nan)
    if answered:
        sure_rule = np.array([(share, *wilson(share, answered, Z)) for share in table.plants / answered])
    rows = []
    for rule, estimates in {"all": table[["share", "low", "high"]].to_numpy(float), "sure": sure_rule}.items():
        shares, low, high = np.where(np.isnan(estimates), [1 / len(table), 0, 1], estimates).T
        errors, is_covered = shares - true_shares, (low <= true_shares) & (true_shares <= high)
        metrics = {"bias": errors[0], "error": abs(errors).mean(), "coverage": is_covered.mean()}
        rows.append({"rule": rule, **metrics, "width": (high - low).mean()})
    return rows


def evaluate_model(model: Model, queries: Support, class_order: list[str], rng: np.random.Generator) -> list[dict]:
    """`class_order` has the healthy class first, then the other enrolled classes, then the unknown ones."""
    diagnoses, classes = diagnose_by_class(model, queries), class_order[: len(model.classes)]
    unsure_shares = [np.mean([photo.status != "ok" for photo in diagnoses[name]]) for name in classes]
    is_sick_less_sure = np.mean(unsure_shares[1:]) > unsure_shares[0] + 0.2
    rows = []
    for (name, scenario), plant_count, healthy_share in product(SCENARIOS.items(), PLANT_COUNTS, HEALTHY_SHARES):
        disease_shares = (1 - healthy_share) * rng.dirichlet(np.ones(len(classes) - 1))
        true_shares = (1 - scenario.unknown_share) * np.array([healthy_share, *disease_shares])
        labels = rng.choice([*classes, class_order[-1]], plant_count, p=[*true_shares, scenario.unknown_share])
        photo_labels = labels[:, None].repeat(scenario.photos_per_plant, 1)
        photo_labels[:, 2:] = classes[0]
        setting = {"scenario": name, "plants": plant_count, "healthy": f"{healthy_share:.0%}"}
        setting["sick are less sure"] = is_sick_less_sure
        table = survey_plot(diagnoses, photo_labels, classes, rng)
        rows += [setting | metrics for metrics in score_rules(table, true_shares)]
    return rows


def evaluate_crop(photos: Support, basis: Basis, draw_count: int) -> pd.DataFrame:
    tables = []
    for seed in range(draw_count):
        rng = np.random.default_rng(seed)
        split = split_photos(photos, QUERY_SHARE, rng)
        class_order = sorted(rng.permutation(photos.classes).tolist(), key=is_healthy, reverse=True)
        for sizes in CLASS_SIZES:
            if support := split.take_support(dict(zip(class_order, sizes, strict=False))):
                rows = evaluate_model(fit_model(basis, support), split.queries, class_order, rng)
                tables.append(pd.DataFrame(rows).assign(photos=":".join(map(str, sizes))))
    return pd.concat(tables)


def print_summary(results: pd.DataFrame, columns: list[str]) -> None:
    table = 100 * results.pivot_table(["bias", "error", "coverage", "width"], columns, "rule", sort=False)
    table.columns = [f"{metric}, {rule}" for metric, rule in table.columns]
    print(table.assign(plots=results.groupby(columns).size() // 2).to_markdown(floatfmt=".1f"), end="\n\n")


@torch.no_grad()
def main() -> None:
    options, basis = create_parser(__doc__, draw_count=10).parse_args(), built_in_basis()
    results = pd.concat(
        evaluate_crop(load_photos(directory), basis, options.draws).assign(crop=directory.name)
        for directory in options.directories
    )
    print_summary(results, ["scenario"])
    print_summary(results, ["scenario", "healthy"])
    for columns in (["crop"], ["photos"], ["plants"], ["sick are less sure", "healthy"]):
        print_summary(results[results.scenario == "plain"], columns)


if __name__ == "__main__":
    main()
