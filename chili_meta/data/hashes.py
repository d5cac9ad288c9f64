"""Perceptual hashes, by which weights know the photos that trained them, also after resizing or saving again."""

import cv2
import numpy as np

FREQUENCIES = 16
SAME_BITS = 30  # Of 256. Copies differ in fewer, and two leaves before one backdrop in more.


def perceptual_hash(thumbnail: np.ndarray) -> np.ndarray:
    """(32,) uint8: the signs of the coarse cosine transform of a square picture (side, side, 3)."""
    grey = cv2.resize(thumbnail.mean(-1, dtype=np.float32), (32, 32), interpolation=cv2.INTER_AREA)
    return np.packbits(cv2.dct(grey)[:FREQUENCIES, :FREQUENCIES] > 0)


def is_among(thumbnail: np.ndarray, hashes: np.ndarray) -> bool:
    """Whether the picture, turned or mirrored in any way, has one of the hashes (count, 32)."""
    if not len(hashes):
        return False
    turned = [np.rot90(side, turns) for side in (thumbnail, thumbnail[:, ::-1]) for turns in range(4)]
    own = np.stack([*map(perceptual_hash, turned)]).view(np.uint64)
    return bool(np.bitwise_count(own[:, None] ^ hashes.view(np.uint64)).sum(2).min() <= SAME_BITS)
