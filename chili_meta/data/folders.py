"""Labels, plants and a split from the folders that hold the photos."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from chili_meta.data.layout import LAYOUT_FILE, Levels, infer_layout, stated_layout
from chili_meta.data.listing import Listing, is_junk
from chili_meta.data.names import PART_NAMES, means_no_label, name_key, part_named, tidy, words
from chili_meta.data.vocabulary import (
    could_be_a_plant,
    is_container,
    is_date,
    is_disease,
    is_original,
    is_plant,
    is_variant,
)
from chili_meta.errors import NoClasses, some

LAYOUTS = "Use class/photo or class/plant/photo folders, or a manifest.csv with the columns path,label,plant_id."
UNLABELLED = "unlabelled"


def from_folders(listing: Listing, known_classes: Sequence[str] = ()) -> tuple[pd.DataFrame, list[str]]:
    """A row for each photo, with path, label, plant_id, split and problem; and notes."""
    root, folders = listing.root, sorted({photo.parent for photo in listing.photos})
    wrapper = PurePosixPath(posixpath.commonpath(folders))
    if known_classes and holds_one_class(root, wrapper, folders, known_classes):
        return one_class_table(listing, wrapper), []
    paths = {folder: folder.relative_to(wrapper).parts for folder in folders}
    parts = split_folders(paths.values())
    levels = {
        folder: [tidy(name) for name in names if name not in parts and not is_container(name)]
        for folder, names in paths.items()
        if not any(map(means_no_label, names))
    }
    levels = without_wrappers(levels)
    if not any(levels.values()):
        raise NoClasses(f"The photos in {root / wrapper} are not sorted into classes. {LAYOUTS}")
    stated = stated_layout(root)
    roles = stated or infer_layout(root, levels)

    rows = {folder: read_levels(levels.get(folder, []), roles, bool(stated)) for folder in folders}
    table = pd.DataFrame(
        [(str(photo), *rows[photo.parent], part_of(paths[photo.parent], parts)) for photo in listing.photos],
        columns=["path", "label", "plant_id", "problem", "split"],
    )
    table.loc[(table.split == "") & (table.split != "").any(), "problem"] = "outside the train, val and test folders"
    table.loc[table.label == "", "problem"] = "not in a class folder, so it has no label"
    unlabelled_test = (table.split == "test") & (table.label[table.split == "test"] == "").all()
    table.loc[unlabelled_test, "label"] = UNLABELLED
    table.loc[[photo.parent not in levels for photo in listing.photos], "label"] = UNLABELLED

    notes = []
    if roles != ["class", "plant"]:
        notes.append(f"The folders are read as {'/'.join(roles)}. A {LAYOUT_FILE} can say otherwise.")
    used = {names[0] for names in paths.values() if names}
    present = [path.name for path in sorted((root / wrapper).iterdir()) if path.is_dir() and not is_junk(path.name)]
    if empty := [name for name in present if name not in used]:
        notes.append(f"Folders with no photos are not classes: {some(empty)}.")
    return table, notes


def holds_one_class(root: Path, top: PurePosixPath, folders: list[PurePosixPath], known: Sequence[str]) -> bool:
    """Whether `top`, which holds all the photos, is named for a class, and has at most plant folders in it."""
    name, classes = (root / top).resolve().name, set(map(name_key, known))
    below = {folder.relative_to(top).parts[0] for folder in folders if folder != top}
    if any(name_key(each) in classes or is_disease(each) or not could_be_a_plant(each) for each in below):
        return False
    if name_key(name) in classes or is_disease(name):
        return True
    # Any other name counts only inside the folder that the user named, or unsorted photos would become a class.
    says_nothing = is_container(name) or is_date(name) or part_named(name) or means_no_label(name)
    return bool(top.parts) and not says_nothing and all(map(is_plant, below))


def one_class_table(listing: Listing, folder: PurePosixPath) -> pd.DataFrame:
    label = tidy((listing.root / folder).resolve().name)
    plants = [photo.parent.relative_to(folder).parts[:1] for photo in listing.photos]
    columns = {"label": label, "plant_id": [f"{label}/{each[0]}" if each else "" for each in plants]}
    return pd.DataFrame({"path": map(str, listing.photos), **columns, "problem": "", "split": ""})


def split_folders(paths: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """The part that each split folder's name means. `seg_train` is one only beside the likes of `seg_test`."""
    parts = {}
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in {name for names in paths for name in names}:
        if part := part_named(name):
            parts[name] = part
        elif len(said := [word for word in words(name) if word in PART_NAMES]) == 1:
            alike[tuple(word for word in words(name) if word not in said)][name] = PART_NAMES[said[0]]
    return parts | {name: part for each in alike.values() if len({*each.values()}) > 1 for name, part in each.items()}


def part_of(names: tuple[str, ...], parts: dict[str, str]) -> str:
    return next((parts[name] for name in reversed(names) if name in parts), "")


def without_wrappers(levels: Levels) -> Levels:
    """Without the leading folders that all share, as where each part was unzipped by itself."""
    while len({name_key(names[0]) for names in levels.values() if names}) == 1 and max(map(len, levels.values())) > 1:
        levels = {folder: names[1:] for folder, names in levels.items()}
    return levels


def read_levels(names: list[str], roles: list[str], stated: bool) -> tuple[str, str, str]:
    """The label, plant id and problem of the photos under these folder names."""
    classes = [name for name, role in zip(names, roles, strict=False) if role == "class"]
    plants = [name for name, role in zip(names, roles, strict=False) if role == "plant"]
    label, problem = " ".join(classes), ""
    if not stated:
        plants = [name for name in plants if not (is_variant(name) or is_original(name) or name in classes)]
        if any(is_variant(name) or is_date(name) for name in classes):
            problem = f"in the folder '{label}', whose name is not that of a class"
    if not plants:
        return label, "", problem
    # A plant folder belongs to the folders above it: healthy/1 is not virus/1. But it is one plant on every date.
    above = names[: roles.index("plant")] if stated else classes
    return label, "/".join([*above, *plants]), problem
