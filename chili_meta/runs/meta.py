"""`chili-meta meta`: find or make the pretraining, meta-train, and test."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import seed_everything

from chili_meta.data.seen import Seen, seen_in
from chili_meta.errors import UserError
from chili_meta.learners.episodic import MetaLearner
from chili_meta.learners.formats import Checkpoint
from chili_meta.model.calibration import Calibration
from chili_meta.model.saved import write_model
from chili_meta.model.support import TrainingRecord
from chili_meta.runs import checkpoint
from chili_meta.runs.episodic import EpisodicRun, parse_meta_settings
from chili_meta.runs.layers import (
    CHECKPOINT_FILE,
    MODEL_FILE,
    PREDICTIONS,
    RESULTS,
    last_pretraining,
    layered,
    remember_model,
    remember_pretraining,
)
from chili_meta.runs.own_model import enroll_own_classes
from chili_meta.runs.pretrain import PretrainingRun
from chili_meta.runs.settings import Settings


def meta(args: list[str]) -> None:
    run = MetaRun(parse_meta_settings(layered("meta", args, after_pretraining=True)))
    out = run.folder.parent
    if run.pretraining:
        last = last_pretraining(out)
        if last is None or last["data"]["root"] != run.data.root:
            remember_pretraining(run.pretraining.config, {})
        if run.settings.force or not (run.finished or run.trained):
            find_or_make(run.pretraining)
    run.complete()
    remember_model(run.folder / MODEL_FILE, out)


class MetaRun(EpisodicRun):
    learner: MetaLearner

    def __init__(self, settings: Settings, figures: bool = True, weights: bool = True) -> None:
        """Its pretraining must be finished before it is completed. Without `weights` it leaves only results."""
        self.needed = (RESULTS, PREDICTIONS, CHECKPOINT_FILE, MODEL_FILE) if weights else (RESULTS, PREDICTIONS)
        self.pretraining = None if settings.config.pretrained else own_pretraining(settings)
        if self.pretraining:
            self.start = self.pretraining.folder / CHECKPOINT_FILE
            super().__init__(settings, self.pretraining.key, figures)
        else:
            self.start = Path(settings.config.pretrained).expanduser().resolve()
            settings.config.pretrained = str(self.start)
            super().__init__(settings, checkpoint.weights_digest(checked_start(self.start, settings)), figures)

    def work(self) -> dict[str, Any]:
        if self.trained:
            return self.mend()
        start = checked_start(self.start, self.settings)
        pretrained = checkpoint.pretrained_classifier(start)
        self.learner.start_from(pretrained)
        seed_everything(self.data.seed)  # The same whether or not this process pretrained.
        self.fit()
        training = {"train_episodes_per_s": self.throughput.rate("train"), "pretraining_key": start["key"]}
        if CHECKPOINT_FILE in self.needed:
            self.keep_weights(start)
        return self.test(pretrained) | training

    def mend(self) -> dict[str, Any]:
        """Everything else again from the run's own weights."""
        saved = self.restore()
        self.write_own_model(saved["seen"])
        training = {"train_episodes_per_s": None, "pretraining_key": self.pretraining and self.pretraining.key}
        return self.test(checkpoint.pretrained_classifier(saved, "control")) | training

    def write_own_model(self, seen: Seen) -> Calibration:
        """Returns the calibration that the checkpoint offers to small supports."""
        self.learner.trainer, self.trainer.datamodule = self.trainer, self.data  # type: ignore[attr-defined]
        self.learner.to(self.trainer.strategy.root_device).eval()
        model, fallback = enroll_own_classes(self.learner, TrainingRecord.of(self.learner.encoder, seen["train"]))
        write_model(model, self.folder / MODEL_FILE)
        self.learner.cpu().teardown("fit")
        return fallback

    def keep_weights(self, start: Checkpoint) -> None:
        collection = self.data.collection
        seen = seen_in(collection, self.continued.get("seen") or start["seen"])
        self.save_checkpoint(
            calibration=asdict(self.write_own_model(seen)),
            seen=seen,
            photos=list(collection.digests),
            control=start["state_dict"],
        )


def checked_start(path: Path, settings: Settings) -> Checkpoint:
    start = checkpoint.load(path, "pretrain")
    checkpoint.require_match(start, path, settings.model, settings.datamodule.collection)
    return start


def own_pretraining(settings: Settings) -> PretrainingRun:
    given = settings.config.pretrain
    if "backbone" in given.model:
        raise UserError("The pretraining's backbone is the meta run's. Give BACKBONE (--model.backbone) instead.")
    run = PretrainingRun.for_meta(settings.resolved())
    # Written out, so that config.yaml repeats the run even if the recipe changes.
    for section, always in [("model", ["lr", "imagenet"]), ("trainer", ["max_epochs"])]:
        given[section] = {
            name: value for name, value in run.config[section].items() if name in [*always, *given[section]]
        }
    return run


def find_or_make(pretraining: PretrainingRun) -> None:
    if pretraining.finished:
        print(f"Starting from {pretraining.folder / CHECKPOINT_FILE}", flush=True)
    else:
        print("No finished pretraining has these settings and this code, so it runs first.", flush=True)
        pretraining.complete()
