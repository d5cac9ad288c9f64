"""A folder of photos read, cached, grouped and split."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from chili_meta.data.cache import Facts, PixelCache
from chili_meta.data.catalog import Catalog, read_catalog
from chili_meta.data.groups import INFERRED_ID, infer_plants, join
from chili_meta.data.likeness import with_likeness
from chili_meta.data.source import DEMO_CAMERA
from chili_meta.data.split import assign_parts, fill_missing_parts
from chili_meta.data.vocabulary import shows_no_leaf
from chili_meta.errors import MAX_BULLETS, UserError, bullets, some

CONFLICT = "filed under more than one label"


@dataclass(frozen=True)
class Collection:
    """`table` has a row for each usable photo, and `left_out` one for each other, with the reason as `problem`.

    Columns: path, label, plant_id, listed_id, given_split, split, and the cache's `Facts`; `copy_set` and
    `version_set`, shared by the copies and by the versions of one photo; and `group`, the plant together with any
    plants that those tie to it. Splits and episodes divide groups.
    """

    table: pd.DataFrame
    left_out: pd.DataFrame
    classes: list[str]
    cache: PixelCache
    notes: list[str]
    inferred: bool
    own_classes: dict[str, list[str]] = field(default_factory=dict)  # For each part, where their classes differ.
    more_sets: list[list[str]] = field(default_factory=list)  # The classes of each further set of training photos.

    @property
    def digest(self) -> str:
        described = self.table[["path", "digest", "label", "plant_id", "group", "split"]].to_csv(lineterminator="\n")
        # Results of an earlier release are reused, unless it read these photos differently.
        described += self.table.digest[self.table.converted.astype(bool)].str.cat()
        return hashlib.sha256(described.encode(errors="backslashreplace")).hexdigest()

    @property
    def synthetic(self) -> bool:
        return bool((self.table.camera == DEMO_CAMERA).any())

    @cached_property
    def everything(self) -> pd.DataFrame:
        return pd.concat([self.table, self.left_out]).sort_values("path", kind="stable", ignore_index=True)

    @cached_property
    def digests(self) -> np.ndarray:
        return self.table.digest.to_numpy()

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's position in `classes`."""
        return pd.Index(self.classes).get_indexer(self.table.label)

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), size, size, 3), uint8."""
        return self.cache.pixels(self.digests[rows])

    def part(self, name: str) -> pd.DataFrame:
        return self.table[self.table.split == name]

    def classes_of(self, part: str) -> list[str]:
        """Those of the part's episodes. The training classes come first in `classes`."""
        return self.own_classes.get(part, self.classes)

    def without(self, rows: pd.Series, problem: str) -> "Collection":
        if not rows.any():
            return self
        return replace(
            self,
            table=self.table[~rows].reset_index(drop=True),
            left_out=pd.concat([self.left_out, self.table[rows].assign(problem=problem)], ignore_index=True),
            notes=[*self.notes, f"Left out, as {problem}: {some(self.table.path[rows])}."],
        )

    def without_empty_classes(self) -> "Collection":
        if not (empty := sorted(set(self.classes_of("train")) - set(self.table.label))):
            return self
        return replace(
            self,
            classes=[name for name in self.classes if name not in empty],
            own_classes={part: [name for name in own if name not in empty] for part, own in self.own_classes.items()},
            notes=[*self.notes, f"These are not classes, since none of their photos is used: {some(empty)}."],
        )


def load_collection(root: Path, size: int, shares: dict[str, float], split_seed: int, skip_bad: bool) -> Collection:
    collection = read_collection(root, size, skip_bad)
    parts, notes = assign_parts(collection.table, shares, split_seed)
    collection = replace(collection, table=collection.table.assign(split=parts), notes=collection.notes + notes)
    return collection.without(parts == "", "a copy or its plant is in a later part of the given split")


def with_every_part(
    collection: Collection, parts: Sequence[str], shares: dict[str, float], seed: int, skip_bad: bool
) -> Collection:
    """With each training class in each of `parts`, as far as a given split allows."""
    strays = stray_folders(collection)
    if strays and not skip_bad:
        raise UserError(
            f"These folders are in only one part of the split, and do not look like classes: {some(strays)}. "
            "Leave them out with --data.skip_bad true, or give each of them photos in the other parts."
        )
    if skip_bad:
        collection = collection.without(collection.table.label.isin(strays), "its folder is in only one part")
        collection = collection.without_empty_classes()
    split, notes = fill_missing_parts(collection.table, collection.classes_of("train"), parts, shares, seed)
    return replace(collection, table=collection.table.assign(split=split), notes=collection.notes + notes)


