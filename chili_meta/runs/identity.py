"""A run's key and name, from its resolved configuration and the code, so that a study plans without building runs."""

import hashlib
import inspect
import json
import pkgutil
import re
from collections.abc import Iterator, Sequence
from typing import Any

from chili_meta.runs.source_digest import compute_source_digest

Config = dict[str, Any]

# Where a run happens and what it shows do not make it another run. Folders count through their photos' digest.
NOT_IN_KEY = {
    *("out", "recipe", "method", "pretrain", "pretrained", "ckpt_path", "cuda_graphs", "force"),
    *("data.root", "data.test_root", "data.more_roots", "data.skip_bad", "data.reused_ids"),
    *("trainer.accelerator", "trainer.devices", "trainer.default_root_dir", "trainer.logger", "trainer.profiler"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.log_every_n_steps"),
}
NOT_IN_PRETRAINING_KEY = {
    f"data.{name}"
    for name in ("way", "shot", "queries", "train_episodes", "val_episodes", "test_episodes", "support_from")
}
IMPORT_PATH_SETTINGS = ("class_path", "data.transform", "data_class", "pretraining_class")
SECTION_CLASSES = {
    "model": "chili_meta.learners.pretraining.Pretraining",
    "data": "chili_meta.data.datamodule.LeafDataModule",
    "trainer": "lightning.Trainer",
}


def is_in_key(command: str, name: str) -> bool:
    if command == "pretrain" and name in NOT_IN_PRETRAINING_KEY:
        return False
    return NOT_IN_KEY.isdisjoint([name, name.partition(".")[0]])


def run_key(command: str, config: Config, digests: Sequence[str], devices: int) -> str:
    """Return a digest of the resolved settings, of the code that runs them, and of `digests`.

    `digests` are those of the data and of any weights that the run starts from.
    """
    settings = get_key_settings(command, config)
    if devices > 1:  # A step then averages that many batches.
        settings["devices"] = devices
    source_digest = compute_source_digest([f"chili_meta.runs.{command}", *get_module_names(settings)])
    described = json.dumps([command, settings, [*digests, source_digest]], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:10]


def get_key_settings(command: str, config: Config) -> Config:
    """Return each setting that has a value and decides the results, by option name."""
    settings = {name: value for name, value in config.items() if name not in SECTION_CLASSES}
    settings |= flatten_config({section: config[section] for section in SECTION_CLASSES})
    return {
        # The parser leaves a default of 1 as an int, but reads an explicit 1 as 1.0.
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in settings.items()
        if value is not None and is_in_key(command, name)
    }


def get_changed_settings(config: Config, section: str) -> Config:
    """Return the settings of a pretraining's `section` that differ from the defaults of its class."""
    defaults = defaults_of(SECTION_CLASSES[section])
    return {name: value for name, value in config[section].items() if value != defaults.get(name)}


def defaults_of(class_path: str) -> Config:
    """Of the class's own options, and of those that it passes on to its bases."""
    defaults: Config = {}
    for kind in pkgutil.resolve_name(class_path).__mro__:
        parameters = inspect.signature(kind.__init__).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty} | defaults
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return defaults


def get_module_names(settings: Config) -> set[str]:
    """Return the modules that define the classes and functions that `settings` name."""
    modules = (inspect.getmodule(pkgutil.resolve_name(path)) for path in class_paths(settings))
    return {module.__name__ for module in modules if module}


def class_paths(settings: Any) -> Iterator[str]:
    if isinstance(settings, list):
        for each in settings:
            yield from class_paths(each)
    if isinstance(settings, dict):
        for name, value in settings.items():
            if isinstance(value, str) and name.endswith(IMPORT_PATH_SETTINGS):
                yield value
            yield from class_paths(value)


def run_name(command: str, config: Config, synthetic: bool, key: str) -> str:
    if command == "pretrain":
        parts = ["pretrain", config["model"]["backbone"]]
    else:
        method = config["model"]["class_path"].rpartition(".")[2].lower()
        parts = [method, f"{config['data']['shot']}shot", config["model"]["init_args"]["backbone"]]
    prefixes = [name for name, applies in [("synthetic", synthetic), ("test", command == "test")] if applies]
    return re.sub(r"[^\w.-]", "_", "-".join([*prefixes, *parts, f"seed{config['seed_everything']}", key]))


def flatten_config(config: Config) -> Config:
    """Return the values of `config` by option name, such as `model.lr` and `pretrain.trainer.max_epochs`."""
    return {name.replace(".init_args.", "."): value for name, value in dotted(dotted(config)).items()}


def dotted(config: Config) -> Config:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: Config = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": inner_value for inner, inner_value in value.items()}
        else:
            flat[name] = value
    return flat
