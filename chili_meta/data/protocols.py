"""Tests beyond one split of one set of classes: new classes, another data set, and rotating test plants."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from chili_meta.data.cache import PixelCache
from chili_meta.data.collection import Collection
from chili_meta.data.groups import in_a_burst_with
from chili_meta.data.likeness import with_likeness
from chili_meta.data.names import PARTS, name_key
from chili_meta.data.split import in_a_later_part, split_by_plant
from chili_meta.errors import UserError, some

OTHER_SET = "test set/"  # Before its plant ids, which the first set may use for other plants.
SET_NUMBERS = ["group", "copy_set", "version_set"]
SAME_ID = "its plant id is that of a training or validation plant"
REUSED_IDS = "If the two manifests use the same ids for different plants, give --data.reused_ids true."


def rotated(collection: Collection, folds: int, test_fold: int, shares: dict[str, float], seed: int) -> Collection:
    """With one of `folds` groups of plants as the test part, so that the folds together test each plant once."""
    table = collection.table
    if not 0 <= test_fold < folds or not 2 <= folds <= table.group.nunique():
        raise UserError(
            f"--data.folds is {folds} and --data.fold is {test_fold}. There must be 2 to {table.group.nunique()} "
            "folds, numbered from 0."
        )
    if (table.given_split == "test").any():
        raise UserError("The photos come with a test part, which --data.folds would train on. Drop one of the two.")
    tested = split_by_plant(table, dict.fromkeys(map(str, range(folds)), 1), seed) == str(test_fold)
    split = pd.Series("test", table.index)
    split[~tested] = split_by_plant(table[~tested], {part: shares[part] for part in ("train", "val")}, seed)
    return replace(collection, table=table.assign(split=split))


def with_held_out_classes(collection: Collection, novel: Sequence[str], validation: Sequence[str]) -> Collection:
    """Novel classes are the test part. The other, base, classes keep their validation plants for pretraining."""
    novel, validation = (as_spelled(names, collection.classes) for names in (novel, validation))
    if both := set(novel) & set(validation):
        raise UserError(f"{some(sorted(both))} is in both --data.novel_classes and --data.val_classes. Choose one.")
    base = [name for name in collection.classes if name not in novel + validation]
    table = collection.table
    split = table.split.replace("test", "train").mask(table.label.isin(validation), "val")
    table = table.assign(split=split.mask(table.label.isin(novel), "test"))
    barred = in_a_later_part(table.split, table.group) | ((table.given_split == "test") & (table.split != "test"))
    collection = replace(collection, table=table, classes=base + validation + novel)
    collection = replace(collection, own_classes={"train": base, "val": validation or base, "test": novel})
    return collection.without(barred, "it or its plant is held out")


def with_test_set(collection: Collection, other: Collection, reused_ids: bool) -> Collection:
    """`other` in place of the test part, without the plants that training may have seen."""
    ours = collection.table
    collection.cache.sources |= other.cache.sources
    trained = ours[ours.split != "test"]
    overlaps = {
        "it or its plant is in both data sets": has_version_in(other.table, ours, collection.cache),
        "it or its plant is from a burst that training saw": in_a_burst_with(other.table, trained),
        SAME_ID: has_listed_id_in(other.table, trained) & (not reused_ids),
    }
    seen = pd.DataFrame(overlaps).groupby(other.table.group).transform("any")
    if seen.any(axis=1).all():
        only_ids = seen[SAME_ID].any() and not seen.drop(columns=SAME_ID).any(axis=1).all()
        remedy = REUSED_IDS if only_ids else "Name another folder."
        raise UserError(f"Every photo of --data.test_root, or its plant, is also in --data.root. {remedy}")
    problems = seen.idxmax(axis=1).where(seen.any(axis=1), "")
    other = replace(other, table=other.table.assign(problem=problems))
    for problem in overlaps:
        other = other.without(other.table.problem == problem, problem)
    notes = other.notes + [REUSED_IDS] * (SAME_ID in set(problems)) + alike_ids(trained, other.table)

    table = other.table.assign(split="test", plant_id=OTHER_SET + other.table.plant_id)
    table[SET_NUMBERS] += ours[SET_NUMBERS].max() + 1
    tested = [name for name in other.classes if (table.label == name).any()]
    return replace(
        collection,
        table=pd.concat([trained, table], ignore_index=True),
        left_out=pd.concat([collection.left_out, other.left_out], ignore_index=True),
        classes=list(dict.fromkeys(collection.classes + tested)),
        own_classes={part: collection.classes_of(part) for part in ("train", "val")} | {"test": tested},
        notes=collection.notes + [f"In the test set: {note}" for note in notes],
        inferred=other.inferred,
    )


def with_training_set(collection: Collection, other: Collection, prefix: str) -> Collection:
    """With `other` as further training photos, under class names and plant ids of their own."""
    ours = collection.table
    collection.cache.sources |= other.cache.sources
    if len(held_out := ours[ours.split != "train"]):
        leaked = has_version_in(other.table, held_out, collection.cache) | in_a_burst_with(other.table, held_out)
        other = other.without(leaked.groupby(other.table.group).transform("any"), "it or its plant is held out")
    table = other.table.assign(split="train")
    table[["path", "label", "plant_id"]] = prefix + table[["path", "label", "plant_id"]]
    table[SET_NUMBERS] += ours[SET_NUMBERS].max() + 1
    classes = sorted(set(table.label))
    if len(classes) < 2:
        raise UserError("Each folder of --data.more_roots needs 2 or more classes, of photos that are not held out.")
    return replace(
        collection,
        table=pd.concat([ours, table], ignore_index=True),
        left_out=pd.concat([collection.left_out, other.left_out], ignore_index=True),
        classes=collection.classes + classes,
        own_classes={part: collection.classes_of(part) for part in PARTS},
        more_sets=[*collection.more_sets, classes],
        notes=collection.notes + [f"In {prefix[:-1]}: {note}" for note in other.notes],
    )


def has_version_in(photos: pd.DataFrame, others: pd.DataFrame, cache: PixelCache) -> pd.Series:
    """Whether each photo is one of the `others`, or a copy or a version of one."""
    sets = with_likeness(pd.concat([others, photos]), cache).version_set
    return sets.iloc[len(others) :].isin(sets.iloc[: len(others)])


def has_listed_id_in(photos: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Ids from tables name a plant anywhere. Those of folders do not: two farms may each have a healthy/1."""
    return photos.listed_id & photos.plant_id.map(name_key).isin(others.plant_id[others.listed_id].map(name_key))


