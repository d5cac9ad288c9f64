"""The one way to change a model's labelled photos, which `enroll`, `Model.add` and `serve` share.

The result depends only on the photos, their plant ids and each photo's latest label. It does not depend on the number
of steps in which they arrived or on their order, because the support is sorted by digest and grouped as a whole.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from blake3 import blake3

from chili_meta.data.cache import VERSION as CACHE_VERSION
from chili_meta.data.cache import cache_folder
from chili_meta.data.copies import copy_sets
from chili_meta.data.groups import INFERRED_ID, components, infer_plants, join, name_groups
from chili_meta.data.landmarks import Landmarks
from chili_meta.data.names import name_key
from chili_meta.data.versions import source_names, version_pairs
from chili_meta.errors import UserError, some
from chili_meta.model.support import Support
from chili_meta.output.arrays import load_arrays, save_arrays

# In a support of a few photos a class, even a short burst is a large share of its class. It is still one plant.
SHORT_BURST_PHOTOS = 8
HELD = -1  # The label order of the photos that the support holds already.


class SupportUpdate(NamedTuple):
    support: Support
    conflicts: list[str]  # The digests of new photos that are left out, since copies came with different labels.


def update_support(
    support: Support, new: Support, label_order: Sequence[int] | None = None, removed_classes: Iterable[str] = ()
) -> SupportUpdate:
    """Add the labelled photos `new` to `support`, remove the `removed_classes`, and group the photos by plant.

    A label applies to its photo and to all copies of that photo, and the latest label wins. The labels of `new` are
    later than those of `support`. `label_order` ranks them among themselves; by default they are simultaneous.
    """
    spellings = {name_key(name): name for name in support.classes}
    new = new.with_columns(label=[spellings.get(name_key(label), label) for label in new.table.label])
    photos = support.labelled + new
    order = np.r_[np.full(len(support.labelled), HELD), np.zeros(len(new)) if label_order is None else label_order]
    table = photos.table.assign(order=order).sort_values(["digest", "order", "plant_id", "name"])
    table = assign_copy_sets(table, photos)

    conflicts: list[str] = []
    while (is_conflict := find_conflicts(table)).any():
        conflicts += list(table.digest[is_conflict].unique())
        table = assign_copy_sets(table[~is_conflict], photos)
    table = remove_classes(apply_latest_labels(table), removed_classes)

    labelled = photos.select_rows(list(table.index))
    table = table.reset_index(drop=True)
    labelled = labelled.with_columns(label=table.label, plant_id=table.plant_id, **group_by_plant(table, labelled))
    return SupportUpdate(labelled.with_unlabelled(support.unlabelled), conflicts)


def assign_copy_sets(table: pd.DataFrame, photos: Support) -> pd.DataFrame:
    """Add the column `copy_set` to `table`, whose index holds row indices of `photos`."""
    thumbnails = dict(zip(photos.table.digest, photos.thumbnails.numpy(), strict=True))
    return table.assign(copy_set=copy_sets(table.digest, thumbnails.__getitem__) if len(table) else 0)


def get_latest_labels(table: pd.DataFrame) -> pd.Series:
    """Return the label of each new row that is the latest of its copy set, and NaN for every other row."""
    is_latest = table.order == table.groupby("copy_set").order.transform("max")
    return table.label.where(is_latest & (table.order != HELD))


def find_conflicts(table: pd.DataFrame) -> pd.Series:
    """Return whether each row has a copy that was given a different label at the same time."""
    latest = get_latest_labels(table)
    return latest.notna() & (latest.groupby(table.copy_set).transform("nunique") > 1)


def apply_latest_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the last row of each digest, with the latest label of its copy set and the last plant id that it had."""
    labels = get_latest_labels(table).groupby(table.copy_set).transform("first").fillna(table.label)
    plant_ids = table.plant_id.mask(table.plant_id == "").groupby(table.digest).transform("last").fillna("")
    return table.assign(label=labels, plant_id=plant_ids).drop_duplicates("digest", keep="last")


def remove_classes(table: pd.DataFrame, classes: Iterable[str]) -> pd.DataFrame:
    names = [classes] if isinstance(classes, str) else list(classes)
    label_keys = table.label.map(name_key)
    if unknown := [name for name in names if name_key(name) not in set(label_keys)]:
        present = sorted(set(table.label), key=str.casefold)
        raise UserError(f"There is no class {some(unknown)} to remove. The classes are: {some(present, 40)}.")
    return table[~label_keys.isin([name_key(name) for name in names])]


def group_by_plant(table: pd.DataFrame, photos: Support) -> dict[str, pd.Series]:
    """Return the columns `plant` and `trained`. Photos are one plant if a plant id, a burst or a version links them."""
    if table.empty:
        return {}
    has_real_id = (table.plant_id != "") & ~table.plant_id.str.fullmatch(INFERRED_ID)
    bursts = infer_plants(table[~has_real_id], SHORT_BURST_PHOTOS) if not has_real_id.all() else pd.Series(dtype=str)
    groups = join(
        table.plant_id.map(name_key).mask(table.plant_id == ""),
        bursts.reindex(table.index),
        table.copy_set,
        find_version_sets(table, photos),
        source_names(table.assign(path=table.name)),
    )
    real_ids = table.plant_id.where(has_real_id).sort_values().groupby(pd.Series(groups)).transform("first")
    return {
        "plant": real_ids.sort_index().fillna(name_groups(table.digest, groups)),
        "trained": table.in_training_set.groupby(groups).transform("any"),
    }


def find_version_sets(table: pd.DataFrame, photos: Support) -> pd.Series:
    """Return a key that versions share, for the first photo with landmarks of each copy set; NaN for the others.

    Each class is searched separately, so a new label repeats the search of one class only. A version in another class
    cannot raise the measured accuracy.
    """
    searched = table[table.digest.isin(photos.landmarks.keys())].drop_duplicates("copy_set")
    keys = pd.Series(None, table.index, object)
    for _, digests in searched.groupby("label").digest:
        version_sets = search_versions([photos.landmarks[digest] for digest in digests])
        keys[digests.index] = digests.groupby(version_sets).transform("first")
    return keys


def search_versions(landmarks: list[bytes]) -> np.ndarray:
    """Return a number for each photo that its versions share. The result is cached on disk."""
    path = cache_folder() / f"v{CACHE_VERSION}" / "version_sets" / blake3(b"".join(landmarks)).hexdigest()
    if cached := load_arrays(path, "version_sets"):
        return cached[0]
    pairs = version_pairs(range(len(landmarks)), lambda index: Landmarks.from_bytes(landmarks[index]))
    version_sets = components(len(landmarks), pairs)
    with contextlib.suppress(UserError):  # A cache that cannot be written only costs time.
        save_arrays(path, {"version_sets": version_sets})
    return version_sets
