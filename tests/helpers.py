"""Photos, tables and commands that several test modules use. Run as a script, it is the CLI with the tiny backbone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from lightning import Callback
from PIL import ExifTags, Image
from torch import nn

from chili_meta.cli import as_process, main
from chili_meta.data.batches import Episode, Photos, queries_of
from chili_meta.data.collection import load_collection
from chili_meta.data.split import part_shares
from chili_meta.encoders import attention
from chili_meta.encoders import build as encoders
from chili_meta.encoders.resnet import VARIANTS, Variant
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.protonet import ProtoNet
from chili_meta.learners.relationnet import RelationNet
from chili_meta.output.files import write_bytes, write_text

SHARES = part_shares(0.16, 0.2)
SMALL = [
    *("--model.backbone=tiny", "--data.image_size=64", "--data.batch_size=16", "--data.shot=2", "--data.queries=2"),
    *("--data.train_episodes=3", "--data.val_episodes=2", "--data.test_episodes=4", "--trainer.max_epochs=2"),
    *("--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"),
]
TINTS = {"=1+1": (200, 40, 40), "status": (40, 200, 40), "<b>辣椒": (40, 40, 200), "007": (200, 200, 40)}
OWN = {
    "pretrain": ["--model.imagenet=false", "--model.lr=3e-3"],
    "meta": ["--pretrain.model.imagenet=false", "--pretrain.model.lr=3e-3", "--pretrain.trainer.max_epochs=2"],
}


METHODS = [FOMAML, ProtoNet, RelationNet]
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
REQUIRES_PYTHON_3_14 = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="onnxruntime and ray have no build for Python 3.15"
)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def build(method, classes="abcd", **settings):
    learner = method(list(classes), "tiny", imagenet=False, **settings)
    for module in learner.modules():
        if isinstance(module, nn.BatchNorm2d):  # timm starts some at zero, which would hide whole branches.
            nn.init.uniform_(module.weight, 0.5, 1.5)
    return learner


class Watch(Callback):
    """Saves what a DDP rank trained on, and the weights that it ends with."""

    def __init__(self, folder: str):
        self.folder, self.batches = Path(folder), []

    def on_train_batch_end(self, trainer, learner, outputs, batch, index):
        self.batches.append(tuple(queries_of(batch).rows.tolist()))

    def on_train_end(self, trainer, learner):
        weights = {name: weight.detach() for name, weight in learner.named_parameters()}
        torch.save({"batches": self.batches, "weights": weights}, self.folder / f"{trainer.global_rank}.pt")


def register_tiny_backbone():
    VARIANTS["tiny"] = Variant(nn.LeakyReLU, 4, "test_resnet")
    encoders.BUILT_IN = EncoderSpec("test_vit+attention", 64, frozen=True, views=2)
    attention.BUILT_IN_WEIGHTS = Path(os.environ["HF_HOME"]) / "pooling"


def publish_tiny_transformer(hub):
    """Random weights, where the published ones and the built-in pooling would be."""
    torch.manual_seed(0)
    folder = Path(hub) / "models--timm--test_vit.r160_in1k"
    write_text(folder / "refs/main", "1")
    write_bytes(
        folder / "snapshots/1/model.safetensors", safetensors.torch.save(timm.create_model("test_vit").state_dict())
    )
    # Its heads look evenly and differ in their scales, so that they all see a photo's colour.
    tiny = encoders.build_encoder(encoders.BUILT_IN).requires_grad_(False)
    tiny.load_pretrained()
    tiny.projection.attention.zero_()
    tiny.projection.log_scales.normal_(0, 0.1)
    tiny.projection.standardise_like([tiny.features(torch.rand(64, 3, 1, 1).expand(-1, -1, 64, 64))])
    write_bytes(tiny.built_in_weights, safetensors.torch.save(tiny.projection.state_dict()))


def encoder(*settings, **named):
    return encoders.build_encoder(EncoderSpec(*settings, **named))


def arguments(command, root, out, *more):
    data = [f"--data.root={root}"] if root else []
    return [command, *SMALL, *OWN[command], *data, f"--out={out}", *map(str, more)]


def run(command, root, out, *more):
    """Run a small `pretrain` or `meta`, and return the folder that it added, if any."""
    return added_by(arguments(command, root, out, *more), out)


def added_by(args, out):
    before = set(Path(out).glob("*/results.json"))
    main(list(map(str, args)))
    added = set(Path(out).glob("*/results.json")) - before
    return next((path.parent for path in added if results(path.parent)["command"] == args[0]), None)


def refusal(args):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, args)))
    assert str(stop.value.code).startswith("chili-meta: error: ")
    return stop.value.code


def made(folder, *args):
    """The words that make hands to chili-meta."""
    fake = folder / "chili-meta"
    fake.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    fake.chmod(0o755)
    make = [
        "make",
        "-s",
        "-o",
        "README.md",
        "-C",
        Path(__file__).parents[1],
        *args,
        f"BIN={folder}",
        "INSTALLED=README.md",
    ]
    done = subprocess.run(make, capture_output=True, text=True, check=True, env={"PATH": os.environ["PATH"]})
    return done.stdout.splitlines()


def results(folder):
    return json.loads((folder / "results.json").read_text())


def collect(root, skip_bad=False, size=32):
    return load_collection(root, size, SHARES, 0, skip_bad)


def texture(seed, size=(96, 72)):
    """An image that is a copy of no other seed's."""
    coarse = np.random.default_rng(seed).integers(0, 256, (18, 24, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def save(image, path, second=None, **options):
    """`second` is the capture time, counted from noon on one day."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if second is not None:
        options["exif"] = options.get("exif", Image.Exif())
        time = pd.Timestamp("2024-05-01 12:00") + pd.Timedelta(seconds=second)
        options["exif"].get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
    image.save(path, **options)
    return path


def fill(root, paths):
    for seed, path in enumerate(paths):
        save(texture(seed), root / path)
    return root


def tinted(root, counts, first_seed=0, strength=0.7):
    """Up to four classes that differ in colour, under awkward names."""
    seeds = iter(range(first_seed, 10**6))
    for (name, colour), count in zip(TINTS.items(), counts, strict=False):
        for number in range(count):
            save(
                Image.blend(texture(next(seeds)), Image.new("RGB", (96, 72), colour), strength),
                root / name / f"{number}.png",
            )
    return root


def assert_same_model(actual, expected):
    """Assert equal photos, labels, plants, left-out answers, head and calibration."""
    if actual is None or expected is None:
        assert actual is expected
        return
    columns = ["digest", "label", "plant", "trained"]
    assert actual.support.table[columns].to_dict("list") == expected.support.table[columns].to_dict("list")
    columns = ["digest", "predicted"]
    assert actual.left_out[columns].to_dict("list") == expected.left_out[columns].to_dict("list")
    torch.testing.assert_close(actual.head.state_dict(), expected.head.state_dict(), rtol=0, atol=0)
    assert (actual.classes, actual.calibration) == (expected.classes, expected.calibration)


def with_a_hole(content):
    """With a stretch in the middle turned to zeros, as a failing disk leaves it."""
    start, length = len(content) // 2, len(content) // 10
    return content[:start] + bytes(length) + content[start + length :]


def random_episode(classes=(0, 2, 3), shot=2, queries=2, dtype=torch.float32):
    def photos(each, first_row):
        labels = torch.arange(len(classes)).repeat_interleave(each)
        return Photos(torch.rand(len(labels), 3, 64, 64, dtype=dtype), labels, first_row + torch.arange(len(labels)))

    return Episode(torch.tensor(classes), photos(shot, 0), photos(queries, 1000))


if __name__ == "__main__":
    register_tiny_backbone()
    as_process()
