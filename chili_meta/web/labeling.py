"""The page's actions on labels. Each one changes the store, and the model and the files then follow from the store."""

import logging
import threading
import time

import numpy as np

from chili_meta.data.cells import is_missing
from chili_meta.data.names import means_no_label, name_key
from chili_meta.errors import UserError
from chili_meta.model.choosing import choose
from chili_meta.model.embedder import Embedded, Embedder, stacked
from chili_meta.model.model import Basis, Model
from chili_meta.model.support import MAX_PHOTOS, Support
from chili_meta.output.files import lock_file
from chili_meta.web.album import Album, Upload, checked_name
from chili_meta.web.manifest_file import ManifestFile
from chili_meta.web.manifest_rows import MANIFEST
from chili_meta.web.model_file import ModelFile
from chili_meta.web.model_state import ModelState, build_model_state, select_inputs
from chili_meta.web.samples import SampleStore
from chili_meta.web.store import FieldStore, Record

logger = logging.getLogger(__name__)

MAX_CLASSES = 100
SUGGESTION_COUNT = 4  # Few at a time, so that the next choice uses their labels.
RESERVATION_SECONDS = 120  # A photo that is suggested to one client is not suggested to another for this long.
SAVE_DELAY_SECONDS = 3  # The model file is written once the labels have been constant for this long.


