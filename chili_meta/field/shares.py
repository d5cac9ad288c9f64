"""Each class's share of a group of plants, estimated from the sure and the unsure plants alike."""

from typing import NamedTuple

import numpy as np

Z = 1.96
# These two were chosen on validation crops. benchmarks/survey.py measures the bias and coverage that they give.
SHARPENING_EXPONENT = 3  # On an unsure plant's probabilities, so that the commonest class cannot absorb every plant.
MISCOUNT_FRACTION = 0.75  # Of the unsure plants: the number by which a class's count may be wrong, either way.
ITERATION_COUNT = 50


class PlantEvidence(NamedTuple):
    """What the photos say about one group's plants. Each plant is in exactly one field."""

    sure_counts: np.ndarray  # (classes,)
    ambiguous: np.ndarray  # (plants, classes): the probabilities of unsure plants of an enrolled class.
    unknown: np.ndarray  # (plants, classes): the probabilities of plants that may be of no enrolled class.
    no_leaf_count: int  # Plants whose photos are all unreadable or unlike the enrolled leaves.

    @property
    def unsure_count(self) -> int:
        return len(self.ambiguous) + len(self.unknown) + self.no_leaf_count


class ShareEstimate(NamedTuple):
    """A share and its 95% interval. All are None if no plant was recognised as one of the enrolled classes."""

    share: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_shares(evidence: PlantEvidence) -> list[ShareEstimate]:
    """Return an estimate for each class. With no unsure plants, it is the plain share with Wilson's interval."""
    from chili_meta.analysis.intervals import wilson  # Imported here, so that a plain diagnosis does not load scipy.

    sure_counts = evidence.sure_counts
    if not sure_counts.any() and not len(evidence.ambiguous):
        return [ShareEstimate()] * len(sure_counts)
    plant_count = int(sure_counts.sum()) + evidence.unsure_count
    assignments = assign_unsure_plants(sure_counts, np.concatenate([evidence.ambiguous, evidence.unknown]))
    counts = sure_counts + assignments.sum(0)
    shares = counts / counts.sum()

    # Unknown plants may belong to no class at all, and plants without a leaf photo may all belong to any one class.
    recognised_counts = sure_counts + assignments[: len(evidence.ambiguous)].sum(0)
    allowance = MISCOUNT_FRACTION * evidence.unsure_count / plant_count
    lowest = np.minimum(shares - allowance, recognised_counts / plant_count).clip(0, 1)
    highest = np.maximum(shares + allowance, (counts + evidence.no_leaf_count) / plant_count).clip(0, 1)
    return [
        ShareEstimate(float(share), wilson(low, plant_count, Z)[0], wilson(high, plant_count, Z)[1])
        for share, low, high in zip(shares, lowest, highest, strict=True)
    ]


def assign_unsure_plants(sure_counts: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the fraction of each unsure plant that counts for each class, with the shape (plants, classes).

    The model's `probabilities` assume that the classes are equally common. Expectation maximisation replaces that
    prior with the group's own shares, which are smoothed by one extra plant in each class.
    """
    likelihoods = probabilities**SHARPENING_EXPONENT
    prior = np.ones(len(sure_counts))
    for _ in range(ITERATION_COUNT):
        assignments = likelihoods * prior
        assignments /= assignments.sum(1, keepdims=True)
        prior = sure_counts + assignments.sum(0) + 1
    return assignments
