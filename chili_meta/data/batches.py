"""What the data loaders yield."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chili_meta.data.augment import augment

Transform = Callable[[Tensor], Tensor]


def channels_first(pixels: np.ndarray) -> Tensor:
    """The cache's (count, size, size, 3) as (count, 3, size, size), without a copy."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


class Photos(NamedTuple):
    pixels: Tensor  # (count, 3, size, size): uint8 until `prepared`, then floats in 0 to 1.
    labels: Tensor  # (count,): in an episode, positions in its `classes`.
    rows: Tensor  # (count,): row numbers in the collection's table.
    augmentation: Tensor | None = None

    def prepared(self, transform: Transform | None = None) -> "Photos":
        pixels = self.pixels / 255
        if self.augmentation is not None:
            pixels = augment(pixels, self.augmentation)
            pixels = torch.stack([*map(transform, pixels)]) if transform else pixels
        return Photos(pixels, self.labels, self.rows)


class Features(NamedTuple):
    """In place of `Photos`, for a learner that computes each photo's features only once."""

    values: Tensor  # (count, channels), or (count, patches, channels) before a learned pooling.
    labels: Tensor
    rows: Tensor

    def prepared(self, transform: Transform | None = None) -> "Features":
        return self


Batch = Photos | Features


class Episode(NamedTuple):
    classes: Tensor  # (way,): positions in the collection's class list.
    support: Batch
    query: Batch

    def prepared(self, transform: Transform | None = None) -> "Episode":
        return Episode(self.classes, self.support.prepared(transform), self.query.prepared(transform))


def joined(first: Batch, second: Batch) -> Batch:
    """Two prepared batches as one."""
    return type(first)(*map(torch.cat, zip(first[:3], second[:3], strict=True)))


def queries_of(batch: Episode | Batch) -> Batch:
    return batch.query if isinstance(batch, Episode) else batch
