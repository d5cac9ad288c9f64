"""The projection of a frozen backbone: it damps the ways in which photos of one class differ."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chili_meta.encoders.precision import full_precision

DIRECTIONS = 256
FLOOR = 0.01  # A direction with this share of the variance within classes is damped by the root of 2.
LENGTH = 4.0  # Of an embedding: long enough for a softmax over distances to become confident.


class Whitening(nn.Module):
    """Features (count, channels) to embeddings of the same width and of one length."""

    centre: Tensor
    scale: Tensor
    damping: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("damping", torch.zeros(DIRECTIONS, channels))
        self.length = nn.Parameter(torch.tensor(LENGTH))

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        """From the training photos' features (count, channels) and classes (count,)."""
        self.centre.copy_(features.mean(0))
        spread = features.std(0)
        self.scale.copy_(spread + spread.mean() / 10 + 1e-6)  # A channel that hardly varies is not blown up.
        points = self.standardise(features)
        means = torch.stack([points[labels == label].mean(0) for label in range(int(labels.max()) + 1)])
        residuals = points - means[labels]
        with full_precision(residuals):
            _, sizes, directions = torch.linalg.svd(residuals, full_matrices=False)
        shares = sizes.square() / sizes.square().sum().clamp_min(1e-12)
        removed = 1 - (1 + shares / FLOOR).rsqrt()
        self.damping.zero_()[: len(sizes)] = (removed.sqrt()[:, None] * directions)[:DIRECTIONS]

    def standardise(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.centre) / self.scale)

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            points = self.standardise(features)
            return self.length * F.normalize(points - points @ self.damping.T @ self.damping)
