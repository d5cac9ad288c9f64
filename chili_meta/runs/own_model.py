"""The enrolled model that a meta run leaves, for its training classes."""

import copy

import numpy as np

from chili_meta.data.datamodule import KNOWN_OF_A_CLASS
from chili_meta.encoders.features import encoded
from chili_meta.learners.episodic import MetaLearner
from chili_meta.model.calibration import Calibration
from chili_meta.model.left_out import few_shot_calibration
from chili_meta.model.model import Basis, Model, fit_model
from chili_meta.model.support import MAX_PHOTOS, Support, TrainingRecord
from chili_meta.model.support_update import update_support


def enroll_own_classes(learner: MetaLearner, record: TrainingRecord) -> tuple[Model, Calibration]:
    """From the training and validation plants. Also returns the calibration for supports too small to have one."""
    collection, known = learner.data.collection, learner.data.known_rows
    validation = collection.part("val")
    validation = validation[validation.label.isin(learner.classes)].sample(frac=1, random_state=0)
    each = max(1, min(KNOWN_OF_A_CLASS, (MAX_PHOTOS - len(known)) // len(learner.classes)))
    photos = collection.table.loc[np.union1d(known, validation.groupby("label").head(each).index)]
    with learner.trainer.precision_plugin.forward_context():
        outputs = encoded(learner.table, photos.digest.to_numpy())
    # The run's groups replace the plant ids, since photos that the model does not hold may be what links them.
    photos = photos.assign(plant_id=photos.plant_id.groupby(photos.group).transform("min"))
    support = update_support(Support.empty(), Support.of_collection(photos, outputs, collection.cache, record)).support
    head = copy.deepcopy(learner.enrolled_head()).cpu().eval()
    fallback = few_shot_calibration(head, support, support.table.digest.isin(validation.digest).to_numpy())
    return fit_model(Basis(learner.encoder, head, fallback, record, collection.synthetic), support), fallback
