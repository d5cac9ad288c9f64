"""The plain batches of pretraining, on the same split as the episodes."""

import math
from typing import TYPE_CHECKING

import numpy as np
from torch.utils.data import DataLoader

from chili_meta.data.batches import Batch

if TYPE_CHECKING:
    from chili_meta.data.datamodule import FeatureSource, LeafDataModule


class PlainBatches:
    """Of the training classes."""

    def __init__(self, data: "LeafDataModule") -> None:
        self.data = data

    def rows(self, part: str) -> np.ndarray:
        photos = self.data.collection.part(part)
        return photos.index[photos.label.isin(self.data.classes)].to_numpy()

    def count(self, part: str) -> int:
        batches = len(self.rows(part)) / self.data.batch_size
        # A short last batch would give BatchNorm poor statistics; the next epoch shuffles its photos back in.
        return max(1, math.floor(batches)) if part == "train" else math.ceil(batches)

    def loader(self, part: str) -> DataLoader:
        return self.data.loader(part, self.count(part), self.nth_batch)

    def nth_batch(self, part: str, features: "FeatureSource | None", index: int) -> Batch:
        data, rng = self.data, None
        if part == "train":
            start, rng = index % self.count(part) * data.batch_size, data.rng(part, index)
            rows = data.rng(part).permutation(self.rows(part))[start : start + data.batch_size]
        else:
            rows = np.array_split(self.rows(part), self.count(part))[index]
        return data.photos(rows, data.collection.labels[rows], rng, features)
