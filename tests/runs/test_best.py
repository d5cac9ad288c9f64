"""The learned pooling, its built-in weights, and RECIPE=best."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import CUDA, arguments, encoder, results, run, save, texture, tinted
from PIL import Image

from chili_meta.api import enroll_model
from chili_meta.cli import main
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.painting import KINDS, Symptom, painted
from chili_meta.encoders import attention
from chili_meta.encoders.store import trim
from chili_meta.encoders.views import View

BEST = ["--recipe=best", "--model.backbone=test_vit+attention"]
HAS_WEIGHTS = (
    "import huggingface_hub as hub; hub.hf_hub_download('timm/vit_small_patch14_dinov2.lvd142m', 'model.safetensors')"
)


def saved(folder):
    return torch.load(folder / "model.ckpt", weights_only=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
@pytest.mark.parametrize("method", ["ridge", "fomaml", "protonet", "relationnet"])
def test_every_method_trains_the_pooling_and_nothing_under_it(method, device, leaves, tmp_path, monkeypatch):
    monkeypatch.setattr("chili_meta.callbacks.checkpoints.KeepBest.on_fit_end", lambda *_: None)
    checkpoint = saved(run("meta", leaves, tmp_path, *BEST, f"--method={method}", f"--trainer.accelerator={device}"))
    own = {name: tensor for name, tensor in checkpoint["state_dict"].items() if ".backbone." in name}
    changed = {name.rpartition(".")[2] for name, tensor in own.items() if not tensor.equal(checkpoint["control"][name])}
    assert changed == {"attention", "log_scales"}


@pytest.mark.parametrize("novel", [[], ["--data.novel_classes=['007', status]", "--data.way=2"]])
def test_the_starting_encoder_is_the_control_and_wins_if_training_harms(novel, tmp_path, capsys):
    photos = tinted(tmp_path / "photos", 4 * [24], strength=0.06)
    found = results(run("meta", photos, tmp_path / "runs", *BEST, *novel, "--model.lr=0", "--data.test_episodes=20"))
    assert (found["validation"]["epoch"], found["accuracy"]) == (0, found["control_accuracy"])
    assert 0.4 < found["accuracy"] < 1
    summary = capsys.readouterr().out.rpartition("\n\n\n")[2].splitlines()
    assert any(line.startswith("ridge on") and "epoch 0 kept" in line for line in summary)


def test_a_study_compares_the_methods_on_the_pooling(leaves, tmp_path):
    main(["study", *arguments("meta", leaves, tmp_path, *BEST, "--seeds=1", "--trainer.max_epochs=1")[1:]])
    assert list(pd.read_csv(tmp_path / "report/table4.csv").Method) == ["Ridge", "FOMAML", "ProtoNet", "RelationNet"]
    assert (tmp_path / "report/figure10_grad_cam.png").exists()


def test_each_episode_is_within_one_data_set_and_held_out_photos_stay_out(leaves, tmp_path):
    own = LeafDataModule(str(leaves), 64).collection.part("test")
    other = tinted(tmp_path / "other", [6, 6])
    save(Image.open(leaves / own.path.iloc[0]).resize((90, 90)), other / "status/leak.png")
    data = LeafDataModule(str(leaves), 64, shot=2, queries=2, train_episodes=6, more_roots=[str(other)])
    table = data.collection.table
    labels = [
        set(table.label[torch.cat([each.support.rows, each.query.rows]).numpy()]) for each in data.train_dataloader()
    ]
    assert labels == 3 * [{"healthy", "pest", "virus"}, {"set 2/=1+1", "set 2/status"}]
    assert list(data.collection.left_out.path) == ["status/leak.png"]
    assert results(run("meta", leaves, tmp_path / "runs", f"--data.more_roots=[{other}]"))["classes"] == data.classes


def test_the_weights_command_records_its_photos_and_results_on_them_say_so(leaves, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(attention, "BUILT_IN_WEIGHTS", tmp_path)
    other = tinted(tmp_path / "other", [6, 6])
    main(
        ["weights", str(leaves), str(other), f"--out={tmp_path / 'test_vit.safetensors'}", "--epochs=1", "--painted=2"]
    )
    found = results(run("meta", leaves, tmp_path / "runs", *BEST, "--pretrain.model.imagenet=true"))
    assert (found["accuracy"], found["test_photos"], found["test_photos_excluded"] > 0) == (None, 0, True)
    assert "trained the built-in weights" in capsys.readouterr().out

    for photo in other.rglob("*.png"):
        save(Image.open(photo).resize((150, 150)).rotate(90), tmp_path / "copies" / photo.parent.name / photo.name)
    save(texture(99), tmp_path / "copies/status/new.png")
    assert list(enroll_model(support=tmp_path / "copies").left_out.name) == ["new.png"]


def test_the_built_in_weights_are_small_and_fit_their_encoder():
    (path,) = Path(attention.__file__).with_name("weights").iterdir()
    built = encoder(f"{path.stem}+attention", 448, frozen=True, views=2)
    built.projection.load_state_dict(safetensors.torch.load_file(path))
    assert (path.stat().st_size < 10**6, len(built.network.blocks), len(built.trained_on) > 2000) == (True, 10, True)


def test_recipe_best_as_shipped(tmp_path):
    hub = json.loads(os.environ["REAL_HUB"])
    env = {name: value for name, value in (os.environ | hub).items() if value is not None}
    if subprocess.run([sys.executable, "-c", HAS_WEIGHTS], env=env, capture_output=True).returncode:
        pytest.skip("DINOv2's weights can be neither found nor downloaded")
    photos = tinted(tmp_path / "photos", 3 * [25], strength=0.3)
    command = [
        "meta",
        "--recipe=best",
        f"--data.root={photos}",
        "--data.shot=1",
        "--data.queries=2",
        f"--out={tmp_path / 'runs'}",
    ]
    subprocess.run([sys.executable, "-m", "chili_meta", *command], env=env, check=True)
    (folder,) = tmp_path.glob("runs/ridge-*")
    assert results(folder)["accuracy"] > 0.9
    assert set(pd.read_csv(folder / "predictions.csv").episode) == set(range(50))


@pytest.mark.parametrize("view", attention.VIEWS)
def test_a_views_heat_goes_back_to_where_it_came_from(view):
    photo = torch.zeros(1, 3, 64, 64)
    photo[..., 20:24, 36:40] = 1
    back = View(*view).back_onto_photo(view.of(photo, 32)[:, 0], 64)
    assert photo[0, 0].flatten()[back.argmax()] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_symptom_is_painted_on_the_leaf_alone(kind):
    photo, rng = np.full((448, 448, 3), 200, np.uint8), np.random.default_rng(1)
    photo[120:330, 120:330] = (60, 140, 40)
    changed = (np.abs(painted(photo, Symptom.random(rng)._replace(kind=kind), rng) - photo.astype(int)) > 8).any(-1)
    assert (changed[120:330, 120:330].mean() > 0.002, changed[:80].any()) == (True, False)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    (tmp_path / "encoder").mkdir()
    for age in range(5):
        (tmp_path / "encoder" / str(age)).write_bytes(bytes(100))
        os.utime(tmp_path / "encoder" / str(age), (0, 1000 - age))
    trim(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["0", "1"]
