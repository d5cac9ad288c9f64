"""An encoder under a head: what every method trains, and adapts to an episode."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from chili_meta.encoders.base import Encoder, Inputs
from chili_meta.encoders.precision import full_precision
from chili_meta.heads.base import replace_tensors


class Classifier(nn.Module):
    """Photos to scores (count, classes), whose softmax is the probability."""

    def __init__(self, backbone: Encoder, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def embed(self, photos: Inputs) -> Tensor:
        return self.backbone(photos)

    def score(self, embeddings: Tensor) -> Tensor:
        with full_precision(embeddings):
            return self.head(embeddings)

    def forward(self, photos: Inputs, scored: bool = True) -> Tensor:
        """Unless `scored`, stops at the embeddings."""
        embeddings = self.embed(photos)
        return self.score(embeddings) if scored else embeddings


@dataclass(frozen=True)
class Adapted:
    """A classifier with some of its tensors replaced for one episode. Gradients flow through the replacements."""

    classifier: Classifier
    tensors: dict[str, Tensor]

    def __call__(self, photos: Inputs, scored: bool = True) -> Tensor:
        return torch.func.functional_call(self.classifier, self.tensors, (photos, scored), tie_weights=False)

    def standalone(self) -> Classifier:
        """A frozen copy in evaluation mode that shares nothing with the learner."""
        classifier = copy.deepcopy(self.classifier).requires_grad_(False).eval()
        replace_tensors(classifier, self.tensors)
        return classifier
