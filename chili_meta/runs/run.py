"""A run's folder and life cycle, whichever command it is."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback

from chili_meta.analysis.probes import find_shortcut
from chili_meta.callbacks.checkpoints import RESUME, KeepBest
from chili_meta.callbacks.curves import EvaluationCurves, TrainingCurves
from chili_meta.callbacks.progress import Throughput
from chili_meta.encoders.precision import describe_device
from chili_meta.errors import UserError, some
from chili_meta.learners.formats import Checkpoint
from chili_meta.output.files import mark_as_output, remove_partial_files, sole_writer, write_json, write_text
from chili_meta.output.overwrite import back_up
from chili_meta.output.tables import write_csv
from chili_meta.runs import checkpoint, hardware
from chili_meta.runs.identity import run_key, run_name
from chili_meta.runs.intact import FORMAT_VERSION, UNFINISHED, is_finished, is_intact, read_results
from chili_meta.runs.layers import CHECKPOINT_FILE, CONFIG, RESULTS, SPLIT
from chili_meta.runs.settings import Settings
from chili_meta.runs.summary import closing_summary, log_summary
from chili_meta.runs.trainers import build_trainer, fit_in_parallel

LIBRARIES = ("chili-meta", "torch", "torchvision", "lightning", "timm", "learn2learn")


class Run:
    """The folder that `settings` and the digests of its `inputs` name, finished once all `needed` files are whole."""

    needed: tuple[str, ...] = (RESULTS, CHECKPOINT_FILE)

    def __init__(self, settings: Settings, inputs: Sequence[str] = (), callbacks: Sequence[Callback] = ()) -> None:
        self.settings = settings
        self.learner, self.data = settings.model, settings.datamodule
        command, collection = settings.command, self.data.collection
        self.continued = self._checkpoint_to_continue()
        self.config = settings.resolved()
        if self.continued:
            inputs = [*inputs, checkpoint.weights_digest(self.continued)]
        self.key = run_key(command, self.config, [collection.digest, *inputs], settings.device_count)
        self.folder = Path(self.config["out"]) / run_name(command, self.config, collection.synthetic, self.key)
        self.best, self.throughput = KeepBest(settings.allows_epoch_0), Throughput()
        self.callbacks = [TrainingCurves(), self.throughput, EvaluationCurves(), self.best]
        self.trainer = build_trainer(settings, self.folder, [*self.callbacks, *callbacks])

    def _checkpoint_to_continue(self) -> Checkpoint:
        """That of --ckpt_path; empty if there is none."""
        config = self.settings.config
        if self.settings.command == "test" or not config.ckpt_path:
            return {}
        path = Path(config.ckpt_path).expanduser().resolve()
        config.ckpt_path, saved = str(path), checkpoint.read(path)
        checkpoint.require_match(saved, path, self.learner, self.data.collection)
        if saved["state_dict"].keys() != self.learner.state_dict().keys():
            raise UserError(f"{path} holds another kind of learner than {type(self.learner).__name__}.")
        return saved

    def work(self) -> dict[str, Any]:
        """Train or test, and return the figures for results.json."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        return is_finished(self.folder, self.needed)

    @property
    def trained(self) -> bool:
        """Whether its weights are there, so that its other files can be made again without training."""
        return not (self.folder / RESUME).exists() and is_intact(self.folder / CHECKPOINT_FILE)

    def complete(self) -> None:
        """Do the work unless it is done already, then print the summary."""
        if self.settings.force and self.folder.exists():
            self._set_aside()
        if self.finished:
            print("This run is finished already, so its result is reused. --force runs it again.", flush=True)
        else:
            with sole_writer(self.folder), explained_stops():
                if not self.finished:
                    self._begin()
                    self._finish(self.work())
        (self.folder / RESUME).unlink(missing_ok=True)
        results = read_results(self.folder)
        assert results is not None
        print(closing_summary(results, self.folder), flush=True)

    def _set_aside(self) -> None:
        with sole_writer(self.folder):
            pass  # Wait for any other writer. Windows cannot rename a directory while the lock in it is open.
        kept = back_up(self.folder)
        print(f"The earlier run is kept as {kept}.", flush=True)

    def _begin(self) -> None:
        print(describe_device(self.trainer.strategy.root_device), flush=True)
        if damaged := [
            name for name in self.needed if (self.folder / name).exists() and not is_intact(self.folder / name)
        ]:
            print(f"Making again what is damaged in {self.folder}: {some(damaged)}.", flush=True)
        (self.folder / UNFINISHED).touch()
        mark_as_output(self.folder)
        remove_partial_files(self.folder)
        write_text(self.folder / CONFIG, yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
        collection = self.data.collection
        write_csv(self.folder / SPLIT, collection.table[["path", "label", "plant_id", "split", "group"]])
        if len(collection.left_out):
            write_csv(self.folder / "left_out.csv", collection.left_out[["path", "label", "problem"]])

    def fit(self) -> None:
        resume = self.folder / RESUME
        if resume.exists() and not is_intact(resume):
            print(f"{resume} is damaged, so the training starts afresh.", flush=True)
            resume.unlink()
        if resume.exists():
            print(f"Resuming {self.folder.name} from its last saved epoch.", flush=True)
        start = resume if resume.exists() else self._start()
        if self.settings.device_count > 1 and self.trainer.max_epochs != 0:
            workers = build_trainer(self.settings, self.folder, self.callbacks, parallel=True)
            fit_in_parallel(workers, self.settings, start)
            self.trainer.limit_train_batches = 0  # The fit below only takes over the state that the workers saved.
            start = resume
        self.trainer.fit(self.learner, self.data, ckpt_path=start, weights_only=True)
        if self.trainer.max_epochs == 0 and not self.best.best:
            self.trainer.validate(self.learner, self.data, verbose=False)

    def _start(self) -> Path | None:
        """Prepares a training that is not resumed. Returns the checkpoint whose epochs it goes on with, if any."""
        if "optimizer_states" in self.continued:
            return Path(self.config["ckpt_path"])
        if self.continued:
            checkpoint.restore(self.learner, self.continued)
        return None

    def restore(self) -> Checkpoint:
        """In place of `fit`, for a run that is `trained`."""
        saved = checkpoint.load(self.folder, self.settings.command)
        checkpoint.restore(self.learner, saved)
        self.best.best = saved.get("validation") or (read_results(self.folder) or {}).get("validation") or {}
        return saved

    def save_checkpoint(self, **extras: Any) -> None:
        extras |= {
            "key": self.key,
            "config": self.config,
            "validation": self.best.best,
        }
        checkpoint.save_learner(self.folder / CHECKPOINT_FILE, self.learner, **extras)

    def _finish(self, figures: dict[str, Any]) -> None:
        collection = self.data.collection
        results = {
            "format_version": FORMAT_VERSION,
            "command": self.settings.command,
            "method": self.learner.method,
            "backbone": self.learner.encoder.spec.backbone,
            "seed": self.data.seed,
            "synthetic": collection.synthetic,
            "classes": self.data.classes,
            **figures,
            "validation": self.best.best or None,
            "plants_inferred": collection.inferred,
            "photos_left_out": len(collection.left_out),
            "notes": collection.notes,
            "shortcut": find_shortcut(collection),
            "key": self.key,
            "data_digest": collection.digest,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
            "hardware": hardware.describe(self.trainer.strategy.root_device)
            | {"precision": self.trainer.precision, "devices": self.settings.device_count},
        }
        # A run that was only mended has no pace of its own.
        results |= {
            name: value for name, value in (read_results(self.folder) or {}).items() if results.get(name) is None
        }
        log_summary(self.trainer, results, self.folder)
        write_json(self.folder / RESULTS, results)
        (self.folder / UNFINISHED).unlink()


@contextmanager
def explained_stops() -> Iterator[None]:
    try:
        yield
    except SystemExit:  # Lightning's answer to Ctrl-C and to SIGTERM, the second with a status of success.
        raise SystemExit("Stopped. Give the same command again to resume.") from None
    except torch.OutOfMemoryError as error:
        raise UserError("The GPU is out of memory. Lower --data.image_size, --data.shot or --data.way.") from error
