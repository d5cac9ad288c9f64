"""The inner loop that the gradient methods share, through learn2learn."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chili_meta.data.batches import Batch
from chili_meta.encoders.precision import full_precision
from chili_meta.errors import require_at_least
from chili_meta.heads.classifier import Adapted, Classifier
from chili_meta.heads.linear import LinearHead, RidgeHead
from chili_meta.learners.episodic import MetaLearner

with contextlib.redirect_stderr(io.StringIO()):  # learn2learn imports gym, which prints its end-of-life notice.
    from learn2learn.algorithms import MAML

HEAD = ("head.weight", "head.bias")
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class GradientLearner(MetaLearner):
    """Adapts by first-order gradient steps on the support. A method says which weights adapt, and may say how.

    The head has a row for each class name. If any class is new, every row is made from the support instead.
    """

    def __init__(
        self, *args: Any, inner_lr: float = 1e-2, inner_steps: int = 1, ridge: float | None = None, **kwargs: Any
    ) -> None:
        """Beside the settings of every learner:

        Args:
            inner_lr: The inner learning rate, alpha in Eq. 1.
            inner_steps: Gradient steps on the support.
            ridge: For new classes, fit the head's rows by ridge regression with this penalty, not to prototypes.
        """
        require_at_least(0, "model", inner_lr=inner_lr, inner_steps=inner_steps)
        if ridge is not None:
            require_at_least(1e-4, "model", ridge=ridge)
        self.inner_lr, self.inner_steps, self.ridge = inner_lr, inner_steps, ridge
        super().__init__(*args, **kwargs)

    def adapts(self, name: str) -> bool:
        """Whether the classifier's weight of this name takes the inner step."""
        raise NotImplementedError

    def stepped(self, name: str, start: Tensor, end: Tensor) -> Tensor:
        """The episode's value of a weight that plain gradient descent has taken from `start` to `end`."""
        return end

    def build_head(self, width: int) -> LinearHead:
        way = len(self.classes)
        return LinearHead(width, way) if self.ridge is None else RidgeHead(width, way, self.ridge)

    def start_from(self, pretrained: Classifier) -> None:
        self.classifier.load_state_dict(pretrained.state_dict())

    @property
    def recordable(self) -> bool:
        # With rows made from the support, a replayed step has not always matched the eager one.
        return super().recordable and not self.new_classes

    def adapt(self, support: Batch, classes: Tensor) -> Adapted:
        weights = self._descend(support, classes)
        if self.new_classes:
            # Made again by the adapted encoder, which now normalises the support as it will the queries.
            embeddings = Adapted(self.classifier, weights)(support, scored=False)
            weights |= self.fit_head(embeddings, support.labels, len(classes))
        return Adapted(self.classifier, weights)

    @torch.inference_mode(False)  # Validation and testing take the inner step too.
    @torch.enable_grad()
    def _descend(self, support: Batch, classes: Tensor) -> dict[str, Tensor]:
        """Eq. 1. The step is a constant to autograd, so the query loss's gradient is that of Eq. 3."""
        support, classes = type(support)(*map(for_autograd, support[:3])), for_autograd(classes)
        own = dict(self.classifier.named_parameters())
        names = [name for name, weight in own.items() if weight.requires_grad and self.adapts(name)]
        if self.new_classes:
            names = [name for name in names if name not in HEAD]
        # Without allow_nograd learn2learn would print autograd's errors instead of raising them.
        maml = MAML(Weights(own[name] for name in names), self.inner_lr, first_order=True, allow_nograd=True).clone()

        def episode_weights() -> dict[str, Tensor]:
            weights = dict(zip(names, maml.module.parameters(), strict=True))
            weights = {name: self.stepped(name, own[name], end) for name, end in weights.items()}
            if self.new_classes:
                return weights
            return weights | {name: (own | weights)[name].index_select(0, classes) for name in HEAD}

        with batch_statistics(self.classifier, names) as no_statistics:
            for _ in range(self.inner_steps if names else 0):
                weights = episode_weights() | no_statistics
                embeddings = Adapted(self.classifier, weights)(support, scored=False)
                if self.new_classes:
                    weights |= self.fit_head(embeddings.detach(), support.labels, len(classes))
                with full_precision(embeddings):
                    maml.adapt(self.loss(F.linear(embeddings, *(weights[name] for name in HEAD)), support.labels))
        return episode_weights()


def for_autograd(tensor: Any) -> Tensor:
    """Autograd cannot keep inference tensors."""
    return tensor.clone() if tensor.is_inference() else tensor


class Weights(nn.ParameterList):
    """What learn2learn adapts. Its clone deep-copies each level of a module, then replaces every parameter."""

    def __deepcopy__(self, memo: dict) -> "Weights":
        empty = Weights()
        empty._parameters = dict(self._parameters)
        return empty


@contextlib.contextmanager
def batch_statistics(network: nn.Module, adapted: list[str]) -> Iterator[dict[str, Any]]:
    """Normalise by the batch, and yield what stands in for the running statistics, so that they do not change.

    Under running statistics an inner step of 0.01 wrecks the network. Dropout stays as it is, so a test is repeatable.
    """
    owners = {name.rpartition(".")[0] for name in adapted}
    norms = {name: module for name, module in network.named_modules() if hasattr(module, "running_mean")}
    switched = [norm for name, norm in norms.items() if name in owners and not norm.training]
    for norm in switched:
        norm.train()
    try:
        yield {f"{name}.{buffer}": None for name, norm in norms.items() if norm.training for buffer in STATISTICS}
    finally:
        for norm in switched:
            norm.eval()
