"""Which photos a folder holds, with the labels, plants and split that the user gave them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from chili_meta.data.annotation_selection import select_annotations
from chili_meta.data.folders import LAYOUTS, UNLABELLED, from_folders, part_of, split_folders
from chili_meta.data.listing import Listing, list_photos, require_folder
from chili_meta.data.manifest import Manifest
from chili_meta.data.manifest_search import find_manifests
from chili_meta.data.names import commonest_spelling, map_distinct, means_no_label, name_key
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.vocabulary import has_class_name
from chili_meta.errors import NoClasses, UserError, some

FOR_TRAINING = ReadOptions()
COLUMNS = ["path", "label", "plant_id", "split", "problem"]
GIVEN = ["label", "plant_id", "split"]


class Catalog(NamedTuple):
    table: pd.DataFrame  # COLUMNS, with "" where there is none, and `listed_id`: whether a table gave the plant id.
    notes: list[str]


def read_catalog(root: Path, options: ReadOptions = FOR_TRAINING) -> Catalog:
    """List the photos under `root`, sorted by their paths relative to it.

    Labels come from tables, or else from annotation files, or else from the directory names. Photos that add to
    `options.known_classes` may all be of one class, so the directory that holds them need not be a wrapper.
    """
    require_folder(root)
    listing = list_photos(root)
    manifests, table_notes = find_manifests(listing, options)
    annotation_manifests, annotation_notes = select_annotations(listing, manifests, options)
    manifests += annotation_manifests
    notes = listing.notes + table_notes + annotation_notes
    if not manifests and not listing.photos:
        raise UserError(" ".join([f"There are no photos in {root}.", *notes, LAYOUTS]))
    try:
        if manifests:
            catalog = from_tables(listing, manifests, options)
        else:
            catalog = from_folders_alone(listing, options.known_classes)
    except NoClasses as error:
        raise NoClasses(" ".join([str(error), *table_notes, *annotation_notes])) from error
    return keep_labelled(root, Catalog(catalog.table, notes + catalog.notes))


def keep_labelled(source: Path, catalog: Catalog) -> Catalog:
    """Return `catalog` without its unlabelled photos, sorted, and with one spelling for each label and plant id."""
    table, notes = catalog.table, list(catalog.notes)
    table = table.assign(label=commonest_spelling(table.label), plant_id=commonest_spelling(table.plant_id))
    is_unlabelled = map_distinct(table.label, means_no_label).astype(bool)
    if is_unlabelled.all():
        raise NoClasses(f"There are no photos with labels in {source}. {LAYOUTS}")
    if is_unlabelled.any():
        paths = table.path[is_unlabelled]
        notes.append(f"{len(paths)} photos are unlabelled, and are not used: {some(paths)}.")
    table = table[~is_unlabelled].drop_duplicates(["path", *GIVEN])[[*COLUMNS, "listed_id"]].astype({"path": str})
    return Catalog(table.sort_values(["path", "label", "plant_id"], ignore_index=True), notes)


def from_folders_alone(listing: Listing, known_classes: Sequence[str] = ()) -> Catalog:
    table, notes = from_folders(listing, known_classes)
    return Catalog(table.assign(listed_id=False), notes)


def find_directory_labels(listing: Listing, options: ReadOptions) -> Catalog | None:
    """Return the labels that the directory names give, or None if they give none."""
    with contextlib.suppress(UserError):
        return from_folders_alone(listing, options.known_classes) if listing.photos else None
    return None


def from_tables(listing: Listing, manifests: list[Manifest], options: ReadOptions) -> Catalog:
    """A table's labels come before the folders' names."""
    main_manifests = select_main_manifests(manifests)
    listed = merged(listing.root, manifests, main_manifests, options)
    sources = some(manifest.file for manifest in manifests)
    notes = [note for manifest in main_manifests for note in manifest.notes]
    by_name = any(manifest.by_name for manifest in main_manifests)
    labelled = any(manifest.has_labels for manifest in manifests)
    folders = None if by_name and labelled else find_directory_labels(listing, options)
    if not labelled:
        require_no_unnamed_labels(listing.root, manifests, folders, options)
    if not labelled or (folders and agrees(listed, folders.table)):
        catalog = with_listed_columns(folders or from_folders_alone(listing), listed, sources, options)
        return Catalog(catalog.table, notes + catalog.notes)

    unlisted = sorted({*map(str, listing.photos)} - set(listed.path))
    if folders and len(unlisted) > len(listing.photos) / 2:
        raise UserError(
            f"{sources} in {listing.root} labels only {len(listed)} of the {len(listing.photos)} photos, and not as "
            "their folders do. To use a table alone, call it manifest.csv. To use the folders, move it out."
        )
    if not by_name or len(manifests) > 1:
        notes.append(f"Labels are from {some(manifest.file for manifest in main_manifests)}.")
    for manifest in manifests:
        if manifest.has("label") and not any(manifest is main for main in main_manifests):
            notes.append(f"The labels in {manifest.file} are not used, since the manifest takes precedence.")
        elif not manifest.unused.empty and not (listed.plant_id != "").any():
            notes.append(f"These columns of {manifest.file} are not used: {some(manifest.unused.columns, 8)}.")
    if unlisted:
        notes.append(f"{len(unlisted)} photos are not listed in {sources}, and are not used: {some(unlisted)}.")
    return Catalog(with_folder_split(listed).assign(listed_id=listed.plant_id != ""), notes)


def select_main_manifests(manifests: list[Manifest]) -> list[Manifest]:
    labelled = [manifest for manifest in manifests if manifest.has_labels]
    return [manifest for manifest in labelled if manifest.by_name] or labelled or manifests


def merged(root: Path, manifests: list[Manifest], main: list[Manifest], options: ReadOptions) -> pd.DataFrame:
    """Return the rows of the `main` manifests, with any column that they lack taken from the other `manifests`."""
    rows = pd.concat([rows_of(manifest, main) for manifest in main], ignore_index=True)
    others = [
        manifest.rows.assign(file=str(manifest.file))
        for manifest in manifests
        if manifest.file not in [m.file for m in main]
    ]
    for column in GIVEN:
        sources = pd.concat([rows] if (rows[column] != "").any() else [rows, *others], ignore_index=True)
        given = sources[sources[column] != ""]
        if column != "split" and len(manifests) > 1:  # A photo in two parts is left out of the earlier one.
            require_agreement(root, given, column)
        if len(given) and (rows[column] == "").any():
            first_values = rows.path.map(given.groupby("path")[column].first())
            rows[column] = rows[column].mask(rows[column] == "", first_values).fillna("")
        if len(given) and not options.for_enrolling:
            lacking = (rows[column] == "") & (rows.problem == "")
            rows.loc[lacking, "problem"] = f"no table gives its {column}, though other photos have one"
    return rows


def rows_of(manifest: Manifest, main: list[Manifest]) -> pd.DataFrame:
    """Tables called train.csv and test.csv are a split."""
    rows = manifest.rows.assign(file=str(manifest.file))
    parts = split_folders([tuple(each.file.stem for each in main)])
    if len(main) > 1 and all(each.file.stem in parts for each in main) and not manifest.has("split"):
        return rows.assign(split=parts[manifest.file.stem])
    return rows


def require_agreement(root: Path, rows: pd.DataFrame, column: str) -> None:
    rows = rows[rows[column] != UNLABELLED]
    by_photo = rows.assign(value=rows[column].map(name_key)).groupby("path")
    disputed = rows[(by_photo.value.transform("nunique") > 1) & (by_photo.file.transform("nunique") > 1)]
    if len(disputed):
        raise UserError(
            f"The tables {some(disputed.file.unique())} in {root} disagree on the {column} of "
            f"{some(disputed.path.unique(), 3)}. Move the wrong one out, or call the right one manifest.csv."
        )


def agrees(listed: pd.DataFrame, folders: pd.DataFrame) -> bool:
    both = listed[listed.label != UNLABELLED].merge(folders, on="path")
    return len(both) > 0 and bool((both.label_x.map(name_key) == both.label_y.map(name_key)).all())


def require_no_unnamed_labels(
    root: Path, manifests: list[Manifest], folders: Catalog | None, options: ReadOptions
) -> None:
    """A column that sorts the photos into a few groups, and not as the folders do, could be their classes."""
    by_path = folders.table.set_index("path").label if folders else pd.Series(dtype=object)
    for manifest in manifests:
        if manifest.missing_label_cause and not has_class_name(set(by_path), options.known_classes):
            raise UserError(manifest.missing_label_cause)
        labels = manifest.rows.path.map(by_path).astype(object).fillna("")
        doubtful = [
            heading
            for heading, values in manifest.unused.items()
            if 2 <= values.nunique() <= len(values) / 2 and values.groupby(labels).nunique().max() > 1
        ]
        if doubtful and manifest.missing_label_cause:
            raise UserError(f"{manifest.missing_label_cause} If the directories are the classes, move the table out.")
        if doubtful or (not folders and manifest.by_name):
            raise UserError(
                f"{root / manifest.file} lists the photos, but has no header row with a column called label. "
                + f"Give that name to the column of classes; it could be: {some(doubtful)}. " * bool(doubtful)
                + "If the folders are the classes, keep only its columns path, plant_id and split, or move it out."
            )


def with_listed_columns(folders: Catalog, listed: pd.DataFrame, sources: str, options: ReadOptions) -> Catalog:
    """The folders' labels, with the plant ids and split that a table adds."""
    added = [column for column in ("plant_id", "split") if (listed[column] != "").any()]
    if not added:
        return Catalog(folders.table, [*folders.notes, f"{sources} adds nothing to the folders, and is not used."])
    table = folders.table.drop(columns=added).merge(
        listed[["path", *added, "problem"]], "left", "path", suffixes=("", "_listed")
    )
    unlisted_problem = "" if options.for_enrolling else f"not listed in {sources}, so it has no {added[0]}"
    listed_problem = table.pop("problem_listed").fillna(unlisted_problem)
    table = table.fillna("").assign(problem=table.problem.where(table.problem != "", listed_problem))
    notes = [*folders.notes, f"Each photo's {' and '.join(added)} is from {sources}."]
    if missing := sorted(set(listed.path) - set(table.path)):
        notes.append(f"These photos of {sources} are not there: {some(missing)}.")
    return Catalog(table.assign(listed_id="plant_id" in added), notes)


def with_folder_split(listed: pd.DataFrame) -> pd.DataFrame:
    """Where no table gives a split, and every listed photo is in a split folder."""
    folders = [tuple(path.split("/")[:-1]) for path in listed.path]
    names = split_folders(set(folders))
    parts = [part_of(folder, names) for folder in folders]
    return listed.assign(split=parts) if all(parts) and not (listed.split != "").any() else listed
