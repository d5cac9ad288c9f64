import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import REQUIRES_PYTHON_3_14, refusal, run, save, tinted
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from chili_meta.api import enroll_model, load_model
from chili_meta.cli import main
from chili_meta.data.cache import decode_photo
from chili_meta.output.files import mark_as_output
from chili_meta.output.folder import RECORD

METHODS = ["fomaml", "protonet", "relationnet"]
BEST = ["--recipe=best", "--model.backbone=test_vit+attention"]
WHITENED = ["--recipe=best", "--model.backbone=test_vit", "--model.views=3", "--trainer.max_epochs=0"]
KINDS = {method: [f"--method={method}"] for method in METHODS} | {"whitened": WHITENED, "best": BEST}


@pytest.fixture(scope="module")
def runs(leaves, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    return {name: run("meta", leaves, out, "--trainer.precision=32", *options) for name, options in KINDS.items()}


def diagnosed(model, out, *more):
    main(["diagnose", str(model), *map(str, more), f"--out={out}"])
    return pd.read_csv(out / "diagnoses.csv", dtype={"predicted": str})


@pytest.mark.parametrize("kind", KINDS)
def test_new_classes_are_learned_from_uneven_counts_and_survive_saving(kind, runs, tmp_path, capsys):
    support, asked = tinted(tmp_path / "support", [1, 4, 2, 3]), tinted(tmp_path / "asked", 4 * [3], 100)
    main(["enroll", str(runs[kind]), str(support), f"--out={tmp_path / 'model'}"])
    assert "validation photos of the checkpoint's own classes" in capsys.readouterr().out
    paths = sorted(asked.rglob("*.png"))
    found = load_model(tmp_path / "model").diagnose(paths)
    assert [diagnosis.predicted for diagnosis in found] == [path.parent.name for path in paths]
    assert found == enroll_model(runs[kind] / "model.ckpt", support).diagnose(paths)


@pytest.mark.parametrize("method", ["protonet", "relationnet"])
def test_enrolling_an_episodes_support_repeats_the_tests_answers(method, runs, leaves, tmp_path, monkeypatch):
    monkeypatch.setattr("chili_meta.encoders.precision.has_native_bf16", lambda _: False)
    episode = pd.read_csv(runs[method] / "predictions.csv").query("episode == 0")
    for path in episode.path[episode.role == "support"]:
        save(Image.new("RGB", (1, 1)), tmp_path / path).write_bytes((leaves / path).read_bytes())
    model, queries = enroll_model(runs[method], tmp_path), episode.dropna()
    found = model.diagnose(leaves / path for path in queries.path)
    scores = model.calibration.temperature * torch.tensor([[*d.probabilities.values()] for d in found]).log()
    assert [diagnosis.predicted for diagnosis in found] == list(queries.predicted)
    assert scores.softmax(1).amax(1).tolist() == pytest.approx(list(queries.confidence), abs=1e-3)


def test_enough_support_calibrates_itself_even_beside_a_class_of_one_photo(runs, tmp_path):
    model = enroll_model(runs["fomaml"], tinted(tmp_path / "support", [40, 20, 1]))
    assert model.calibration.source == "60 left-out support photos"
    found = model.diagnose(sorted(tinted(tmp_path / "asked", [5, 5], 100).rglob("*.png")))
    assert np.mean([diagnosis.status == "ok" for diagnosis in found]) >= 0.8
    (wall,) = model.diagnose(save(Image.new("RGB", (99, 99), "white"), tmp_path / "wall.png"))
    assert (wall.status, wall.reason) == ("unsure", "unlike the enrolled leaves")
    assert model.diagnose(found[0].path, min_confidence=1)[0].reason == "ambiguous"


@pytest.fixture(scope="module")
def answers(runs, leaves):
    model, paths = load_model(runs["fomaml"] / "model.safetensors"), sorted(leaves.rglob("*.jpg"))[::9]
    return model, [model.diagnose(path)[0] for path in paths]


@given(st.lists(st.integers(0, 11), min_size=1, max_size=40))
def test_a_photos_answer_is_the_same_alone_or_among_others(answers, chosen):
    model, alone = answers
    assert model.diagnose([alone[index].path for index in chosen]) == [alone[index] for index in chosen]


def test_the_table_overlays_page_and_plants_with_bad_photos_among_good(runs, tmp_path, capsys):
    main(["enroll", str(runs["protonet"]), str(tinted(tmp_path / "support", 4 * [6])), f"--out={tmp_path / 'model'}"])
    asked, out = tinted(tmp_path / "asked", 4 * [2], 100), tmp_path / "out"
    (asked / "007/broken.jpg").write_bytes(b"no")
    (asked / ".DS_Store").write_bytes(b"no")
    table = diagnosed(tmp_path / "model", out, asked, tmp_path / "gone.jpg", "--grad_cam", "--html", "--by_plant")
    assert list(table.columns) == [
        "path",
        "predicted",
        "confidence",
        "status",
        "007",
        "<b>辣椒",
        "'=1+1",
        "status (class)",
        *("reason", "likely", "label"),
    ]
    assert list(table.path[table.status == "unreadable"]) == [str(asked / "007/broken.jpg"), str(tmp_path / "gone.jpg")]
    good = table.dropna(subset="predicted")
    assert (len(good), len(list(out.glob("grad_cam/*.png")))) == (8, 8)
    assert np.allclose(good.iloc[:, 4:8].sum(axis=1), 1, atol=1e-4)
    assert np.allclose(good.iloc[:, 4:8].max(axis=1), good.confidence)
    assert "not a readable photo" in capsys.readouterr().out
    page = (out / "diagnoses.html").read_text()
    assert (page.count("<img"), "<b>" in page) == (16, False)
    plants = pd.read_csv(out / "plants.csv", dtype=str)
    assert list(plants.predicted[:4]) == ["007", "<b>辣椒", "'=1+1", "status"]
    assert (plants.photos[0], plants.status[4]) == ("3", "unreadable")

    (asked / "manifest.csv").write_text("Path;Plant ID\n007/0.png;p1\nstatus/0.png;P1\n")
    diagnosed(tmp_path / "model", out, asked, "--by_plant")
    mixed = pd.read_csv(out / "plants.csv").iloc[0]
    assert (mixed.plant.lower(), mixed.photos, mixed.status) == ("p1", 2, "unsure")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("recorded", [True, False])
def test_earlier_answers_and_the_users_files_are_kept_and_one_set_is_current(recorded, runs, leaves, tmp_path):
    diagnosed(runs["protonet"], tmp_path, leaves / "pest/plant00", "--grad_cam", "--html")
    if not recorded:  # As release 0.2.1 left it.
        (tmp_path / RECORD).unlink()
        mark_as_output(tmp_path / "grad_cam")
    first = contents(tmp_path)
    assert "nothing is written" in refusal(["diagnose", runs["protonet"], "mistyped", "--out", tmp_path])
    assert contents(tmp_path) == first

    (tmp_path / "plants.csv").write_text("my plants")
    table = diagnosed(runs["protonet"], tmp_path, leaves / "virus/plant01/0.jpg", "--by_plant")
    assert list(table.path) == [str(leaves / "virus/plant01/0.jpg")]
    assert contents(tmp_path / "earlier/001") == first
    assert (tmp_path / "plants.csv").read_text() == "my plants"
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"diagnoses.csv", "plants.csv", "plants-2.csv", "earlier"}


