"""manifest.csv in the field directory: it is written from the store, after taking in a user's edits.

Edits are found by a three-way merge. Each file states its revision, and the store keeps the rows of every revision.
So a file that was open in a spreadsheet while the page was in use changes only the cells that its user edited.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from chili_meta.data.cache import file_stamp
from chili_meta.data.groups import INFERRED_ID
from chili_meta.errors import UserError, some
from chili_meta.output.files import lock_file
from chili_meta.output.overwrite import back_up_file_set
from chili_meta.output.tables import write_csv
from chili_meta.web.manifest_rows import (
    MANIFEST,
    OWN_COLUMNS,
    REVISION,
    Cells,
    ManifestContent,
    format_row,
    identify_photos,
    is_same_value,
    parse_cell,
    read_manifest,
)
from chili_meta.web.store import FieldStore, Record, qualify_plant_id

logger = logging.getLogger(__name__)

SETTLE_SECONDS = 0.05  # A changed file is read once it has been constant for this long, since editors write in place.

Rows = dict[str, Cells]  # By photo id.


class ManifestFile:
    def __init__(self, store: FieldStore) -> None:
        self.store, self.path = store, store.directory / MANIFEST
        self._stamp: str | None = None  # The file's stamp when it was last written or imported.
        self._written: Rows | None = None  # The rows in the file, unless a user has changed it.
        self._latest = self._load_revision(store.get_setting("manifest_revision", 0))

    def import_changes(self, classes: Sequence[str]) -> bool:
        """Take in a user's edits, and return whether the file has changed. `classes` are the known class names.

        If an edit cannot be taken in, the file is backed up and the user is told.
        """
        with self.store.lock:
            if (stamp := self._get_stamp()) == self._stamp:
                return False
            time.sleep(SETTLE_SECONDS)
            while stamp != (stamp := self._get_stamp()):
                time.sleep(SETTLE_SECONDS)
            if stamp and (problems := self._import_file(classes)):
                backup = back_up_file_set(self.store.directory, [self.path])
                causes = " ".join(problems[:5])
                logger.warning(f"Not all edits of {self.path} are taken in, so it is kept in {backup}. {causes}")
                stamp = None
            self._stamp, self._written = stamp, None
            return True

    def write(self, get_label: Callable[[Record], str]) -> None:
        """Write the listed records, unless the file holds them already or has edits that are not imported yet."""
        with self.store.lock:
            records = [record for record in self.store.records.values() if record.is_listed]
            rows = {record.id: format_row(record, get_label(record)) for record in records}
            if rows == self._written or not (rows or self._latest):
                return
            with self.store.transaction():
                revision = self.store.increment_counter("manifest_revision")
                self._save_rows(rows, self._latest, revision, is_import=False)
            self._latest = rows
            columns = [*OWN_COLUMNS, *self.store.get_setting("user_columns", [])]
            table = pd.DataFrame(rows.values(), columns=columns).fillna("").assign(**{REVISION: revision})
            with lock_file(self.path):
                if self._get_stamp() == self._stamp:
                    write_csv(self.path, table)
                    self._stamp, self._written = self._get_stamp(), rows

    def _get_stamp(self) -> str | None:
        return file_stamp(self.path) if self.path.is_file() else None

    def _import_file(self, classes: Sequence[str]) -> list[str]:
        """Apply the file's edits to the store. Return a sentence for each edit that cannot be applied."""
        try:
            content = read_manifest(self.path)
        except UserError as error:
            return [str(error)]
        latest_revision = self.store.get_setting("manifest_revision", 0)
        revision = min(content.revision or latest_revision, latest_revision)
        base = self._load_revision(revision, with_imports=True)
        rows, problems = self._index_rows(content)
        # A row is deleted only if the file proves that it held the row, and every other row is understood.
        deleted_ids = base.keys() - rows.keys() if content.revision and not problems else set()
        with self.store.transaction():
            label_order = self.store.increment_counter("label_order")
            records = [replace(self.store.records[photo_id], is_deleted=True) for photo_id in deleted_ids]
            for photo_id, cells in rows.items():
                record = self.store.records.get(photo_id, Record(photo_id, purpose="teach"))
                edited = merge_row(record, cells, base.get(photo_id, {}), classes, label_order, problems)
                records.append(edited)
            self.store.put_records(records)
            self._merge_user_columns(content, base)
            # If the user saves the same file again, these edits must not overwrite what the page changed meanwhile.
            kept = {photo_id: cells for photo_id, cells in base.items() if photo_id not in deleted_ids}
            self._save_rows(kept | rows, base, revision, is_import=True)
        if deleted_ids:
            logger.warning(
                f"{len(deleted_ids)} rows were deleted from {self.path}, so the model and the survey leave out these "
                f"photos: {some(self.store.records[photo_id].uploaded_as for photo_id in deleted_ids)}. To restore a "
                "photo with its label, send it again."
            )
        return problems

    def _index_rows(self, content: ManifestContent) -> tuple[Rows, list[str]]:
        photo_ids = identify_photos(content.rows.values(), self.store.directory, self.store.records.values())
        rows: Rows = {}
        problems = []
        for (number, cells), photo_id in zip(content.rows.items(), photo_ids, strict=True):
            if photo_id is None:
                problems.append(f"Row {number} has the path '{cells['path']}', which is not a readable photo.")
            elif rows.setdefault(photo_id, cells) != cells:
                problems.append(f"Row {number} lists a photo again, with other values.")
        return rows, problems

    def _merge_user_columns(self, content: ManifestContent, base: Rows) -> None:
        """Keep the file's columns, and those that were added after its revision."""
        deleted = {name for cells in base.values() for name in cells} - set(content.user_columns)
        kept = [name for name in self.store.get_setting("user_columns", []) if name not in deleted]
        self.store.set_setting("user_columns", list(dict.fromkeys([*content.user_columns, *kept])))

    def _load_revision(self, revision: int, with_imports: bool = False) -> Rows:
        """Return the rows that were written as `revision`. `with_imports` adds the edits that were made to it."""
        versions = self.store.query(
            "SELECT photo_id, cells FROM manifest_rows WHERE (revision <= ? AND NOT is_import) "
            "OR (revision = ? AND is_import AND ?) ORDER BY is_import, revision",
            revision,
            revision,
            with_imports,
        )
        rows = {photo_id: json.loads(cells) for photo_id, cells in dict(versions).items()}
        return {photo_id: cells for photo_id, cells in rows.items() if cells is not None}

    def _save_rows(self, rows: Rows, previous: Rows, revision: int, is_import: bool) -> None:
        """Store the rows that differ from `previous`, with null for a row that is gone."""
        for photo_id in rows.keys() | previous.keys():
            if rows.get(photo_id) != previous.get(photo_id):
                statement = "INSERT OR REPLACE INTO manifest_rows VALUES (?, ?, ?, ?)"
                self.store.query(statement, photo_id, revision, is_import, json.dumps(rows.get(photo_id)))


def merge_row(
    record: Record, cells: Cells, base: Cells, classes: Sequence[str], label_order: int, problems: list[str]
) -> Record:
    """Return `record` with the `cells` that differ from `base`. Append the invalid cells to `problems`."""
    edits = {name: cell for name, cell in cells.items() if not is_same_value(name, cell, base.get(name, ""))}
    fields: dict = {"user_columns": record.user_columns | {name: edits[name] for name in edits.keys() - OWN_COLUMNS}}
    for column in edits.keys() & OWN_COLUMNS:
        try:
            fields[column] = parse_cell(column, edits[column], classes)
        except UserError as error:
            problems.append(str(error))
    if "label" in fields and (fields["label"] or record.label):
        fields["label_order"] = label_order
    old_plot, record = record.plot, replace(record, **fields, is_deleted=False)
    if fields.keys() & {"plant_id", "plot"} and not re.fullmatch(INFERRED_ID, record.plant_id):
        plant = record.plant_id.removeprefix(f"{old_plot}/") if old_plot else record.plant_id
        record = replace(record, plant_id=qualify_plant_id(plant, record.plot))
    return replace(record, plant_id=record.plant_id or record.default_plant_id)
