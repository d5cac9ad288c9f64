"""Which run a command means, and how runs are found, repeated and resumed."""

import itertools
import shlex
import shutil
import signal
import subprocess
import sys
import time

import helpers
import pandas as pd
import pytest
import torch
import yaml
from helpers import CUDA, added_by, arguments, refusal, results, run, save, texture
from PIL import Image

from chili_meta.cli import main
from chili_meta.model.saved import read_model_file
from chili_meta.output import files
from chili_meta.runs.layers import CONFIGS, METHODS, RECIPES
from chili_meta.runs.run import Run


def same_result(first, second):
    weights = [torch.load(folder / "model.ckpt", weights_only=True)["state_dict"] for folder in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    return (first / "predictions.csv").read_bytes() == (second / "predictions.csv").read_bytes()


@pytest.fixture(scope="module")
def unbroken(leaves, tmp_path_factory):
    return run("meta", leaves, tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize(("recipe", "method"), [*zip(itertools.cycle(RECIPES), METHODS)])
def test_every_shipped_yaml_runs(recipe, method, leaves, tmp_path):
    layers = ["trainer", "data", "pretrain", "meta", "study", "unseen", *METHODS]
    assert {path.stem for path in CONFIGS.rglob("*.yaml")} == set(layers)
    backbone = f"--model.backbone={'test_vit+attention' if recipe == 'best' else 'tiny'}"
    found = results(run("meta", leaves, tmp_path, f"--recipe={recipe}", f"--method={method}", backbone))
    assert (found["method"], found["test_episodes"]) == (method, 4)


def test_with_data_the_recipe_is_table_1_and_options_win_wherever_they_stand(tmp_path, capsys):
    def printed(*args):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["meta", f"--out={tmp_path}", *args, "--print_config"])
        return yaml.safe_load(capsys.readouterr().out)

    config = printed("--data.root=photos")
    table = {"way": 3, "shot": 10, "queries": 5, "train_episodes": 100, "test_episodes": 50, "image_size": 224}
    assert config["data"].items() >= table.items()
    given = {name: value for name, value in config["model"]["init_args"].items() if value is not None}
    table_1 = {"backbone": "resnet50plus", "lr": 1e-4, "inner_lr": 1e-2}
    assert given == table_1 | {"inner_steps": 1, "imagenet": True, "eps": 1e-3, "averaged_steps": 300}
    assert config["trainer"]["max_epochs"] == 10
    assert printed("--data.root=photos", "--data.novel_classes=[a, b]")["model"]["init_args"]["lr"] == 2e-5
    assert printed()["recipe"] == "quick"
    config = printed("--data.way=5", "--model.distance=cosine", "--recipe=paper", "--method=protonet")
    assert (config["data"]["way"], config["model"]["init_args"]["distance"]) == (5, "cosine")


def test_meta_takes_the_last_pretrainings_photos_split_and_weights(leaves, tmp_path, capsys):
    pretraining = run("pretrain", leaves, tmp_path, "--data.split_seed=3")
    folder = run("meta", None, tmp_path, "--data.shot=1")
    assert f"using the photos last used in {tmp_path}, {leaves}" in capsys.readouterr().out
    assert list(tmp_path.glob("*-pretrain-*")) == [pretraining]
    assert results(folder)["pretraining_key"] == results(pretraining)["key"]


def test_a_plain_meta_uses_the_pretraining_just_made_whatever_its_settings(leaves, tmp_path):
    own = [
        "--seed_everything=7",
        "--trainer.max_epochs=1",
        "--trainer.precision=32",
        "--data.jitter=0",
        "--optimizer=SGD",
    ]
    pretraining = run("pretrain", leaves, tmp_path, *own)
    plain = ["meta", f"--out={tmp_path}", *(option for option in helpers.SMALL[3:] if "max_epochs" not in option)]
    for more in (["--trainer.max_epochs=1"], ["--trainer.max_epochs=0", f"--data.root={leaves}"]):
        assert results(added_by(plain + more, tmp_path))["pretraining_key"] == results(pretraining)["key"]
    assert list(tmp_path.glob("*-pretrain-*")) == [pretraining]


def test_without_data_meta_takes_the_photos_last_used(leaves, tmp_path):
    run("meta", leaves, tmp_path / "runs")
    second = run("meta", helpers.tinted(tmp_path / "second", 3 * [16]), tmp_path / "runs")
    assert results(run("meta", None, tmp_path / "runs", "--data.shot=1"))["classes"] == results(second)["classes"]


def test_a_finished_run_only_prints_again_whatever_its_paths_and_display(unbroken, leaves, tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")}
    moved = shutil.copytree(leaves, tmp_path / "moved")
    assert run("meta", moved, unbroken.parent, "--trainer.log_every_n_steps=1") is None
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in [f"{results(unbroken)['accuracy']:.1%} (95%", "control", "reused", str(unbroken)]
    )
    assert {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")} == before


def test_another_setting_seed_or_photo_is_another_run(unbroken, leaves, tmp_path):
    changed, out = shutil.copytree(leaves, tmp_path / "photos"), shutil.copytree(unbroken.parent, tmp_path / "runs")
    save(texture(0), changed / "pest/plant00/0.jpg")
    assert run("meta", leaves, out, "--model.inner_lr=0.02")
    assert len(list(out.glob("*-pretrain-*"))) == 1
    assert run("meta", leaves, out, "--seed_everything=1")
    assert run("meta", changed, out)
    assert len(list(out.glob("*-pretrain-*"))) == 3


def test_nothing_is_written_among_the_photos_and_runs_moved_there_are_not_a_class(unbroken, leaves, tmp_path):
    root = shutil.copytree(leaves, tmp_path / "photos")
    for args in [
        arguments("pretrain", root, root / "runs"),
        arguments("meta", root, root),
        arguments("meta", leaves, root / "runs", f"--data.test_root={root}"),
        ["study", f"--data.root={root}", f"--out={root / 'pest/runs'}"],
    ]:
        assert "never changes" in refusal(args)
    assert len(list(root.rglob("*"))) == len(list(leaves.rglob("*")))
    shutil.copytree(unbroken.parent, root / "runs")
    assert run("meta", root, unbroken.parent) is None


@pytest.mark.parametrize("original", ["kept", "deleted"])
def test_a_resized_and_renamed_copy_of_the_training_set_is_refused(original, leaves, tmp_path):
    root = shutil.copytree(leaves, tmp_path / "photos")
    folder = run("meta", root, tmp_path / "runs")
    for number, path in enumerate(sorted(root.rglob("*.jpg"), reverse=True)):
        save(Image.open(path).resize((90, 90)), tmp_path / "resized" / path.parts[-3] / f"{number}.jpg")
    if original == "deleted":
        shutil.rmtree(root)
    test = ["test", "--ckpt_path", folder, "--out", tmp_path / "runs", "--data.root", tmp_path / "resized"]
    assert "held-out plants" in refusal(test)


def test_a_checkpoint_is_tested_on_its_own_split_less_the_versions_that_it_saw(tmp_path, monkeypatch):
    root = helpers.fill(
        tmp_path / "photos", [f"{label}/{number}_jpg.rf.0.png" for label in "abc" for number in range(25)]
    )
    for number in range(8):
        save(texture(100 + number), root / f"a/{number}_jpg.rf.1.png")
    with monkeypatch.context() as patch:  # As in a release that did not know versions.
        patch.setattr("chili_meta.data.likeness.source_names", lambda photos: photos.path)
        folder = run("meta", root, tmp_path / "runs", "--data.shot=1", "--data.queries=1")
    tested = added_by(["test", "--ckpt_path", folder, "--out", tmp_path / "runs"], tmp_path / "runs")
    before, after = (pd.read_csv(each / "split.csv", index_col="path").split for each in (folder, tested))
    assert after.equals(before[after.index])
    assert after.groupby(after.index.str.split("_").str[0]).nunique().max() == 1
    assert results(tested)["photos_left_out"] == len(before) - len(after) > 0


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(helpers.with_a_hole(path.read_bytes())),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["results.json", "predictions.csv", "model.safetensors", "model.ckpt"])
def test_a_damaged_file_is_made_again_and_only_the_checkpoint_needs_training(
    name, damage, unbroken, leaves, tmp_path, monkeypatch
):
    out = shutil.copytree(unbroken.parent, tmp_path / "runs")
    folder, (pretraining,) = out / unbroken.name, out.glob("*-pretrain-*")
    DAMAGES[damage](folder / name)
    DAMAGES[damage](pretraining / "model.ckpt")
    if name != "model.ckpt":
        monkeypatch.delattr(Run, "fit")
    main(arguments("meta", leaves, out))
    assert same_result(folder, unbroken)
    assert read_model_file(folder / "model.safetensors")[0] == read_model_file(unbroken / "model.safetensors")[0]
    assert all(results(folder)[key] == results(unbroken)[key] for key in ("accuracy", "validation", "pretraining_key"))


def test_the_command_that_a_refusal_names_makes_the_file_again(leaves, tmp_path):
    folder = run("meta", leaves, tmp_path)
    (pretraining,) = tmp_path.glob("*-pretrain-*")
    for path, args in [
        (folder / "model.safetensors", ["diagnose", folder, leaves / "pest/plant00", "--out", tmp_path / "answers"]),
        (pretraining / "model.ckpt", arguments("meta", leaves, tmp_path, "--pretrained", pretraining)),
    ]:
        DAMAGES["cut"](path)
        main(shlex.split(refusal(args).partition("give: chili-meta ")[2]))
        main(list(map(str, args)))


def test_a_damaged_resume_point_or_pointer_is_replaced(unbroken, leaves, tmp_path):
    for name in (f"{unbroken.name}/resume.ckpt", "last_pretraining.json", "last_model.json"):
        files.write_text(tmp_path / name, "{")
    assert "Give DATA" in refusal(arguments("meta", None, tmp_path))
    assert "give `meta` again" in refusal(["diagnose", tmp_path, leaves])
    assert same_result(run("meta", leaves, tmp_path), unbroken)
    assert run("meta", None, tmp_path) is None


def test_weights_that_saw_held_out_plants_are_refused_under_any_name(unbroken, leaves, tmp_path):
    (pretraining,) = unbroken.parent.glob("*-pretrain-*")
    assert same_result(run("meta", leaves, tmp_path, "--pretrained", pretraining / "model.ckpt"), unbroken)
    renamed = shutil.copytree(leaves, tmp_path / "renamed")
    for plant in list(renamed.glob("*/*")):
        plant.rename(plant.with_name(f"new {plant.name}"))
    for root in (leaves, renamed):
        assert "held-out plants" in refusal(
            arguments("meta", root, tmp_path, "--pretrained", pretraining, "--data.split_seed=1")
        )
    assert "held-out plants" in refusal(["test", "--ckpt_path", unbroken, "--out", tmp_path, "--data.split_seed=1"])


@pytest.mark.parametrize(
    ("name", "occurrence"),
    [
        ("resume.ckpt", 2),
        ("model.ckpt", 1),
        ("resume.ckpt", 4),
        ("model.ckpt", 2),
        ("tsne.png", 1),
        ("results.json", 2),
    ],
)
def test_a_run_that_dies_writing_any_file_resumes_to_the_same_result(
    name, occurrence, unbroken, leaves, tmp_path, monkeypatch, capsys
):
    replace, written = files.Path.replace, []

    def dying(self, target):
        written.append(target.name)
        if written.count(name) == occurrence:
            raise MemoryError
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(files.Path, "replace", dying)
        with pytest.raises(MemoryError):
            run("meta", leaves, tmp_path)
    resumed = run("meta", leaves, tmp_path)
    assert "Resuming" in capsys.readouterr().out
    assert same_result(resumed, unbroken)
    assert results(resumed)["validation"] == results(unbroken)["validation"]
    assert not list(tmp_path.rglob("resume.ckpt"))


def test_a_killed_process_resumes_to_the_same_result_without_a_warning(leaves, tmp_path):
    longer = ["--pretrain.trainer.max_epochs=12", "--trainer.max_epochs=8", "--method=relationnet"]
    command = [sys.executable, helpers.__file__, *arguments("meta", leaves, tmp_path / "killed", *longer)]
    for stage, stop, status in [("pretrain", signal.SIGTERM, 1), ("relationnet", signal.SIGKILL, -signal.SIGKILL)]:
        with subprocess.Popen(command) as process:
            while process.poll() is None and not list(tmp_path.glob(f"killed/*{stage}*/resume.ckpt")):
                time.sleep(0.01)
            process.send_signal(stop)
        assert process.returncode == status
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ("Resuming" in again.stdout, again.stderr) == (True, "")
    assert same_result(*tmp_path.glob("killed/*relationnet*"), run("meta", leaves, tmp_path / "whole", *longer))


@pytest.mark.parametrize(
    "options",
    [
        ["--trainer.max_epochs=0", "--data.test_episodes=1"],
        ["--trainer.limit_val_batches=0", "--trainer.gradient_clip_val=1", "--trainer.accumulate_grad_batches=2"],
        ["--trainer.fast_dev_run=true", "--trainer.enable_progress_bar=true"],
        [
            "--trainer.callbacks+=EarlyStopping",
            "--trainer.callbacks.monitor=loss/val",
            "--trainer.num_sanity_val_steps=1",
        ],
    ],
)
def test_lightnings_own_options_work(options, leaves, tmp_path):
    folder = run("meta", leaves, tmp_path, *options)
    assert 0 <= results(folder)["accuracy"] <= 1
    assert added_by(["meta", "--config", folder / "config.yaml"], tmp_path) is None


def test_any_class_names_and_count_work(tmp_path):
    names = ["=1+1", "007", "NA", "辣椒 $x^$", "a, 'b'", "null", "<b>"]
    helpers.fill(tmp_path / "a: b", [f"{name}/{number}.png" for name in names for number in range(12)])
    found = results(run("meta", tmp_path / "a: b", tmp_path / "runs", "--data.way=4", "--data.shot=1"))
    assert (sorted(found["classes"]), found["synthetic"], found["plants_inferred"]) == (sorted(names), False, True)
    assert len(list(tmp_path.glob("runs/*/figures/grad_cam*.png"))) == 7


@CUDA
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("graphs", ["false", "true"])
def test_a_run_on_cuda(method, graphs, leaves, tmp_path):
    found = results(
        run("meta", leaves, tmp_path, f"--method={method}", "--trainer.accelerator=auto", f"--cuda_graphs={graphs}")
    )
    assert found["hardware"]["device"] == "cuda"


@pytest.mark.parametrize("method", METHODS)
def test_a_meta_training_that_only_harms_leaves_the_pretrained_encoder(method, leaves, tmp_path, capsys):
    pretraining = ["--pretrain.trainer.max_epochs=8", "--data.val_episodes=10"]
    ascent = ["--optimizer=Adam", "--optimizer.lr=0.03", "--optimizer.maximize=true"]
    folder = run("meta", leaves, tmp_path, f"--method={method}", *pretraining, *ascent)
    saved = torch.load(folder / "model.ckpt", weights_only=True)
    assert results(folder)["validation"]["epoch"] == 0
    assert all(saved["state_dict"][name].equal(start) for name, start in saved["control"].items() if "backbone" in name)
    assert "meta-training added nothing" in capsys.readouterr().out
