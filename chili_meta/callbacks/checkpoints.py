"""The best epoch's weights, and the file that a killed run resumes from."""

import time
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from chili_meta.callbacks.board import folder_of, writer_of
from chili_meta.callbacks.evaluation import Evaluation

RESUME = "resume.ckpt"
GPU_SAVE_SECONDS = 60


class KeepBest(Evaluation):
    """Ends training on the weights with the best validation accuracy; the lower loss breaks a tie.

    They are part of this callback's state, so one atomic file holds all that a resume needs.
    """

    def __init__(self, allow_epoch_0: bool = True) -> None:
        """With `allow_epoch_0`, a whole validation before the first step competes with those after each epoch."""
        self.allow_epoch_0 = allow_epoch_0
        self.best: dict[str, float] = {}
        self.weights: dict[str, Tensor] = {}

    def report(self, trainer: Trainer, stage: str) -> None:
        if stage != "val" or (trainer.sanity_checking and not self.allow_epoch_0):
            return
        accuracy, loss = float(self.queries.correct.mean()), self.loss
        if not self.best or (accuracy, -loss) > (self.best["accuracy"], -self.best["loss"]):
            has_trained = trainer.state.fn == "fit" and not trainer.sanity_checking
            self.best = {"accuracy": accuracy, "loss": loss, "epoch": trainer.current_epoch + has_trained}
            self.weights = {k: v.clone() for k, v in trainer.lightning_module.state_dict().items()}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.weights:
            pl_module.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.weights = state_dict["best"], state_dict["weights"]


def get_kept_epoch(trainer: Trainer) -> float | None:
    """Return the epoch whose weights the trainer's `KeepBest` holds, or None if there was no validation."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback.best.get("epoch") for callback in callbacks if isinstance(callback, KeepBest)), None)


class SaveResumePoint(Callback):
    """After each epoch, or on a GPU, where saving takes as long as an epoch, after a minute of them."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        alone_on_a_gpu = pl_module.device.type == "cuda" and trainer.world_size == 1
        if not alone_on_a_gpu or time.monotonic() > self.saved_at + GPU_SAVE_SECONDS:
            writer_of(trainer).flush()  # A resumed run does not log this epoch again.
            trainer.save_checkpoint(folder_of(trainer) / RESUME, weights_only=False)
            self.saved_at = time.monotonic()
