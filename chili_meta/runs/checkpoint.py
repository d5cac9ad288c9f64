"""model.ckpt, and the learners that it holds."""

import hashlib
import importlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from chili_meta.data.collection import Collection
from chili_meta.data.seen import require_unseen
from chili_meta.encoders.build import restore_encoder, weights_under
from chili_meta.encoders.resnet import VARIANTS
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError
from chili_meta.heads.classifier import Classifier
from chili_meta.heads.linear import LinearHead
from chili_meta.learners.base import Learner
from chili_meta.learners.episodic import MetaLearner
from chili_meta.learners.formats import FORMAT_VERSION, Checkpoint, migrate
from chili_meta.output.files import remaking, require_known_format, whole_file
from chili_meta.output.kinds import A_CHECKPOINT, require_kind
from chili_meta.runs.intact import archive_is_intact
from chili_meta.runs.layers import CHECKPOINT_FILE


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own save moves a file in from the temporary folder, which is a copy if that is on another disk."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        save(checkpoint, Path(path))


def save(checkpoint: Checkpoint, path: Path) -> None:
    with whole_file(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # After a failed write, torch fails to end its archive, and reports only that.
            raise error.__context__ or error from None


def save_learner(path: Path, learner: Learner, **extras: Any) -> None:
    """In the form that the learner's `load_from_checkpoint` reads."""
    checkpoint = {
        "pytorch-lightning_version": lightning.__version__,
        "hyper_parameters": dict(learner.hparams),
        "state_dict": learner.state_dict(),
        **extras,
    }
    learner.on_save_checkpoint(checkpoint)
    save(checkpoint, path)


def read(path: Path) -> Checkpoint:
    """Of any learner, from a run or from another Trainer. `path` is the file, or its run's folder."""
    path = path / CHECKPOINT_FILE if path.is_dir() else path
    if not path.is_file():
        remedy = remaking(path) or f"Name the {CHECKPOINT_FILE} of a finished run."
        raise UserError(f"There is no checkpoint {path}. {remedy}")
    require_kind(path, A_CHECKPOINT)
    if not archive_is_intact(path):
        raise UserError(f"{path} is damaged. {remaking(path)}")
    foreign = UserError(f"{path} is a PyTorch file, but not the checkpoint of a chili-meta learner.")
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        version, _ = checkpoint["format_version"], checkpoint["command"]
    except Exception as error:  # Another program's pickle fails in many ways.
        raise foreign from error
    require_known_format(path, version, FORMAT_VERSION)
    migrate(checkpoint)
    return checkpoint


def load(path: Path, command: str) -> Checkpoint:
    """The model.ckpt of a run of `command`."""
    checkpoint = read(path)
    if checkpoint["command"] != command:
        raise UserError(f"{path} comes from `{checkpoint['command']}`; one from `{command}` is needed here.")
    if "config" not in checkpoint:
        raise UserError(f"{path} was saved during training. Name the {CHECKPOINT_FILE} of a finished `{command}` run.")
    return checkpoint


def weights_digest(checkpoint: Checkpoint) -> str:
    digest = hashlib.sha256()
    for tensor in checkpoint["state_dict"].values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def pretrained_classifier(checkpoint: Checkpoint, weights: str = "state_dict") -> Classifier:
    spec = EncoderSpec.of(checkpoint["hyper_parameters"])
    encoder = restore_encoder(spec, weights_under("classifier.backbone.", checkpoint[weights]))
    head = LinearHead(encoder.width).replace(weights_under("classifier.head.", checkpoint[weights]))
    return Classifier(encoder, head).requires_grad_(False)


def meta_learner(checkpoint: Checkpoint) -> MetaLearner:
    module, _, name = checkpoint["config"]["model"]["class_path"].rpartition(".")
    if module not in sys.modules and not module.startswith("chili_meta.learners."):  # A file does not choose imports.
        raise UserError(f"The checkpoint holds a {module}.{name}. Import that module first.")
    method = getattr(importlib.import_module(module), name, None)
    if not (isinstance(method, type) and issubclass(method, MetaLearner)):
        raise UserError(f"The checkpoint holds a {module}.{name}, which is not a meta-learner.")
    learner = method(**{key: value for key, value in checkpoint["hyper_parameters"].items() if key[0] != "_"})
    restore(learner, checkpoint)
    return learner


def restore(learner: Learner, checkpoint: Checkpoint) -> None:
    learner.on_load_checkpoint(checkpoint)
    learner.load_state_dict(checkpoint["state_dict"])


def require_match(checkpoint: Checkpoint, source: Path, learner: Learner, collection: Collection) -> None:
    """Refuse weights that do not fit this learner, or that have seen its held-out plants."""
    settings = checkpoint["hyper_parameters"]
    found = asdict(EncoderSpec.of(settings)) | {"classes": settings["classes"]}
    wanted = asdict(learner.encoder.spec) | {"classes": learner.classes}
    if wanted["backbone"] in VARIANTS:  # Unlike a timm model, it is never built for one size of photo.
        del wanted["image_size"]
    for name, value in wanted.items():
        if found[name] != value:
            remedy = " To test on other photos, name them as --data.test_root." if name == "classes" else ""
            raise UserError(
                f"{source} was trained with {name} {found[name]}, but this run has {value}. "
                f"Use one that matches.{remedy}"
            )
    require_unseen(checkpoint, source, collection)
