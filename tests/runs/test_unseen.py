"""Runs that are tested on classes, or on a data set, that they were not trained on."""

import pandas as pd
import pytest
import torch
from helpers import added_by, arguments, refusal, results, run, tinted

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.runs import checkpoint
from chili_meta.runs.layers import METHODS

NOVEL = ["--data.novel_classes=['007', status]", "--data.way=2", "--trainer.precision=32"]


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return tinted(tmp_path_factory.mktemp("four"), 4 * [16], strength=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_novel_classes_are_known_from_the_support_alone(method, four, tmp_path):
    folder = run("meta", four, tmp_path, *NOVEL, f"--method={method}")
    found, saved = results(folder), checkpoint.load(folder, "meta")
    assert (found["classes"], found["unseen"], len(found["confusion"])) == (["007", "status"], True, 2)
    assert saved["hyper_parameters"]["classes"] == ["<b>辣椒", "=1+1"]
    assert found["accuracy"] > 0.8

    data, learner = LeafDataModule(**saved["config"]["data"], seed=42), checkpoint.meta_learner(saved).eval()
    episode = next(iter(data.test_dataloader())).prepared()
    swapped = episode._replace(support=episode.support._replace(labels=1 - episode.support.labels))
    torch.testing.assert_close(learner.scores(swapped), learner.scores(episode).flip(1), atol=1e-3, rtol=1e-3)

    control, right = checkpoint.pretrained_classifier(saved, "control").eval(), []
    for _, support, query in (batch.prepared() for batch in data.test_dataloader()):
        means = control.embed(support.pixels).unflatten(0, (2, -1)).mean(1)
        right += (torch.cdist(control.embed(query.pixels), means).argmin(1) == query.labels).tolist()
    assert found["control_accuracy"] == pytest.approx(sum(right) / len(right))


def test_another_data_set_shares_the_pretraining_and_can_test_a_finished_run(four, leaves, tmp_path):
    own = run("meta", leaves, tmp_path)
    crossed = run("meta", leaves, tmp_path, f"--data.test_root={four}")
    tested = added_by(["test", "--ckpt_path", own, "--out", tmp_path, f"--data.test_root={four}"], tmp_path)
    assert len(list(tmp_path.glob("*-pretrain-*"))) == 1
    asked = [pd.read_csv(folder / "predictions.csv").path for folder in (crossed, tested)]
    assert asked[0].equals(asked[1])
    assert (results(tested)["unseen"], len(results(tested)["classes"])) == (True, 4)
    assert "--data.test_root" in refusal(["test", "--ckpt_path", own, "--out", tmp_path, f"--data.root={four}"])


def test_a_pretraining_that_saw_the_novel_classes_is_refused(four, tmp_path):
    everything = run("pretrain", four, tmp_path)
    assert "was trained with classes" in refusal(
        arguments("meta", four, tmp_path, *NOVEL, f"--pretrained={everything}")
    )
