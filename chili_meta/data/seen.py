"""The photos that a checkpoint's weights have seen, and may not be judged on under any name or size."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from chili_meta.data.cache import Facts
from chili_meta.data.collection import Collection
from chili_meta.data.copies import copy_sets, miniature
from chili_meta.data.demo import photo_folder
from chili_meta.data.hashes import is_among
from chili_meta.data.listing import list_photos
from chili_meta.data.protocols import has_version_in
from chili_meta.errors import UserError, some

# Weights may not be judged on plants that trained them, nor tested on plants that chose them.
BARRED = {"train": ("val", "test"), "val": ("test",)}

Seen = dict[str, dict[str, Any]]  # For train and val: plant_id, digest, and miniatures (photos, 32, 32, 3).


def seen_in(collection: Collection, earlier: Seen | None = None) -> Seen:
    """The training and validation parts, with those of `earlier` weights."""
    seen: Seen = {}
    for part in BARRED:
        photos, before = collection.part(part), earlier[part] if earlier else {}
        seen[part] = {name: sorted({*photos[name], *before.get(name, [])}) for name in ("plant_id", "digest")}
        added = sorted(set(photos.digest) - set(before["digest"] if "miniatures" in before else []))
        own = [torch.from_numpy(miniature(collection.cache.thumbnail(digest))) for digest in added]
        seen[part]["miniatures"] = torch.stack([*before.get("miniatures", []), *own])
    return seen


def find_trained_test_rows(collection: Collection, hashes: np.ndarray) -> np.ndarray:
    """Return the rows of each test plant that has a photo among the perceptual `hashes` (count, 32)."""
    if not len(hashes):
        return np.empty(0, np.int64)
    photos = collection.part("test")
    is_trained = photos.digest.map(lambda digest: is_among(collection.cache.thumbnail(digest), hashes))
    return photos.index[photos.group.isin(photos.group[is_trained])].to_numpy()


def require_unseen(checkpoint: dict[str, Any], source: Path, collection: Collection) -> None:
    for part, barred in BARRED.items():
        photos, seen = collection.table[collection.table.split.isin(barred)], checkpoint["seen"][part]
        leaked = photos.plant_id.isin(seen["plant_id"]) | photos.digest.isin(seen["digest"])
        # Those still among the photos have been grouped with their copies already.
        if not leaked.any() and (gone := sorted(set(seen["digest"]) - set(collection.part(part).digest))):
            leaked = copies_of(photos, seen.get("miniatures", []), collection)
            leaked |= versions_of(photos, gone, photo_folder(checkpoint["config"]["data"]["root"]), collection)
        if leaked.any():
            plants = photos.plant_id[leaked].unique()
            raise UserError(
                f"{source} was {'trained' if part == 'train' else 'chosen'} on {len(plants)} of this run's held-out "
                f"plants ({some(plants)}), so its accuracy would be too high. "
                "Use the photos and split it was made with, or train again on this split."
            )


def copies_of(photos: pd.DataFrame, miniatures: torch.Tensor, collection: Collection) -> pd.Series:
    """Whether each photo is a copy of one that the checkpoint holds in miniature."""
    pictures = [*map(collection.cache.thumbnail, photos.digest), *(each.numpy() for each in miniatures)]
    sets = copy_sets(pd.Series(range(len(pictures))), pictures.__getitem__)
    return pd.Series(np.isin(sets[: len(photos)], sets[len(photos) :]), photos.index)


def versions_of(photos: pd.DataFrame, digests: list[str], root: Path, collection: Collection) -> pd.Series:
    """Whether each photo is a version of one with those digests, as far as they are still in `root`."""
    paths = [str(photo) for photo in list_photos(root).photos] if root.is_dir() else []
    originals = pd.DataFrame(collection.cache.add(root, paths), columns=Facts._fields).assign(path=paths)
    originals = originals[originals.digest.isin(digests)]
    return has_version_in(photos, originals, collection.cache) if len(originals) else pd.Series(False, photos.index)
