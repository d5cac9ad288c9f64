"""The table reader: converts a table of photos to rows with a path, a label, a plant id and a split."""

from functools import cache, partial
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from chili_meta.data.cells import is_missing_id
from chili_meta.data.columns import VAGUE_PATH, Columns, key
from chili_meta.data.label_cells import SEVERAL_CLASSES, UNUSABLE_LABEL
from chili_meta.data.labels import get_column, has_predictions, read_corrections
from chili_meta.data.locator import Locator
from chili_meta.data.manifest_rows import resolve_rows
from chili_meta.data.photo_columns import (
    SAMPLED_ROWS,
    FindMatches,
    describe_photo_columns,
    find_photo_columns,
    split_cell,
)
from chili_meta.data.plots import normalize_identifiers, qualify_plant_ids
from chili_meta.data.read_options import ReadOptions
from chili_meta.data.references import is_photo_name, refers_to_photo
from chili_meta.data.sheets import Sheet, read_sheets
from chili_meta.data.table_shapes import describe_long_format, describe_repeat_group
from chili_meta.errors import UserError, some

MANIFESTS = {"manifest.csv", "manifest.xlsx"}
ROW_COLUMNS = ["path", "label", "plant_id", "split", "problem"]


class Manifest(NamedTuple):
    file: PurePosixPath
    rows: pd.DataFrame  # ROW_COLUMNS for each photo, with "" for no value.
    unused: pd.DataFrame  # The other columns of each photo's row, under their own headings.
    notes: list[str]
    missing_label_cause: str = ""  # An error message, if the table's structure explains why it has no labels.

    @property
    def by_name(self) -> bool:
        return self.file.name.lower() in MANIFESTS

    @property
    def has_labels(self) -> bool:
        """Whether the table labels any photo, or tries to with a label that is unusable."""
        return self.has("label") or bool(self.rows.problem.str.contains(f"{SEVERAL_CLASSES}|{UNUSABLE_LABEL}").any())

    def has(self, column: str) -> bool:
        return bool((self.rows[column] != "").any())


def read_manifest(file: PurePosixPath, locator: Locator, options: ReadOptions, is_required: bool) -> Manifest | None:
    """Read the table of photos in `file`, which is relative to the locator's root.

    If the file has none, return None, or raise a `UserError` with the cause if it `is_required`.
    """
    path = locator.root / file
    sheets = read_sheets(path)

    def parse_sheets(is_hidden: bool, is_required: bool) -> list[Manifest]:
        candidates = [sheet for sheet in sheets if sheet.is_hidden == is_hidden]
        return [*filter(None, (parse_sheet(sheet, file, locator, options, is_required) for sheet in candidates))]

    # Among several worksheets, prefer those whose photos exist. A hidden one is the last resort.
    manifests = parse_sheets(is_hidden=False, is_required=is_required and len(sheets) == 1)
    if not manifests and is_required:
        manifests = parse_sheets(is_hidden=False, is_required=True)
    if manifests and any(sheet.is_hidden for sheet in sheets):
        manifests[0].notes.append(f"The hidden worksheets of {file} are not used.")
    manifests = manifests or parse_sheets(is_hidden=True, is_required=is_required)
    if not manifests and is_required:
        causes = (describe_long_format(sheet, None) or describe_repeat_group(sheet) for sheet in sheets)
        raise UserError(
            next(filter(None, causes), f"{path} has no header row that names its columns. Add: path,label,plant_id")
        )
    manifests = [manifest for manifest in manifests if manifest.has_labels] or manifests[:1]
    if len(manifests) > 1:
        raise UserError(f"{path} holds {len(manifests)} tables with path and label columns. Keep one.")
    if not manifests:
        return None
    if manifests[0].rows.empty:
        raise UserError(f"{path} lists no photos. Fill it in, or move it out.")
    return manifests[0]


