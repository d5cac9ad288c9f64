"""Meta-SGD (Li et al. 2017), to first order."""

from typing import Any

import torch
from torch import Tensor, nn

from chili_meta.learners.gradient import GradientLearner

SPEED = 100  # Adam moves a value by about its learning rate a step, which would never change a factor of 1.


class MetaSGD(GradientLearner):
    """Adapts every weight, and learns a factor on the inner learning rate of each single value."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        trained = {name: weight for name, weight in self.classifier.named_parameters() if weight.requires_grad}
        self.positions = {name: position for position, name in enumerate(trained)}
        self.factors = nn.ParameterList(map(torch.zeros_like, trained.values()))

    def adapts(self, name: str) -> bool:
        return True

    def stepped(self, name: str, start: Tensor, end: Tensor) -> Tensor:
        step = (end - start).detach()
        return end + SPEED * self.factors[self.positions[name]] * step
