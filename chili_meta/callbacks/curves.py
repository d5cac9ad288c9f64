"""Loss, accuracy with its spread, and the scores of each class."""

import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from chili_meta.analysis.figures import curves_drawing
from chili_meta.analysis.statistics import class_scores, spread
from chili_meta.callbacks.board import data_of, folder_of, log_figure, log_scalars, writer_of
from chili_meta.callbacks.evaluation import Evaluation
from chili_meta.callbacks.titles import format_title
from chili_meta.errors import Diverged

READ_SECONDS = 2
LAYOUT = {
    "Held-out plants: validation as a line, the test and its control as points": {
        "Accuracy": ["Multiline", ["accuracy/(val|test|control)$"]],
        "Loss": ["Multiline", ["loss/(val|test)$"]],
        "CV of accuracy over episodes": ["Multiline", ["cv_over_episodes/"]],
    },
    "Training plants": {
        "Accuracy": ["Multiline", ["accuracy/train$"]],
        "Loss": ["Multiline", ["loss/train$"]],
    },
    "Classes, on validation plants": {
        "F1": ["Multiline", ["f1_val/"]],
        "Recall": ["Multiline", ["recall_val/"]],
        "Precision": ["Multiline", ["precision_val/"]],
    },
}


def require_finite(loss: float, trainer: Trainer, stage: str) -> None:
    if not torch.tensor(loss).isfinite():
        raise Diverged(
            f"The {stage} loss turned NaN or infinite by step {trainer.global_step}, so the run is stopped. "
            "Lower --model.lr (with a gradient method, also --model.inner_lr), or try --trainer.precision 32-true."
        )


class TrainingCurves(Callback):
    """Logs the mean loss and accuracy of every few steps, and stops the run if the loss is not finite."""

    def __init__(self) -> None:
        self.recent: list[torch.Tensor] = []
        self.unread: dict[int, torch.Tensor] = {}
        self.read_at = 0.0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        writer_of(trainer).add_custom_scalars(LAYOUT)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        # Lightning hands over the loss already divided for gradient accumulation.
        self.recent.append(torch.stack([outputs["loss"] * trainer.accumulate_grad_batches, outputs["accuracy"]]))
        if len(self.recent) == trainer.log_every_n_steps or trainer.is_last_batch:  # type: ignore[attr-defined]
            self.unread[trainer.global_step] = torch.stack(self.recent).mean(0)
            self.recent.clear()
        # Reading a value makes a GPU finish its queue, and then idle.
        if trainer.is_last_batch or time.monotonic() > self.read_at + READ_SECONDS:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for step, means in self.unread.items():
            loss, accuracy = means.tolist()
            require_finite(loss, trainer, "training")
            log_scalars(trainer, {"loss/train": loss, "accuracy/train": accuracy}, step)
        self.unread, self.read_at = {}, time.monotonic()


class LearningCurves(Callback):
    """Drawn from the run's TensorBoard events, which also hold the epochs before a resume."""

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        writer_of(trainer).flush()
        events = EventAccumulator(str(folder_of(trainer)), purge_orphaned_data=False).Reload()
        curves = {tag: {each.step: each.value for each in events.Scalars(tag)} for tag in events.Tags()["scalars"]}
        if "loss/train" in curves:
            drawing = curves_drawing(curves, format_title(trainer, "Learning curves"))
            log_figure(trainer, "overview/learning_curves", "learning_curves", drawing)


class EvaluationCurves(Evaluation):
    def report(self, trainer: Trainer, stage: str) -> None:
        queries, loss = self.queries, self.loss
        if queries.empty:
            return
        require_finite(loss, trainer, {"val": "validation"}.get(stage, stage))
        scalars: dict[str, float | None] = {f"loss/{stage}": loss, f"accuracy/{stage}": queries.correct.mean()}
        if self.episodic:
            std, cv = spread(queries.groupby("episode").correct.mean())
            scalars |= {f"std_over_episodes/{stage}": std, f"cv_over_episodes/{stage}": cv}
        for name, scores in class_scores(queries.label, queries.predicted, data_of(trainer).collection.classes).items():
            scalars |= {f"{score}_{stage}/{name}": value for score, value in scores.items()}
        log_scalars(trainer, scalars)