def parse_sheet(
    sheet: Sheet, file: PurePosixPath, locator: Locator, options: ReadOptions, is_required: bool
) -> Manifest | None:
    """Return None if `sheet` has no photo column.

    Unless it `is_required`, also return None if it names too few existing photos, or holds only a model's answers.
    """
    is_optional_output = not is_required and {"predicted", "confidence"} <= {*map(key, sheet.header)}
    if is_optional_output and not options.for_enrolling:
        return None
    find_matches = cache(partial(locator.find_matches, table=file))
    photo_columns = find_photo_columns(sheet.header, sheet.cells, find_matches)
    if not photo_columns.used:
        return None
    main_column = photo_columns.used[0]
    references = list_references(sheet.cells[photo_columns.used], find_matches)
    if not is_required:
        minimum_count = len(locator.photos) / 10 if key(sheet.header[main_column]) in VAGUE_PATH else 1
        if not has_matches(references, find_matches, minimum_count):
            sheet.require_legible(filter(is_photo_name, references.head(SAMPLED_ROWS)))
            return None
    if sheet.long_rows:
        raise UserError(
            f"Row {sheet.long_rows[0]} of {sheet.path} has more cells than the header. Quote any name with a separator."
        )

    values, unused, notes = read_values(sheet, photo_columns.used, options)
    notes += describe_photo_columns(photo_columns, sheet.header, file)
    cause = ""
    if not (values.label != "").any():
        if is_optional_output:
            return None
        sheet.require_legible(sheet.header if sheet.western else [])
        if cause := describe_long_format(sheet, sheet.cells[main_column]):
            is_photo = references.map(refers_to_photo).astype(bool)
            references = references[is_photo] if is_photo.any() else references
        cause = cause or describe_repeat_group(sheet)

    rows = values.join(references.rename("reference"), how="inner")
    rows = rows[(rows != "").any(axis=1)].rename_axis("row_number").reset_index()
    if options.for_enrolling and (has_no_photo := rows.reference == "").any():
        notes.append(f"These rows of {file} name no photo, and are skipped: {some(rows.row_number[has_no_photo])}.")
        rows = rows[~has_no_photo].reset_index(drop=True)
    rows = resolve_rows(rows, sheet, file, locator, options)
    return Manifest(file, rows[ROW_COLUMNS], unused.loc[rows.row_number].reset_index(drop=True), notes, cause)


def list_references(photo_cells: pd.DataFrame, find_matches: FindMatches) -> pd.Series:
    """Return each path or address under its row number. A row without any has one "" entry."""
    row_numbers, references = [], []
    for row_number, row in zip(photo_cells.index, photo_cells.to_numpy().tolist(), strict=True):
        cells = [cell for cell in row if not is_missing_id(cell)]
        row_references = [reference for cell in cells for reference in split_cell(cell, find_matches)] or [""]
        row_numbers += [row_number] * len(row_references)
        references += row_references
    return pd.Series(references, row_numbers, object)


def has_matches(references: pd.Series, find_matches: FindMatches, minimum_count: float) -> bool:
    match_count = 0
    for reference in filter(None, references):
        match_count += bool(find_matches(reference))
        if match_count >= max(minimum_count, 1):
            return True
    return False


def read_values(
    sheet: Sheet, photo_columns: list[int], options: ReadOptions
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return the label cell, plant id and split of each row of `sheet`, its unused columns, and notes."""
    columns = Columns(sheet.path, sheet.header, sheet.cells, photo_columns)
    notes: list[str] = []
    if has_predictions(sheet) and options.for_enrolling:
        labels, notes = read_corrections(sheet, options.accept, options.known_classes)
        splits, plant_cells = columns.blank, get_column(sheet, "plantid")
    else:
        splits, plant_cells, labels = columns.split(), columns.plant(), columns.label()
    sheet.require_legible(cell for cell in plant_cells.unique() if cell != "?")
    unused = columns.unused()
    plant_ids, plot_headings = qualify_plant_ids(normalize_identifiers(plant_cells), unused)
    if plot_headings:
        notes.append(f"A plant of {sheet.path.name} is identified by its {', '.join(plot_headings)} and its id.")
    return pd.DataFrame({"label": labels, "plant_id": plant_ids, "split": splits}), unused, notes
