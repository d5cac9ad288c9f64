"""Resolves the photo and the label of each row of a manifest, and states why a row is unusable."""

from pathlib import PurePosixPath

import pandas as pd

from chili_meta.data.cells import SCIENTIFIC_NOTATION
from chili_meta.data.folders import UNLABELLED
from chili_meta.data.label_cells import parse_labels
from chili_meta.data.locator import Locator
from chili_meta.data.names import map_distinct, name_key, part_named
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.references import is_address, is_photo_name
from chili_meta.data.sheets import Sheet


def resolve_rows(
    rows: pd.DataFrame, sheet: Sheet, file: PurePosixPath, locator: Locator, options: ReadOptions
) -> pd.DataFrame:
    """Add each row's `path` and `problem`, and convert its label and split."""
    rows = locate_photos(rows, file, locator)
    labels = parse_labels(rows.label, rows.path, options.known_classes)
    is_unlabelled = (labels.label == "") & (labels.problem == "")
    lacks_label = is_unlabelled & (not is_unlabelled.all())
    sheet.require_legible(filter(is_photo_name, rows.reference[(rows.match_count == 0) & ~lacks_label]))
    sheet.require_legible(set(rows.label[(labels.label != "") & ~labels.label.isin(options.known_classes)]))

    parts = map_distinct(rows.split, part_named)
    faults = find_faults(rows)
    if options.for_enrolling:
        labels.loc[lacks_label, "label"] = UNLABELLED
    else:
        lacks_plant_id = (rows.plant_id == "") & (rows.plant_id != "").any()
        faults |= {
            "has no plant_id (or no plot for it), though other rows do": lacks_plant_id,
            "has a split other than train, val or test": (parts == "") & (rows.split != "").any(),
            "has no label": lacks_label,
            "has no path": rows.reference == "",
        }
    problems = labels.problem
    for fault, is_faulty in faults.items():
        problems = problems.mask(is_faulty & (labels.problem == ""), fault)
    problems = [
        f"row {number} of {file} {problem}" if problem else ""
        for number, problem in zip(rows.row_number.tolist(), problems.tolist(), strict=True)
    ]

    plant_ids = rows.plant_id
    if rows.row_number.duplicated().any():  # The photos of one row show one plant.
        plant_ids = plant_ids.mask(plant_ids == "", rows.path.groupby(rows.row_number).transform("first"))
    return rows.assign(label=labels.label, plant_id=plant_ids, split=parts, problem=pd.Series(problems, dtype=object))


def locate_photos(rows: pd.DataFrame, file: PurePosixPath, locator: Locator) -> pd.DataFrame:
    """Add `literal_path`, which the cell states, `match_count`, and `path`, which is the match if there is one."""
    located = []
    for reference, label in zip(rows.reference.tolist(), rows.label.tolist(), strict=True):
        matches = locator.find_matches(reference, file, label) if reference else []
        literal_path = reference if not reference or is_address(reference) else locator.join_path(reference, file)
        located.append((literal_path, len(matches), matches[0] if len(matches) == 1 else literal_path))
    return rows.join(pd.DataFrame(located, rows.index, ["literal_path", "match_count", "path"], object))


def find_faults(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Return a row mask for each defect of a path or a plant id."""
    shared = rows[rows.path.duplicated(keep=False)]
    literal_keys = shared.literal_path.map(name_key)
    is_guess = (shared.path.map(name_key) != literal_keys) & (
        literal_keys.groupby(shared.path).transform("nunique") > 1
    )
    return {
        "names a photo that another path of the table names too": is_guess.reindex(rows.index, fill_value=False),
        "fits several photos, so its path needs the folder": rows.match_count > 1,
        "has an address whose photo is not in the table's directory; download it under the name in the address": (
            (rows.match_count == 0) & rows.reference.map(is_address).astype(bool)
        ),
        "has a plant_id in scientific notation, so digits are lost; format the column as text": (
            rows.plant_id.str.lower().str.fullmatch(f"(.*/)?{SCIENTIFIC_NOTATION.pattern}")
        ),
    }
