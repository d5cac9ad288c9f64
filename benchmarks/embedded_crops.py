"""Data sets as embeddings of the built-in encoder, and random supports from them."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from chili_meta.api import enroll_model
from chili_meta.model.support import Support


def create_parser(description: str, draw_count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+", help="data sets that did not train the built-in encoder")
    parser.add_argument("--draws", type=int, default=draw_count, help="supports for each data set and setting")
    return parser


def load_photos(directory: Path) -> Support:
    """Return the photos that did not train the encoder.

    The embeddings are expressed in an orthonormal basis of their span. That keeps every distance and every score of a
    ridge head, and makes a fit faster.
    """
    photos = enroll_model(support=directory, skip_bad=True).support
    photos = photos[~photos.table.trained]
    coordinates = torch.linalg.qr(photos.embeddings.T.double()).R.T.float().contiguous()
    return Support(photos.table, coordinates, photos.textures, photos.thumbnails[:, :1, :1])


@dataclass(frozen=True)
class Split:
    """Disjoint plants for supports and for queries. `pool` is in random order."""

    pool: Support
    queries: Support

    def take_support(self, counts: dict[str, int]) -> Support | None:
        """Return the first `counts[name]` photos of each class, or None if the pool has too few.

        A larger count gives a superset, so that settings differ only in the photos that were added.
        """
        labels = self.pool.table.label
        support = self.pool[labels.groupby(labels).cumcount() < labels.map(counts)]
        return support if len(support) == sum(counts.values()) else None


def split_photos(photos: Support, query_share: float, rng: np.random.Generator) -> Split:
    """Hold out about `query_share` of each class's plants."""
    rows = rng.permutation(photos.table.digest.argsort().to_numpy())  # Releases differ in the order of their rows.
    shuffled = Support(
        photos.table.iloc[rows].reset_index(drop=True), *(tensor[rows] for tensor in photos.tensors.values())
    )
    plants = shuffled.table.drop_duplicates("plant").sample(frac=1, random_state=rng)
    ranks = plants.groupby("label").cumcount() / plants.groupby("label").plant.transform("size")
    is_query = shuffled.table.plant.isin(plants.plant[ranks < query_share])
    return Split(shuffled[~is_query], shuffled[is_query])
