"""What the benchmarks on new crops share: their photos, their halves, and encoders trained without each crop."""

import argparse
import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from chili_meta.data.cache import cache_folder
from chili_meta.data.collection import Collection, read_collection
from chili_meta.data.episodes import Draw, EpisodeSampler
from chili_meta.data.split import split_by_plant
from chili_meta.encoders.build import BUILT_IN
from chili_meta.encoders.features import FeatureTable, encoded
from chili_meta.encoders.precision import choose_device, fastest_precision
from chili_meta.field.start import built_in_basis
from chili_meta.model.model import Basis
from chili_meta.model.support import Support, TrainingRecord
from chili_meta.process import prepare_process
from chili_meta.runs import weights

QUERIES = 10


def crops_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--train", type=Path, nargs="+", required=True, help="the sets of the built-in weights")
    parser.add_argument("--test", type=Path, nargs="+", required=True, help="each is left out of its own weights")
    parser.add_argument("--half", choices=["design", "report"], default="report", help="of each tested crop's plants")
    parser.add_argument("--painted", type=int, default=weights.PAINTED)
    parser.add_argument("--epochs", type=int, default=weights.EPOCHS)
    return parser


def read(root):
    return read_collection(root, BUILT_IN.image_size, skip_bad=True)


@dataclass
class Crop:
    root: Path
    options: argparse.Namespace

    @cached_property
    def collection(self) -> Collection:
        return read(self.root)

    @cached_property
    def photos(self):
        """One half of its plants."""
        table = self.collection.table
        return table[split_by_plant(table, {"design": 1, "report": 1}, 0) == self.options.half].reset_index(drop=True)

    @cached_property
    def pooling_file(self) -> Path:
        """Trained as the built-in weights are, without this crop. Delete the cache's `left-out` to train it again."""
        options, others = self.options, [root for root in self.options.train if root != self.root]
        recipe = f"{[root.name for root in others]} {options.painted} {options.epochs}"
        path = cache_folder() / "left-out" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
        if not path.exists():
            encoder = weights.trained_encoder([*map(read, others)], options.painted, options.epochs)
            path.parent.mkdir(parents=True, exist_ok=True)
            safetensors.torch.save_file(encoder.projection.state_dict(), path)
        return path

    @cached_property
    def basis(self) -> Basis:
        basis = built_in_basis()
        basis.encoder.projection.load_state_dict(safetensors.torch.load_file(self.pooling_file))
        return Basis(basis.encoder, basis.head, basis.fallback, TrainingRecord())

    def encoded_by(self, encoder):
        with fastest_precision(encoder.to(choose_device()).device):
            found = encoded(FeatureTable(encoder, self.collection.cache), self.photos.digest.to_numpy())
        encoder.cpu()
        return found._make(each.cpu() for each in found)

    @cached_property
    def support(self) -> Support:
        """All of its `photos`, in their order, with their labels."""
        columns = {name: self.photos[name] for name in ("digest", "label")} | {"plant": self.photos.group.astype(str)}
        thumbnails = np.stack([*map(self.collection.cache.thumbnail, self.photos.digest)])
        return Support.of(columns, self.encoded_by(self.basis.encoder), thumbnails)

    def draws(self, shot, count) -> list[Draw]:
        """All classes at once, with no plant on both sides."""
        classes, rng = self.collection.classes, np.random.default_rng(shot)
        sampler = EpisodeSampler(self.photos, classes, len(classes), shot, QUERIES)
        return [sampler.draw(rng) for _ in range(count)]

    def rows(self, rows) -> Support:
        return self.support[np.isin(np.arange(len(self.photos)), rows)]


def crops_of(options):
    prepare_process()
    torch.manual_seed(0)
    return [Crop(root, options) for root in options.test]
