"""Unlabelled photos, found and embedded."""

from pathlib import Path

import numpy as np

from chili_meta.encoders.threads import with_progress
from chili_meta.errors import UserError, some
from chili_meta.field.plants import find_photos
from chili_meta.model.embedder import Embedded, Embedder, stacked
from chili_meta.model.model import Basis
from chili_meta.model.support import MAX_PHOTOS, Support
from chili_meta.process import return_freed_memory


def read_pile(paths: list[Path], basis: Basis) -> tuple[Support, list[Path], list[str]]:
    """The readable photos, each once; their files; and notes."""
    plants, notes = find_photos(paths, with_ids=False)
    if len(plants) > MAX_PHOTOS:
        raise UserError(f"{some(paths)} has {len(plants):,} photos, over the limit of {MAX_PHOTOS:,}. Use a sample.")
    embedded = with_progress(Embedder(basis.encoder).files(plants), "Embedding photos", len(plants))
    readable: dict[str, tuple[Path, Embedded]] = {}
    unreadable = []
    for file, photo in zip(plants, embedded, strict=True):
        if isinstance(photo, str):
            unreadable.append(f"{file} ({photo})")
        else:
            readable.setdefault(photo.digest, (file, photo))
    if not readable:
        raise UserError(f"None of the photos could be read: {some(unreadable)}.")
    if unreadable:
        notes.append(f"{len(unreadable)} photos cannot be read, and are passed over: {some(unreadable)}.")
    files, photos = map(list, zip(*readable.values(), strict=True))
    columns = {"digest": list(readable), "name": [file.name for file in files]}
    pile = Support.of(columns, stacked(photos), np.stack([each.thumbnail for each in photos]))
    del photos, readable
    return_freed_memory()  # Or the photos would be held twice.
    return pile, files, notes
