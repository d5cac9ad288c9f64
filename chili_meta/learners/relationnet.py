"""Relation networks (Sung et al. 2018): Eq. 7."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from chili_meta.heads.metric import RelationHead
from chili_meta.learners.episodic import MetricLearner


class RelationNet(MetricLearner):
    def __init__(
        self, *args: Any, objective: Literal["squared_error", "cross_entropy"] = "squared_error", **kwargs: Any
    ) -> None:
        """Classifies a query by a learned relation to each class's mean support embedding.

        Args:
            objective: The original's squared error of sigmoid relations, or cross-entropy.
        """
        super().__init__(*args, **kwargs)
        self.objective = objective

    def build_head(self, width: int) -> RelationHead:
        return RelationHead(width)

    def loss(self, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        if self.objective == "cross_entropy":
            return super().loss(scores, labels, weights)
        relations, targets = scores.sigmoid(), F.one_hot(labels, scores.shape[1]).to(scores.dtype)
        if weights is None:
            return F.mse_loss(relations, targets)
        return ((relations - targets).square().mean(1) * weights[labels]).sum() / weights[labels].sum()
