"""Which shipped YAML files lie under a command's own options. Nothing slow is imported here."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from chili_meta.data.source import DEMO
from chili_meta.errors import UserError
from chili_meta.learners.legacy_defaults import get_legacy_defaults
from chili_meta.output.files import read_json, write_json
from chili_meta.runs.options import CLASS_PATH, inline, read_yaml, with_own_classes

PACKAGE = Path(__file__).parents[1]
CONFIGS = next(path for path in (PACKAGE / "configs", PACKAGE.parent / "configs") if path.is_dir())  # Wheel, checkout.
RECIPES = sorted(path.parent.name for path in CONFIGS.glob("*/meta.yaml"))
METHODS = sorted(path.stem for path in CONFIGS.glob("method/*.yaml"))
OUT = "runs"
LAST_PRETRAINING, LAST_MODEL = "last_pretraining.json", "last_model.json"
CONFIG, RESULTS, PREDICTIONS, SPLIT = "config.yaml", "results.json", "predictions.csv", "split.csv"
CHECKPOINT_FILE, MODEL_FILE = "model.ckpt", "model.safetensors"
# The settings that say which photos are used and which plants are held out.
DATA_IDENTITY = (
    *("root", "skip_bad", "split_seed", "val_share", "test_share"),
    *("novel_classes", "val_classes", "folds", "fold"),
)
WHOLE_CONFIG = {"seed_everything", "trainer", "model", "data", "out", "recipe", "cuda_graphs", "method", "pretrain"}
CHOSEN = ("recipe", "method", "out", "ckpt_path", "data_class", "pretraining_class")


class Choices(argparse.ArgumentParser):
    """Reads ahead, from options and --config files, the few settings that decide the layers."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        for name in CHOSEN:
            self.add_argument(f"--{name}")
        self.add_argument("--data.root", dest="root")
        self.add_argument("--data.novel_classes", "--data.novel_classes+", dest="novel_classes")
        self.add_argument("--model", "--model.class_path", action=ReadModel)
        self.add_argument("-c", "--config", action=ReadConfig)
        self.add_argument("--data", action=ReadConfig)
        self.set_defaults(out=OUT, states_pretraining=False, model_class=None, stored_model=None)

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


