"""Versions of one photo, as augmented data sets hold them: cropped, turned by any angle, lit anew or made grey."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import cv2
import numpy as np
import pandas as pd

from chili_meta.data.landmarks import Landmarks
from chili_meta.data.shortlist import shortlist
from chili_meta.process import THREADS

ROBOFLOW_NAME = re.compile(r"([^/]+?)_[a-z]{3,4}\.rf\.[0-9a-z]+[^/]*$", re.IGNORECASE)
# benchmarks/detection.py measures these on real photos.
MATCHING_BITS = 64  # Of 256.
MIN_INLIERS = 15
MIN_OVERLAP = 0.1  # Of the first photo.
SPOT = 13  # Pixels of the grey image.
BLACK = 3  # Grey levels.
# The least correlation in the worst spot. Photos that lie exactly on each other have lost nothing to resampling, and
# may be a fixed camera's of two small leaves.
SAME_DETAIL, SAME_DETAIL_IN_PLACE = 0.6, 0.85


def source_names(photos: pd.DataFrame) -> pd.Series:
    """The label and NAME of each photo called NAME_jpg.rf.HASH, as Roboflow calls versions; otherwise missing."""
    return photos.label + "/" + photos.path.str.extract(ROBOFLOW_NAME, expand=False)


def version_pairs[Key](digests: Sequence[Key], landmarks: Callable[[Key], Landmarks]) -> np.ndarray:
    """(links, 2): positions in `digests` of two versions of one photo."""
    landmarks = lru_cache(2048)(landmarks)

    def confirmed(pair: np.ndarray) -> bool:
        first, second, mirrored = pair
        other = landmarks(digests[second])
        return is_version(landmarks(digests[first]), other.mirrored() if mirrored else other)

    pairs = shortlist(map(landmarks, digests), len(digests)).sort_values("first").to_numpy()
    with ThreadPoolExecutor(THREADS) as pool:
        return pairs[np.fromiter(pool.map(confirmed, pairs), bool), :2]


def is_version(first: Landmarks, second: Landmarks) -> bool:
    """Matching corners may be those of a backdrop or a watermark, so the aligned photos must agree everywhere."""
    transform = alignment(first, second)
    if transform is None:
        return False
    in_place = (np.abs(transform - np.eye(2, 3)) < [0.01, 0.01, 1]).all()
    return worst_correlation(first.grey, second.grey, transform) >= (SAME_DETAIL_IN_PLACE if in_place else SAME_DETAIL)


def alignment(first: Landmarks, second: Landmarks) -> np.ndarray | None:
    """The turn, scale and shift (2, 3) that lays the second grey image on the first, if enough corners agree."""
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).match(first.descriptors[0], second.descriptors[0])
    links = np.array([(match.queryIdx, match.trainIdx) for match in matches if match.distance <= MATCHING_BITS])
    if len(links) < MIN_INLIERS:
        return None
    targets = first.corners[links[:, 0], :2] / 2 - 0.25
    sources = second.corners[links[:, 1], :2] / 2 - 0.25
    transform, inliers = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=1.25, maxIters=300)
    return transform if transform is not None and len(set(links[inliers.ravel() > 0, 1])) >= MIN_INLIERS else None


def worst_correlation(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> float:
    """Of the fine detail of two grey images, over each spot that both show."""
    size = first.shape[::-1]
    turned = np.abs(transform[0, :2]).min() > 0.02
    overlap = trusted(first, turned) * cv2.warpAffine(trusted(second, turned), transform, size) > 0.99
    if overlap.mean() < MIN_OVERLAP:
        return 0
    aligned = cv2.warpAffine(second, transform, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    ours, theirs = detail(first) * overlap, detail(aligned) * overlap

    def covariance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return cv2.blur(one * other, (SPOT, SPOT))[overlap] + 1  # So that two plain spots agree.

    return float(np.min(covariance(ours, theirs) / np.sqrt(covariance(ours, ours) * covariance(theirs, theirs))))


def trusted(grey: np.ndarray, turned: bool) -> np.ndarray:
    """1 where the image is compared: not at its edge, nor where turning may have filled it with a colour."""
    height, width = grey.shape
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    from_centre = np.hypot(x, y) if turned else np.maximum(abs(x), abs(y))
    unfilled = cv2.erode((grey > BLACK).astype(np.float32), np.ones((9, 9))) if turned else np.float32(1)
    return unfilled * (from_centre < 0.94)


def detail(grey: np.ndarray) -> np.ndarray:
    levels = grey.astype(np.float32)
    return cv2.GaussianBlur(levels, (0, 0), 0.8) - cv2.GaussianBlur(levels, (0, 0), 2.5)
