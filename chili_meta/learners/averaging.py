"""The mean of a learner's recent weights, which is less noisy than those of one step."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn


class MeanWeights(Callback):
    """The learner holds its latest weights while it trains, and their running mean at all other times.

    So validation, checkpoints and the test all meet the mean. Lightning's `WeightAveraging` would make a GPU wait at
    every step, and leaves the starting weights out.
    """

    def __init__(self, steps: int) -> None:
        """A plain mean from the start, which later weights the last `steps` most."""
        self.steps = steps
        self.forget()

    def forget(self) -> None:
        self.held: list[Tensor] = []
        self.spare: list[Tensor] = []  # Whichever of the two the learner does not hold.
        self.holds_mean, self.averaged_at = True, 0

    @torch.no_grad()
    def hold(self, mean: bool) -> None:
        """In place, since the optimiser and any CUDA graph point to the learner's tensors."""
        if self.held and mean != self.holds_mean:
            for held, spare in zip(self.held, self.spare, strict=True):
                before = held.clone()
                held.copy_(spare)
                spare.copy_(before)
            self.holds_mean = mean

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trained = [weight.detach() for weight in pl_module.parameters() if weight.requires_grad]
        self.held = trained + [buffer for buffer in pl_module.buffers() if buffer.is_floating_point()]
        self.spare = [tensor.to(pl_module.device, copy=True) for tensor in self.spare or self.held]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step > self.averaged_at:  # Not while gradients accumulate.
            self.averaged_at = trainer.global_step
            share = 1 / min(self.steps, trainer.global_step + 1)
            get_ema_multi_avg_fn(1 - share)(self.spare, self.held, None)

    def _hold_latest(self, *_: Any, **__: Any) -> None:
        self.hold(mean=False)

    def _hold_mean(self, *_: Any, **__: Any) -> None:
        self.hold(mean=True)

    on_train_epoch_start = on_train_batch_start = _hold_latest
    on_validation_start = on_train_epoch_end = on_train_end = _hold_mean

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.forget()

    def state_dict(self) -> dict[str, Any]:
        return {"spare": self.spare, "holds_mean": self.holds_mean, "averaged_at": self.averaged_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
