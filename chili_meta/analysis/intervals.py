"""How far an accuracy can be trusted."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def interval_over_plants(correct: ArrayLike, plants: ArrayLike, photos: ArrayLike) -> tuple[float, float] | None:
    """A 95% interval for the accuracy on new plants, from each query's result, plant and photo.

    Episodes reuse photos and a plant's photos resemble each other, so queries are not independent. This is Wilson's
    interval at the number of independent photos that would give the variance seen between plants.
    """
    queries = pd.DataFrame({"correct": np.asarray(correct, float), "plant": np.asarray(plants), "weight": 1.0})
    return compute_weighted_interval(queries, max_size=len(np.unique(photos)))


def compute_balanced_interval(correct: ArrayLike, plants: ArrayLike, labels: ArrayLike) -> tuple[float, float] | None:
    """Return a 95% interval for the mean of the classes' accuracies, from each photo's result, plant and label.

    The smallest classes set its width, however many photos the others have.
    """
    queries = pd.DataFrame({"correct": np.asarray(correct, float), "plant": np.asarray(plants)})
    classes = queries.groupby(np.asarray(labels))
    # In a class whose results do not vary, each plant counts as one observation.
    class_sizes = classes.size().where(classes.correct.nunique() > 1, classes.plant.nunique())
    max_size = len(class_sizes) ** 2 / (1 / class_sizes).sum()
    return compute_weighted_interval(queries.assign(weight=1 / classes.correct.transform("size")), max_size)


def compute_weighted_interval(queries: pd.DataFrame, max_size: float) -> tuple[float, float] | None:
    """Return the interval for `queries` with the columns `correct`, `plant` and `weight`, or None for a single plant.

    They count as at most `max_size` independent observations.
    """
    plant_count, weights = queries.plant.nunique(), queries.weight / queries.weight.sum()
    if plant_count < 2:
        return None
    accuracy = np.average(queries.correct, weights=queries.weight)
    residuals = (weights * (queries.correct - accuracy)).groupby(queries.plant).sum()
    variance = plant_count / (plant_count - 1) * (residuals**2).sum()
    # With no variation to go by, each plant counts as one observation.
    size = accuracy * (1 - accuracy) / variance if variance > 1e-12 else plant_count
    degrees_of_freedom = max(min(plant_count, max_size) - 1, 1)
    return wilson(accuracy, min(size, max_size), stdtrit(degrees_of_freedom, 0.975))


def wilson(accuracy: float, size: float, quantile: float) -> tuple[float, float]:
    """The interval for a share of `size` independent observations, that many standard errors wide."""
    pull = quantile**2 / size
    margin = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
    low, high = np.clip((accuracy + pull / 2 + np.array([-margin, margin])) / (1 + pull), 0, 1)
    return float(low), float(high)
