"""Copies of one photo: exact, saved again, resized, mirrored or turned by quarters."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

# Only photos of nearly the same outline are compared, which keeps the search close to linear.
OUTLINE_FREQUENCIES = 6
OUTLINE_DISTANCE = 0.16
NEIGHBOURS = 24
# The least correlations for a copy; benchmarks/detection.py measures them on real photos.
SAME_COLOURS = 0.97
SAME_TEXTURE = 0.7
SPOT_LEVELS, SPOT_RATIO = 5, 5  # A copy's worst spot is within these grey levels plus this times its typical error.
FAINT = 3  # Grey levels of detail that compression alone can make or erase.


def copy_sets(digests: pd.Series, thumbnail: Callable[[Any], np.ndarray]) -> np.ndarray:
    """A number for each photo, shared by its copies. `thumbnail` gives a digest's thumbnail or miniature."""
    photos, distinct = pd.factorize(digests)
    features = lru_cache(4096)(lambda index: colours_and_texture(thumbnail(distinct[index])))
    sets = DisjointSet(range(len(distinct)))
    for first, second in candidates(np.stack([outline(thumbnail(digest)) for digest in distinct])):
        if not sets.connected(first, second) and is_copy(features(first), features(second)):
            sets.merge(first, second)
    return pd.factorize(np.array([sets[photo] for photo in photos]))[0]


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    step = len(pixels) // side
    rows = pixels.reshape(side, step, -1).sum(1, dtype=np.float32)
    return rows.reshape(side, side, step, 3).sum(2) / step**2


def miniature(thumbnail: np.ndarray) -> np.ndarray:
    """(32, 32, 3), uint8: as much of a thumbnail as finding its copies needs."""
    return shrink(thumbnail, 32).round().astype(np.uint8)


def unit(values: np.ndarray) -> np.ndarray:
    """Centred and of length 1, so that a dot product is a correlation; zero if the values are all alike."""
    centred = values - values.mean()
    return centred / max(float(np.linalg.norm(centred)), 1e-2)


def outline(thumbnail: np.ndarray) -> np.ndarray:
    """The coarse shape, as numbers that mirroring and turning do not change."""
    spectrum = np.abs(dctn(unit(shrink(thumbnail, 8).mean(-1)), norm="ortho"))
    # Mirroring only changes signs in a cosine transform, and a quarter turn also transposes it.
    folded = np.triu(np.maximum(spectrum, spectrum.T)) + np.tril(np.minimum(spectrum, spectrum.T), -1)
    return folded[:OUTLINE_FREQUENCIES, :OUTLINE_FREQUENCIES].ravel()


def candidates(outlines: np.ndarray) -> Iterator[tuple[int, int]]:
    tree = KDTree(outlines, leafsize=64)
    distances, neighbours = tree.query(outlines, NEIGHBOURS + 1, distance_upper_bound=OUTLINE_DISTANCE, workers=-1)
    near = np.isfinite(distances)
    return zip(near.nonzero()[0].tolist(), neighbours[near].tolist(), strict=True)


def colours_and_texture(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    colours = shrink(thumbnail, 32)
    grey = colours.mean(-1)
    # Clipped, so that one strong edge, such as a leaf's against a plain sheet, cannot outweigh what is on the leaf.
    return colours, unit(np.tanh((grey - gaussian_filter(grey, 1)) / FAINT))


def orientations(image: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(side, turns) for side in (image, image[:, ::-1]) for turns in range(4)]


def differs_in_one_place(first: np.ndarray, second: np.ndarray) -> bool:
    """As two leaves before one fixed camera and backdrop do. Compression and resizing spread their errors."""
    levels = np.abs(unit(first) - unit(second)).mean(-1) * np.linalg.norm(first - first.mean())
    return levels.max() > SPOT_LEVELS + SPOT_RATIO * np.sqrt(np.square(levels).mean())


def is_copy(first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> bool:
    return any(
        np.vdot(first[1], texture) >= SAME_TEXTURE
        and np.vdot(unit(shrink(first[0], 16)), unit(shrink(colours, 16))) >= SAME_COLOURS
        and not differs_in_one_place(first[0], colours)
        for colours, texture in zip(orientations(second[0]), orientations(second[1]), strict=True)
    )
