"""What `meta` and `test` share: episodes that are known to be possible, and the test on held-out plants."""

from typing import Any

from chili_meta.callbacks.curves import LearningCurves
from chili_meta.callbacks.figures import ConfusionMatrix, Embeddings, GradCam
from chili_meta.callbacks.results import Results
from chili_meta.data.names import PARTS
from chili_meta.errors import UserError
from chili_meta.heads.classifier import Classifier
from chili_meta.runs.inheritance import describe_inherited_settings
from chili_meta.runs.layers import Layers
from chili_meta.runs.run import Run
from chili_meta.runs.settings import Settings
from chili_meta.runs.summary import SUPPORT, opening_summary


def parse_meta_settings(layers: Layers, verbose: bool = True) -> Settings:
    """Return settings with `support_from` and `method` resolved. `verbose` prints what is inherited, and the data."""
    settings = Settings("meta", layers.args)
    notes = describe_inherited_settings(layers, settings.resolved()) if verbose else None
    return with_episodes(settings, layers.args, notes)


def with_episodes(settings: Settings, args: list[str], notes: list[str] | None) -> Settings:
    command = settings.command
    data, config = settings.datamodule, settings.config
    if notes is not None:
        print(*notes, opening_summary(data), sep="\n", flush=True)
    data.sampling.require(*(PARTS if command == "meta" else ["test"]))
    config.data.support_from = data.sampling.support_from
    if notes is not None:
        print(f"Episodes: {data.way}-way {data.shot}-shot; in testing, {SUPPORT[data.sampling.support_in('test')]}.")

    method = settings.model.method
    asked = config.method.rpartition(".")[2].lower()
    if method != asked and any(arg.split("=")[0] == "--method" for arg in args):
        raise UserError(f"--method is {config.method}, but the configuration's model is {method}. Drop one of them.")
    config.method = method if config.model.class_path.startswith("chili_meta.") else config.model.class_path
    return settings


class EpisodicRun(Run):
    def __init__(self, settings: Settings, weights: str, figures: bool = True) -> None:
        """`weights` identifies those that the run starts from."""
        self.results = Results()
        drawn = [LearningCurves(), ConfusionMatrix(), Embeddings(), GradCam()] if figures else []
        super().__init__(settings, [weights], [self.results, *drawn])

    def test(self, control: Classifier) -> dict[str, Any]:
        self.results.control = control.to(self.trainer.strategy.root_device).eval()
        self.trainer.test(self.learner, self.data, verbose=False)
        shape = {name: getattr(self.data, name) for name in ("way", "shot", "queries")}
        shape |= {"support_from": self.data.sampling.support_in("test"), "unseen": self.data.is_unseen()}
        return shape | self.results.figures | {"test_episodes_per_s": self.throughput.rate("test")}
