"""How unlike the enrolled photos a photo is: as a leaf, and as one of their classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 3
MARGIN_WEIGHT = 0.075
SAME_PHOTO = 0.05  # Of the usual distance from an enrolled photo to the nearest other.


def cosine_distances(points: Tensor, others: Tensor) -> Tensor:
    """(count, others), from points (count, width) and others (others, width)."""
    return 1 - F.normalize(points) @ F.normalize(others).T


def leaf_distance(textures: Tensor, reference: Tensor) -> Tensor:
    """(count,): from textures (count, channels) to the nearest of those of enrolled leaves."""
    return cosine_distances(textures, reference).amin(1)


def novelty(distances: Tensor, labels: Tensor, scores: Tensor, margin_weight: float, offsets: Tensor) -> Tensor:
    """(count,): high for a photo that is far from the class that it is given, and barely prefers that class.

    `distances` (count, enrolled) are to the photos with `labels` (enrolled,). `scores` (count, way) are calibrated.
    `offsets` (way,) correct for the classes' sizes.
    """
    predicted = scores.argmax(1)
    of_its_class = labels == predicted[:, None]
    nearest = distances.masked_fill(~of_its_class, 9).topk(min(NEIGHBOURS, len(labels)), largest=False).values
    found = nearest < 9  # Its class may have fewer photos.
    distance = (nearest * found).sum(1) / found.sum(1)
    log_distance = distance.clamp_min(1e-6).log() + offsets[predicted]
    if not margin_weight:
        return log_distance
    return log_distance - margin_weight * (scores.amax(1) - scores.mean(1))


def margin_weight_for(way: int) -> float:
    """With two classes the margin cannot be tried on a class that is left out, since only one would remain."""
    return MARGIN_WEIGHT if way > 2 else 0


def same_photo_limit(distances: Tensor) -> float:
    """From the distances (enrolled, enrolled): within it, a photo is an enrolled one."""
    nearest = distances.masked_fill(torch.eye(len(distances), dtype=torch.bool), 2).amin(1)
    return SAME_PHOTO * float(nearest.median()) + 1e-6
