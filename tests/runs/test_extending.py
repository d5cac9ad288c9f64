"""What a researcher who knows Lightning expects to work."""

import sys

import pandas as pd
import pytest
import torch
import yaml
from helpers import QUIET, added_by, arguments, refusal, results, run, tinted
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger

from chili_meta.api import assess, enroll_model, load_model
from chili_meta.cli import main
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.learners.anil import ANIL
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.pretraining import Pretraining
from chili_meta.learners.protonet import ProtoNet

SMALL = {"shot": 2, "queries": 2, "train_episodes": 3, "val_episodes": 2, "test_episodes": 3}
OWN_FILE = """
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.learners.pretraining import Pretraining
from chili_meta.learners.protonet import ProtoNet

class Sharp(ProtoNet):
    def __init__(self, *args, sharpness: float = 2, **kwargs):
        super().__init__(*args, **kwargs)
        self.sharpness = sharpness

    def scores(self, batch):
        return self.sharpness * super().scores(batch)

class Careful(Pretraining):
    pass

class Mirrored(LeafDataModule):
    def __init__(self, *args, always: bool = False, **kwargs):
        super().__init__(*args, **kwargs)
        self.augmentation = (1 if always else 0.5, *self.augmentation[1:])
"""


def weights(folder):
    return torch.load(folder / "model.ckpt", weights_only=True)["state_dict"]


def differ(first, second):
    return any(not weights(second)[name].equal(tensor) for name, tensor in weights(first).items())


@pytest.mark.parametrize("method", [ProtoNet, FOMAML])
def test_a_learner_works_under_the_users_own_trainer(method, leaves, tmp_path):
    data = LeafDataModule(str(leaves), 64, **SMALL)
    learner = method(data.classes, "test_vit", lr=0, image_size=64)
    stop, logger = EarlyStopping("loss/val", patience=1), CSVLogger(tmp_path)
    trainer = Trainer(max_epochs=9, callbacks=stop, logger=logger, log_every_n_steps=1, enable_progress_bar=False)
    trainer.fit(learner, data)
    published = method(data.classes, "test_vit", image_size=64).encoder
    published.load_pretrained()
    assert learner.encoder.network.cls_token.equal(published.network.cls_token)
    assert trainer.current_epoch == 2

    outcomes, (figures,) = trainer.predict(learner, data), trainer.test(learner, data)
    right = torch.cat([each.labels == each.predicted for each in outcomes]).float().mean()
    assert figures["accuracy/test"] == pytest.approx(right.item())
    assert set(pd.read_csv(logger.experiment.metrics_file_path)) >= {"loss/train", "accuracy/val", "accuracy/test"}
    assert learner(next(iter(data.test_dataloader())).prepared()).shape == (6, 3)

    model = enroll_model(trainer.checkpoint_callback.best_model_path, leaves)
    assert model.support.table.trained.sum() == len(data.collection.part("train"))
    assert set(model.left_out.digest).isdisjoint(data.collection.part("train").digest)


def test_pretraining_works_under_the_users_own_trainer(leaves):
    data = LeafDataModule(str(leaves), 64, batch_size=16)
    trainer = Trainer(max_epochs=1, **QUIET)
    trainer.fit(Pretraining(data.classes, "tiny", imagenet=False), data)
    assert trainer.global_step == len(data.collection.part("train")) // 16


def test_load_from_checkpoint_restores_that_the_classes_are_new(tmp_path):
    folder = run(
        "meta",
        tinted(tmp_path / "four", 4 * [16]),
        tmp_path / "runs",
        "--data.novel_classes=['007', status]",
        "--data.way=2",
    )
    assert FOMAML.load_from_checkpoint(folder / "model.ckpt", weights_only=True).new_classes


def test_anil_adapts_the_head_alone(leaves):
    data = LeafDataModule(str(leaves), 64, **SMALL)
    episode, learner = next(iter(data.test_dataloader())).prepared(), ANIL(data.classes, "tiny", inner_lr=0.5).eval()
    embeddings, head = learner.encoder(episode.support).detach(), learner.classifier.head
    (gradient,) = torch.autograd.grad(learner.loss(head(embeddings), episode.support.labels), head.weight)
    adapted = learner.adapt(episode.support, episode.classes).tensors
    assert set(adapted) == {"head.weight", "head.bias"}
    torch.testing.assert_close(adapted["head.weight"], head.weight - 0.5 * gradient)


@pytest.fixture(scope="module")
def plain(leaves, tmp_path_factory):
    return run("meta", leaves, tmp_path_factory.mktemp("runs"), "--method=protonet", "--trainer.limit_val_batches=0")


