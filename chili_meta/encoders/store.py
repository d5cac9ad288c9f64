"""What encoders have computed for each photo, kept on disk up to a limit."""

import contextlib
import os
from pathlib import Path

import numpy as np
import torch
from blake3 import blake3

from chili_meta.data.cache import cache_folder
from chili_meta.encoders.base import Encoder
from chili_meta.errors import UserError
from chili_meta.output.arrays import load_arrays, save_arrays

VERSION = 4
LIMITS = {"embeddings": 2 * 10**9, "features": 16 * 10**9}  # Bytes, over all encoders.


class Store:
    """One file a photo, in a folder that is named for all that decides its values."""

    def __init__(self, kind: str, encoder: Encoder) -> None:
        """For the precision of the surrounding autocast. Features do not depend on the encoder's projection."""
        device = encoder.device.type
        name = blake3(
            f"{VERSION} {encoder.spec} {encoder.recipe} {device} {torch.is_autocast_enabled(device)}".encode()
        )
        for key, tensor in encoder.state_dict().items():
            if kind == "embeddings" or not key.startswith("projection."):
                name.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        self.folder, self.limit = cache_folder() / kind / name.hexdigest(8), LIMITS[kind]

    def has(self, digest: str) -> bool:
        return (self.folder / digest).exists()

    def load(self, digest: str, *names: str) -> list[np.ndarray] | None:
        with contextlib.suppress(OSError):
            os.utime(self.folder / digest)
            return load_arrays(self.folder / digest, *names)
        return None

    def save(self, digest: str, arrays: dict[str, np.ndarray]) -> None:
        with contextlib.suppress(UserError):  # A cache that cannot be written only costs time.
            save_arrays(self.folder / digest, arrays)
            if digest.startswith("00"):  # Measuring the folder takes long, so only one photo in 256 does it.
                trim(self.folder.parent, self.limit)


def trim(folder: Path, limit: int) -> None:
    """Deletes the files that were used longest ago, until the rest fit."""
    files = []
    for path in folder.glob("*/[!.]*"):
        with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
            stat = path.stat()
            files.append((stat.st_mtime, stat.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
