"""What the model needs of each labelled photo, kept in the field store so that it outlives the photo's file."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
import safetensors.numpy
import torch

from chili_meta.data.cache import PixelCache
from chili_meta.model.model import Basis, collect_files, embed_collection
from chili_meta.model.saved import compute_encoder_digest, to_json_columns
from chili_meta.model.support import COLUMNS, Support
from chili_meta.web.store import FieldStore, Record

# The columns of a support that the photo alone decides.
SAMPLE_COLUMNS = ["digest", "name", "taken", "camera", "in_training_set", "drawn"]


class SampleStore:
    """A sample is one photo's row of a `Support`, as the encoder of `basis` computes it."""

    def __init__(self, store: FieldStore, basis: Basis) -> None:
        self.store, self.basis = store, basis
        self.encoder_digest = compute_encoder_digest(basis.encoder)

    def compute_missing(self, records: Sequence[Record]) -> dict[str, str]:
        """Compute and store the samples that are missing. Return the cause for each photo id that still has none.

        A sample without landmarks came from a model of format 2, and is computed again if its file is readable.
        """
        statement = "SELECT photo_id, landmarks IS NOT NULL FROM samples WHERE encoder = ?"
        has_landmarks = dict(self.store.query(statement, self.encoder_digest))
        incomplete = [record for record in records if not has_landmarks.get(record.id)]
        problems = self._find_problems(incomplete)
        if paths := [self.store.directory / record.path for record in incomplete if record.id not in problems]:
            blanks = [""] * len(paths)
            collection = collect_files(paths, blanks, blanks, self.basis.encoder.spec.image_size)
            self.save(embed_collection(self.basis, collection))
        return {photo_id: problem for photo_id, problem in problems.items() if photo_id not in has_landmarks}

    def save(self, support: Support) -> None:
        """Store a sample for each photo of `support`. It replaces only a sample that has no landmarks."""
        columns = to_json_columns(support.table[SAMPLE_COLUMNS])
        statement = """
            INSERT INTO samples VALUES (?, ?, ?, ?, ?) ON CONFLICT (photo_id, encoder) DO UPDATE
            SET columns = excluded.columns, arrays = excluded.arrays, landmarks = excluded.landmarks
            WHERE landmarks IS NULL
        """
        with self.store.transaction():
            for row, digest in enumerate(support.table.digest):
                cells = json.dumps({name: values[row] for name, values in columns.items()})
                arrays = safetensors.numpy.save({name: tensor[row].numpy() for name, tensor in support.tensors.items()})
                self.store.query(statement, digest, self.encoder_digest, cells, arrays, support.landmarks.get(digest))

    def load(self, photo_ids: Sequence[str]) -> Support:
        """Return the samples of these photos, in this order, as a support with no labels."""
        if not photo_ids:
            return Support.empty()
        statement = "SELECT columns, arrays, landmarks FROM samples WHERE photo_id = ? AND encoder = ?"
        cells, arrays, landmarks = [], [], {}
        for photo_id in photo_ids:
            ((row_cells, row_arrays, row_landmarks),) = self.store.query(statement, photo_id, self.encoder_digest)
            cells.append(COLUMNS | json.loads(row_cells))
            arrays.append(safetensors.numpy.load(row_arrays))
            if row_landmarks:
                landmarks[photo_id] = row_landmarks
        tensors = {name: torch.from_numpy(np.stack([row[name] for row in arrays])) for name in arrays[0]}
        return Support(pd.DataFrame(cells).astype({"taken": float}), **tensors, landmarks=landmarks)

    def _find_problems(self, records: Sequence[Record]) -> dict[str, str]:
        """Return why a photo cannot be used for learning, by photo id."""
        problems = {record.id: "it came in a model with another encoder" for record in records if not record.path}
        if with_files := [record for record in records if record.path]:
            cache = PixelCache(self.basis.encoder.spec.image_size)
            all_facts = cache.add(self.store.directory, [record.path for record in with_files])
            for record, facts in zip(with_files, all_facts, strict=True):
                if facts.problem or facts.digest != record.id:
                    problems[record.id] = facts.problem or "its file has been changed"
        return problems
