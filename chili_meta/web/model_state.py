"""The page's model, as a function of the start model and the field store. Nothing else computes it."""

from collections.abc import Iterable
from typing import NamedTuple

from chili_meta.errors import UserError, some
from chili_meta.model.model import Model, fit_model
from chili_meta.model.support import Support
from chili_meta.model.support_update import update_support
from chili_meta.web.samples import SampleStore
from chili_meta.web.store import Record


class ModelState(NamedTuple):
    inputs: dict[str, Record]  # The records that it was built from, by photo id.
    support: Support
    model: Model | None  # None until two classes have photos.
    warnings: list[str]

    def get_label(self, record: Record) -> str:
        """Return the label that the model has for a photo, which is that of a copy if the copy was labelled later."""
        if record.label and self.inputs.get(record.id) == record:
            return self.support.labels_by_digest.get(record.id, record.label)
        return record.label


def select_inputs(records: Iterable[Record]) -> dict[str, Record]:
    """Return the records that affect the model, by photo id."""
    return {
        record.id: record
        for record in records
        if not record.is_deleted and (record.label_order or record.is_unlabelled_example)
    }


def build_model_state(start: Model | None, inputs: dict[str, Record], samples: SampleStore) -> ModelState:
    """Apply the labels of `inputs` to the support of `start`, and fit the model."""
    held = start.support if start else Support.empty()
    if not inputs:
        return ModelState(inputs, held, start, [])

    problems = samples.compute_missing([each for each in inputs.values() if each.label or each.is_unlabelled_example])
    usable = [record for record in inputs.values() if record.id not in problems]
    labelled = [record for record in usable if record.label]
    new, label_order = load_labelled_samples(labelled, samples), [record.label_order for record in labelled]
    removed_ids = [record.id for record in inputs.values() if record.label_order and not record.label]

    # A start model of format 1 holds no photos, so it stays in use until each of its classes has some.
    keeps_start = start is not None and bool(start.find_missing_classes(new))
    if start and not len(held) and not keeps_start:
        support, conflicts = start.merge_support(new, label_order)
    else:
        support, conflicts = update_support(held[~held.table.digest.isin(removed_ids)], new, label_order)
    support = support.with_unlabelled(samples.load([record.id for record in usable if record.is_unlabelled_example]))

    problems |= dict.fromkeys(conflicts, "a copy of it was given another label at the same time")
    causes = [f"{inputs[photo_id].uploaded_as} ({problem})" for photo_id, problem in problems.items()]
    warnings = [f"The model lacks {len(causes)} photos, whose labels are kept: {some(causes)}."] if causes else []
    if keeps_start or len(support.classes) < 2:
        return ModelState(inputs, support, start if keeps_start else None, warnings)
    try:
        return ModelState(inputs, support, fit_model(samples.basis, support), warnings)
    except UserError as error:  # An edit of a file passed a limit. The page must still open.
        return ModelState(inputs, support, None, [*warnings, str(error)])


def load_labelled_samples(records: list[Record], samples: SampleStore) -> Support:
    support = samples.load([record.id for record in records])
    if not records:
        return support
    support = support.with_columns(
        label=[record.label for record in records],
        plant_id=["" if record.plant_id == record.default_plant_id else record.plant_id for record in records],
        suggested=[record.purpose == "suggested" for record in records],
    )
    is_training_plant = support.table.plant_id.isin(samples.basis.record.plants)
    return support.with_columns(in_training_set=support.table.in_training_set | is_training_plant)
