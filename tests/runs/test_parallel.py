"""Lightning's DDP, with gloo on the CPU."""

import pandas as pd
import pytest
import torch
from helpers import arguments, refusal, results, run

METHODS = ["fomaml", "protonet", "relationnet"]


def watched(folder):
    folder.mkdir()
    return ["--trainer.devices=2", "--trainer.callbacks+=helpers.Watch", f"--trainer.callbacks.folder={folder}"]


def check_ranks(folder, steps):
    first, second = (torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2))
    assert len({*first["batches"], *second["batches"]}) == 2 * steps
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    return first["weights"]


@pytest.fixture(scope="module")
def pretrained(leaves, tmp_path_factory):
    out = tmp_path_factory.mktemp("parallel")
    return run("pretrain", leaves, out, *watched(out / "ranks"))


def test_pretraining_deals_out_the_batches_and_keeps_the_weights_equal(pretrained):
    check_ranks(pretrained.parent / "ranks", steps=4)
    assert results(pretrained)["hardware"]["devices"] == 2


@pytest.mark.parametrize("method", METHODS)
def test_ranks_draw_their_own_episodes_and_each_test_episode_counts_once(method, pretrained, leaves, tmp_path):
    options = [f"--method={method}", f"--pretrained={pretrained}", "--data.train_episodes=4", "--data.test_episodes=5"]
    options += ["--trainer.max_epochs=1", "--allow_epoch_0=false"]  # The ranks' weights are kept.
    folder = run("meta", leaves, tmp_path, *options, *watched(tmp_path / "ranks"))
    weights = check_ranks(tmp_path / "ranks", steps=2)
    saved = torch.load(folder / "model.ckpt", weights_only=True)["state_dict"]
    torch.testing.assert_close({name: saved[name] for name in weights}, weights, rtol=0, atol=0)
    asked = [
        pd.read_csv(each / "predictions.csv")[["episode", "role", "path"]]
        for each in (folder, run("meta", leaves, tmp_path, *options))
    ]
    pd.testing.assert_frame_equal(*asked)
    assert results(folder)["validation"]["epoch"] == 1


def test_a_workers_refusal_reaches_the_user(leaves, tmp_path):
    assert "NaN or infinite" in refusal(
        arguments("pretrain", leaves, tmp_path, "--trainer.devices=2", "--model.lr=1e30")
    )
