"""A run's row in TensorBoard's HParams table."""

from pathlib import Path
from typing import cast

from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.plugins.hparams import summary_v2 as hp
from torch.utils.tensorboard import FileWriter

from chili_meta.callbacks.board import data_of, writer_of

# TensorBoard takes the columns from whichever run it reads first, so every run declares them all.
# It opens showing the first five by name, which the prefix keeps for those that tell runs apart.
COLUMNS = {name: name for name in ("backbone", "data", "method", "seed", "shot", "way")}
COLUMNS |= {name: f"training.{name}" for name in ("epochs", "image_size", "inner_lr", "lr")}
METRICS = {
    "accuracy/test": "test accuracy",
    "accuracy/control": "control",
    "kept/accuracy": "validation",
    "kept/epoch": "epoch kept",
}


def log_hparams(trainer: Trainer, method: str, episodic: bool) -> None:
    if not isinstance(trainer.logger, TensorBoardLogger):  # fast_dev_run switches logging off.
        return
    data = data_of(trainer)
    values = {
        **trainer.lightning_module.hparams,
        **({"shot": data.shot, "way": data.way} if episodic else {}),
        "method": method,
        "seed": data.seed,
        "data": "synthetic" if data.collection.synthetic else Path(data.root).name,
        "image_size": data.image_size,
        "epochs": trainer.max_epochs,
    }
    columns = [hp.HParam(name) for name in COLUMNS.values()]
    metrics = [hp.Metric(tag, display_name=name) for tag, name in METRICS.items()]
    row = {column: values[name] for name, column in COLUMNS.items() if values.get(name) is not None}
    events = cast(FileWriter, writer_of(trainer).file_writer)  # It is open, as the summary has just been logged.
    for summary in (hp.hparams_config_pb(columns, metrics), hp.hparams_pb(row, Path(trainer.default_root_dir).name)):
        events.add_summary(summary)
