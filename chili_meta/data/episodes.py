"""N-way K-shot episodes with no plant on both sides."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

from chili_meta.data.split import photo_counts

RANDOM_TRIES = 30
KEPT_POOLS = 256


class Draw(NamedTuple):
    """An episode as row numbers of the collection's table."""

    classes: np.ndarray  # (way,)
    support: np.ndarray  # (way, shot)
    query: np.ndarray  # (way, queries)


class Pool(NamedTuple):
    """The photos of some classes, as arrays: a table would take longer than a step on a GPU."""

    rows: list[np.ndarray]  # For each class, its photos' row numbers,
    plants: list[np.ndarray]  # and their plants' rows in `counts`.
    counts: np.ndarray  # (plants, classes)

    @classmethod
    def of(cls, photos: pd.DataFrame, labels: list[str]) -> "Pool | None":
        photos = photos[photos.label.isin(labels)]
        if photos.label.nunique() < len(labels):
            return None
        counts, plants = photo_counts(photos.group.to_numpy(), photos.label.to_numpy())
        members = [(photos.label == label).to_numpy() for label in labels]
        return cls([photos.index.to_numpy()[member] for member in members], [plants[m] for m in members], counts)


def divide_plants(counts: np.ndarray, shot: int, queries: int, rng: np.random.Generator) -> np.ndarray | None:
    """Which plants of `counts` (plants, classes) are on the query side; None if no choice leaves both sides enough."""
    most = counts.sum(0) - shot
    if (most < queries).any():
        return None
    for _ in range(RANDOM_TRIES):
        asked = rng.random(len(counts)) < 0.5
        taken = counts[asked].sum(0)
        if ((queries <= taken) & (taken <= most)).all():
            return asked
    # So few choices fit that guessing misses them: solve for one, picked by a random objective.
    fits = LinearConstraint(counts.T, queries, most)
    solution = milp(rng.normal(size=len(counts)), constraints=fits, integrality=1, bounds=Bounds(0, 1))
    return solution.x > 0.5 if solution.success else None


class EpisodeSampler:
    """Draws queries from `photos`, and the support from `support_photos` or else from other plants of `photos`."""

    def __init__(
        self,
        photos: pd.DataFrame,
        classes: list[str],
        way: int,
        shot: int,
        queries: int,
        support_photos: pd.DataFrame | None = None,
        offered: list[str] | None = None,
    ) -> None:
        """An episode has `way` of the `offered` classes, or of all, and names them by position in `classes`."""
        self.photos, self.support_photos = photos, support_photos
        self.classes, self.way, self.shot, self.queries = classes, way, shot, queries
        self.offered = np.sort([classes.index(name) for name in offered or classes])
        self._pools: dict[tuple[int, ...], list[Pool | None]] = {}

    def draw(self, rng: np.random.Generator, classes: np.ndarray | None = None) -> Draw:
        if classes is None:
            classes = np.sort(rng.choice(self.offered, self.way, replace=False))
        sides = self._sides(tuple(classes), rng)
        if sides is None:
            raise ValueError(f"Classes {classes} cannot fill an episode; `shortfalls` says why.")
        support, query = (
            np.stack([rng.choice(rows, count, replace=False) for rows in side])
            for side, count in zip(sides, (self.shot, self.queries), strict=True)
        )
        return Draw(classes, support, query)

    def shortfalls(self) -> list[str]:
        """Why some episode could not be drawn; empty if every one can."""
        rng = np.random.default_rng(0)
        if self._sides(tuple(self.offered), rng) is not None:
            return []
        short = [self.classes[index] for index in self.offered if self._sides((int(index),), rng) is None]
        return [self._describe(label) for label in short] or [
            f"plants that hold several classes cannot be divided into {self.shot} support and {self.queries} query "
            "photos of every class"
        ]

    def _sides(self, classes: tuple[int, ...], rng: np.random.Generator) -> tuple[list, list] | None:
        """For each class, the rows that may be its support, and those that may be its queries."""
        pool, other = self._pools_of(classes)
        if pool is None:
            return None
        if self.support_photos is not None:
            enough = other and min(map(len, other.rows)) >= self.shot and min(map(len, pool.rows)) >= self.queries
            return (other.rows, pool.rows) if other and enough else None
        if (asked := divide_plants(pool.counts, self.shot, self.queries, rng)) is None:
            return None
        members = list(zip(pool.rows, pool.plants, strict=True))
        return [rows[~asked[plants]] for rows, plants in members], [rows[asked[plants]] for rows, plants in members]

    def _pools_of(self, classes: tuple[int, ...]) -> list[Pool | None]:
        if classes not in self._pools:
            if len(self._pools) == KEPT_POOLS:
                self._pools.clear()
            labels = [self.classes[index] for index in classes]
            tables = self.photos, self.support_photos
            self._pools[classes] = [None if table is None else Pool.of(table, labels) for table in tables]
        return self._pools[classes]

    def _describe(self, label: str) -> str:
        photos = self.photos[self.photos.label == label]
        need = f"{self.queries} query photos"
        if self.support_photos is None:
            need += f" and, from other plants, {self.shot} support photos"
        return f"'{label}' has {len(photos)} photos of {photos.group.nunique()} plants, and needs {need}"


def largest_fit(fits: Callable[[int, int], bool], shot: int, queries: int) -> tuple[int, int] | None:
    """A shot and a query count, up to those given, that `fits` accepts. It keeps as many queries as it can."""
    queries = bisect.bisect_left(range(1, queries + 1), True, key=lambda count: not fits(1, count))
    if not queries:
        return None
    return bisect.bisect_left(range(1, shot + 1), True, key=lambda count: not fits(count, queries)), queries


def sampler_for(
    table: pd.DataFrame,
    part: str,
    support_from: str,
    classes: list[str],
    way: int,
    shot: int,
    queries: int,
    offered: list[str] | None = None,
) -> EpisodeSampler:
    """Episodes whose queries are from one part of the split."""
    support = table[table.split == "train"] if part != "train" and support_from == "train" else None
    return EpisodeSampler(table[table.split == part], classes, way, shot, queries, support, offered)
