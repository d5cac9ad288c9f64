"""What a model's own photos tell of it, when plants or whole classes are left out in turn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from chili_meta.heads.base import Head
from chili_meta.model.calibration import Calibration, distance_limit, fit_temperature, novelty_limits
from chili_meta.model.imbalance import (
    compute_novelty_offsets,
    compute_score_offsets,
    estimate_prototype_variances,
    inflate_temperature,
)
from chili_meta.model.novelty import cosine_distances, leaf_distance, margin_weight_for, novelty, same_photo_limit
from chili_meta.model.support import Support

ENOUGH = 15  # Left-out photos, for a calibration of their own.
VARIED = 100  # Fewer are often from one walk through one field, and understate how much leaves vary.
FEW_SHOT_TRIALS, FEW_SHOTS = 60, 3


class Trial(NamedTuple):
    """The `queries` as a head that is fitted to the `support` scores them. Both are row numbers."""

    support: np.ndarray
    queries: np.ndarray
    labels: Tensor  # (support,): the columns of `scores`.
    scores: Tensor  # (queries, way)


def run_trial(head: Head, photos: Support, support: np.ndarray, queries: np.ndarray, variances: Tensor) -> Trial:
    """Fit the head to the `support` rows and score the `queries`, with offsets for the prototypes' `variances`."""
    classes, labels = photos.labels[support].unique(return_inverse=True)
    if len(classes) == 1:  # The scores of a single class carry no information, so no head is fitted.
        return Trial(support, queries, labels, torch.zeros(len(queries), 1))
    embeddings = photos.embeddings.index_select(0, torch.from_numpy(support))  # Faster than indexing.
    score = partial(torch.func.functional_call, head, head.fit(embeddings, labels, len(classes)))
    offsets = compute_score_offsets(score, embeddings, labels, variances[classes])
    return Trial(support, queries, labels, score(photos.embeddings[queries]) + offsets)


