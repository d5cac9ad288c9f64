"""Linear heads, whose rows can be made from a support. Their scores do not depend on the embeddings' scale."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chili_meta.encoders.precision import full_precision
from chili_meta.heads.base import Head, class_prototypes

SHARPNESS = 4  # Rows made from a support are confident of it, but leave an inner step a gradient.
PENALTY = 0.3


class LinearHead(nn.Linear, Head):
    """Its fitted rows pick the nearest prototype, as those of Proto-MAML (Triantafillou et al. 2020) do."""

    def __init__(self, width: int, way: int = 1) -> None:
        super().__init__(width, way)

    @property
    def settings(self) -> dict[str, Any]:
        return {"width": self.in_features}

    def fit(self, embeddings: Tensor, labels: Tensor, way: int, weights: Tensor | None = None) -> dict[str, Tensor]:
        prototypes = class_prototypes(embeddings, labels, way, weights)
        centre = prototypes.mean(0)
        weight = 2 * SHARPNESS * (prototypes - centre) / variance(embeddings - centre)
        return {"weight": weight, "bias": -(weight * (prototypes + centre)).sum(1) / 2}


class RidgeHead(LinearHead):
    """Ridge regression in which each class weighs the same. The penalty is relative to the embeddings' variance."""

    usual_temperature = 0.8  # On crops that were left out; benchmarks/field.py measures its calibration.

    def __init__(self, width: int, way: int = 1, penalty: float = PENALTY) -> None:
        super().__init__(width, way)
        self.penalty = penalty

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"penalty": self.penalty}

    def fit(self, embeddings: Tensor, labels: Tensor, way: int, weights: Tensor | None = None) -> dict[str, Tensor]:
        centre = class_prototypes(embeddings, labels, way, weights).mean(0)
        points = embeddings - centre
        members = F.one_hot(labels, way).to(points.dtype)
        weights = torch.ones_like(points[:, 0]) if weights is None else weights
        with full_precision(embeddings):
            class_shares = weights @ members / weights.sum()
            penalties = self.penalty * variance(points) * (members @ class_shares) * way / weights
            duals = torch.linalg.solve_ex(points @ points.T + penalties.diag(), members - 1 / way).result
            weight = 2 * SHARPNESS * duals.T @ points
            return {"weight": weight, "bias": -weight @ centre}


def variance(points: Tensor) -> Tensor:
    """The mean squared length of centred points (count, width)."""
    return points.square().sum(1).mean() + 1e-12