class LabelingService:
    """`state` is replaced and never mutated, so a diagnosis does not wait for a fit."""

    def __init__(self, store: FieldStore, start: Model | None, basis: Basis) -> None:
        self.store, self.start = store, start
        self.album, self.samples = Album(store, Embedder(basis.encoder)), SampleStore(store, basis)
        self.manifest_file, self.model_file = ManifestFile(store), ModelFile(self.samples, start)
        self.reservations: dict[str, tuple[str, float]] = {}  # The client and the expiry time, by photo id.
        self._build_lock, self._save_lock = threading.Lock(), threading.Lock()
        self._save_timer: threading.Timer | None = None
        self._is_closed = False
        self.state: ModelState = build_model_state(start, {}, self.samples)
        self._import_changes()
        self._refresh()

    @property
    def model(self) -> Model | None:
        return self.state.model

    @property
    def support(self) -> Support:
        return self.state.support

    @property
    def classes(self) -> list[str]:
        """The names of all classes, including those that have no photo yet."""
        labels = sorted(
            {record.label for record in self.store.records.values() if record.label and not record.is_deleted}
        )
        names = [*(self.start.classes if self.start else []), *self.store.get_setting("classes", []), *labels]
        first_spellings: dict[str, str] = {}
        for name in names:
            first_spellings.setdefault(name_key(name), name)
        return list(first_spellings.values())

    def add_class(self, typed_name: str) -> str:
        """Add the class unless it exists, and return its name as the model spells it."""
        name = checked_name(typed_name)
        with self.store.transaction():
            if existing := [each for each in self.classes if name_key(each) == name_key(name)]:
                return existing[0]
            if is_missing(name) or means_no_label(name):
                raise UserError(f"'{name}' cannot be the name of a class, since it means that a photo has no label.")
            if len(self.classes) >= MAX_CLASSES:
                raise UserError(f"The model is at its limit of {MAX_CLASSES} classes.")
            self.store.set_setting("classes", [*self.store.get_setting("classes", []), name])
        return name

    def add_photos(self, uploads: list[Upload], purpose: str, plant: str = "", plot: str = "") -> list[Record | str]:
        """Return each upload's record, or the reason why it is refused."""
        results = self.album.take(uploads, purpose, plant, plot)
        if select_inputs(record for record in results if isinstance(record, Record)):  # A plant id may have changed.
            self._refresh()
        else:
            self._write_manifest()
        return results

    def label_photos(self, photo_ids: list[str], typed_label: str, client: str) -> dict[str, str]:
        """Label the photos as one action. Return the cause for each photo id that cannot be used for learning."""
        records = [self.album[photo_id] for photo_id in dict.fromkeys(photo_ids)]
        label = self.add_class(typed_label)
        problems = self.samples.compute_missing(records)
        if not (records := [record for record in records if record.id not in problems]):
            return problems
        if len(self.support.labels_by_digest.keys() | {record.id for record in records}) > MAX_PHOTOS:
            raise UserError(f"The model is at its limit of {MAX_PHOTOS:,} labelled photos.")
        title = f"{len(records)} photos" if len(records) > 1 else records[0].uploaded_as
        with self.store.transaction():
            fields = {"label": label, "label_order": self.store.increment_counter("label_order")}
            updates = {
                each.id: fields | ({"purpose": "suggested"} if each.purpose == "pile" else {}) for each in records
            }
            self.store.apply_action(client, f"{title} as {label}", updates)
        self._refresh()
        return problems

    def skip_photo(self, photo_id: str, client: str) -> None:
        with self.store.transaction():
            if (record := self.album[photo_id]).purpose == "pile":
                self.store.apply_action(client, f"skipping {record.uploaded_as}", {photo_id: {"purpose": "skipped"}})
        self._write_manifest()

    def undo(self, client: str) -> list[Record]:
        restored = self.store.undo_last_action(client)
        self._refresh()
        return [record for record in restored if record.is_listed]

    def suggest_photos(self, client: str) -> list[Record]:
        """Return the photos of the pile that are most worth labelling, and reserve them for `client`."""
        now = time.monotonic()
        reservations = list(self.reservations.items())
        reserved = {photo_id for photo_id, (owner, expiry) in reservations if owner != client and expiry > now}
        waiting = [each for each in self.album if each.purpose == "pile" and not each.label and each.id not in reserved]
        candidates = [(record, self.album.embedded(record)) for record in waiting[:MAX_PHOTOS]]
        readable = [(record, photo) for record, photo in candidates if isinstance(photo, Embedded)]
        if not readable:
            return []
        photos = [photo for _, photo in readable]
        pile = Support.of({}, stacked(photos), np.stack([photo.thumbnail for photo in photos]))
        chosen = [readable[row][0] for row in choose(pile, SUGGESTION_COUNT, self.support.labelled, self.model)]
        self.reservations |= {record.id: (client, now + RESERVATION_SECONDS) for record in chosen}
        return chosen

    def synchronize_files(self) -> None:
        """Take in what other programs changed in manifest.csv and the model file."""
        if self._import_changes():
            self._refresh()

    def save_model(self) -> None:
        """Write the model file. The lock keeps `enroll` from changing it between the import and the write."""
        with self._save_lock:
            if not self._is_closed:
                with lock_file(self.model_file.path):
                    self._import_changes()
                    self._rebuild_model()
                    self.model_file.write(self.model)
                self._write_manifest()

    def close(self) -> None:
        """Write the files, and close the store."""
        try:
            self.save_model()
        finally:
            with self._save_lock:
                self._is_closed = True
                if self._save_timer:
                    self._save_timer.cancel()
                self.store.close()

    def _import_changes(self) -> bool:
        has_manifest_changed = self.manifest_file.import_changes(self.classes)
        has_model_changed = self.model_file.import_changes()
        return has_manifest_changed or has_model_changed

    def _refresh(self) -> None:
        """Bring the model and the manifest in line with the store, and schedule the write of the model file."""
        self._rebuild_model()
        self._write_manifest()
        with self._build_lock:
            if self._save_timer:
                self._save_timer.cancel()
            self._save_timer = threading.Timer(SAVE_DELAY_SECONDS, self._save_model_in_background)
            self._save_timer.daemon = True
            self._save_timer.start()

    def _rebuild_model(self) -> None:
        with self._build_lock:
            with self.store.lock:  # Wait for a running transaction, which may be rolled back.
                inputs = select_inputs(self.store.records.values())
            if inputs != self.state.inputs:
                self.state = build_model_state(self.start, inputs, self.samples)

    def _write_manifest(self) -> None:
        """The store holds every change already, so a manifest that is locked or does not fit fails no request."""
        try:
            self.manifest_file.write(self.state.get_label)
        except UserError as error:
            logger.warning(f"{MANIFEST} is out of date until the next change or start. {error}")

    def _save_model_in_background(self) -> None:
        try:
            self.save_model()
        except (UserError, OSError) as error:
            logger.warning(f"The model file is out of date until the next change or start. {error}")
