"""Test plants that trained the built-in weights count in no metric."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import QUIET, arguments, refusal, results, run
from lightning import Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from chili_meta.cli import main
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.hashes import perceptual_hash
from chili_meta.encoders import attention
from chili_meta.learners.ridge import Ridge

BEST = ["--recipe=best", "--model.backbone=test_vit+attention", "--pretrain.model.imagenet=true"]
BEST += ["--data.test_episodes=12", "--trainer.max_epochs=0", "--pretrain.trainer.max_epochs=0"]


@pytest.fixture
def mark_as_trained(leaves, tmp_path, monkeypatch):
    """Return a function that records one photo of each of the first test plants in the built-in weights."""
    weights = safetensors.torch.load_file(attention.BUILT_IN_WEIGHTS / "test_vit.safetensors")
    monkeypatch.setattr(attention, "BUILT_IN_WEIGHTS", tmp_path)

    def mark(plant_count):
        collection = LeafDataModule(str(leaves), 64).collection
        photos = collection.part("test")
        marked = photos.groupby("group").head(1)[:plant_count]
        hashes = np.stack([perceptual_hash(collection.cache.thumbnail(digest)) for digest in marked.digest])
        safetensors.torch.save_file(
            weights | {"_extra_state": torch.from_numpy(hashes)}, tmp_path / "test_vit.safetensors"
        )
        return photos[photos.group.isin(marked.group)]

    return mark


def test_run_study_and_compare_count_only_the_other_plants(mark_as_trained, leaves, tmp_path, capsys):
    excluded_photos, out = mark_as_trained(3), tmp_path / "runs"
    options = [*BEST, "--method=fomaml"]
    directory = run("meta", leaves, out, *options)
    queries = pd.read_csv(directory / "predictions.csv").query("role == 'query'")
    is_correct, is_counted = queries.label == queries.predicted, ~queries.path.isin(excluded_photos.path)
    expected_accuracy, run_results = is_correct[is_counted].mean(), results(directory)
    assert expected_accuracy != is_correct.mean()
    assert list(queries.counted) == list(is_counted)
    assert run_results["accuracy"] == pytest.approx(expected_accuracy)
    assert (run_results["test_plants"], np.sum(run_results["confusion"])) == (3, is_counted.sum())
    assert run_results["test_photos_excluded"] == queries.path[~is_counted].nunique()
    (logged,) = EventAccumulator(str(directory)).Reload().Scalars("accuracy/test")
    assert logged.value == pytest.approx(expected_accuracy)
    warning = f"Not counted: {run_results['test_photos_excluded']} of the {queries.path.nunique()} test photos"
    assert warning in capsys.readouterr().out

    main(["compare", str(directory), str(directory)])
    printed = capsys.readouterr().out
    assert f"{is_counted.sum()} queries of 3 plants" in printed
    assert warning in printed

    main(["study", *arguments("meta", leaves, out, *options, "--seeds=42")[1:]])
    assert pd.read_csv(out / "report/table4.csv").Accuracy[0] == pytest.approx(100 * expected_accuracy)
    assert warning in (out / "report/report.html").read_text()


def test_accuracy_is_undefined_if_every_test_plant_trained_the_weights(mark_as_trained, leaves, tmp_path, capsys):
    mark_as_trained(6)
    directory = run("meta", leaves, out := tmp_path / "runs", *BEST)
    assert [results(directory)[name] for name in ("accuracy", "control_accuracy", "test_photos")] == [None, None, 0]
    assert "not defined, since no test photo counts" in capsys.readouterr().out
    assert "no test photo that counts" in refusal(["compare", directory, directory])
    main(["study", *arguments("meta", leaves, out, *BEST, "--seeds=42", "--methods", "ridge", "protonet")[1:]])
    assert list(pd.read_csv(out / "report/table4.csv").Accuracy) == 2 * ["not defined"]


def test_own_trainer_counts_only_the_other_plants(mark_as_trained, leaves):
    excluded_photos = mark_as_trained(3)
    data = LeafDataModule(str(leaves), 64, shot=2, queries=2, test_episodes=6, seed=0)
    learner = Ridge(data.classes, "test_vit+attention", frozen=True, views=2, image_size=64, penalty=1e4)
    trainer = Trainer(accelerator="cpu", **QUIET)
    (metrics,), outputs = trainer.test(learner, data), trainer.predict(learner, data)
    is_correct = torch.cat([output.labels == output.predicted for output in outputs]).numpy()
    is_counted = ~np.isin([draw.query for draw in data.draws("test")], excluded_photos.index).ravel()
    assert is_correct[is_counted].mean() != is_correct.mean()
    assert metrics["accuracy/test"] == pytest.approx(is_correct[is_counted].mean())


def test_study_of_format_1_reports_the_same_tables_with_its_warning(leaves, tmp_path):
    main(["study", *arguments("meta", leaves, tmp_path, "--seeds=1", "--methods=fomaml")[1:]])
    expected_table = (tmp_path / "report/table4.csv").read_bytes()
    shutil.rmtree(tmp_path / "report")
    (directory,) = tmp_path.glob("*fomaml*")
    stored = {name: value for name, value in results(directory).items() if name != "shortcut"}
    del stored["test_photos_excluded"]
    (directory / "results.json").write_text(
        json.dumps(stored | {"format_version": 1, "test_photos_in_built_in_weights": 5})
    )
    predictions = pd.read_csv(directory / "predictions.csv")
    predictions.drop(columns="counted").to_csv(directory / "predictions.csv", index=False)
    main(["report", str(tmp_path)])
    assert (tmp_path / "report/table4.csv").read_bytes() == expected_table
    assert "Too high: 5 of the" in (tmp_path / "report/report.html").read_text()
