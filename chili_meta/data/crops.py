"""The data of the built-in weights: several crops, all of whose photos train."""

import io
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from blake3 import blake3
from PIL import Image

from chili_meta.data.cache import Facts, cache_folder
from chili_meta.data.collection import Collection
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.painting import Symptom, painted
from chili_meta.data.protocols import SET_NUMBERS, with_training_set
from chili_meta.data.vocabulary import is_healthy
from chili_meta.output.files import write_bytes

VERSION = 1  # Of the paintings.


class Crops(LeafDataModule):
    """Each episode is drawn within one of the `sets`. Nothing is held out, since the test is on other crops."""

    def __init__(self, sets: list[Collection], **settings: Any) -> None:
        super().__init__(image_size=sets[0].cache.size, **settings)
        self.sets = sets

    @cached_property
    def own_photos(self) -> Collection:
        first = replace(self.sets[0], table=self.sets[0].table.assign(split="train"))
        for number, other in enumerate(self.sets[1:], 2):
            first = with_training_set(first, other, f"set {number}/")
        return first


def painted_set(crop: Collection, diseases: int, photos: int) -> Collection | None:
    """That many made-up diseases, each on that many of the crop's healthy leaves; None if it has none."""
    healthy = crop.table.digest[crop.table.label.map(is_healthy)].sort_values().to_numpy()
    if not len(healthy) or not diseases:
        return None
    name = blake3(f"{VERSION} {crop.cache.size} {healthy.sum()}".encode()).hexdigest(8)
    folder, rows = cache_folder() / "painted" / name, []
    for disease in range(diseases):
        symptom = Symptom.random(np.random.default_rng([int(name, 16), disease]))
        for number in range(photos):
            rows.append((path := f"{disease}/{number}.jpg", f"painted {disease}"))
            if not (folder / path).exists():
                rng, file = np.random.default_rng([int(name, 16), disease, number + 1]), io.BytesIO()
                (leaf,) = crop.cache.pixels([rng.choice(healthy)])
                Image.fromarray(painted(leaf, symptom, rng)).save(file, "JPEG", quality=92)
                write_bytes(folder / path, file.getbuffer(), durable=False)
    table = pd.DataFrame(rows, columns=["path", "label"])
    table = table.join(pd.DataFrame(crop.cache.add(folder, list(table.path)), columns=Facts._fields))
    # Each is a plant of its own: the same leaf under two diseases is the very lesson.
    table = table.assign(plant_id=table.path, listed_id=False, **dict.fromkeys(SET_NUMBERS, table.index))
    return replace(crop, table=table, left_out=table[:0], classes=sorted(set(table.label)), notes=[])