class ReadConfig(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        config = read_yaml(value)
        if self.dest == "data":
            config = {"data": config}
        for section in ("data", "trainer", "pretrain"):
            # The parser would discard the section's earlier layers. It does read a section from a named file.
            if not isinstance(settings := config.get(section, {}), dict) and not is_config_file(settings):
                raise UserError(f"{section} is {settings!r}, but it takes settings, as in {{name: value}}.")
        data = config["data"] if isinstance(config.get("data"), dict) else {}
        found = {name: config.get(name) for name in CHOSEN}
        found |= {name: data.get(name, config.get(f"data.{name}")) for name in ("root", "novel_classes")}
        vars(namespace).update({name: str(value) for name, value in found.items() if value is not None})
        namespace.states_pretraining |= "pretrain" in config
        model = config.get("model", config.get("model.class_path"))
        namespace.model_class = get_model_class(model) or namespace.model_class
        if config.keys() >= WHOLE_CONFIG and isinstance(model, dict):
            namespace.stored_model = model.get("init_args") or {}


class ReadModel(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        is_yaml = value.startswith("{") or Path(value).is_file()
        namespace.model_class = get_model_class(read_yaml(value) if is_yaml else value) or namespace.model_class


def is_config_file(value: Any) -> bool:
    return isinstance(value, str) and value.endswith((".yaml", ".yml", ".json"))


def get_model_class(model: Any) -> str | None:
    """Return the class that a `model` setting names, as its value or as its `class_path`."""
    name = model.get("class_path") if isinstance(model, dict) else model
    is_class_name = isinstance(name, str) and (name.lower() in METHODS or CLASS_PATH.fullmatch(name))
    return name if is_class_name else None


def read_choices(args: list[str], command: str = "meta") -> argparse.Namespace:
    choices = Choices().parse_known_args(with_own_classes(command, args))[0]
    if choices.recipe not in (None, *RECIPES):
        raise UserError(f"There is no recipe '{choices.recipe}'. Choose one of: {', '.join(RECIPES)}.")
    if choices.method is not None:
        method_class(choices.method)
    if choices.root == "":
        raise UserError("--data.root is empty. Name the folder that holds your photos.")
    return choices


def method_class(method: str) -> str:
    """The import path of a shipped method, or of one that is named by its import path."""
    if CLASS_PATH.fullmatch(method):
        return method
    if method not in METHODS:
        raise UserError(
            f"There is no method '{method}'. Choose one of: {', '.join(METHODS)}; or name your MODULE.CLASS."
        )
    return shipped(f"method/{method}")["model"]["class_path"]


def shipped(name: str) -> dict[str, Any]:
    path = CONFIGS / f"{name}.yaml"
    return read_yaml(str(path)) if path.exists() else {}


# A shipped method's name, by the import path of its class.
SHIPPED_CLASSES = {method_class(method): method for method in METHODS}


class Layers(NamedTuple):
    """A command's options behind the shipped and the inherited settings."""

    args: list[str]
    recipe: str
    inherited: list[dict[str, Any]]  # The layers that come from the last pretraining in OUT.


def layered(command: str, args: list[str], after_pretraining: bool = False) -> Layers:
    """Put the layers for `command`, which is pretrain or meta, in front of `args`.

    `after_pretraining` adds the settings of the last `pretrain`, if that was on the same photos and recipe.
    """
    choices = read_choices(args, command)
    recipe = choices.recipe or ("quick" if choices.root in (None, DEMO) else "paper")
    out, inherited = Path(choices.out).expanduser(), []
    last = last_pretraining(out) if command == "meta" else None
    if command == "meta" and choices.root is None and (out / LAST_PRETRAINING).exists():
        if last is None:
            raise UserError(f"{out / LAST_PRETRAINING} is damaged. Give DATA (--data.root) once, and it is made again.")
        recipe = choices.recipe or last["recipe"]
        inherited.append({"data": last["data"]} | ({} if choices.recipe else {"recipe": recipe}))
    if last and after_pretraining and not choices.states_pretraining:
        same_photos = choices.root is None or resolved_root(choices.root) == last["data"]["root"]
        if same_photos and recipe == last["recipe"]:
            inherited.append(last.get("settings", {}))

    novel_classes = choices.novel_classes or any(each.get("data", {}).get("novel_classes") for each in inherited)
    has_novel_classes = novel_classes not in (False, "null", "[]")
    layers = get_recipe_layers(recipe, command, has_novel_classes)
    if command == "meta":
        layers = add_method_layers(layers, choices, recipe, has_novel_classes)
    return Layers([*map(inline, filter(None, [*layers, {"recipe": recipe}, *inherited])), *args], recipe, inherited)


def get_recipe_layers(recipe: str, section: str, has_novel_classes: bool) -> list[dict[str, Any]]:
    """Return the shipped layers for `section`, which is pretrain or meta."""
    common_layers = [shipped("trainer"), shipped(f"{recipe}/data")]
    return common_layers + get_section_layers(recipe, section, has_novel_classes)


def get_section_layers(recipe: str, section: str, has_novel_classes: bool) -> list[dict[str, Any]]:
    """Return the recipe's file for a command or a method, and its changes for novel classes."""
    unseen = shipped(f"{recipe}/unseen") if has_novel_classes else {}
    return [shipped(f"{recipe}/{section}"), unseen.get(section, {})]


def add_method_layers(
    layers: list[dict[str, Any]], choices: argparse.Namespace, recipe: str, has_novel_classes: bool
) -> list[dict[str, Any]]:
    """Return `layers` between the layer that selects the learner and the recipe's settings for that learner."""
    method = choices.model_class or choices.method or shipped(f"{recipe}/meta")["method"]
    method = method.lower() if method.lower() in METHODS else SHIPPED_CLASSES.get(method, method)
    class_layer = shipped(f"method/{method}") or {"model": {"class_path": method}}
    if choices.stored_model is not None:
        # A whole configuration repeats a run, so a setting that it lacks has the value from before that setting.
        layers = [{name: value for name, value in layer.items() if name != "model"} for layer in layers]
        legacy_defaults = get_legacy_defaults(choices.stored_model)
        if "averaged_steps" in legacy_defaults:  # Epoch 0 has competed since the release that added this setting.
            layers.append({"allow_epoch_0": False})
        return [class_layer, *layers, {"model": {"init_args": legacy_defaults}}]
    if base_method := find_shipped_base(method):
        layers = layers + get_section_layers(recipe, base_method, has_novel_classes)
    return [class_layer, *layers]


def find_shipped_base(method: str) -> str | None:
    """Return the shipped method that `method` is or that its class derives from."""
    if method in METHODS:
        return method
    try:
        bases = pkgutil.resolve_name(method).__mro__
    except (ImportError, AttributeError, ValueError):
        return None  # The parser reports the class.
    class_paths = (f"{base.__module__}.{base.__name__}" for base in bases)
    return next((SHIPPED_CLASSES[path] for path in class_paths if path in SHIPPED_CLASSES), None)


def resolved_root(root: str) -> str:
    return root if root == DEMO else str(Path(root).expanduser().resolve())


def last_pretraining(out: Path) -> dict[str, Any] | None:
    return read_json(out / LAST_PRETRAINING, "recipe", "data")


def remember_pretraining(config: dict[str, Any], settings: dict[str, Any]) -> None:
    """`settings` are those with which `meta` finds it."""
    data = {name: config["data"][name] for name in DATA_IDENTITY}
    last = {"format_version": 1, "recipe": config["recipe"], "data": data, "settings": settings}
    write_json(Path(config["out"]) / LAST_PRETRAINING, last)


def remember_model(path: Path, out: Path) -> None:
    path, out = path.resolve(), out.resolve()
    name = path.relative_to(out) if path.is_relative_to(out) else path
    write_json(out / LAST_MODEL, {"format_version": 1, "model": name.as_posix()})


def model_in(path: Path) -> Path:
    """The model that a path means: itself, a run folder's, or for OUT that of the last `meta` or `make enroll`."""
    path = path.expanduser()
    if (path / LAST_MODEL).is_file():
        if (last := read_json(path / LAST_MODEL, "model")) is None:
            raise UserError(f"{path / LAST_MODEL} is damaged. Name the model's own file, or give `meta` again.")
        return path / last["model"]
    return path / MODEL_FILE if path.is_dir() else path
