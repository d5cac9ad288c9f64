"""The corners by which a photo is known again after cropping, turning or a change of light."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.numpy
from PIL import Image

SIDE = 224  # Of a square with the area at which corners are found.
CANDIDATES, CORNERS = 1500, 200
MIDDLE = 0.22  # Its radius, as a share of the photo's side.
PATCH = 21
FAINTEST_CORNER = 5  # In grey levels. Leaves have little contrast.


class Landmarks(NamedTuple):
    grey: np.ndarray  # (height, width), uint8, at half the scale of the corners.
    corners: np.ndarray  # (count, 3): x, y and the angle in degrees, strongest first.
    descriptors: np.ndarray  # (2, count, 32), uint8: ORB's bits for each corner, then for its mirror image.

    def mirrored(self) -> "Landmarks":
        corners = mirror_corners(self.corners, 2 * self.grey.shape[1])
        return Landmarks(cv2.flip(self.grey, 1), corners, self.descriptors[::-1])

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._asdict())

    @classmethod
    def from_bytes(cls, content: bytes) -> "Landmarks":
        return cls(**safetensors.numpy.load(content))


def find_landmarks(image: Image.Image) -> Landmarks:
    """ORB (Rublee et al. 2011), in the photo's own proportions, so that a turned version keeps its angles."""
    scale = SIDE / np.sqrt(image.width * image.height)
    width, height = (2 * int(np.clip(round(side * scale / 2), SIDE // 8, SIDE)) for side in image.size)
    grey = np.asarray(image.convert("L").resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3))
    half = cv2.resize(grey, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    orb = cv2.ORB.create(CANDIDATES, 1.15, 3, PATCH // 2 + 2, patchSize=PATCH, fastThreshold=FAINTEST_CORNER)
    found, descriptors = orb.compute(grey, most_telling(orb.detect(grey), width, height))
    if not found:
        return Landmarks(half, np.empty((0, 3), np.float32), np.empty((2, 0, 32), np.uint8))

    corners = np.array([(*corner.pt, corner.angle) for corner in found], np.float32)
    strongest = np.argsort([corner.class_id for corner in found])  # ORB has sorted them by their scale.
    for corner, (x, y, angle) in zip(found, mirror_corners(corners, width).tolist(), strict=True):
        corner.pt, corner.angle = (x, y), angle
    _, mirror_descriptors = orb.compute(cv2.flip(grey, 1), found)
    return Landmarks(half, corners[strongest], np.stack([descriptors[strongest], mirror_descriptors[strongest]]))


def most_telling(found: Sequence[cv2.KeyPoint], width: int, height: int) -> list[cv2.KeyPoint]:
    """The strongest of the middle and of the rest in turn, or a patterned backdrop would take them all."""
    if not found:
        return []
    order = np.argsort([-corner.response for corner in found], kind="stable")
    places = np.asarray(cv2.KeyPoint.convert(found))[order] / (width, height)
    in_middle = np.linalg.norm(places - 0.5, axis=1) < MIDDLE
    turn = np.where(in_middle, 1.5 * in_middle.cumsum(), (~in_middle).cumsum())
    chosen = [found[index] for index in order[turn.argsort(kind="stable")][:CORNERS]]
    for rank, corner in enumerate(chosen):
        corner.class_id = rank
    return chosen


def mirror_corners(corners: np.ndarray, width: int) -> np.ndarray:
    x, y, angle = corners.T
    return np.column_stack([width - 1 - x, y, (180 - angle) % 360])
