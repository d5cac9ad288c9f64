"""Corrections that stop a class from being preferred for having more photos. All are zero for classes of equal size.

Weighting the classes equally is not enough. An embedding has thousands of dimensions, so a head fits each class's
sampling error exactly, and new photos of a small class score far lower than its enrolled photos do.
"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from chili_meta.heads.base import class_prototypes
from chili_meta.model.novelty import NEIGHBOURS
from chili_meta.model.support import Support

# These three were chosen on validation crops. benchmarks/imbalance.py measures their effect.
VARIANCE_FACTOR = 1.1  # On a prototype's estimated variance.
MAX_SHRINKAGE = 0.85  # The largest fraction of a prototype's distance from the others that counts as sampling error.
OFFSET_UNCERTAINTY = 0.1  # As a fraction of the offsets' range.
# These guard against a large class with several distinct appearances, whose spread is no guide to the other classes.
MAX_VARIANCE_RATIO = 4  # Of the pooled variance to a class's own. Beyond it, the class's correction fades out.
MIN_PLANTS_FOR_VARIANCE = 3  # Fewer may be repeated shots of one leaf, which understate a class's variance.
MAX_NOVELTY_OFFSET = math.log(2)
MAX_NOVELTY_PHOTOS = 200


def estimate_prototype_variances(
    embeddings: Tensor, labels: Tensor, plant_ids: pd.Series, weights: Tensor | None = None
) -> Tensor:
    """Return the expected squared error (way,) of each class's mean embedding under the `weights` (count,).

    Photos of one plant share part of their error, so they reduce it less than photos of separate plants do.
    """
    plants = get_plant_indices(plant_ids, labels)
    residuals = compute_squared_residuals(embeddings, labels)
    between_plants, within_plants = estimate_variance_components(embeddings, labels, plants, residuals)
    weights = torch.ones(len(labels), dtype=torch.float64) if weights is None else weights.double()
    photo_shares = weights / labels.bincount(weights)[labels]
    plant_shares = plants.bincount(photo_shares)[plants]
    variances = labels.bincount(photo_shares * (within_plants * photo_shares + between_plants * plant_shares)).float()
    return variances.min() + compute_variance_scales(residuals, labels, plants) * (variances - variances.min())


def compute_variance_scales(residuals: Tensor, labels: Tensor, plants: Tensor) -> Tensor:
    """Return factors (way,) that are below 1 only for a class that is far more uniform than the pooled variance.

    `residuals` (count,) are the squared distances to the class means.
    """
    degrees_of_freedom = labels.bincount() - 1
    class_variances = labels.bincount(residuals) / degrees_of_freedom.clamp_min(1)
    pooled_variance = (residuals.sum() / degrees_of_freedom.sum().clamp_min(1)).clamp_min(1e-12)
    plant_counts = labels.bincount(1 / plants.bincount()[plants]).round()
    scales = (MAX_VARIANCE_RATIO * class_variances / pooled_variance).clamp_max(1).square()
    return torch.where(plant_counts >= MIN_PLANTS_FOR_VARIANCE, scales, 1)


def get_plant_indices(plant_ids: pd.Series, labels: Tensor) -> Tensor:
    """Return consecutive indices (count,) of the plants. A plant with photos in two classes has two indices."""
    plant_indices = torch.from_numpy(plant_ids.factorize()[0])
    return (plant_indices * (labels.max() + 1) + labels).unique(return_inverse=True)[1]


def estimate_variance_components(
    embeddings: Tensor, labels: Tensor, plants: Tensor, residuals: Tensor
) -> tuple[float, float]:
    """Return the embeddings' total variance between the plants of a class, and between the photos of a plant.

    This is a nested analysis of variance, pooled over the classes. A component without degrees of freedom is 0.
    `residuals` (count,) are the squared distances to the class means.
    """
    photo_count, plant_count, class_count = len(labels), len(plants.unique()), len(labels.unique())
    within_plants = 0.0
    if photo_count > plant_count:
        within_plants = float(compute_squared_residuals(embeddings, plants).sum()) / (photo_count - plant_count)
    if plant_count == class_count:
        return 0.0, within_plants
    unexplained = float(residuals.sum()) - within_plants * (photo_count - class_count)
    coefficient = photo_count - float((plants.bincount()[plants] / labels.bincount()[labels]).sum())
    return max(unexplained / coefficient, 0.0), within_plants


def compute_squared_residuals(embeddings: Tensor, groups: Tensor) -> Tensor:
    """Return the squared distances (count,) from `embeddings` (count, width) to the means of their `groups`."""
    counts = groups.bincount()
    sums = embeddings.new_zeros(len(counts), embeddings.shape[1]).index_add_(0, groups, embeddings)
    return (sums / counts[:, None]).index_select(0, groups).sub_(embeddings).square_().sum(1)


def compute_score_offsets(
    score: Callable[[Tensor], Tensor],
    embeddings: Tensor,
    labels: Tensor,
    variances: Tensor,
    weights: Tensor | None = None,
) -> Tensor:
    """Return the offsets (way,) to add to the output of `score`, a head that was fitted to these photos.

    `variances` (way,) are the prototypes' expected squared errors. New photos do not share a prototype's error, so on
    average they lie nearer to the other prototypes than it does. The offsets move the boundary of each pair of classes
    by half of the margin that this costs, in the least-squares sense.
    """
    if torch.allclose(variances, variances.min(), atol=0):
        return torch.zeros(len(variances))
    prototypes = class_prototypes(embeddings, labels, len(variances), weights)
    centred = prototypes - prototypes.mean(0)
    inverse_gram = torch.linalg.pinv(centred @ centred.T, rtol=1e-5, hermitian=True)
    excess_variances = VARIANCE_FACTOR * (variances - variances.min())
    excess_variances = excess_variances.minimum(MAX_SHRINKAGE / inverse_gram.diag().clamp_min(1e-12))
    # The expected projection of each class's new photos on the span of the prototypes.
    expected_queries = prototypes - excess_variances[:, None] * (inverse_gram @ centred)
    prototype_scores, query_scores = score(torch.cat([prototypes, expected_queries])).chunk(2)
    score_losses = prototype_scores - query_scores
    score_losses = score_losses - score_losses.mean(1, keepdim=True)
    return (score_losses.diag() + score_losses.mean(0)) / 2


def inflate_temperature(temperature: float, score_offsets: Tensor) -> float:
    """Return a temperature that also allows for the error of the `score_offsets` (way,), which are estimates."""
    return math.hypot(temperature, OFFSET_UNCERTAINTY * float(score_offsets.max() - score_offsets.min()))


def compute_novelty_offsets(photos: Support, distances: Tensor) -> Tensor:
    """Return the offsets (way,) to add to the novelty of a photo that is given each class.

    A photo's nearest neighbours are further away in a class with fewer photos. An offset cancels the rise in log
    distance that thinning the largest classes to that size would cause. `distances` is (photos, photos).
    """
    labels, counts = photos.labels, photos.labels.bincount()
    plants = get_plant_indices(photos.table.plant, labels)
    is_usable = (counts[labels] == counts.max()) & (plants.bincount()[plants] < counts[labels])
    if counts.min() == counts.max() or not is_usable.any():
        return torch.zeros(len(counts))
    rows = np.flatnonzero(is_usable)
    rows = rows[photos.table.digest.to_numpy()[rows].argsort()[:MAX_NOVELTY_PHOTOS]]
    is_candidate = (labels[rows, None] == labels) & (plants[rows, None] != plants)
    sorted_distances = distances[rows].masked_fill(~is_candidate, math.inf).sort(1).values
    neighbour_fractions = (NEIGHBOURS / counts).clamp_max(1)
    neighbour_counts = (is_candidate.sum(1, keepdim=True) * neighbour_fractions).round().long().clamp_min(1)
    mean_distances = sorted_distances.cumsum(1).gather(1, neighbour_counts - 1) / neighbour_counts
    log_distances = mean_distances.clamp_min(1e-6).log().mean(0)
    return (log_distances.min() - log_distances).clamp_min(-MAX_NOVELTY_OFFSET)
