"""Probabilities that mean what they say, and the limits beyond which a photo gets no answer."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

LOG_RANGE = 8  # Of temperatures, around the scores' own spread.
PRIOR_SPREAD = 0.25  # Of the temperature's logarithm between crops, for a head that has a usual one.
FAMILIAR_SHARE = 0.975
MARGIN = 1.1  # On that quantile, since a few dozen photos understate the variety of a field.
CAUTIONS = np.linspace(0, 1, 21)
CAUTION = 0.92


@dataclass(frozen=True)
class Calibration:
    temperature: float
    distance_limit: float  # Beyond it, a photo's texture is unlike the enrolled leaves.
    source: str
    novelty_limits: list[float] = field(default_factory=list)  # One for each of CAUTIONS.
    same_photo: float = 0
    # One for each class, from `imbalance`. They are empty in a fallback, and in a model file that predates them.
    score_offsets: list[float] = field(default_factory=list)
    novelty_offsets: list[float] = field(default_factory=list)

    def novelty_limit(self, caution: float) -> float:
        """Beyond it, a leaf is of no enrolled class."""
        if not self.novelty_limits or caution == 0:
            return math.inf
        return float(np.interp(caution, CAUTIONS, self.novelty_limits))


def compute_balancing_weights(labels: Tensor) -> np.ndarray:
    """Return weights (count,) that sum to 1 and give each class that occurs in `labels` (count,) the same total."""
    weights = 1 / labels.bincount()[labels].numpy()
    return weights / weights.sum()


def fit_temperature(scores: Tensor, labels: Tensor, photos: int | None = None, usual: float | None = None) -> float:
    """The divisor of scores (count, classes) that best predicts held-out labels (count,) of that many `photos`.

    The labels are softened as Platt's (1999) are, or a few photos with no error would give certainty. A head's
    `usual` temperature pulls the fit towards itself, most where the photos are few. Each class weighs the same.
    """
    scores, labels, way = scores.cpu().double(), labels.cpu(), scores.shape[1]
    weights = torch.from_numpy(compute_balancing_weights(labels))
    effective_count = (photos or len(labels)) / len(labels) / float(weights.square().sum())
    smoothing = 0 if usual else way / (way - 1) / (effective_count + 2)
    targets = weights[:, None] * (F.one_hot(labels, way).double() * (1 - smoothing) + smoothing / way)

    def compute_losses(temperatures: Tensor) -> Tensor:
        log_probabilities = (scores / temperatures[:, None, None]).log_softmax(2)
        losses = -effective_count * (targets * log_probabilities).sum((1, 2))
        return losses + ((temperatures / usual).log().square() / (2 * PRIOR_SPREAD**2) if usual else 0)

    best = float(scores.std(1).mean()) or 1.0
    for reach in (LOG_RANGE, LOG_RANGE / 8, LOG_RANGE / 64, LOG_RANGE / 512):
        temperatures = best * torch.linspace(-reach, reach, 17, dtype=torch.float64).exp()
        best = float(temperatures[compute_losses(temperatures).argmin()])
    return best


def distance_limit(distances: Tensor) -> float:
    """From those of held-out leaves (count,): the distance beyond which a photo is unlike them."""
    return MARGIN * float(torch.quantile(distances.cpu().double(), FAMILIAR_SHARE, interpolation="higher"))


def novelty_limits(unknown: Tensor, unknown_labels: Tensor, known: Tensor, known_labels: Tensor) -> list[float]:
    """For each caution, from the novelty of photos whose class was left out, and of those whose plant was.

    A caution of 0.9 turns away 90% of the first kind, or more if that costs none of the second. But it never
    turns away more of the second kind than a share that grows with the caution. Within a kind, each class weighs
    the same.
    """
    limits = compute_balanced_quantiles(unknown, unknown_labels, 1 - CAUTIONS)
    if len(known):
        lowest = compute_balanced_quantiles(known, known_labels, 1 - CAUTIONS**4 / 2)
        limits = limits.clip(lowest, float(known.max() + known.std(correction=0)))
    return limits.tolist()


def compute_balanced_quantiles(values: Tensor, labels: Tensor, levels: np.ndarray) -> np.ndarray:
    """Return quantiles of `values` (count,) in which each class weighs the same.

    For classes of equal size this is `np.quantile`, whose own `weights` do not allow interpolation.
    """
    weights = compute_balancing_weights(labels)
    order = np.lexsort((weights, values.numpy()))
    midpoints = weights[order].cumsum() - weights[order] / 2
    return np.interp(midpoints[0] + levels * (midpoints[-1] - midpoints[0]), midpoints, values.numpy()[order])


def calibration_error(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> float:
    """The expected gap between confidence and accuracy, over bins of equal count."""
    gaps = (np.asarray(confidence) - np.asarray(correct))[np.argsort(confidence, kind="stable")]
    return float(sum(abs(part.sum()) for part in np.array_split(gaps, bins)) / len(gaps))
