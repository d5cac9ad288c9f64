"""Heads that compare a query with each class's prototype."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from chili_meta.encoders.base import EMBEDDING
from chili_meta.encoders.precision import full_precision
from chili_meta.heads.base import Head, class_prototypes

COSINE_SCALE = 10  # Cosines span only -1 to 1, too little for a softmax to become confident.


class MetricHead(Head):
    prototypes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.empty(0, EMBEDDING))

    def fit(self, embeddings: Tensor, labels: Tensor, way: int, weights: Tensor | None = None) -> dict[str, Tensor]:
        return {"prototypes": class_prototypes(embeddings, labels, way, weights)}

    def compare(self, embeddings: Tensor, prototypes: Tensor) -> Tensor:
        """Scores (count, way) from embeddings (count, width) and prototypes (way, width)."""
        raise NotImplementedError

    def rescale(self, embeddings: Tensor) -> Tensor:
        """To a root mean square of 1."""
        size = embeddings.square().mean(-1, keepdim=True).add(1e-12).sqrt()
        # Outside training only Grad-CAM differentiates, and through `size` more of the same evidence counts as none.
        return embeddings / (size if self.training else size.detach())

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.compare(embeddings, self.prototypes)


class PrototypeHead(MetricHead):
    """The negative distance, whose softmax is Eq. 5."""

    def __init__(self, distance: Literal["euclidean", "cosine"] = "euclidean", temperature: float = 1) -> None:
        super().__init__()
        self.distance, self.temperature = distance, temperature

    @property
    def settings(self) -> dict[str, Any]:
        return {"distance": self.distance, "temperature": self.temperature}

    def compare(self, embeddings: Tensor, prototypes: Tensor) -> Tensor:
        if self.distance == "cosine":
            return COSINE_SCALE * (self.rescale(embeddings)[:, None] * self.rescale(prototypes)).mean(-1)
        return -(embeddings[:, None] - prototypes).square().sum(-1) / self.temperature


class RelationHead(MetricHead):
    """Eq. 7: a small network on each concatenated pair. The sigmoid of its score is the relation."""

    def __init__(self, width: int = EMBEDDING) -> None:
        super().__init__()
        self.width = width
        self.narrow = nn.Identity() if width == EMBEDDING else nn.Linear(width, EMBEDDING, bias=False)
        self.hidden = nn.Linear(2 * EMBEDDING, 2 * EMBEDDING)
        self.output = nn.Linear(2 * EMBEDDING, 1)
        self._start_as_distance()

    @property
    def settings(self) -> dict[str, Any]:
        return {"width": self.width}

    @torch.no_grad()
    def _start_as_distance(self) -> None:
        """Begin as 4 - 6 mean|a - b|, since |x| = relu(x) + relu(-x), so that a short run need not discover comparing.

        That is a relation of 0.98 for equal embeddings and about 0.06 for unrelated ones.
        """
        self.hidden.weight.copy_(torch.kron(torch.tensor([[1.0, -1], [-1, 1]]), torch.eye(EMBEDDING)))
        self.hidden.bias.zero_()
        self.output.weight.fill_(-6 / EMBEDDING)
        self.output.bias.fill_(4)

    def compare(self, embeddings: Tensor, prototypes: Tensor) -> Tensor:
        with full_precision(embeddings):
            # Rescaled, the embeddings cannot saturate the sigmoid whatever size pretraining left them at.
            classes, queries = self.rescale(self.narrow(prototypes)), self.rescale(self.narrow(embeddings))
            pairs = torch.cat(torch.broadcast_tensors(classes, queries[:, None]), dim=-1)
            return self.output(self.hidden(pairs).relu()).squeeze(-1)
