"""The settings that each recipe resolves to, and those that `meta` inherits."""

import sys

import pytest
import torch
import yaml
from helpers import run

from chili_meta.cli import main
from chili_meta.learners.protonet import ProtoNet
from chili_meta.runs import checkpoint

NOVEL = "--data.novel_classes=[a, b]"
DAMPING_SETTINGS = ("eps", "averaged_steps", "temperature")


@pytest.fixture
def resolve_config(tmp_path, capsys):
    def resolve(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["meta", f"--out={tmp_path}", *args, "--print_config"])
        return yaml.safe_load(capsys.readouterr().out)

    return resolve


def get_damping(settings):
    return tuple(settings[name] for name in DAMPING_SETTINGS)


@pytest.mark.parametrize(
    "learner_option", ["--method=protonet", "--method=subclassed.Mine", "--model=ProtoNet"], ids=str
)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--recipe=paper"], (1e-3, 300, 16)),
        (["--recipe=quick"], (1e-3, 300, 16)),
        (["--recipe=best"], (1e-8, 1, 1)),
        (["--recipe=paper", NOVEL], (1e-8, 1, 1)),
        (["--recipe=quick", NOVEL], (1e-3, 300, 1)),
        (["--recipe=best", NOVEL], (1e-8, 1, 1)),
    ],
)
def test_recipe_settings_apply_however_the_learner_is_named(
    options, expected, learner_option, resolve_config, tmp_path, monkeypatch
):
    source = "from chili_meta.learners.protonet import ProtoNet\nclass Mine(ProtoNet): pass"
    (tmp_path / "subclassed.py").write_text(source)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert get_damping(resolve_config(learner_option, *options)["model"]["init_args"]) == expected


def test_whole_config_of_release_0_2_1_keeps_its_meaning(resolve_config, tmp_path):
    config = resolve_config("--method=protonet", "--recipe=paper")
    config.pop("allow_epoch_0")
    for name in DAMPING_SETTINGS:
        del config["model"]["init_args"][name]
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    resolved = resolve_config(f"--config={path}")
    assert (get_damping(resolved["model"]["init_args"]), resolved["allow_epoch_0"]) == ((1e-8, 1, 1), False)
    assert resolve_config(f"--config={path}", "--model.temperature=4")["model"]["init_args"]["temperature"] == 4


def test_checkpoint_of_format_2_keeps_its_meaning(leaves, tmp_path):
    saved = torch.load(run("meta", leaves, tmp_path, "--method=protonet") / "model.ckpt", weights_only=True)
    for name in DAMPING_SETTINGS:
        del saved["hyper_parameters"][name], saved["config"]["model"]["init_args"][name]
    torch.save(saved | {"format_version": 2, "calibration": None}, path := tmp_path / "old.ckpt")
    migrated = checkpoint.read(path)
    assert get_damping(migrated["config"]["model"]["init_args"]) == (1e-8, 1, 1)
    for learner in (ProtoNet.load_from_checkpoint(path), checkpoint.meta_learner(migrated)):
        assert get_damping(vars(learner)) == get_damping(learner.hparams) == (1e-8, 1, 1)
        assert learner.classifier.head.temperature == 1
    assert ProtoNet.load_from_checkpoint(path, temperature=4).classifier.head.temperature == 4


def test_meta_prints_exactly_the_inherited_settings_that_it_uses(leaves, tmp_path, capsys):
    pretraining_options = ["--seed_everything=7", "--data.jitter=0", "--data.flip=0.1", "--data.split_seed=3"]
    run("pretrain", leaves, tmp_path, *pretraining_options, "--trainer.max_epochs=1")
    episode_options = ["--data.shot=2", "--data.queries=2", "--data.val_episodes=1", "--data.test_episodes=1"]
    main(["meta", f"--out={tmp_path}", "--trainer.max_epochs=0", "--data.flip=0.2", *episode_options])
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Inherited"))
    assert {option.strip() for option in line.split(" --")[1:]} == {
        *("recipe paper", "seed_everything 7", "model.backbone tiny"),
        *("data.jitter 0.0", "data.split_seed 3", "data.image_size 64", "data.batch_size 16"),
        *("pretrain.model.lr 0.003", "pretrain.model.imagenet false", "pretrain.trainer.max_epochs 1"),
    }