def test_answers_kept_among_the_photos_are_not_diagnosed(runs, leaves, tmp_path):
    photos = shutil.copytree(leaves / "pest/plant00", tmp_path / "photos")
    assert [len(diagnosed(runs["protonet"], photos, photos, "--grad_cam", "--by_plant")) for _ in range(3)] == [3, 3, 3]


@pytest.mark.parametrize("given", [["north", "south"], ["."]])
def test_plant_1_of_two_folders_is_two_plants_and_a_missing_photo_counts(given, runs, leaves, tmp_path):
    for farm, label in [("north", "pest"), ("south", "virus")]:
        shutil.copytree(leaves / label / "plant00", tmp_path / "farms" / farm)
        (tmp_path / "farms" / farm / "manifest.csv").write_text(
            "path,plant_id\n0.jpg,1\n1.jpg,1\n2.jpg,1\ngone.jpg,2\n"
        )
    diagnosed(runs["protonet"], tmp_path / "out", *(tmp_path / "farms" / name for name in given), "--by_plant")
    plants = pd.read_csv(tmp_path / "out/plants.csv").sort_values("plant")
    assert list(plants.plant.str[-8:]) == ["north: 1", "north: 2", "south: 1", "south: 2"]
    assert (list(plants.photos), list(plants.status[1::2])) == ([3, 1, 3, 1], 2 * ["unreadable"])