def stray_folders(collection: Collection) -> list[str]:
    """Training classes that a given split has in one part alone, and that cannot be trained on or show no leaf."""
    table = collection.table[collection.table.label.isin(collection.classes_of("train"))]
    by_class = table.groupby("label")
    alone = by_class.given_split.nunique() == 1
    untrainable = (by_class.given_split.first() != "train") | (by_class.group.nunique() < 3)
    if alone.all():
        return []
    return [label for label in alone.index[alone] if untrainable[label] or shows_no_leaf(label)]


def read_collection(root: Path, size: int, skip_bad: bool, most: float = math.inf) -> Collection:
    """All usable photos, not yet split."""
    return group_photos(collect(root, read_catalog(root), size, skip_bad, most), root)


def collect(root: Path, catalog: Catalog, size: int, skip_bad: bool, most: float = math.inf) -> Collection:
    """Read and cache the catalog's photos. They are not grouped yet, so a missing `plant_id` stays empty."""
    table, notes = catalog
    if len(table) > most:
        raise UserError(f"{root} has {len(table):,} photos, over the limit of {most:,}. Use a sample of them.")
    table = table.assign(given_split=table.split)
    classes = sorted(set(table.label[table.problem == ""]), key=str.casefold)
    cache = PixelCache(size)
    facts = pd.DataFrame(cache.add(root, list(table.path)), columns=Facts._fields)
    table = table.assign(**facts.assign(problem=table.problem.where(table.problem != "", facts.problem)))

    bad, table = table[table.problem != ""], table[table.problem == ""]
    if len(bad) and (not skip_bad or table.empty):
        remedy = "Mend or remove them" + ("." if table.empty else ", or leave them out with --data.skip_bad true.")
        raise UserError(f"{len(bad)} of the photos in {root} cannot be used:{bullets(by_cause(bad))}\n{remedy}")
    if len(bad):
        notes.append(f"Left out as unusable:{bullets(by_cause(bad))}")
    return Collection(table.reset_index(drop=True), bad, classes, cache, notes, inferred=False)


def group_photos(collection: Collection, root: Path) -> Collection:
    """Find copies and versions, infer the missing plant ids, and leave out photos that have several labels."""
    table, notes = with_likeness(collection.table, collection.cache), list(collection.notes)
    no_id = table.plant_id == ""
    if no_id.any():
        table.loc[no_id, "plant_id"] = infer_plants(table[no_id])
    table = table.assign(group=join(table.plant_id, table.version_set))
    inferred = table.plant_id.str.fullmatch(INFERRED_ID)  # Also where a draft manifest has written them down.
    if inferred.any():
        notes.append(
            f"{inferred.sum()} photos have no plant id, so {table.group[inferred].nunique()} groups are inferred from "
            "copies, versions and EXIF bursts. Other photos of one plant may still cross the split: give ids if you "
            "have them."
        )

    conflicting = table.groupby("copy_set").label.transform("nunique") > 1
    conflicts, table = table[conflicting].assign(problem=CONFLICT), table[~conflicting]
    if table.empty:
        raise UserError(f"Every photo in {root} is {CONFLICT}, as a copy. Keep each photo in one class.")
    if len(conflicts):
        notes.append(f"Left out, as one photo is filed under more than one label: {some(conflicts.path)}.")

    left_out = pd.concat([collection.left_out, conflicts], ignore_index=True)
    table = table.reset_index(drop=True)
    return replace(collection, table=table, left_out=left_out, notes=notes, inferred=bool(inferred.any()))


def by_cause(bad: pd.DataFrame) -> list[str]:
    """A line for each photo, or if they are many, for each cause, the commonest first."""
    if len(bad) <= MAX_BULLETS:
        return list(bad.path + ": " + bad.problem)
    causes = bad.problem.str.replace(r"^row \d+ of", "its row of", regex=True)
    causes = causes.str.replace(r"^(cannot be decoded) .*", r"\1", regex=True)
    by_size = sorted(bad.path.groupby(causes), key=lambda each: -len(each[1]))
    return [f"{cause}: {some(paths, 3)}" for cause, paths in by_size]