def alike_ids(trained: pd.DataFrame, tested: pd.DataFrame) -> list[str]:
    """A note, if the test set still uses ids of plants that training sees."""
    if not (alike := sorted(set(tested.plant_id) & set(trained.plant_id))):
        return []
    return [
        f"{len(alike)} plant ids are also those of training or validation plants ({some(alike)}). "
        "They count as other plants. If they are the same, remove them, or the accuracy is too high."
    ]


def with_earlier_split(collection: Collection, trained: list[str], validated: list[str]) -> Collection:
    """Split as when the photos with these digests trained and chose some weights, should groups have grown since."""
    table = collection.table
    split = (
        pd.Series("test", table.index)
        .mask(table.digest.isin(validated), "val")
        .mask(table.digest.isin(trained), "train")
    )
    if split.equals(table.split):
        return collection
    rank = split.map(PARTS.index)
    seen = rank > rank.groupby(table.group).transform("min")
    collection = replace(collection, table=table.assign(split=split))
    return collection.without(seen, "the checkpoint has seen a version of it or its plant")


def as_spelled(names: Sequence[str], classes: list[str]) -> list[str]:
    """The `classes` that `names` mean, in their own order."""
    if unknown := [name for name in names if name_key(name) not in map(name_key, classes)]:
        raise UserError(f"There is no class {some(unknown)}. The classes are: {some(classes, 40)}.")
    return [name for name in classes if name_key(name) in map(name_key, names)]
