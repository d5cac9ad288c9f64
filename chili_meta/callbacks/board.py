"""What the callbacks need from the trainer: its data, its folder and TensorBoard."""

import io
from pathlib import Path
from typing import cast

import numpy as np
from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from chili_meta.analysis.figures import Drawing
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.output.files import write_bytes


def data_of(trainer: Trainer) -> LeafDataModule:
    return trainer.datamodule  # type: ignore[attr-defined]


def writer_of(trainer: Trainer) -> SummaryWriter:
    return cast(TensorBoardLogger, trainer.logger).experiment


def folder_of(trainer: Trainer) -> Path:
    return Path(trainer.default_root_dir)


def log_scalars(trainer: Trainer, scalars: dict[str, float | None], step: int | None = None) -> None:
    defined = {tag: value for tag, value in scalars.items() if value is not None}
    for logger in trainer.loggers:
        logger.log_metrics(defined, trainer.global_step if step is None else step)


def log_figure(trainer: Trainer, tag: str, name: str, drawing: Drawing) -> None:
    """Show a figure in TensorBoard under `tag`, and keep it as figures/`name`.png."""
    write_bytes(folder_of(trainer) / "figures" / f"{name}.png", png := drawing.render())
    # TensorBoard shrinks an image to its card without smoothing, which would break up fine text.
    pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB").reduce(2))
    writer_of(trainer).add_image(tag, pixels, trainer.global_step, dataformats="HWC")
