"""How far a run is, and how fast it goes."""

import sys
import time
from collections import Counter
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

WARM_UP_STEPS = 2


class WholeRunBar(ProgressBar):
    """One bar for all epochs with their validation, so that the time left is that of the whole training."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: tqdm | None = None
        self.shown = True

    def disable(self) -> None:
        self.shown = False

    def enable(self) -> None:
        self.shown = True

    def _open(self, name: str, total: float | None, done: float = 0) -> None:
        refresh = 0.2 if sys.stderr.isatty() else 30  # A log file keeps every redraw.
        options = {"mininterval": refresh, "maxinterval": 60, "smoothing": 0, "unit": "step", "dynamic_ncols": True}
        self.bar = tqdm(desc=name, total=total, initial=done, disable=not self.shown, **options)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = trainer.num_training_batches + sum(trainer.num_val_batches)
        epochs = trainer.max_epochs or -1
        self._open(type(pl_module).__name__, steps * epochs if epochs > 0 else None, steps * trainer.current_epoch)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open("Testing", sum(trainer.num_test_batches))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        status = f"epoch {trainer.current_epoch + 1}"
        if "accuracy/val" in trainer.callback_metrics:
            status += f", validation {trainer.callback_metrics['accuracy/val']:.1%}"
        if self.bar is not None:
            self.bar.set_postfix_str(status, refresh=False)

    def _advance(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def _close(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _advance
    on_train_end = on_test_end = on_exception = _close


class Throughput(Callback):
    """Training and test steps a second, with their loading and logging.

    Validation, figures and the first training steps, in which memory is claimed and kernels chosen, are left out.
    """

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()

    def rate(self, stage: str) -> float | None:
        steps = self.totals[f"{stage}_steps"]
        return steps / self.totals[f"{stage}_ns"] * 1e9 if steps else None

    def _start(self, *_: Any, **__: Any) -> None:
        self.since = time.perf_counter_ns()

    def _count(self, stage: str, steps: int) -> None:
        self.totals.update({f"{stage}_steps": steps, f"{stage}_ns": time.perf_counter_ns() - self.since})
        self._start()

    on_train_epoch_start = on_validation_end = on_test_start = _start

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.warming = min(WARM_UP_STEPS, trainer.num_training_batches - 1)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.warming > 0:
            self.warming -= 1
            self._start()
        else:
            self._count("train", trainer.world_size)

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self._count("test", 1)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.get_device_module(pl_module.device).synchronize()
        self._count("test", 0)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.totals)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = Counter(state_dict)
