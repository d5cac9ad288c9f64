"""MODEL: an enrolled model as one safetensors file, with all else as JSON in its metadata."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from blake3 import blake3
from torch import Tensor

from chili_meta.encoders.base import Encoder
from chili_meta.encoders.build import restore_encoder, weights_under
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError
from chili_meta.heads.base import describe_head
from chili_meta.heads.build import restore_head
from chili_meta.model.calibration import Calibration
from chili_meta.model.format_1 import from_format_1
from chili_meta.model.format_2 import migrate_format_2
from chili_meta.model.model import Basis, Model
from chili_meta.model.support import COLUMNS, Support, TrainingRecord
from chili_meta.output.files import remaking, require_known_format, write_bytes
from chili_meta.output.kinds import A_MODEL, require_kind
from chili_meta.output.overwrite import replace_file

FORMAT_VERSION = 3
DESCRIPTION, CHECKSUM = "chili_meta", "blake3"
PREPROCESSING = "Upright by EXIF, RGB, resized to image_size x image_size (bilinear, antialiased), scaled to 0 to 1."

Description = dict[str, Any]


def describe(model: Model) -> Description:
    """All but its photos."""
    return {
        "format_version": FORMAT_VERSION,
        "classes": model.classes,
        "image_size": model.image_size,
        "preprocessing": PREPROCESSING,
        "encoder": asdict(model.encoder.spec),
        "head": describe_head(model.head),
        "calibration": asdict(model.calibration),
        "synthetic": model.synthetic,
    }


def checksum(description: str, tensors: dict[str, Tensor]) -> str:
    digest = blake3(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def to_json_columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    """Return the table's columns, with None for NaN, which JSON cannot hold."""
    return table.astype(object).where(table.notna(), None).to_dict("list")


def from_json_columns(columns: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(columns)
    return table.astype({"taken": float}) if "taken" in table else table


def model_bytes(model: Model) -> bytes:
    record = model.basis.record
    description = describe(model) | {
        "fallback": asdict(model.basis.fallback),
        "trained_on": {"digests": sorted(record.digests), "plants": sorted(record.plants)},
        "support": to_json_columns(model.support.table),
        "left_out": to_json_columns(model.left_out),
    }
    tensors = model.state_dict() | {f"support.{name}": tensor for name, tensor in model.support.tensors.items()}
    for digest, landmarks in model.support.landmarks.items():
        tensors[f"landmarks.{digest}"] = torch.frombuffer(bytearray(landmarks), dtype=torch.uint8)
    tensors["trained_on"] = torch.from_numpy(record.hashes)
    # Copies, since safetensors refuses tensors that share memory, as those of a layer that is used twice do.
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    text = json.dumps(description)
    return safetensors.torch.save(tensors, {DESCRIPTION: text, CHECKSUM: checksum(text, tensors)})


def write_model(model: Model, path: Path) -> None:
    """Write a model that can be computed again from other files, without a backup of the existing one."""
    write_bytes(path, model_bytes(model))


def save_model(model: Model, path: str | Path) -> Path | None:
    """Write MODEL. It replaces an earlier model, and no other kind of file.

    If `model` does not supersede the earlier model, that one is backed up first, and the backup's path is returned.
    """
    return replace_file(Path(path).expanduser(), model_bytes(model), A_MODEL, lambda old: not supersedes(model, old))


def supersedes(model: Model, path: Path) -> bool:
    """Return whether `model` has the encoder and every label of the model file at `path`, so that it loses nothing."""
    if (content := read_model_file(path)) is None:
        return False
    description, tensors = content
    photos = description.get("support", {})
    labels = {(digest, label) for digest, label in zip(photos.get("digest", []), photos.get("label", []), strict=True)}
    labels = {(digest, label) for digest, label in labels if label}
    if not labels:  # A model of format 1 is the only record of its head.
        return False
    encoder_digest = compute_weights_digest(weights_under("encoder.", tensors))
    return encoder_digest == compute_encoder_digest(model.encoder) and labels <= model.support.labels_by_digest.items()


def compute_weights_digest(weights: dict[str, Tensor]) -> str:
    return checksum("", {name: tensor.cpu() for name, tensor in weights.items()})


def compute_encoder_digest(encoder: Encoder) -> str:
    return compute_weights_digest(encoder.state_dict())


def read_model_file(path: Path) -> tuple[Description, dict[str, Tensor]] | None:
    """None if it is missing, damaged or of another kind."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata(), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        found = json.loads(metadata[DESCRIPTION])
        require_known_format(path, found["format_version"], FORMAT_VERSION)
        return (found, tensors) if metadata[CHECKSUM] == checksum(metadata[DESCRIPTION], tensors) else None
    except (FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return None


def restore_support(columns: dict[str, Any], tensors: dict[str, Tensor]) -> Support:
    if not columns.get("digest"):
        return Support.empty()
    table = from_json_columns(columns)[list(COLUMNS)]
    support_tensors = {name: tensor.clone() for name, tensor in weights_under("support.", tensors).items()}
    landmarks = {digest: tensor.numpy().tobytes() for digest, tensor in weights_under("landmarks.", tensors).items()}
    return Support(table, **support_tensors, landmarks=landmarks)


def load_model(path: str | Path) -> Model:
    """Read MODEL, on the CPU. Nothing is unpickled or downloaded."""
    if not (path := Path(path).expanduser()).is_file():
        remedy = remaking(path) or "`chili-meta enroll` makes one, and each meta run leaves one."
        raise UserError(f"There is no model {path}. {remedy}")
    require_kind(path, A_MODEL)
    if (content := read_model_file(path)) is None:
        raise UserError(f"{path} is damaged. {remaking(path) or 'Copy it again, or enroll its photos again.'}")
    found, tensors = content
    if found["format_version"] == 1:
        found, tensors = from_format_1(found, tensors)
    if found["format_version"] == 2:
        found = migrate_format_2(found)

    encoder = restore_encoder(EncoderSpec(**found["encoder"]), weights_under("encoder.", tensors))
    head = restore_head(found["head"], weights_under("head.", tensors))
    digests, plants = (frozenset(found["trained_on"][name]) for name in ("digests", "plants"))
    record = TrainingRecord(digests, plants, tensors["trained_on"].numpy().copy())
    basis = Basis(encoder, head, Calibration(**found["fallback"]), record, found["synthetic"])
    support = restore_support(found["support"], tensors)
    calibration, left_out = Calibration(**found["calibration"]), from_json_columns(found["left_out"])
    return Model(basis, support, found["classes"], calibration, tensors["reference"].clone(), left_out)
