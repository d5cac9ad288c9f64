"""Report the settings that `meta` and `study` inherit from the last pretraining in OUT."""

from chili_meta.data.datamodule import DEFAULT_SEED
from chili_meta.runs.identity import SECTION_CLASSES, Config, defaults_of, flatten_config
from chili_meta.runs.layers import Layers, get_recipe_layers
from chili_meta.runs.options import format_option_value


def describe_inherited_settings(layers: Layers, config: Config) -> list[str]:
    """Return the lines that name each inherited value that `config` uses in place of the recipe's."""
    inherited = merge_layers(layers.inherited)
    resolved, defaults = flatten_config(config), get_recipe_defaults(config)
    lines = []
    if "data.root" in inherited:
        root = inherited.pop("data.root")
        lines.append(f"No DATA given: using the photos last used in {config['out']}, {root}.")
    options = [
        f"--{name} {format_option_value(value)}"
        for name, value in inherited.items()
        if value == resolved.get(name) and value != defaults.get(name)
    ]
    if options:
        lines.append(f"Inherited from the last pretraining in {config['out']}: {' '.join(options)}")
    return lines


def get_recipe_defaults(config: Config) -> Config:
    """Return the values that the recipe of `config` and the constructors give, by option name."""
    recipe, has_novel_classes = config["recipe"], bool(config["data"]["novel_classes"])
    constructors = {
        "seed_everything": DEFAULT_SEED,
        "data": defaults_of(config["data_class"] or SECTION_CLASSES["data"]),
        "model": defaults_of(config["model"]["class_path"]),
    }
    pretraining_layers = [{"pretrain": layer} for layer in get_recipe_layers(recipe, "pretrain", has_novel_classes)]
    return merge_layers([constructors, *get_recipe_layers(recipe, "meta", has_novel_classes), *pretraining_layers])


def merge_layers(layers: list[Config]) -> Config:
    """Return the values of `layers` by option name. A later layer overrides an earlier one."""
    return {name: value for layer in layers for name, value in flatten_config(layer).items()}
