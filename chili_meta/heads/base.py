"""What every head offers."""

from typing import Any, ClassVar, Self

import torch.nn.functional as F
from torch import Tensor, nn

from chili_meta.encoders.precision import full_precision


class Head(nn.Module):
    """Embeddings (count, width) to scores (count, classes), whose softmax is the probability.

    A model file names a head by its class, and builds it again from its `settings`.
    """

    kinds: ClassVar[dict[str, type["Head"]]] = {}
    usual_temperature: float | None = None  # Known only for a head whose scores have one scale on any embeddings.

    def __init_subclass__(cls) -> None:
        Head.kinds[cls.__name__] = cls

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that build it, as plain values."""
        return {}

    def fit(self, embeddings: Tensor, labels: Tensor, way: int, weights: Tensor | None = None) -> dict[str, Tensor]:
        """Those of its tensors that make it a head for `way` classes, from embeddings (count, width) of them.

        `weights` (count,) are given only where some labels are guesses.
        """
        raise NotImplementedError

    def replace(self, tensors: dict[str, Tensor]) -> Self:
        replace_tensors(self, tensors)
        return self


def replace_tensors(module: nn.Module, tensors: dict[str, Tensor]) -> None:
    """With copies of `tensors`, whose shapes may differ from those they replace: the classes may be others."""
    own = module.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        own[name].data = tensor.detach().clone()


def class_prototypes(embeddings: Tensor, labels: Tensor, way: int, weights: Tensor | None = None) -> Tensor:
    """Eq. 4: each class's mean, (way, width), of embeddings (count, width)."""
    members = F.one_hot(labels, way).T.to(embeddings.dtype)
    if weights is not None:
        members = members * weights
    with full_precision(embeddings):
        return members @ embeddings / members.sum(1, keepdim=True)


def describe_head(head: Head) -> dict[str, Any]:
    return {"kind": type(head).__name__, "settings": head.settings}
