"""The titles of a run's figures."""

from typing import cast

from lightning import Trainer

from chili_meta.callbacks.board import data_of
from chili_meta.callbacks.checkpoints import get_kept_epoch
from chili_meta.data.source import SYNTHETIC
from chili_meta.learners.base import Learner


def describe_epoch_0(is_pretraining: bool) -> str:
    """Return the label of a run that kept its starting weights."""
    return f"epoch 0 kept ({'no gradient step' if is_pretraining else 'no meta-training'})"


def format_title(trainer: Trainer, subject: str) -> str:
    """Return a figure's title: its subject, the run, whether it kept epoch 0, and whether the data is synthetic."""
    data, learner = data_of(trainer), cast(Learner, trainer.lightning_module)
    episodes = "" if data.is_pretraining else f", {data.way}-way {data.shot}-shot"
    lines = [subject, f"{type(learner).__name__}, {learner.encoder.spec.backbone}{episodes}"]
    if get_kept_epoch(trainer) == 0:
        lines.append(describe_epoch_0(data.is_pretraining).capitalize())
    if data.collection.synthetic:
        lines.append(SYNTHETIC)
    return "\n".join(lines)
