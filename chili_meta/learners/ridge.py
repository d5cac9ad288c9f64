"""Ridge regression, solved inside each episode (Bertinetto et al. 2019)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from chili_meta.data.episodes import Draw
from chili_meta.encoders.features import embeddings_of
from chili_meta.errors import require_at_least
from chili_meta.heads.classifier import Classifier
from chili_meta.heads.linear import PENALTY, RidgeHead
from chili_meta.learners.episodic import Embed, MetricLearner


class Ridge(MetricLearner):
    def __init__(self, *args: Any, penalty: float = PENALTY, **kwargs: Any) -> None:
        """Fits a linear head to the support. A class that training knows is also fitted to its training photos.

        Args:
            penalty: On the head's weights, relative to the variance of the support's embeddings.
        """
        require_at_least(1e-4, "model", penalty=penalty)
        self.penalty = penalty
        super().__init__(*args, **kwargs)
        self.known: Tensor | None = None  # While it evaluates known classes, the embeddings of `data.known_rows`.

    def build_head(self, width: int) -> RidgeHead:
        return RidgeHead(width, penalty=self.penalty).requires_grad_(False)

    def head_for(self, embeddings: Tensor, labels: Tensor, classes: Tensor) -> dict[str, Tensor]:
        return self._fit_with(self.known, embeddings, labels, classes)

    def _fit_with(self, known: Tensor | None, support: Tensor, labels: Tensor, classes: Tensor) -> dict[str, Tensor]:
        if known is None:
            return self.fit_head(support, labels, len(classes))
        known_classes = torch.tensor(self.data.collection.labels[self.data.known_rows], device=known.device)
        photos, positions = torch.nonzero(known_classes[:, None] == classes).T
        return self.fit_head(torch.cat([support, known[photos]]), torch.cat([labels, positions]), len(classes))

    @property
    def control_name(self) -> str:
        return "Starting encoder"

    def control_scores(self, pretrained: Classifier, embed: Embed, draw: Draw) -> Tensor:
        """The same head, on the encoder as it was before meta-training."""
        known = None if self.data.is_unseen() else embed(self.data.known_rows)
        support, (way, shot) = embed(draw.support.ravel()), draw.support.shape
        labels, classes = (
            torch.tensor(each).to(support.device) for each in (np.arange(way).repeat(shot), draw.classes)
        )
        return self.head_scores(self._fit_with(known, support, labels, classes), embed(draw.query.ravel()))

    def on_validation_start(self) -> None:
        part = "test" if self.trainer.testing or self.trainer.predicting else "val"
        if self.data is not None and not self.data.is_unseen(part):
            with self.trainer.precision_plugin.forward_context():
                self.known = embeddings_of(self.table, self.data.collection.digests[self.data.known_rows])

    def on_validation_end(self) -> None:
        super().on_validation_end()
        self.known = None

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end