def test_export_replaces_no_other_programs_file(runs, tmp_path):
    (tmp_path / "a.onnx").write_text("mine")
    assert "not replaced" in refusal(["export", runs["protonet"], "--out", tmp_path / "a.onnx"])


def test_a_folder_of_runs_means_the_last_metas_model(runs, leaves, tmp_path, capsys):
    diagnosed(runs["best"].parent, tmp_path, leaves / "pest/plant00")
    printed = capsys.readouterr().out
    assert all(text in printed for text in [str(runs["best"]), "SYNTHETIC", "left-out support photos"])


def test_a_runs_own_model_can_be_added_to(runs, tmp_path):
    main(["enroll", "--add", str(runs["best"].parent), str(tinted(tmp_path / "more", [2])), f"--out={tmp_path / 'm'}"])
    assert load_model(tmp_path / "m").classes == ["=1+1", "healthy", "pest", "virus"]


def test_files_that_are_not_whole_models_are_refused_and_never_replaced(runs, leaves, tmp_path):
    whole, path = (runs["fomaml"] / "model.safetensors").read_bytes(), tmp_path / "model"
    for content, cause in [
        (whole[:-9], "damaged"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
        (whole.replace(b"healthy", b"wealthy"), "damaged"),
        (whole.replace(rb"version\": 3", rb"version\": 9"), "newer"),
        (safetensors.torch.save({"a": torch.ones(1)}), "is a safetensors file of other weights"),
        ((runs["fomaml"] / "model.ckpt").read_bytes(), "is a checkpoint, not an enrolled model"),
    ]:
        path.write_bytes(content)
        assert cause in refusal(["diagnose", path, leaves])
    assert "not replaced" in refusal(["enroll", path, leaves, "--out", path])
    assert path.read_bytes() == content


def test_a_support_that_cannot_be_enrolled_is_refused(runs, tmp_path, monkeypatch):
    args = ["enroll", runs["fomaml"], tinted(tmp_path / "support", [2, 1]), "--out", tmp_path / "model"]
    (tmp_path / "support/status/0.png").write_bytes(b"no")
    assert "status/0.png" in refusal(args)
    assert "status (0)" in refusal([*args, "--data.skip_bad=true"])
    monkeypatch.setattr("chili_meta.field.support_reader.MAX_PHOTOS", 2)
    assert "over the limit of 2" in refusal(args)


WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
probabilities = session.run(["probabilities"], {"photos": numpy.load(sys.argv[2])})[0]
print(json.dumps([json.loads(session.get_modelmeta().custom_metadata_map["classes"]), probabilities.tolist()]))
"""


@REQUIRES_PYTHON_3_14
@pytest.mark.parametrize("kind", KINDS)
def test_onnx_runtime_without_torch_gives_the_same_answers(kind, runs, leaves, tmp_path):
    main(["export", str(runs[kind]), f"--out={tmp_path / 'model.onnx'}"])
    model, paths = load_model(runs[kind] / "model.safetensors"), sorted(leaves.rglob("*.jpg"))[::16]
    np.save(
        tmp_path / "in.npy",
        np.stack([decode_photo(path.read_bytes(), 64)[0] for path in paths]).transpose(0, 3, 1, 2) / np.float32(255),
    )
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path / "model.onnx", tmp_path / "in.npy"]
    classes, probabilities = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    for row, diagnosis in zip(probabilities, model.diagnose(paths, float32=True), strict=True):
        assert dict(zip(classes, row, strict=True)) == pytest.approx(diagnosis.probabilities, abs=1e-3)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
