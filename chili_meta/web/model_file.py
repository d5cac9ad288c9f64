"""model.safetensors in the field directory: it is written from the store, after taking in what others added to it."""

import logging
import threading
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from blake3 import blake3

from chili_meta.data.cache import file_stamp
from chili_meta.errors import UserError
from chili_meta.model.model import Model
from chili_meta.model.saved import compute_encoder_digest, load_model, model_bytes, supersedes
from chili_meta.model.support import Support
from chili_meta.output.folder import digest_of
from chili_meta.output.kinds import A_MODEL
from chili_meta.output.overwrite import replace_file
from chili_meta.runs.layers import MODEL_FILE
from chili_meta.web.samples import SampleStore
from chili_meta.web.store import Record

logger = logging.getLogger(__name__)

Labels = dict[str, list[str]]  # The label and the plant id of each labelled photo, by digest.


def list_labels(support: Support) -> Labels:
    table = support.labelled.table
    return {row.digest: [row.label, row.plant_id] for row in table.itertuples()}


def are_related(first: Collection[str], second: Collection[str]) -> bool:
    """Return whether two sets of photo digests share most of the smaller one, as two versions of one model do."""
    return len(set(first) & set(second)) > min(len(first), len(second)) / 2


class ModelFile:
    """The store has two settings for it:

    own_model_digests: The digests of the files that hold nothing but the store's labels, and may be replaced.
    model_labels: The labels in the file when it was last written or imported. An import applies the differences.
    """

    def __init__(self, samples: SampleStore, start: Model | None) -> None:
        self.samples, self.store, self.start = samples, samples.store, start
        self.path = self.store.directory / MODEL_FILE
        self._lock = threading.Lock()
        self._stamp: str | None = None  # The file's stamp when it was last written or imported.
        self._written: Model | None = None

    def import_changes(self) -> bool:
        """Take in the labels that another program wrote to the file. Return whether the file has changed."""
        with self._lock:
            stamp = file_stamp(self.path) if self.path.is_file() else None
            if stamp == self._stamp:
                return False
            if stamp and not self._is_own_file(self.path) and (model := self._load_compatible_model()):
                self._import_support(model.support)
            self._stamp, self._written = stamp, None
            return True

    def write(self, model: Model | None) -> None:
        """Write `model`. A file that another program wrote is backed up first, unless `model` supersedes it."""
        with self._lock:
            if model is None and self.path.is_file() and self._is_own_file(self.path):
                self.path.unlink()  # It holds labels that have been undone.
                self.store.set_setting("model_labels", None)
            if model is None or model is self._written:
                return
            content = model_bytes(model)
            digest = blake3(content).hexdigest()
            # Recorded first, so that the file is known as ours whether a kill comes before or after the write.
            self.store.set_setting("own_model_digests", [*self.store.get_setting("own_model_digests", []), digest])
            backup = replace_file(
                self.path, content, A_MODEL, lambda path: not (self._is_own_file(path) or supersedes(model, path))
            )
            with self.store.transaction():
                self.store.set_setting("own_model_digests", [digest])
                self.store.set_setting("model_labels", list_labels(model.support))
            self._stamp, self._written = file_stamp(self.path), model
        if backup:
            logger.warning(
                f"{self.path} held labels or an encoder that the page lacks, so it is kept as {backup.name}."
            )

    def _is_own_file(self, path: Path) -> bool:
        return digest_of(path) in self.store.get_setting("own_model_digests", [])

    def _load_compatible_model(self) -> Model | None:
        """Return None if the file is damaged or has another encoder. `write` then backs it up."""
        try:
            model = load_model(self.path)
        except UserError:
            return None
        return model if compute_encoder_digest(model.encoder) == self.samples.encoder_digest else None

    def _import_support(self, support: Support) -> None:
        labels = list_labels(support)
        start_ids = set(self.start.support.table.digest) if self.start else set()
        with self.store.transaction():
            if (base := self.store.get_setting("model_labels")) is None:
                # Without a base it is unknown whose label is the later one, so only unknown photos are taken in.
                known_ids = start_ids | {record.id for record in self.store.records.values() if record.label}
                base = {digest: labels[digest] for digest in labels.keys() & {*start_ids, *self.store.records}}
            else:
                known_ids = set(base)
            if known_ids and not are_related(known_ids, labels):
                return
            changed = {digest: entry for digest, entry in labels.items() if base.get(digest) != entry}
            # An absent photo loses its label only if its whole class is gone, as after `enroll --remove`.
            changed |= {
                digest: ["", ""]
                for digest, (label, _) in base.items()
                if digest not in labels and label not in support.classes
            }
            self._apply_labels(changed, support)
            examples = [digest for digest in support.unlabelled.table.digest if digest not in start_ids]
            self.store.put_records(replace(self._get_record(digest), is_unlabelled_example=True) for digest in examples)
            self.samples.save(support[support.table.digest.isin(self.store.records.keys())])
            self.store.set_setting("model_labels", labels)
        if changed:
            logger.warning(
                f"{self.path} was changed by another program. Its {len(changed)} changes of labels are taken in."
            )

    def _apply_labels(self, labels: Labels, support: Support) -> None:
        names = dict(zip(support.table.digest, support.table.name, strict=True))
        label_order = self.store.increment_counter("label_order")
        records = []
        for digest, (label, plant_id) in labels.items():
            record = self._get_record(digest)
            record = replace(record, label=label, label_order=label_order, is_deleted=False)
            name = record.uploaded_as or names.get(digest, "")
            records.append(replace(record, plant_id=plant_id or record.plant_id, uploaded_as=name))
        self.store.put_records(records)

    def _get_record(self, digest: str) -> Record:
        return self.store.records.get(digest, Record(digest))
