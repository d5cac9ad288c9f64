"""The Lightning trainers of a run: the user's settings, with our logger, plugins and callbacks ahead of theirs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.multiprocessing import ProcessRaisedException

from chili_meta.callbacks.checkpoints import SaveResumePoint
from chili_meta.callbacks.progress import WholeRunBar
from chili_meta.errors import UserError
from chili_meta.process import prepare_process
from chili_meta.runs.checkpoint import AtomicCheckpointIO
from chili_meta.runs.settings import Settings


class SpawnedDDP(DDPStrategy):
    """Workers that only fit. The process that starts them keeps the run's folder, and tests each episode once."""

    def __init__(self) -> None:
        super().__init__(start_method="spawn", find_unused_parameters=True)  # New classes leave the head unused.

    def setup_environment(self) -> None:
        prepare_process()
        super().setup_environment()


def build_trainer(settings: Settings, folder: Path, callbacks: Sequence[Callback], parallel: bool = False) -> Trainer:
    """On the first device, or if `parallel` on all that the settings name."""
    given, devices = settings.config_init.trainer, settings.devices
    ours, theirs = list(callbacks), as_list(given.callbacks)
    if given.enable_progress_bar is not False and not any(isinstance(c, ProgressBar) for c in theirs):
        ours.append(WholeRunBar())
    try:
        return settings.instantiate_trainer(
            accelerator=settings.accelerator,
            devices=devices if parallel else devices[:1] if isinstance(devices, list) else 1,
            strategy=SpawnedDDP() if parallel else "auto",
            use_distributed_sampler=False,  # The data module deals out the episodes.
            num_sanity_val_steps=-1 if settings.allows_epoch_0 else given.num_sanity_val_steps,
            default_root_dir=folder,
            enable_checkpointing=given.enable_checkpointing or any(isinstance(c, Checkpoint) for c in theirs),
            logger=[TensorBoardLogger(folder, name="", version="", default_hp_metric=False), *as_list(given.logger)],
            # Inside a Slurm job, Lightning would otherwise take a run for one task of that job.
            plugins=[AtomicCheckpointIO(), LightningEnvironment(), *as_list(given.plugins)],
            callbacks=[*ours, *theirs, SaveResumePoint()],
        )
    except (MisconfigurationException, ValueError) as error:
        raise UserError(f"The trainer cannot be built: {error}") from error


def fit_in_parallel(trainer: Trainer, settings: Settings, resume: Path | None) -> None:
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Or each worker advises against find_unused_parameters.
    try:
        trainer.fit(settings.model, settings.datamodule, ckpt_path=resume, weights_only=True)
    except ProcessRaisedException as error:  # Only the text of a worker's exception comes back.
        if messages := re.split(r"^chili_meta\.errors\.\w+: ", error.msg, flags=re.MULTILINE)[1:]:
            raise UserError(messages[-1].strip()) from error
        raise


def as_list(value: Any) -> list[Any]:
    """Lightning takes one object, a list of them, None or a switch."""
    return [] if value is None or isinstance(value, bool) else value if isinstance(value, list) else [value]
