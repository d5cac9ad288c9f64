"""The photos that the page has been sent: taking them in, and their embeddings."""

import datetime
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from chili_meta.data.names import name_key, tidy
from chili_meta.data.photos import UnreadablePhoto, glance, require_readable_suffix
from chili_meta.errors import UserError
from chili_meta.model.embedder import Embedded, Embedder
from chili_meta.output.files import write_bytes
from chili_meta.web.store import MAX_NAME_LENGTH, FieldStore, Record, qualify_plant_id

MAX_PHOTO_BYTES = 50 * 10**6
MAX_PHOTOS = 10_000
AT_ONCE = 2  # Photos being decoded, however many people send some.


class Upload(NamedTuple):
    name: str
    file: BinaryIO


class Album:
    def __init__(self, store: FieldStore, embedder: Embedder) -> None:
        self.store, self.embedder = store, embedder
        self.working = threading.Semaphore(AT_ONCE)
        self._embedded: dict[str, Embedded] = {}

    def __getitem__(self, photo_id: str) -> Record:
        if photo_id not in self:
            raise UserError(f"No photo has the id '{photo_id}'.")
        return self.store.records[photo_id]

    def __contains__(self, photo_id: str) -> bool:
        return photo_id in self.store.records and self.store.records[photo_id].is_listed

    def __iter__(self) -> Iterator[Record]:
        return (record for record in self.store.records.values() if record.is_listed)

    def file(self, record: Record) -> Path:
        return self.store.directory / record.path

    def embedded(self, record: Record) -> Embedded | str:
        """Or why it cannot be read any more."""
        if record.id not in self._embedded:
            if isinstance(photo := self.embedder.stored(record.id) or self._embed(self.file(record)), str):
                return photo
            self._embedded[record.id] = photo
        return self._embedded[record.id]

    def take(self, uploads: list[Upload], purpose: str, plant: str = "", plot: str = "") -> list[Record | str]:
        """Each photo's record; or why it is not kept."""
        plant, plot = checked_name(plant), checked_name(plot)
        if sum(1 for _ in self) + len(uploads) > MAX_PHOTOS:
            raise UserError(f"The folder is at its limit of {MAX_PHOTOS:,} photos. Start `serve` with a new --out.")
        taken = [self._take(upload, purpose) for upload in uploads]
        with self.store.transaction():
            plot = next((record.plot for record in self if name_key(record.plot) == name_key(plot)), plot)
            plant = qualify_plant_id(plant, plot)
            results = [each if isinstance(each, str) else self._merge_record(each, plant, plot) for each in taken]
            self.store.put_records(each for each in results if isinstance(each, Record))
        return results

    def _merge_record(self, new: Record, plant: str, plot: str) -> Record:
        """A photo that is sent again keeps its label, and every field that is not provided again."""
        known = self.store.records.get(new.id, new)
        if not known.path:  # It came in a model file.
            known = replace(known, date=new.date, uploaded_as=new.uploaded_as, purpose=new.purpose)
        return replace(
            known,
            path=new.path,
            plant_id=plant or known.plant_id or new.default_plant_id,
            plot=plot or known.plot,
            purpose="diagnose" if new.purpose == "diagnose" else known.purpose,
            is_deleted=False,
        )

    def _take(self, upload: Upload, purpose: str) -> Record | str:
        with self.working:
            content = upload.file.read(MAX_PHOTO_BYTES + 1)
            if len(content) > MAX_PHOTO_BYTES:
                return f"over the limit of {MAX_PHOTO_BYTES // 10**6} MB"
            try:
                require_readable_suffix(Path(upload.name))
            except UnreadablePhoto as error:
                return str(error)
            if isinstance(photo := next(self.embedder.files([content])), str):
                return photo
            suffix, day = glance(content)
            record = Record(photo.digest, f"photos/{photo.digest}{suffix}", purpose=purpose)
            if not self.file(record).exists():
                write_bytes(self.file(record), content)
        self._embedded[photo.digest] = photo
        name = tidy(upload.name)[-MAX_NAME_LENGTH:]
        return replace(record, date=(day or datetime.date.today()).isoformat(), uploaded_as=name)

    def _embed(self, file: Path) -> Embedded | str:
        with self.working:
            return next(self.embedder.files([file]))


def checked_name(typed: str) -> str:
    if len(name := tidy(typed)) > MAX_NAME_LENGTH:
        raise UserError(f"The name '{name[:20]}...' has more than {MAX_NAME_LENGTH} letters.")
    return name
