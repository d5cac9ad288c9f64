"""Comparisons over seeds and over plants. What the data does not define is None."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 4000
SAME = 1e-9  # Differences that vary less than this are one number, rounded in several ways.


class Paired(NamedTuple):
    difference: float | None = None
    t: float | None = None
    p: float | None = None
    effect_size: float | None = None  # Cohen's d_z: the mean difference over its standard deviation.


def paired_test(first: ArrayLike, second: ArrayLike) -> Paired:
    """A two-sided paired t-test of equally long samples."""
    differences = np.asarray(first, float) - np.asarray(second, float)
    if len(differences) < 2 or np.ptp(differences) < SAME:
        return Paired(float(differences.mean()) if len(differences) else None)
    test, mean = stats.ttest_1samp(differences, 0), float(differences.mean())
    return Paired(mean, float(test.statistic), float(test.pvalue), mean / float(differences.std(ddof=1)))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. An undefined test still counts as one of the family."""
    values = np.array([1 if p is None else p for p in p_values], float)
    order, corrected = values.argsort(), np.empty_like(values)
    corrected[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1)).clip(max=1)
    return [None if p is None else float(value) for p, value in zip(p_values, corrected, strict=True)]


def bootstrap_over_plants(successes: ArrayLike, queries: ArrayLike) -> tuple[float, float] | None:
    """A 95% interval for sum(successes) / sum(queries), from one entry for each test plant.

    It is the BCa bootstrap, widened as Student's t widens a normal interval: a few dozen plants are a small sample.
    """
    successes, queries = np.asarray(successes, float), np.asarray(queries, float)
    if (count := len(queries)) < 3 or np.ptp(successes / queries) < SAME:
        return None
    level = 2 * stats.norm.cdf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count - 1)) - 1
    low, high = stats.bootstrap(
        (successes, queries),
        lambda right, asked, axis: right.sum(axis) / asked.sum(axis),
        **{"paired": True, "confidence_level": level, "n_resamples": RESAMPLES, "batch": 1 + 2**22 // count, "rng": 0},
    ).confidence_interval
    return (float(low), float(high)) if np.isfinite([low, high]).all() else None
