"""The base of callbacks that read a whole validation or test."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from chili_meta.data.batches import Batch, Episode, queries_of


class Evaluation(Callback):
    """Gathers the outcome of each step, then calls `report`."""

    def report(self, trainer: Trainer, stage: str) -> None:
        """`stage` is val or test."""
        raise NotImplementedError

    @cached_property
    def all_queries(self) -> pd.DataFrame:
        """A row for each classified photo: episode, row, label, predicted, confidence, loss, correct and counted."""
        rows, losses, *columns = zip(*self._steps, strict=True)
        steps = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
        row, label, predicted, confidence, counted = (torch.cat(column).cpu().numpy() for column in (rows, *columns))
        table = pd.DataFrame({"episode": steps, "row": row, "label": label, "predicted": predicted})
        loss = torch.stack(losses).cpu().double().numpy()[steps]
        return table.assign(confidence=confidence, loss=loss, correct=label == predicted, counted=counted)

    @property
    def queries(self) -> pd.DataFrame:
        """The rows of `all_queries` that metrics count. It is empty if all test plants trained the built-in weights."""
        return self.all_queries[self.all_queries.counted]

    @property
    def loss(self) -> float:
        return float(self.queries.loss.mean(skipna=False))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._steps: list[tuple[Tensor, ...]] = []  # Left on the device, so that no step waits for it.
        vars(self).pop("all_queries", None)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Episode | Batch, *_: Any, **__: Any
    ) -> None:
        rows = queries_of(batch).rows
        counted = outputs["counted"] if "counted" in outputs else torch.ones_like(rows, dtype=torch.bool)
        self._steps.append((rows, *outputs["outcome"], counted))
        self.episodic = isinstance(batch, Episode)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking or trainer.num_sanity_val_steps == math.inf:
            self.report(trainer, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.report(trainer, "test")

    on_test_start, on_test_batch_end = on_validation_start, on_validation_batch_end
