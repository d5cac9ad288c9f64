"""A grid as jobs, each with the key and folder that the same single run would have."""

import copy
import itertools
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.names import PARTS
from chili_meta.encoders.build import encoder_class
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError
from chili_meta.learners.episodic import MetaLearner
from chili_meta.output.files import read_json, write_json
from chili_meta.output.overwrite import back_up
from chili_meta.runs.episodic import parse_meta_settings
from chili_meta.runs.identity import Config, defaults_of, run_key, run_name
from chili_meta.runs.intact import is_finished
from chili_meta.runs.layers import CHECKPOINT_FILE, MODEL_FILE, PREDICTIONS, RESULTS, layered, method_class
from chili_meta.runs.meta import own_pretraining
from chili_meta.runs.options import format_option_value, inline
from chili_meta.runs.settings import Settings, own_class
from chili_meta.study.grid import Request
from chili_meta.study.results import FORMAT_VERSION, STUDY


@dataclass(frozen=True)
class Job:
    command: str
    config: Config
    folder: Path
    weights: bool = True
    figures: bool = False
    pretraining: "Job | None" = None

    @property
    def finished(self) -> bool:
        if self.command == "pretrain":
            return is_finished(self.folder, [RESULTS, CHECKPOINT_FILE])
        return is_finished(
            self.folder, [RESULTS, PREDICTIONS, *([CHECKPOINT_FILE, MODEL_FILE] if self.weights else [])]
        )


def options_of(method: str) -> set[str]:
    own_class(method_class(method), MetaLearner)
    return set(defaults_of(method_class(method)))


class Plan:
    def __init__(self, request: Request) -> None:
        self.grid = grid = request.grid
        self._resolve(request.args, request.model)
        self.out = Path(self.pretraining["out"])
        self.folds = {fold: self._data(fold) for fold in (range(grid.folds) if grid.folds else [None])}
        # One value for the whole grid, or the shots would differ in more than their number.
        self.support_from = max(data.sampling.support_from for data in self.folds.values())
        self.digests = {fold: self._digests(fold) for fold in self.folds}
        self.synthetic = self.data.collection.synthetic
        places = itertools.product(grid.seeds, self.folds, grid.models, reversed(grid.shots))
        self.cells = {
            (*model, shot, seed, fold): self._cell(*model, shot, seed, fold) for seed, fold, model, shot in places
        }

    def _resolve(self, args: list[str], model: dict[str, Any]) -> None:
        """Through LightningCLI, once for each method; the cells differ from these only in plain values."""
        grid, self.methods = self.grid, {}
        first = [f"--model.backbone={grid.backbones[0]}", f"--data.shot={grid.shots[-1]}"]
        first += [f"--data.folds={grid.folds}", "--data.fold=0"] if grid.folds else []
        if unknown := set(model).difference(*map(options_of, grid.methods)):
            raise UserError(f"No method of this study has the option --model.{unknown.pop()}.")
        for method in grid.methods:
            accepted = {name: value for name, value in model.items() if name in options_of(method)}
            own = [f"--model.{name}={format_option_value(value)}" for name, value in accepted.items()]
            layers = layered("meta", [f"--method={method}", *args, *own, *first])
            settings = parse_meta_settings(layers, verbose=method == grid.methods[0])
            if settings.config.pretrained or settings.config.ckpt_path or settings.force:
                raise UserError(
                    "A study makes each run once, from the start. Drop --pretrained, --ckpt_path and --force."
                )
            self.pretraining = own_pretraining(settings).config
            self.methods[method], self.devices = settings.resolved(), settings.device_count
            self.data = settings.datamodule
        for backbone in grid.backbones:
            encoder_class(EncoderSpec.of(self.pretraining["model"] | {"backbone": backbone}))

    def _data(self, fold: int | None) -> LeafDataModule:
        if not fold:
            return self.data
        asked = {"fold": fold, "support_from": self.data.asked_support}
        data = Settings("meta", [inline(self.methods[self.grid.methods[0]]), inline({"data": asked})]).datamodule
        data.sampling.require(*PARTS)
        return data

    def _digests(self, fold: int | None) -> dict[str, str]:
        data = self.folds[fold]
        return {"meta": data.collection.digest, "pretrain": data.own_photos.digest}

    def _cell(self, method: str, backbone: str, shot: int, seed: int, fold: int | None) -> Job:
        pretrain, meta = copy.deepcopy(self.pretraining), copy.deepcopy(self.methods[method])
        pretrain["model"]["backbone"] = meta["model"]["init_args"]["backbone"] = backbone
        for config in (pretrain, meta):
            config["seed_everything"] = seed
            config["data"] |= {"shot": shot, "support_from": self.support_from} | ({"fold": fold} if fold else {})
        start = run_key("pretrain", pretrain, [self.digests[fold]["pretrain"]], self.devices)
        key = run_key("meta", meta, [self.digests[fold]["meta"], start], self.devices)
        pretraining = Job("pretrain", pretrain, self.out / run_name("pretrain", pretrain, self.synthetic, start))
        grid = self.grid
        shown = (method, shot, seed) == (grid.methods[0], grid.shots[-1], grid.seeds[0]) and not fold
        folder = self.out / run_name("meta", meta, self.synthetic, key)
        return Job("meta", meta, folder, grid.keep_weights, shown or grid.keep_weights, pretraining)

    def pending(self) -> list[Job]:
        """Seed by seed, so that a part-done study already has whole tables. A pretraining precedes its cells."""
        cells = [cell for cell in self.cells.values() if not cell.finished]
        jobs = {job.folder: job for cell in cells for job in (cell.pretraining, cell) if job}
        return [job for job in jobs.values() if not job.finished]

    def describe(self) -> str:
        grid, pending = self.grid, self.pending()
        pretrainings = {cell.pretraining.folder for cell in self.cells.values() if cell.pretraining}
        left = [sum(job.command == command for job in pending) for command in ("meta", "pretrain")]
        lines = [
            f"\nStudy in {self.out}",
            f"  Backbones  {', '.join(grid.backbones)}, under {grid.methods[0]}",
            f"  Methods    {', '.join(grid.methods)}, on {grid.backbones[0]}",
            f"  Shots      {', '.join(map(str, grid.shots))}, all with support_from {self.support_from}",
            f"  Seeds      {', '.join(map(str, grid.seeds))}" + (f", in {grid.folds} folds" if grid.folds else ""),
            f"  Runs       {len(self.cells)} meta runs on {len(pretrainings)} pretrainings",
            f"  To do      {left[0]} meta runs and {left[1]} pretrainings",
        ]
        return "\n".join(lines)

    def save(self) -> None:
        """What `report` needs beside the cells' own files."""
        if (self.out / STUDY).exists() and not read_json(self.out / STUDY, "format_version", "grid"):
            # It may be the user's own, or ours and damaged.
            kept = back_up(self.out / STUDY)
            print(f"{self.out / STUDY} did not describe a study, and is kept as {kept.name}.")
        tested = [data.collection.part("test") for data in self.folds.values()]
        names = ("method", "backbone", "shot", "seed", "fold")
        config = self.methods[self.grid.methods[0]]
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "grid": asdict(self.grid),
            "synthetic": self.synthetic,
            "config": config | {"data": config["data"] | {"support_from": self.support_from}},
            "plants": {path: int(group) for part in tested for path, group in zip(part.path, part.group, strict=True)},
            "cells": [
                dict(zip(names, place, strict=True), folder=job.folder.name) for place, job in self.cells.items()
            ],
        }
        write_json(self.out / STUDY, record)
