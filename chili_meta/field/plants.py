"""Which photos to diagnose, and the plant, plot and date that tables give for each."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from chili_meta.data.cells import is_missing_id, repair_mojibake
from chili_meta.data.columns import get_field_key, key
from chili_meta.data.dates import normalize_dates, split_date_fields
from chili_meta.data.listing import Listing, list_photos
from chili_meta.data.manifest import Manifest
from chili_meta.data.manifest_search import find_manifests
from chili_meta.data.names import commonest_spelling, map_distinct, words
from chili_meta.data.plots import PLOT_HEADING, normalize_identifiers
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.thumbnails import find_thumbnails
from chili_meta.data.vocabulary import is_date
from chili_meta.errors import UserError, some

DATE_WORDS = {"date", "day", "today", "time", "timestamp", "datetime", "visit", "tanggal", "fecha", "data", "datum"}
PLANT = "plant_id"


class Plant(NamedTuple):
    name: str
    folder: Path | None = None  # That of the table which gives its id: plant 1 of another folder is another plant.


def find_photos(paths: list[Path], with_ids: bool) -> tuple[dict[Path, str], list[str]]:
    """Each photo's plant: its folder, or `with_ids` its id in a table; and notes. Missing files are kept."""
    plants: dict[Path, Plant] = {}
    notes = []
    for path in map(Path.expanduser, paths):
        if not path.is_dir():
            plants.setdefault(path, Plant(str(path.parent)))
            continue
        listing = list_photos(path)
        notes += listing.notes
        if listing.annotations:
            notes.append(f"Annotation or metadata files do not affect the answers: {some(listing.annotations)}.")
        plants |= {path / photo: Plant(str(path / photo.parent)) for photo in listing.photos}
        if with_ids:
            plants |= listed_plants(listing)
    if thumbnails := find_thumbnails(Path(), [photo for photo in map(Path.expanduser, paths) if photo.is_file()]):
        notes.append(f"Thumbnails are skipped: {some(sorted(thumbnails))}.")
        plants = {photo: plant for photo, plant in plants.items() if photo not in thumbnails}
    if not plants:
        raise UserError(" ".join([f"There are no photos in {some(paths)}.", *notes]))
    several = len({plant.folder for plant in plants.values()} - {None}) > 1
    names = {photo: f"{folder}: {name}" if folder and several else name for photo, (name, folder) in plants.items()}
    return names, notes


def listed_plants(listing: Listing) -> dict[Path, Plant]:
    """Beside a table of ids, a photo that has none stands alone."""
    root, listed = listing.root, {}
    alone: dict[Path, Plant] = {}
    for manifest in find_manifests(listing, ReadOptions())[0]:
        if not manifest.has("plant_id"):
            continue
        folder, rows = manifest.file.parent, manifest.rows[manifest.rows.path != ""]
        alone |= {root / photo: Plant(str(root / photo)) for photo in listing.photos if photo.is_relative_to(folder)}
        scope = get_id_scope(root, manifest)
        for photo, name in zip(rows.path, commonest_spelling(rows.plant_id), strict=True):
            listed[root / photo] = Plant(name, scope) if name else Plant(str(root / photo))
    return alone | listed


def get_id_scope(root: Path, manifest: Manifest) -> Path:
    """Return the directory within which the plant ids of `manifest` are unique. Visits on several dates share it."""
    directory = root / manifest.file.parent
    return directory.parent if is_date(directory.name) else directory


def listed_columns(paths: list[Path], columns: list[str]) -> pd.DataFrame:
    """Return these columns of the directories' tables and the plant, indexed by photo. A missing value is ""."""
    tables, available_headings, causes = [], set(), []
    for root in filter(Path.is_dir, map(Path.expanduser, paths)):
        for manifest in find_manifests(list_photos(root), ReadOptions())[0]:
            available_headings |= set(manifest.unused)
            causes += [manifest.missing_label_cause] if manifest.missing_label_cause else []
            indices = {get_field_key(heading): index for index, heading in enumerate(manifest.unused)}
            indices |= {key(heading): index for index, heading in enumerate(manifest.unused)}
            if all(key(name) in indices for name in columns):
                table = pd.DataFrame({name: manifest.unused.iloc[:, indices[key(name)]] for name in columns})
                plants = commonest_spelling(manifest.rows.plant_id)
                # Plant 1 of another directory is another plant.
                table[PLANT] = plants.mask(plants != "", f"{get_id_scope(root, manifest)}/" + plants)
                tables.append(table.set_axis([root / photo for photo in manifest.rows.path]))
    if not tables:
        sentences = [f"No table of these photos has the columns {some(columns)}."]
        sentences += causes[:1] or ["Add them to a manifest.csv, beside path and plant_id."]
        if available_headings:
            sentences.append(f"The columns that there are: {some(sorted(available_headings), 12)}.")
        raise UserError(" ".join(sentences))
    groups = pd.concat(tables)
    groups = groups[~groups.index.duplicated()]
    return groups.assign(**{name: normalize_group_values(groups[name], name) for name in columns})


def normalize_group_values(cells: pd.Series, heading: str) -> pd.Series:
    """Return one spelling for each value of a `--by` column. A date becomes its day."""
    values = [cell for cell in cells.unique() if not is_missing_id(cell)]
    are_full_dates = all(split_date_fields(value) and re.search(r"(19|20)\d\d", value) for value in values)
    if PLOT_HEADING.fullmatch(key(heading)):
        return normalize_identifiers(cells)
    if DATE_WORDS.intersection(words(heading)) or (values and are_full_dates):
        days = normalize_dates(values, f"the column '{heading}'")
        return normalize_identifiers(map_distinct(cells, lambda cell: days.get(cell, cell)))
    return commonest_spelling(map_distinct(cells, repair_mojibake))