@pytest.mark.parametrize(
    "options",
    [
        ["--optimizer=SGD", "--optimizer.lr=0.01"],
        ["--lr_scheduler=StepLR", "--lr_scheduler.step_size=1"],
        ["--model.class_weights={pest: 5}"],
        ["--data.transform=torchvision.transforms.v2.RandomVerticalFlip"],
    ],
)
def test_an_option_changes_the_training_and_config_yaml_repeats_it(options, plain, leaves):
    folder = run("meta", leaves, plain.parent, "--method=protonet", "--trainer.limit_val_batches=0", *options)
    assert differ(plain, folder)
    assert added_by(["meta", "--config", folder / "config.yaml"], plain.parent) is None


def test_model_checkpoint_saves_and_ckpt_path_goes_on_from_there(leaves, tmp_path):
    options = ["--trainer.limit_val_batches=0", "--trainer.precision=32"]
    first = run(
        "pretrain", leaves, tmp_path, *options, "--trainer.max_epochs=1", "--trainer.callbacks+=ModelCheckpoint"
    )
    (saved,) = first.glob("checkpoints/*.ckpt")
    assert not differ(
        run("pretrain", leaves, tmp_path, *options, f"--ckpt_path={saved}"), run("pretrain", leaves, tmp_path, *options)
    )
    assert "held-out plants" in refusal(
        arguments("pretrain", leaves, tmp_path, f"--ckpt_path={saved}", "--data.split_seed=1")
    )


def test_own_classes_in_the_working_folder_and_an_edit_makes_another_run(leaves, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(OWN_FILE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    pretraining = run("pretrain", leaves, "runs", "--model=mine.Careful", "--data=mine.Mirrored", "--data.always=true")
    options = ["--method=mine.Sharp", "--model.sharpness=3"]
    folder = run("meta", None, "runs", *options)
    assert (results(folder)["method"], results(folder)["pretraining_key"]) == ("sharp", results(pretraining)["key"])
    assert run("meta", None, "runs", *options) is None
    assert added_by(["test", "--ckpt_path", folder], "runs")
    assert enroll_model(folder, tinted(tmp_path / "support", [2, 2])).classes == ["=1+1", "status"]

    study = [*arguments("meta", leaves, "study")[1:], "--seeds=1", "--methods=mine.Sharp", "--data=mine.Mirrored"]
    main(["study", *study])
    assert len(list(tmp_path.glob("study/*sharp*/results.json"))) == 1

    (tmp_path / "mine.py").write_text(OWN_FILE.replace("self.sharpness *", "2 * self.sharpness *"))
    assert run("meta", None, "runs", *options) not in (None, folder)


def test_force_runs_again_and_keeps_the_earlier_run(leaves, tmp_path):
    folder = run("pretrain", leaves, tmp_path)
    (folder / "notes.txt").write_text("mine")
    kept = run("pretrain", leaves, tmp_path, "--force")
    assert ((kept / "notes.txt").exists(), (folder / "notes.txt").exists(), differ(folder, kept)) == (
        True,
        False,
        False,
    )
    assert not yaml.safe_load((folder / "config.yaml").read_text())["force"]


def test_compare_pairs_the_queries_of_shared_episodes(plain, leaves, capsys):
    other = run("meta", leaves, plain.parent, "--data.test_episodes=6")
    main(["compare", str(plain), str(other)])
    tables = [pd.read_csv(each / "predictions.csv").query("episode < 4").dropna() for each in (plain, other)]
    first, second = ((table.label == table.predicted).mean() for table in tables)
    printed = capsys.readouterr().out
    assert "4 shared episodes, with 24 queries" in printed
    assert f"The second less the first: {100 * (second - first):+.1f} points" in printed
    assert "share no test episode" in refusal(["compare", plain, run("meta", leaves, plain.parent, "--data.shot=1")])


@pytest.mark.parametrize("method", ["fomaml", "protonet", "relationnet", "ridge"])
def test_swapped_folders_swap_every_answer_and_training_photos_judge_nothing(method, tmp_path):
    photos = tinted(tmp_path / "photos", 3 * [20])
    folder = run("meta", photos, tmp_path / "runs", f"--method={method}")
    for old, new in [("status", "spare"), ("=1+1", "status"), ("spare", "=1+1")]:
        (photos / old).rename(photos / new)
    asked, model = sorted(tinted(tmp_path / "asked", [0, 4], 100).rglob("*.png")), enroll_model(folder, photos)
    assert {each.predicted for each in load_model(folder / "model.safetensors").diagnose(asked)} == {"status"}
    assert {each.predicted for each in model.diagnose(asked)} == {"=1+1"}
    assert assess(model).photos == (pd.read_csv(folder / "split.csv").split != "train").sum()
