"""The bases of the meta-learners."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from lightning import Callback
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from chili_meta.data.batches import Batch, Episode, joined
from chili_meta.data.episodes import Draw
from chili_meta.encoders.precision import full_precision
from chili_meta.errors import require_at_least
from chili_meta.heads.base import Head
from chili_meta.heads.classifier import Adapted, Classifier
from chili_meta.learners.averaging import MeanWeights
from chili_meta.learners.base import Learner
from chili_meta.learners.formats import Checkpoint, get_missing_settings

Embed = Callable[[np.ndarray], Tensor]  # Rows of the collection (count,) to embeddings (count, width).


class MetaLearner(Learner):
    """Learns from episodes. A method supplies `adapt`, and its `loss` if that is not cross-entropy."""

    command = "meta"
    new_classes = False  # Whether an episode's classes are to be known from its support alone.

    def __init__(self, *args: Any, eps: float = 1e-3, averaged_steps: int = 300, **kwargs: Any) -> None:
        """Beside the settings of every learner:

        Args:
            eps: Adam's epsilon. A weight whose gradients stay below it takes smaller steps.
            averaged_steps: Validate and keep the mean weights of about this many recent steps; 1 keeps the latest.
        """
        require_at_least(1, "model", averaged_steps=averaged_steps)
        super().__init__(*args, eps=eps, **kwargs)  # type: ignore[misc]
        self.averaged_steps = averaged_steps

    def adapt(self, support: Batch, classes: Tensor) -> Adapted:
        """A classifier for `classes` (way,), fitted to the support. The learner itself does not change."""
        raise NotImplementedError

    def fit_head(self, embeddings: Tensor, labels: Tensor, way: int) -> dict[str, Tensor]:
        """The classifier's tensors that make its head one for the classes of embeddings (count, width)."""
        tensors = cast(Head, self.classifier.head).fit(embeddings, labels, way)
        return {f"head.{name}": tensor for name, tensor in tensors.items()}

    def scores(self, batch: Episode) -> Tensor:
        return self.adapt(batch.support, batch.classes)(batch.query)

    def start_from(self, pretrained: Classifier) -> None:
        self.encoder.load_state_dict(pretrained.backbone.state_dict())

    @property
    def control_name(self) -> str:
        return "Nearest-mean control" if self.data.is_unseen() else "No-support control"

    def control_scores(self, pretrained: Classifier, embed: Embed, draw: Draw) -> Tensor:
        """(queries, way) without meta-learning: by the pretrained head, or for unseen classes the nearest mean."""
        query = embed(draw.query.ravel())
        if not self.data.is_unseen():
            return pretrained.score(query)[:, draw.classes]
        means = embed(draw.support.ravel()).unflatten(0, draw.support.shape).mean(1)
        return -torch.cdist(query, means)

    def configure_callbacks(self) -> list[Callback]:
        averagers = (MeanWeights, WeightAveraging, StochasticWeightAveraging)
        has_one = any(isinstance(each, averagers) for each in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [] if has_one or self.averaged_steps == 1 else [MeanWeights(self.averaged_steps)]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.data is not None:
            self.new_classes |= self.data.has_new_classes

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["new_classes"] = self.new_classes

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        # `load_from_checkpoint` has built the learner before this hook, with current defaults for missing settings.
        if self._trainer is None and (missing_settings := get_missing_settings(checkpoint)):
            self.hparams.update(missing_settings)
            vars(self).update(missing_settings)
            self.classifier.head = self.build_head(self.encoder.width)
        super().on_load_checkpoint(checkpoint)
        self.new_classes = checkpoint.get("new_classes", self.new_classes)


class MetricLearner(MetaLearner):
    """Adapts only its head, in closed form, so an evaluation needs each photo's features just once."""

    def reads_pixels(self, part: str) -> bool:
        return part == "train" and super().reads_pixels(part)

    def enrolled_head(self) -> Head:
        return cast(Head, self.classifier.head)

    def head_for(self, embeddings: Tensor, labels: Tensor, classes: Tensor) -> dict[str, Tensor]:
        """The classifier's tensors for an episode, from its support's embeddings (count, width)."""
        return self.fit_head(embeddings, labels, len(classes))

    def head_scores(self, tensors: dict[str, Tensor], embeddings: Tensor) -> Tensor:
        own_names = {name.removeprefix("head."): tensor for name, tensor in tensors.items()}
        with full_precision(embeddings):
            return torch.func.functional_call(self.classifier.head, own_names, embeddings)

    def adapt(self, support: Batch, classes: Tensor) -> Adapted:
        return Adapted(self.classifier, self.head_for(self.encoder(support), support.labels, classes))

    def scores(self, batch: Episode) -> Tensor:
        # One pass, so that in training both sides are normalised by the same batch statistics.
        with full_precision(batch.classes):
            photos = joined(batch.support, batch.query)
        embeddings = self.encoder(photos)
        support, query = embeddings.split([len(batch.support.rows), len(batch.query.rows)])
        return self.head_scores(self.head_for(support, batch.support.labels, batch.classes), query)
