"""The learners and the data module under a user's own Trainer."""

import pytest
import torch
from helpers import QUIET
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback

from chili_meta.api import enroll_model
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.errors import UserError
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.pretraining import Pretraining
from chili_meta.learners.protonet import ProtoNet

EPISODES = {"shot": 2, "queries": 2, "train_episodes": 2, "val_episodes": 1, "test_episodes": 3}


def create_trainer(**options):
    return Trainer(max_epochs=1, accelerator="cpu", **QUIET, **options)


def record_query_rows(data):
    """Fit a learner, and return the query rows of the training episodes and of the test episodes."""
    train_rows = []
    recorder = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: train_rows.extend(batch.query.rows))
    create_trainer(callbacks=recorder).fit(ProtoNet(data.classes, "tiny", imagenet=False), data)
    return [*map(int, train_rows)], [draw.query.tolist() for draw in data.draws("test")]


def test_episodes_follow_seed_everything_unless_the_data_module_has_a_seed(leaves, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # So that the variable is restored after the test.
    monkeypatch.delenv("PL_GLOBAL_SEED")
    data = LeafDataModule(str(leaves), 32, **EPISODES)
    assert data.seed == 42
    rows_by_seed = {}
    for seed in (1, 2):
        seed_everything(seed)
        rows_by_seed[seed] = record_query_rows(data)
    assert all(first != second for first, second in zip(rows_by_seed[1], rows_by_seed[2], strict=True))
    assert record_query_rows(LeafDataModule(str(leaves), 32, seed=1, **EPISODES)) == rows_by_seed[1]


@pytest.mark.parametrize(("method", "backbone"), [(ProtoNet, "tiny"), (FOMAML, "test_resnet"), (Pretraining, "tiny")])
def test_checkpoint_enrolls_at_the_image_size_of_the_data(method, backbone, leaves, tmp_path):
    data, trainer = LeafDataModule(str(leaves), 48, **EPISODES), create_trainer()
    trainer.fit(method(data.classes, backbone, imagenet=False), data)
    trainer.save_checkpoint(path := tmp_path / "own.ckpt")
    assert enroll_model(path, leaves).encoder.spec.image_size == 48
    assert method.load_from_checkpoint(path).encoder.spec.image_size == 48


def test_backbone_with_a_fixed_size_names_both_image_sizes(leaves):
    data = LeafDataModule(str(leaves), 64, **EPISODES)
    with pytest.raises(UserError, match="built for image_size=224, but the data has image_size=64"):
        create_trainer().fit(ProtoNet(data.classes, "test_vit", imagenet=False, views=2), data)


def test_loaders_without_the_data_module_must_yield_scaled_pixels(leaves):
    data = LeafDataModule(str(leaves), 32, **EPISODES)
    learner = ProtoNet(data.classes, "tiny", imagenet=False)
    with pytest.raises(UserError, match="uint8"):
        create_trainer(limit_val_batches=0).fit(learner, data.train_dataloader())
    episodes = torch.utils.data.DataLoader([episode.prepared() for episode in data.train_dataloader()], None)
    create_trainer(limit_val_batches=0).fit(learner, episodes)
    assert learner.hparams["image_size"] == 32


def test_metrics_are_returned_without_a_logger(leaves):
    data, trainer = LeafDataModule(str(leaves), 32, **EPISODES), create_trainer()
    learner = ProtoNet(data.classes, "tiny", imagenet=False)
    (metrics,), outputs = trainer.test(learner, data), trainer.predict(learner, data)
    expected_accuracy = torch.cat([output.labels == output.predicted for output in outputs]).float().mean().item()
    expected_loss = torch.stack([output.loss for output in outputs]).mean().item()
    assert metrics == pytest.approx({"accuracy/test": expected_accuracy, "loss/test": expected_loss}, rel=1e-5)
    assert set(trainer.validate(learner, data)[0]) == {"accuracy/val", "loss/val"}


def test_constructor_defaults_damp_meta_training_but_not_pretraining():
    learner = ProtoNet(["a", "b"], "tiny")
    assert (learner.eps, learner.averaged_steps, learner.classifier.head.temperature) == (1e-3, 300, 16)
    assert [learner.hparams[name] for name in ("eps", "averaged_steps", "temperature")] == [1e-3, 300, 16]
    assert Pretraining(["a", "b"], "tiny").eps == 1e-8
