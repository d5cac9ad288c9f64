"""The photos that a model holds, as embeddings, so that it can be taught more without their files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from blake3 import blake3
from torch import Tensor

from chili_meta.data.cache import PixelCache
from chili_meta.data.hashes import is_among, perceptual_hash
from chili_meta.data.source import DEMO_CAMERA
from chili_meta.encoders.base import Encoded, Encoder
from chili_meta.model.embedder import Embedded

MAX_PHOTOS = 5000  # With labels, and as many again without.
COLUMNS = {
    "digest": "",
    "name": "",
    "label": "",
    "plant_id": "",
    "taken": math.nan,
    "camera": "",
    "in_training_set": False,
    "suggested": False,
    "drawn": False,
    "plant": "",
    "trained": False,
    "guess": "",
}


@dataclass(frozen=True)
class TrainingRecord:
    """The photos that trained an encoder. They would flatter any accuracy or calibration."""

    digests: frozenset[str] = frozenset()
    plants: frozenset[str] = frozenset()
    hashes: np.ndarray = field(default_factory=lambda: np.empty((0, 32), np.uint8))

    @classmethod
    def of(cls, encoder: Encoder, trained: dict[str, Any] | None = None) -> "TrainingRecord":
        """Those of its published weights, and the `trained` part of a checkpoint's `seen`."""
        trained = trained or {}
        own = [perceptual_hash(each.numpy()) for each in trained.get("miniatures", [])]
        hashes = np.vstack([encoder.trained_on.cpu().numpy(), *own])
        return cls(frozenset(trained.get("digest", [])), frozenset(trained.get("plant_id", [])), hashes)

    def has(self, photo: Embedded) -> bool:
        return photo.digest in self.digests or is_among(photo.thumbnail, self.hashes)

    def contains(self, photos: pd.DataFrame, thumbnails: np.ndarray) -> pd.Series:
        """Return whether each row of a collection's table is a training photo, or has a training plant's id."""
        # Only a manifest's ids name a plant anywhere: two farms may each have a folder healthy/1.
        known = photos.digest.isin(self.digests) | (photos.listed_id & photos.plant_id.isin(self.plants))
        known[~known] = np.array([is_among(each, self.hashes) for each in thumbnails[~known]], bool)
        return known


@dataclass(frozen=True)
class Support:
    """A model's photos. `table` has a row for each photo, with these columns:

    digest, name: The digest of the file's content, and the file's name.
    label: The user's label, or "" for an unlabelled photo.
    plant_id: The plant id that came with the photo, or "".
    taken, camera: The capture time in seconds (NaN if unknown), and a hash of the camera's make and model.
    in_training_set, suggested, drawn: Whether it trained the encoder, was chosen by `suggest`, or is synthetic.
    plant, trained: Its group, and whether any photo of that group trained the encoder. `update_support` derives both.
    guess: The label that the model gave an unlabelled photo in order to learn from it.
    """

    table: pd.DataFrame
    embeddings: Tensor  # (photos, width)
    textures: Tensor  # (photos, channels)
    thumbnails: Tensor  # (photos, 64, 64, 3), uint8
    landmarks: Mapping[str, bytes] = field(default_factory=dict)  # `Landmarks` of labelled photos, by digest.

    @classmethod
    def of(cls, columns: dict[str, Any], encoded: Encoded, thumbnails: np.ndarray) -> "Support":
        table = pd.DataFrame(COLUMNS | columns, range(len(thumbnails)))
        return cls(table, encoded.embeddings.cpu(), encoded.textures.cpu(), torch.from_numpy(thumbnails))

    @classmethod
    def of_collection(
        cls, photos: pd.DataFrame, encoded: Encoded, cache: PixelCache, record: TrainingRecord
    ) -> "Support":
        """Build an ungrouped support from rows of a collection's table. Pass it to `update_support`."""
        thumbnails = np.stack([cache.thumbnail(digest) for digest in photos.digest])
        columns = {
            "digest": photos.digest,
            "name": photos.path.str.rpartition("/")[2],
            "label": photos.label,
            "plant_id": photos.plant_id,
            "taken": photos.taken,
            "camera": photos.camera.map(lambda camera: blake3(camera.encode(errors="replace")).hexdigest(4)),
            "in_training_set": record.contains(photos, thumbnails),
            "drawn": photos.camera == DEMO_CAMERA,
        }
        support = cls.of({name: column.to_numpy() for name, column in columns.items()}, encoded, thumbnails)
        return replace(support, landmarks={digest: cache.landmarks(digest).to_bytes() for digest in photos.digest})

    @classmethod
    def empty(cls) -> "Support":
        return cls.of({}, Encoded(torch.empty(0), torch.empty(0)), np.empty((0, 64, 64, 3), np.uint8))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, chosen: pd.Series | np.ndarray) -> "Support":
        """The photos that a mask (photos,) chooses."""
        return self.select_rows(np.flatnonzero(chosen).tolist())

    def __add__(self, other: "Support") -> "Support":
        if not len(self) or not len(other):
            return self if len(self) else other
        table = pd.concat([self.table, other.table], ignore_index=True)
        tensors = {name: torch.cat([tensor, other.tensors[name]]) for name, tensor in self.tensors.items()}
        return Support(table, **tensors, landmarks={**self.landmarks, **other.landmarks})

    def select_rows(self, rows: list[int]) -> "Support":
        """Return the photos at these row indices, in that order."""
        if rows == list(range(len(self))):
            return self
        table = self.table.iloc[rows].reset_index(drop=True)
        landmarks = {digest: self.landmarks[digest] for digest in table.digest if digest in self.landmarks}
        return Support(table, self.embeddings[rows], self.textures[rows], self.thumbnails[rows], landmarks)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {"embeddings": self.embeddings, "textures": self.textures, "thumbnails": self.thumbnails}

    @cached_property
    def labelled(self) -> "Support":
        return self[self.table.label != ""]

    @property
    def unlabelled(self) -> "Support":
        return self[self.table.label == ""]

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.table.label) - {""}, key=str.casefold)

    @cached_property
    def labels(self) -> Tensor:
        """(photos,): positions in `classes`."""
        return torch.tensor(pd.Index(self.classes).get_indexer(self.table.label))

    @cached_property
    def labels_by_digest(self) -> dict[str, str]:
        table = self.table[self.table.label != ""]
        return dict(zip(table.digest, table.label, strict=True))

    def with_columns(self, **columns: Any) -> "Support":
        return replace(self, table=self.table.assign(**columns))

    def with_unlabelled(self, new: "Support") -> "Support":
        """Append the photos of `new` that this support does not hold."""
        return self + new[~new.table.digest.isin(self.table.digest) & ~new.table.digest.duplicated()]
