"""`chili-meta test`."""

from pathlib import Path
from typing import Any

from chili_meta.errors import UserError
from chili_meta.runs import checkpoint
from chili_meta.runs.episodic import EpisodicRun, with_episodes
from chili_meta.runs.layers import CONFIGS, DATA_IDENTITY, PREDICTIONS, RESULTS, read_choices
from chili_meta.runs.options import inline
from chili_meta.runs.settings import Settings


def test(args: list[str]) -> None:
    if {"-h", "--help"} & {*args}:
        Settings("test", args)
    if (path := read_choices(args).ckpt_path) is None:
        raise UserError("Name the model to test: --ckpt_path RUN/model.ckpt, where RUN is a finished meta run.")
    TestRun(Path(path).expanduser().resolve(), args).complete()


class TestRun(EpisodicRun):
    """The checkpoint's own seed, model and data settings lie under `args`."""

    needed = (RESULTS, PREDICTIONS)

    def __init__(self, path: Path, args: list[str]) -> None:
        self.saved = checkpoint.load(path, "meta")
        config = {name: self.saved["config"][name] for name in ("seed_everything", "recipe", "method", "model", "data")}
        config["data"] |= {"support_from": "auto", "more_roots": None}
        config["data_class"] = self.saved["config"].get("data_class")
        settings = Settings("test", [f"--config={CONFIGS / 'trainer.yaml'}", inline(config), *args])
        if self.has_its_own_split(settings):
            settings.datamodule.keep_split(*(self.saved["seen"][part]["digest"] for part in ("train", "val")))
        with_episodes(settings, args, [])
        settings.config.ckpt_path = str(path)
        if settings.config.model.class_path != config["model"]["class_path"]:
            raise UserError(f"{path} holds a {config['method']} model, and cannot be tested as another method.")
        super().__init__(settings, checkpoint.weights_digest(self.saved))
        checkpoint.require_match(self.saved, path, self.learner, self.data.collection)

    def has_its_own_split(self, settings: Settings) -> bool:
        """Whether the photos, and the settings that split them, are those that the checkpoint was made with."""
        made_with, photos = self.saved["config"]["data"], settings.datamodule.own_photos.table
        same_settings = all(
            settings.config.data[name] == made_with.get(name) for name in DATA_IDENTITY if name != "root"
        )
        # With a test_root, the checkpoint does not know the test part of its own folder.
        compared = photos[photos.split != "test"] if made_with.get("test_root") else photos
        return same_settings and bool(compared.digest.isin(self.saved["photos"]).all())

    def work(self) -> dict[str, Any]:
        checkpoint.restore(self.learner, self.saved)
        self.best.best = self.saved.get("validation") or {}
        return self.test(checkpoint.pretrained_classifier(self.saved, "control"))
