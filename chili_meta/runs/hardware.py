"""The devices of a run, and their name."""

import os
import platform

import torch
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from chili_meta.encoders.precision import device_name
from chili_meta.errors import UserError


def choose_devices(accelerator: str, asked: int | str | list[int]) -> int | list[int]:
    """A number of CPU processes, or the cards' indices."""
    try:
        kind = AcceleratorRegistry.get(accelerator)
        return kind.parse_devices(kind.auto_device_count() if asked == "auto" else asked) or 1
    except (KeyError, TypeError, ValueError, MisconfigurationException) as error:
        raise UserError(f"--trainer.devices {asked} on {accelerator} cannot be used: {error}") from error


def describe(device: torch.device) -> dict[str, str | int | None]:
    return {"device": device.type, "name": device_name(device), "cores": os.cpu_count(), "system": platform.system()}
