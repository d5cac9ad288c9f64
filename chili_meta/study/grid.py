"""What a study is asked to do: its recipe's grid, under the user's YAML and options."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import yaml

from chili_meta.errors import UserError, some
from chili_meta.runs.identity import dotted, flatten_config
from chili_meta.runs.layers import CONFIGS, layered, method_class
from chili_meta.runs.options import inline, read_yaml

MAX_CELLS = 10_000
# Each axis, and the option of a single run that narrows it to one value.
AXES = {"seeds": "seed_everything", "shots": "data.shot", "backbones": "model.backbone", "methods": "method"}
SECTIONS = ("ray", "model")
OWN = {*AXES, "folds", "keep_weights", "dry_run", *SECTIONS}
SWITCH_VALUES = yaml.SafeLoader.bool_values | {"1": True, "0": False}


@dataclass(frozen=True)
class Cluster:
    address: str | None = None
    gpus: float | None = None
    cpus: float = 1


@dataclass(frozen=True)
class Grid:
    """Every backbone under the first method, and every method on the first backbone."""

    seeds: list[int]
    shots: list[int]
    backbones: list[str]
    methods: list[str]
    folds: int | None = None
    keep_weights: bool = False

    @property
    def models(self) -> list[tuple[str, str]]:
        first = [(self.methods[0], backbone) for backbone in self.backbones]
        return first + [(method, self.backbones[0]) for method in self.methods[1:]]


@dataclass(frozen=True)
class Request:
    grid: Grid
    cluster: Cluster
    args: list[str]  # As `meta` takes them.
    model: dict[str, Any]  # Each setting goes to the methods that have it.
    dry_run: bool


def parser() -> argparse.ArgumentParser:
    about = "Run a grid of meta runs, and report on it. Other options, such as --data.root and --out, are meta's."
    parser = argparse.ArgumentParser(
        "chili-meta study", description=about, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("-c", "--config", action="append", help="a YAML of these options and of meta's")
    for axis, single in AXES.items():
        parser.add_argument(f"--{axis}", f"--{single}", nargs="+", help="one or more")
    parser.add_argument("--folds", help="rotate the test plants through this many folds")
    switch: dict[str, Any] = {"nargs": "?", "const": True}
    parser.add_argument("--keep_weights", **switch, help="keep each cell's weights and figures")
    parser.add_argument("--dry_run", **switch, help="stop at the plan")
    parser.add_argument("--ray.address", help="a Ray cluster's address, `auto` for a running one, or `local`")
    parser.add_argument("--ray.gpus", help="the share of a card for each run; by default a whole one, if there is any")
    parser.add_argument("--ray.cpus", help="the cores for each run; by default 1")
    return parser


def read_request(args: list[str]) -> Request:
    reader = parser()
    for name in {arg.partition("=")[0] for arg in args if arg.startswith("--model.")} - {"--model.backbone"}:
        reader.add_argument(name)
    parsed, rest = reader.parse_known_args(args)
    asked: dict[str, Any] = {}
    options, layers = vars(parsed), []
    configs = [read_yaml(source) for source in options.pop("config", [])]
    recipe = layered("meta", [*map(inline, configs), *rest]).recipe
    for config in [read_yaml(str(CONFIGS / recipe / "study.yaml")), *configs]:
        own = {name: config.pop(name) for name in list(config) if name.partition(".")[0] in OWN}
        require_structure(own)
        asked |= flatten_config(own)
        if fixed := set(AXES.values()) & {*dotted(config), *asked}:
            raise UserError(f"A study varies {some(sorted(fixed))}. Give lists instead, under {', '.join(AXES)}.")
        layers.append(inline(config))
    args, asked = [*layers, *rest], asked | flatten_config(options)
    cluster, model = (
        {name.removeprefix(prefix): value for name, value in asked.items() if name.startswith(prefix)}
        for prefix in ("ray.", "model.")
    )
    return Request(
        build_grid(asked), build_cluster(cluster), args, model, parse_switch("dry_run", asked.get("dry_run"))
    )


def require_structure(settings: dict[str, Any]) -> None:
    """Refuse a section that is no mapping, and a mapping for any other setting. Either would be ignored."""
    for name, value in settings.items():
        is_in_section = "." in name and name.partition(".")[0] in SECTIONS
        if name in SECTIONS and not isinstance(value, dict | None):
            raise UserError(f"The study's {name} is {value!r}, but it takes settings, as in {{name: value}}.")
        if name not in SECTIONS and not is_in_section and (isinstance(value, dict) or "." in name):
            raise UserError(f"The study cannot use {value!r} for {name}.")


def parse_switch(name: str, value: Any) -> bool:
    """Return the boolean that `value` spells, also as text. None is false."""
    text = str(value).lower()
    if value is not None and text not in SWITCH_VALUES:
        raise UserError(f"The study cannot use {value!r} for {name}. It takes true or false.")
    return SWITCH_VALUES.get(text, False)


def checked(name: str, value: Any, kind: Callable[[Any], Any]) -> Any:
    try:
        return kind(value)
    except (TypeError, ValueError) as error:
        raise UserError(f"The study cannot use {value!r} for {name}.") from error


def listed(name: str, value: Any, kind: Callable[[Any], Any]) -> list[Any]:
    """From a list, one value, or text such as `1,5` or `[1, 5]`, without repeats."""
    words = " ".join(map(str, value if isinstance(value, list) else [value])).translate(str.maketrans("[],", "   "))
    if not (values := list(dict.fromkeys(checked(name, word, kind) for word in words.split()))):
        raise UserError(f"The study has no {name}. Give at least one.")
    return values


def build_grid(asked: dict[str, Any]) -> Grid:
    seeds, shots = (sorted(listed(axis, asked[axis], int)) for axis in ("seeds", "shots"))
    grid = Grid(seeds, shots, *(listed(axis, asked[axis], str) for axis in ("backbones", "methods")))  # type: ignore[arg-type]
    folds = None if asked.get("folds") is None else checked("folds", str(asked["folds"]), int)
    for method in grid.methods:
        method_class(method)
    if shots[0] < 1 or not 0 <= seeds[0] <= seeds[-1] < 2**32 or (folds is not None and folds < 2):
        raise UserError(f"A study needs shots from 1, seeds from 0 to {2**32 - 1}, and either no folds or at least 2.")
    if (cells := len(seeds) * len(shots) * len(grid.models) * (folds or 1)) > MAX_CELLS:
        raise UserError(f"The grid has {cells:,} cells, over the limit of {MAX_CELLS:,}.")
    return replace(grid, folds=folds, keep_weights=parse_switch("keep_weights", asked.get("keep_weights")))


def build_cluster(asked: dict[str, Any]) -> Cluster:
    kinds = {"address": str, "gpus": float, "cpus": float}
    if unknown := set(asked) - set(kinds):
        raise UserError(f"There is no setting ray.{unknown.pop()}. Choose from: {', '.join(kinds)}.")
    given = {name: checked(f"ray.{name}", value, kinds[name]) for name, value in asked.items() if value is not None}
    cluster = Cluster(**given)
    if given and not cluster.address:
        raise UserError("--ray.gpus and --ray.cpus need --ray.address; `local` starts Ray on this machine.")
    if not (cluster.cpus > 0 and (cluster.gpus or 0) >= 0):
        raise UserError("--ray.cpus must be above 0, and --ray.gpus at least 0.")
    return cluster
