"""`chili-meta pretrain`."""

from typing import Any

from chili_meta.callbacks.curves import LearningCurves
from chili_meta.data.seen import seen_in
from chili_meta.runs.identity import Config, dotted, get_changed_settings, is_in_key
from chili_meta.runs.layers import layered, remember_pretraining
from chili_meta.runs.options import format_option_value, inline
from chili_meta.runs.run import Run
from chili_meta.runs.settings import Settings, usual_precision
from chili_meta.runs.summary import opening_summary

# What a meta run and its pretraining have in common.
SHARED = ("seed_everything", "out", "recipe", "cuda_graphs", "data", "data_class")
SHARED_MODEL = ("backbone", "frozen", "views")
SHARED_TRAINER = ("accelerator", "devices", "precision", "deterministic", "enable_progress_bar")


def pretrain(args: list[str]) -> None:
    run = PretrainingRun(args)
    print(opening_summary(run.data), flush=True)
    # Before training, so that even after a killed pretraining `meta` does not fall back to drawn leaves.
    remember_pretraining(run.config, run.settings_for_meta())
    run.complete()


class PretrainingRun(Run):
    def __init__(self, args: list[str]) -> None:
        super().__init__(Settings("pretrain", layered("pretrain", args).args), callbacks=[LearningCurves()])

    @classmethod
    def for_meta(cls, config: Config) -> "PretrainingRun":
        """On a meta run's data, backbone and seed, with its --pretrain settings."""
        shared, model = {name: config[name] for name in SHARED}, config["model"]["init_args"]
        shared["model"] = {name: model.get(name) for name in SHARED_MODEL} | {"imagenet": model.get("imagenet", True)}
        shared["trainer"] = {name: config["trainer"][name] for name in SHARED_TRAINER}
        given = {name: value for name, value in config["pretrain"].items() if value}
        whole = {name: given.pop(name) for name in list(given) if name not in ("model", "trainer")}
        overrides = [f"--{name}={format_option_value(value)}" for name, value in dotted(given).items()]
        return cls([inline(shared | whole), *overrides])

    def settings_for_meta(self) -> Config:
        """The settings with which `meta` finds this pretraining: the inverse of `for_meta`."""
        config = self.config
        data = {name: value for name, value in config["data"].items() if is_in_key("pretrain", f"data.{name}")}
        model = {name: config["model"][name] for name in SHARED_MODEL}
        own: Config = {"model": {}, "trainer": {}}
        for section in own:
            for name, value in get_changed_settings(config, section).items():
                if name not in SHARED_MODEL and is_in_key("pretrain", f"{section}.{name}"):
                    own[section][name] = value
        if config["trainer"]["precision"] == usual_precision(self.settings.accelerator):
            del own["trainer"]["precision"]
        if self.settings.device_count > 1:
            own["trainer"]["devices"] = config["trainer"]["devices"]
        own |= {name: config.get(name) for name in ("optimizer", "lr_scheduler", "pretraining_class", "ckpt_path")}
        shared = {name: config[name] for name in ("seed_everything", "data_class")}
        return shared | {"data": data, "model": {"init_args": model}, "pretrain": own}

    def work(self) -> dict[str, Any]:
        if self.trained:
            self.restore()
        else:
            self.fit()
            self.save_checkpoint(seen=seen_in(self.data.collection, self.continued.get("seen")))
        return {"train_steps_per_s": self.throughput.rate("train")}