def turns_for(photos: int) -> int:
    """Each turn fits a head, which takes longer the more photos there are."""
    return int(np.clip(2500 // photos, 3, 20))


def plants_left_out(head: Head, photos: Support, variances: Tensor) -> Iterator[Trial]:
    """Each photo that can be judged fairly is a query once, under a head that has seen no photo of its plant."""
    table = photos.table
    fair = ~table.trained.groupby(table.plant).transform("any")
    # The plants take turns class by class, so that each turn leaves out few of any one class.
    plants = table[fair].sort_values(["label", "digest"]).plant.unique()
    turn = table.plant.map(pd.Series(np.arange(len(plants)) % turns_for(len(table)), plants)).fillna(-1)
    # A class cannot do without the only turn that it has photos in.
    needed = turn.groupby(table.label).transform("nunique") == 1
    folds, is_needed, plant_indices = turn.to_numpy(), needed.to_numpy(), table.plant.factorize()[0]
    for fold in sorted(set(turn[fair & ~needed])):
        is_support = (folds != fold) | is_needed
        is_query = ~np.isin(plant_indices, plant_indices[is_support])
        if is_query.any():
            yield run_trial(head, photos, np.flatnonzero(is_support), np.flatnonzero(is_query), variances)


def classes_left_out(head: Head, photos: Support, variances: Tensor) -> Iterator[Trial]:
    """Each photo is a query once, under a head that does not know its class."""
    turn = photos.labels.numpy() % turns_for(len(photos))
    for number in np.unique(turn):
        yield run_trial(head, photos, np.flatnonzero(turn != number), np.flatnonzero(turn == number), variances)


@torch.no_grad()
def calibrate(head: Head, photos: Support, fallback: Calibration) -> tuple[Calibration, pd.DataFrame]:
    """Return the calibration of a `head` that is fitted to the `photos`, and the rows of the photos that were left out.

    Those rows have a column `predicted`.
    """
    variances = estimate_prototype_variances(photos.embeddings, photos.labels, photos.table.plant)
    trials = list(plants_left_out(head, photos, variances))
    score_offsets = compute_score_offsets(head, photos.embeddings, photos.labels, variances)
    calibration = fit_calibration(head, photos, trials, fallback)
    temperature = inflate_temperature(calibration.temperature, score_offsets)

    distances = cosine_distances(photos.embeddings, photos.embeddings)
    novelty_offsets, margin_weight = compute_novelty_offsets(photos, distances), margin_weight_for(len(photos.classes))

    def compute_novelties(trial: Trial) -> Tensor:
        trial_distances = distances[trial.queries][:, trial.support]
        offsets = novelty_offsets[photos.labels[trial.support].unique()]
        return novelty(trial_distances, trial.labels, trial.scores / temperature, margin_weight, offsets)

    unknown_trials = list(classes_left_out(head, photos, variances))
    limits = novelty_limits(
        unknown=torch.cat([*map(compute_novelties, unknown_trials)]),
        unknown_labels=get_query_labels(unknown_trials, photos),
        known=torch.cat([torch.empty(0), *map(compute_novelties, trials)]),
        known_labels=get_query_labels(trials, photos),
    )
    calibration = replace(
        calibration,
        temperature=temperature,
        novelty_limits=limits,
        same_photo=same_photo_limit(distances),
        score_offsets=score_offsets.tolist(),
        novelty_offsets=novelty_offsets.tolist(),
    )

    answers = {
        row: photos.classes[best]
        for each in trials
        for row, best in zip(each.queries, each.scores.argmax(1).tolist(), strict=True)
    }
    return calibration, photos.table.iloc[list(answers)].assign(predicted=list(answers.values())).sort_index()


def get_query_labels(trials: list[Trial], photos: Support) -> Tensor:
    """Return the labels of the trials' queries, concatenated."""
    return photos.labels[[row for trial in trials for row in trial.queries.tolist()]]


def fit_calibration(head: Head, photos: Support, trials: list[Trial], fallback: Calibration) -> Calibration:
    """Return the temperature and the distance limit, from the `trials` as far as their queries suffice."""
    labels = get_query_labels(trials, photos)
    default_temperature = head.usual_temperature or fallback.temperature
    calibration = replace(fallback, temperature=default_temperature)
    if len(labels) >= ENOUGH:
        calibration = calibration_from(trials, photos, len(labels), "left-out support photos", head.usual_temperature)
    if len(labels) < VARIED:
        calibration = replace(calibration, distance_limit=max(calibration.distance_limit, fallback.distance_limit))
    if len(labels.unique()) < len(photos.classes):  # Success on the other classes says nothing of an untested one.
        calibration = replace(calibration, temperature=max(calibration.temperature, default_temperature))
    return calibration


def calibration_from(
    trials: list[Trial], photos: Support, count: int, source: str, usual: float | None = None
) -> Calibration:
    scores = torch.cat([each.scores for each in trials])
    labels = get_query_labels(trials, photos)
    distances = torch.cat(
        [leaf_distance(photos.textures[each.queries], photos.textures[each.support]) for each in trials]
    )
    return Calibration(fit_temperature(scores, labels, count, usual), distance_limit(distances), f"{count} {source}")


@torch.no_grad()
def few_shot_calibration(head: Head, photos: Support, held_out: np.ndarray) -> Calibration:
    """For supports too small to calibrate themselves: heads from a few training photos, judged on the others."""
    table, trials = photos.table, []
    variances = torch.zeros(len(photos.classes))  # These supports are balanced, so they need no offsets.
    for number in range(FEW_SHOT_TRIALS):
        support = table[~held_out].sample(frac=1, random_state=number).groupby("label").head(1 + number % FEW_SHOTS)
        trials.append(run_trial(head, photos, support.index.to_numpy(copy=True), np.flatnonzero(held_out), variances))
    return calibration_from(trials, photos, int(held_out.sum()), "validation photos of the checkpoint's own classes")
