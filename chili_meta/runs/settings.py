"""The LightningCLI that parses and resolves a run's configuration."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from chili_meta.data.datamodule import DEFAULT_SEED, LeafDataModule
from chili_meta.data.source import DEMO
from chili_meta.encoders.precision import choose_accelerator, has_native_bf16
from chili_meta.errors import UserError
from chili_meta.learners.base import Learner
from chili_meta.learners.episodic import MetaLearner
from chili_meta.learners.pretraining import Pretraining
from chili_meta.learners.replay import CudaGraphs
from chili_meta.output.files import require_outside
from chili_meta.runs.hardware import choose_devices
from chili_meta.runs.identity import SECTION_CLASSES, Config, defaults_of, flatten_config
from chili_meta.runs.layers import METHODS, OUT, RECIPES, SHIPPED_CLASSES, read_choices, resolved_root
from chili_meta.runs.options import causes_in, in_plain_words, with_names_as_text, with_own_classes

PRECISIONS = {"32": "32-true", "32-true": "32-true", "bf16": "bf16-mixed", "bf16-mixed": "bf16-mixed"}


class Settings(LightningCLI):
    """Parses one command's options and builds its learner and data. The run builds the trainer, in its folder."""

    model: Learner
    datamodule: LeafDataModule

    def __init__(self, command: str, args: list[str]) -> None:
        self.command = command
        episodic, choices = command != "pretrain", read_choices(args, command)
        try:
            super().__init__(
                MetaLearner if episodic else own_class(choices.pretraining_class, Pretraining),
                own_class(choices.data_class, LeafDataModule),
                subclass_mode_model=episodic,
                args=with_names_as_text(with_own_classes(command, args)),
                run=False,
                seed_everything_default=DEFAULT_SEED,
                save_config_callback=None,
                auto_configure_optimizers=command != "test",
                load_from_checkpoint_support=False,
                parser_kwargs={"prog": f"chili-meta {command}", "description": None, "exit_on_error": False},
            )
        except argparse.ArgumentError as error:
            raise UserError(
                f"{in_plain_words(str(error))}\n`chili-meta {command} --help` lists the options."
            ) from error

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--seed_everything", type=int, default=self.seed_everything_default, help="The run's seed.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str, default=OUT, help="The folder that holds the runs.")
        parser.add_argument("--recipe", choices=RECIPES, help="paper with a folder of photos, quick without; or best.")
        parser.add_argument("--cuda_graphs", type=bool, default=True, help="On CUDA, replay each step as one graph.")
        parser.add_argument(
            "--force", type=bool, nargs="?", const=True, help="Run again, and keep the old run beside it."
        )
        parser.add_argument(
            "--data_class", type=str | None, help="Your own subclass of LeafDataModule, as MODULE.CLASS."
        )
        if self.command == "pretrain":
            parser.add_argument("--pretraining_class", type=str | None, help="Your own subclass of Pretraining.")
        else:
            parser.add_argument("--method", type=str, help=f"{', '.join(METHODS)}, or your own as MODULE.CLASS.")
        if self.command == "meta":
            for section, example in [("model", "lr 3e-4"), ("trainer", "max_epochs 5")]:
                text = f"The pretraining's {section} settings, as in --pretrain.{section}.{example}."
                parser.add_argument(f"--pretrain.{section}", type=dict[str, Any], default={}, help=text)
            for name in ("optimizer", "lr_scheduler", "pretraining_class", "ckpt_path"):
                parser.add_argument(f"--pretrain.{name}", type=dict | str | None, help=f"The pretraining's --{name}.")
            parser.add_argument(
                "--allow_epoch_0",
                type=bool | None,
                help="Keep the starting weights if no epoch validates better. By default this is true, except when a "
                "backbone is tuned for novel classes.",
            )
            parser.add_argument("--pretrained", type=str | None, help="A pretraining's model.ckpt to start from.")
        if self.command == "test":
            parser.add_argument("--ckpt_path", type=str, required=True, help="A meta run's model.ckpt.")
        else:
            parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint of this learner to train on from.")
        classes = "model.classes" if self.command == "pretrain" else "model.init_args.classes"
        parser.link_arguments("data.classes", classes, apply_on="instantiate")
        parser.link_arguments("data.image_size", classes.replace("classes", "image_size"), apply_on="instantiate")
        parser.link_arguments("seed_everything", "data.seed")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        require_values(self.config.as_dict())
        if not 0 <= self.config.seed_everything < 2**32:
            raise UserError(f"SEED (--seed_everything) is {self.config.seed_everything}; it must be 0 to {2**32 - 1}.")

    def before_instantiate_classes(self) -> None:
        config, trainer = self.config, self.config.trainer
        config.out = str(Path(config.out).expanduser().absolute())
        self.force, config.force = bool(config.force), None  # So that config.yaml forces nothing.
        self._resolve_folders()
        if self.command != "test" and (trainer.max_epochs, trainer.max_steps, trainer.max_time) == (None, -1, None):
            raise UserError("--trainer.max_epochs has no value. Give a number of epochs.")
        if trainer.num_nodes != 1 or trainer.strategy not in ("auto", "ddp", "ddp_spawn"):
            raise UserError("A run uses DDP on one machine. Leave --trainer.strategy and --trainer.num_nodes unset.")
        self.accelerator = choose_accelerator(trainer.accelerator)
        self.devices = choose_devices(self.accelerator, trainer.devices)
        precision = trainer.precision or usual_precision(self.accelerator)
        if str(precision) not in PRECISIONS:
            # float16 needs loss scaling, which would not reach an inner gradient.
            raise UserError(f"--trainer.precision is {precision}; it must be 32-true or bf16-mixed.")
        trainer.precision = PRECISIONS[str(precision)]

    def _resolve_folders(self) -> None:
        data = self.config.data
        if self.command == "pretrain":  # So that one pretraining serves them all.
            data.test_root = data.reused_ids = data.more_roots = None
        data.root = resolved_root(data.root)
        data.test_root = data.test_root and resolved_root(data.test_root)
        data.more_roots = data.more_roots and [*map(resolved_root, data.more_roots)]
        for root in {data.root, data.test_root, *(data.more_roots or [])} - {DEMO, None}:
            require_outside(Path(self.config.out), Path(root))

    def instantiate_classes(self) -> None:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except (ValueError, TypeError) as error:
            raise UserError(f"The configuration cannot be built: {causes_in(str(error))}") from error
        self.datamodule, self.model = self.config_init.data, self.config_init.model
        if self.command == "meta" and self.config.allow_epoch_0 is None:
            # A few validation classes say too little about novel ones to discard the tuning of a whole backbone.
            self.config.allow_epoch_0 = self.model.encoder.spec.frozen or not self.datamodule.novel_classes
        self.model.logs_to_logger = False
        self.model.graphs = CudaGraphs(self.model) if self.config.cuda_graphs else None
        self.model.optimization = {name: self.resolved().get(name) for name in ("optimizer", "lr_scheduler")}

    def resolved(self) -> dict[str, Any]:
        """Plain values, which --config reads back."""
        return yaml.safe_load(self.parser.dump(self.config, skip_unset=False))

    @property
    def allows_epoch_0(self) -> bool:
        """Whether a whole validation precedes the first step, so that the starting weights can be the ones kept."""
        return self.command == "meta" and self.config.allow_epoch_0

    @property
    def device_count(self) -> int:
        return len(self.devices) if isinstance(self.devices, list) else self.devices


def require_values(config: Config) -> None:
    """Refuse null for a setting that needs a value, which the parser lets through."""
    # Only the shipped classes are checked, since a user's own option may accept None beside another default.
    model_class = config["model"].get("class_path", "")
    defaults = {
        "data": defaults_of(SECTION_CLASSES["data"]),
        "model": defaults_of(model_class if model_class in SHIPPED_CLASSES else SECTION_CLASSES["model"]),
    }
    required_names = [name for name, default in flatten_config(defaults).items() if default is not None]
    values = flatten_config(config)
    for name in ("out", "recipe", "method", *required_names):
        if name in values and values[name] is None:
            raise UserError(f"--{name} cannot be null. Give it a value, or leave it out.")


def usual_precision(accelerator: str) -> str:
    return "bf16-mixed" if has_native_bf16(accelerator) else "32-true"


def own_class[Base](class_path: str | None, base: type[Base]) -> type[Base]:
    """The user's subclass of `base`, if one is named."""
    if class_path is None:
        return base
    try:
        kind = pkgutil.resolve_name(class_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {class_path}: {error}. Its file belongs in the working folder.") from error
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{class_path} is not a subclass of {base.__name__}.")
    return kind
