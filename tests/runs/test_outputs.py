"""What a finished run leaves in its folder."""

import json
import logging
import re
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import added_by, results, run
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from chili_meta.data.batches import Photos
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.pretraining import Pretraining
from chili_meta.learners.protonet import ProtoNet
from chili_meta.learners.relationnet import RelationNet

LEARNERS = {"fomaml": FOMAML, "protonet": ProtoNet, "relationnet": RelationNet}
OPTIONS = ("--data.way=2", "--data.test_episodes=12", "--trainer.precision=32-true")


@pytest.fixture(scope="module")
def folders(leaves, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    found = {
        m: run("meta", leaves, out, f"--method={m}", "--pretrain.trainer.max_epochs=25", *OPTIONS) for m in LEARNERS
    }
    (found["pretrain"],) = out.glob("*-pretrain-*")
    return found


def events(folder):
    return EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()


def curve(folder, tag):
    return [float(make_ndarray(event.tensor_proto)) for event in events(folder).Tensors(tag)]


def read(root, paths):
    return torch.from_numpy(np.stack([Image.open(root / path) for path in paths])).permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize("method", LEARNERS)
def test_results_follow_from_the_predictions_and_the_split(folders, method):
    folder, found = folders[method], results(folders[method])
    predictions, split = pd.read_csv(folder / "predictions.csv"), pd.read_csv(folder / "split.csv")
    assert list(predictions) == ["episode", "role", "path", "label", "predicted", "confidence", "counted"]
    assert list(split) == ["path", "label", "plant_id", "split", "group"]
    photos = predictions.merge(split, on=["path", "label"])
    assert (len(photos), set(photos.split)) == (12 * 8, {"test"})
    assert (photos.groupby(["episode", "plant_id"]).role.nunique() == 1).all()
    assert photos[photos.role == "support"][["predicted", "confidence"]].isna().all(axis=None)

    queries = photos[photos.role == "query"]
    by_episode = (queries.label == queries.predicted).groupby(queries.episode).mean()
    assert queries.confidence.between(0.5, 1).all()
    assert found["accuracy"] == pytest.approx(by_episode.mean())
    assert found["cv_over_episodes"] == pytest.approx(by_episode.std() / by_episode.mean())
    assert found["accuracy_interval"][0] < found["accuracy"] <= found["accuracy_interval"][1]
    counts = pd.crosstab(queries.label, queries.predicted).reindex(columns=found["classes"], fill_value=0)
    assert found["confusion"] == counts.to_numpy().tolist()
    assert min(found["train_episodes_per_s"], found["test_episodes_per_s"]) > 0
    assert found["synthetic"]


def test_all_methods_meet_the_same_episodes(folders):
    first, *others = (pd.read_csv(folders[method] / "predictions.csv").iloc[:, :4] for method in LEARNERS)
    assert all(first.equals(other) for other in others)


@torch.no_grad()
def test_the_control_is_the_pretrained_classifier_on_the_same_queries(folders, leaves):
    learner = Pretraining.load_from_checkpoint(folders["pretrain"] / "model.ckpt", "cpu", weights_only=True).eval()
    correct = []
    for _, queries in pd.read_csv(folders["fomaml"] / "predictions.csv").query("role == 'query'").groupby("episode"):
        scores = pd.DataFrame(learner.classifier(read(leaves, queries.path)), queries.index, learner.classes)
        correct += list(scores[queries.label.unique()].idxmax(axis=1) == queries.label)
    assert np.mean(correct) > 0.6
    assert [results(folders[method])["control_accuracy"] for method in LEARNERS] == 3 * [
        pytest.approx(np.mean(correct))
    ]


@pytest.mark.parametrize("method", LEARNERS)
@torch.no_grad()
def test_the_checkpoint_gives_the_recorded_predictions(folders, leaves, method):
    learner = LEARNERS[method].load_from_checkpoint(folders[method] / "model.ckpt", "cpu", weights_only=True).eval()
    episode = pd.read_csv(folders[method] / "predictions.csv").query("episode == 3")
    support, queries = episode[episode.role == "support"], episode[episode.role == "query"]
    labels, names = pd.factorize(support.label)
    classes = torch.tensor([learner.classes.index(name) for name in names])
    adapted = learner.adapt(Photos(read(leaves, support.path), torch.tensor(labels), torch.arange(4)), classes)
    confidence, predicted = adapted(read(leaves, queries.path)).softmax(1).max(1)
    assert list(names[predicted.numpy()]) == list(queries.predicted)
    assert confidence.tolist() == pytest.approx(list(queries.confidence), abs=1e-4)


@torch.no_grad()
def test_the_weights_kept_are_those_of_the_best_validation_epoch(folders, leaves):
    folder, best = folders["pretrain"], results(folders["pretrain"])["validation"]
    epochs = list(zip(curve(folder, "accuracy/val"), [-loss for loss in curve(folder, "loss/val")], strict=True))
    assert (len(epochs), best["epoch"]) == (25, epochs.index(max(epochs)) + 1)
    learner = Pretraining.load_from_checkpoint(folder / "model.ckpt", "cpu", weights_only=True).eval()
    photos = pd.read_csv(folder / "split.csv").query("split == 'val'")
    labels = torch.tensor([learner.classes.index(label) for label in photos.label])
    assert learner.loss(learner.classifier(read(leaves, photos.path)), labels).item() == pytest.approx(
        best["loss"], 1e-3
    )


@pytest.mark.parametrize("method", LEARNERS)
def test_tensorboard_has_every_curve_and_figure(folders, method):
    folder = folders[method]
    tags = set(events(folder).Tags()["tensors"])
    assert tags >= {
        *(f"{name}/{stage}" for name in ("loss", "accuracy") for stage in ("train", "val", "test")),
        *(f"{name}_over_episodes/{stage}" for name in ("std", "cv") for stage in ("val", "test")),
        *(f"{name}/pest" for name in ("precision_test", "recall_test", "f1_test", "grad_cam")),
        *("overview/confusion_matrix", "overview/tsne", "custom_scalars__config__", "_hparams_/session_start_info"),
    }
    assert curve(folder, "accuracy/test") == [pytest.approx(results(folder)["accuracy"])]
    assert b"SYNTHETIC" in make_ndarray(events(folder).Tensors("summary/text_summary")[0].tensor_proto)[0]
    assert len(list(folder.glob("figures/*.png"))) == 6
    assert "sprite" in (folder / "projector_config.pbtxt").read_text()


def test_the_board_serves_one_hparams_table_for_all_runs_on_loopback(folders):
    command = [sys.executable, "-m", "chili_meta", "board", f"--out={folders['fomaml'].parent}", "--port=0"]
    query = urllib.parse.quote(json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    expected = {method: pytest.approx(results(folders[method])["accuracy"]) for method in LEARNERS}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", board.stdout.readline())[0]
            for _ in range(100):  # It reads the runs in the background.
                rows = json.load(direct.open(f"{url}data/plugin/hparams/session_groups?request={query}"))[
                    "sessionGroups"
                ]
                shown = {
                    row["hparams"]["method"]: metric["value"]
                    for row in rows
                    for metric in row["metricValues"]
                    if metric["name"]["tag"] == "accuracy/test"
                }
                if shown == expected:
                    break
                time.sleep(0.1)
        finally:
            board.terminate()
    assert shown == expected


@torch.no_grad()
def test_the_projector_holds_the_test_photos_embeddings(folders, leaves):
    (metadata,) = folders["protonet"].glob("*/*/metadata.tsv")
    learner = ProtoNet.load_from_checkpoint(folders["protonet"] / "model.ckpt", "cpu", weights_only=True).eval()
    expected = learner.classifier.embed(read(leaves, pd.read_csv(metadata, sep="\t").path))
    assert np.loadtxt(metadata.with_name("tensors.tsv")) == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize("method", LEARNERS)
def test_the_saved_configuration_repeats_the_run(folders, method, tmp_path):
    folder = folders[method]
    assert added_by(["meta", "--config", folder / "config.yaml"], folder.parent) is None
    (tmp_path / folders["pretrain"].name).symlink_to(folders["pretrain"])
    again = added_by(["meta", "--config", folder / "config.yaml", "--out", tmp_path], tmp_path)
    assert again.name == folder.name
    assert (again / "predictions.csv").read_bytes() == (folder / "predictions.csv").read_bytes()


def test_a_checkpoint_alone_can_be_tested_again_or_otherwise(folders, tmp_path):
    alone = tmp_path / "sent.ckpt"
    alone.write_bytes((folders["fomaml"] / "model.ckpt").read_bytes())
    command = ["test", "--ckpt_path", alone, "--out", tmp_path, "--trainer.accelerator=cpu", "--trainer.precision=32"]
    same, other = added_by(command, tmp_path), added_by([*command, "--data.way=3", "--data.shot=9"], tmp_path)
    assert (same / "predictions.csv").read_bytes() == (folders["fomaml"] / "predictions.csv").read_bytes()
    assert results(same)["control_accuracy"] == results(folders["fomaml"])["control_accuracy"]
    assert [results(other)[name] for name in ("way", "shot", "support_from")] == [3, 9, "train"]


def test_the_profilers_report_is_shown(leaves, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    run("pretrain", leaves, tmp_path, "--trainer.profiler=simple")
    assert "SaveResumePoint.on_train_epoch_end" in caplog.text
