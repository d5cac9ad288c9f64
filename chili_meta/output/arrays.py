"""Cached arrays with a checksum each, so that a damaged file is made again and never used."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from blake3 import blake3

from chili_meta.output.files import write_bytes


def checksum(array: np.ndarray) -> str:
    digest = blake3(f"{array.dtype}{array.shape}".encode())
    return digest.update(array.reshape(-1).view(np.uint8).data).hexdigest(8)


def save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    checksums = {name: checksum(array) for name, array in arrays.items()}
    write_bytes(path, safetensors.numpy.save(arrays, checksums), durable=False)


def load_arrays(path: Path, *names: str) -> list[np.ndarray] | None:
    """None if the file is missing or damaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays, checksums = [file.get_tensor(name) for name in names], file.metadata() or {}
    except (FileNotFoundError, safetensors.SafetensorError):
        return None
    return arrays if [*map(checksum, arrays)] == [*map(checksums.get, names)] else None
