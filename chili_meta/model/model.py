"""The enrolled model. It holds its photos, so that they can be added to, corrected and removed."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from chili_meta.data.names import commonest_spelling, name_key, tidy
from chili_meta.encoders.base import Encoder
from chili_meta.errors import UserError, some
from chili_meta.heads.base import Head
from chili_meta.model.calibration import Calibration
from chili_meta.model.diagnoser import Diagnoser
from chili_meta.model.embedder import Embedded, Embedder, stacked
from chili_meta.model.guessing import with_guesses
from chili_meta.model.left_out import calibrate
from chili_meta.model.novelty import cosine_distances, leaf_distance, same_photo_limit
from chili_meta.model.support import MAX_PHOTOS, Support, TrainingRecord

if TYPE_CHECKING:
    from chili_meta.data.collection import Collection
    from chili_meta.model.support_update import SupportUpdate

REFERENCE_PHOTOS = 1000


@dataclass(frozen=True)
class Basis:
    """What a model starts from, and keeps while its photos change."""

    encoder: Encoder
    head: Head
    fallback: Calibration  # For a support that is too small to calibrate itself.
    record: TrainingRecord
    synthetic: bool = False  # Whether drawn leaves trained the encoder.


class Model(Diagnoser):
    """It never changes: teaching it returns a new model."""

    def __init__(
        self,
        basis: Basis,
        support: Support,
        classes: list[str],
        calibration: Calibration,
        reference: Tensor,
        left_out: pd.DataFrame,
    ) -> None:
        """`basis.head` is fitted to the `classes`. `left_out` has the rows of the photos that judged it."""
        labelled = support.labelled
        examples = labelled.embeddings, labelled.labels
        super().__init__(basis.encoder, basis.head, classes, calibration, reference, examples)
        self.basis, self.support, self.left_out = basis, support, left_out

    @property
    def synthetic(self) -> bool:
        return self.basis.synthetic or bool(self.support.table.drawn.any())

    def add(self, photos: Sequence[str | Path], labels: Sequence[str], plants: Sequence[str] | None = None) -> "Model":
        """Return a model that also holds these photos. A photo that it holds already takes its new label."""
        plants = [""] * len(photos) if plants is None else list(plants)
        if not len(photos) == len(labels) == len(plants) > 0 or not all(map(tidy, labels)):
            raise UserError(
                f"`add` got {len(photos)} photos, {len(labels)} labels and {len(plants)} plants. It needs one or more "
                "photos, a label that is not blank for each, and a plant for each if `plants` is given."
            )
        collection = collect_files(photos, labels, plants, self.image_size)
        support, conflicts = self.merge_support(embed_collection(self.basis, collection))
        if conflicts:
            paths = collection.table.path[collection.table.digest.isin(conflicts)]
            raise UserError(f"These photos are copies of each other, but have different labels: {some(paths)}.")
        return fit_model(self.basis, support)

    def most_like(self, photo: Embedded, count: int) -> pd.DataFrame:
        """The rows of the labelled photos, other than this one, that are nearest to it."""
        photos = self.support.labelled.table
        if photos.empty:
            return photos
        nearest = photos.iloc[(self.examples.cpu() @ torch.tensor(photo.embedding)).argsort(descending=True).numpy()]
        return nearest[nearest.digest != photo.digest].head(count)

    def remove(self, classes: Iterable[str]) -> "Model":
        """Return a model without these classes and their photos."""
        return fit_model(self.basis, self.merge_support(Support.empty(), removed_classes=classes).support)

    def find_missing_classes(self, new: Support) -> list[str]:
        """Return the classes that have a photo neither in this model nor in `new`. Only format 1 holds no photos."""
        present = {name_key(name) for name in [*self.support.classes, *new.classes]}
        return [name for name in self.classes if name_key(name) not in present]

    def merge_support(
        self, new: Support, label_order: Sequence[int] | None = None, removed_classes: Iterable[str] = ()
    ) -> "SupportUpdate":
        """Call `update_support` on this model's support, after the steps that a model of format 1 needs."""
        from chili_meta.model.support_update import update_support  # Its imports would slow `diagnose` down.

        if self.find_missing_classes(new):
            raise UserError(
                "This model is from an earlier release, and keeps no labelled photos to add to. Give its own photos "
                f"together with the new ones. Its classes are: {some(self.classes, 20)}."
            )
        if not len(self.support):  # Its file does not say what trained its encoder, but its reference photos may have.
            reference = self.reference.cpu()
            limit = same_photo_limit(cosine_distances(reference, reference))
            was_enrolled = (leaf_distance(new.textures, reference) < limit).numpy()
            new = new.with_columns(in_training_set=new.table.in_training_set | was_enrolled)
        return update_support(self.support, new, label_order, removed_classes)


def collect_files(
    photos: Sequence[str | Path], labels: Sequence[str], plants: Sequence[str], image_size: int
) -> "Collection":
    """Read these photo files. Raise a `UserError` that names any that cannot be used."""
    from chili_meta.data.collection import Catalog, collect  # Its imports would slow `diagnose` down.

    paths = [str(Path(photo).expanduser().absolute()) for photo in photos]
    labels = commonest_spelling(pd.Series(list(labels)))
    table = pd.DataFrame({"path": paths, "label": labels, "plant_id": [tidy(str(plant)) for plant in plants]})
    catalog = Catalog(table.assign(split="", problem="", listed_id=table.plant_id != ""), [])
    return collect(Path(), catalog, image_size, skip_bad=False, most=MAX_PHOTOS)


def embed_collection(basis: Basis, collection: "Collection") -> Support:
    """Return the collection's photos as an ungrouped support."""
    photos = Embedder(basis.encoder).cached_photos(collection.cache, collection.digests)
    return Support.of_collection(collection.table, stacked(photos), collection.cache, basis.record)


@torch.no_grad()
def fit_model(basis: Basis, support: Support) -> Model:
    """A head and a calibration from these photos alone, whatever the encoder was trained to call them."""
    labelled, classes = support.labelled, support.classes
    if len(classes) < 2:
        raise UserError(f"A model needs 2 or more classes, each with a usable photo. There is only: {some(classes)}.")
    if (most := max(len(labelled), len(support) - len(labelled))) > MAX_PHOTOS:
        raise UserError(f"The model would hold {most:,} photos, over the limit of {MAX_PHOTOS:,}. Use a sample.")
    head = copy.deepcopy(basis.head).cpu().requires_grad_(False).eval()
    head.replace(head.fit(labelled.embeddings, labelled.labels, len(classes)))
    calibration, left_out = calibrate(head, labelled, basis.fallback)
    # In turns of one photo a class, so that a cut leaves every class in.
    turns = labelled.table.groupby("label").cumcount().to_numpy().argsort(kind="stable")
    reference = labelled.textures[turns[:REFERENCE_PHOTOS]]
    model = Model(replace(basis, head=head), support, classes, calibration, reference, left_out)
    if len(labelled) < len(support):
        model.support = with_guesses(model, support)
    return model.to(basis.encoder.device)
