import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import METHODS, QUIET, build, random_episode
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn

from chili_meta.data.batches import Photos
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.protonet import ProtoNet


def descend(network, photos, classes, rate):
    """Eq. 1 with a plain optimiser."""
    optimiser = torch.optim.SGD(network.train().parameters(), rate)
    F.cross_entropy(network(photos.pixels)[:, classes], photos.labels).backward()
    optimiser.step()
    optimiser.zero_grad()


@pytest.mark.parametrize("steps", [1, 2])
def test_the_meta_gradient_is_that_of_equations_1_and_3(steps):
    learner, episode = build(FOMAML, inner_lr=0.05, inner_steps=steps).double(), random_episode(dtype=torch.double)
    adapted = copy.deepcopy(learner.classifier)
    for _ in range(steps):
        descend(adapted, episode.support, episode.classes, 0.05)
    expected = F.cross_entropy(adapted(episode.query.pixels)[:, episode.classes], episode.query.labels)
    expected.backward()

    loss = learner.training_step(episode)["loss"]
    loss.backward()
    torch.testing.assert_close(loss, expected)
    for ours, theirs in zip(learner.classifier.parameters(), adapted.parameters(), strict=True):
        assert not torch.equal(ours, theirs)
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-7, atol=1e-10)


def test_fomaml_is_tested_with_batch_statistics_inside_and_running_ones_outside():
    learner, episode = build(FOMAML).eval(), random_episode()
    adapted = copy.deepcopy(learner.classifier)
    descend(adapted, episode.support, episode.classes, 0.01)
    adapted.load_state_dict(dict(learner.classifier.named_buffers()), strict=False)
    torch.testing.assert_close(learner.scores(episode), adapted.eval()(episode.query.pixels)[:, episode.classes])


@pytest.mark.parametrize("method", METHODS)
@torch.no_grad()
def test_a_querys_scores_are_the_same_alone_in_any_batch_and_stand_alone(method):
    learner, episode = build(method).eval(), random_episode()
    together = learner.scores(episode)
    assert together.std(0).min() > 1e-4
    for chosen in ([0], [5], [1, 0], [4, 4, 2]):
        query = Photos(*(tensor[chosen] for tensor in episode.query[:3]))
        torch.testing.assert_close(learner.scores(episode._replace(query=query)), together[chosen])
    standalone = learner.adapt(episode.support, episode.classes).standalone()
    for tensor in learner.state_dict().values():
        tensor.zero_()
    torch.testing.assert_close(standalone(episode.query.pixels), together)


@pytest.mark.parametrize("method", METHODS)
def test_training_keeps_the_running_statistics_current_and_reaches_every_weight(method):
    learner = build(method)
    learner.training_step(random_episode())["loss"].backward()
    assert all(m.num_batches_tracked == 1 for m in learner.modules() if isinstance(m, nn.BatchNorm2d))
    assert all(parameter.grad is not None for parameter in learner.parameters())


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("method", METHODS)
def test_validation_and_testing_change_no_weight_or_buffer(method, precision, leaves):
    data = LeafDataModule(str(leaves), 64, shot=2, queries=2, val_episodes=2, test_episodes=2)
    learner = build(method, data.classes)
    before = copy.deepcopy(learner.state_dict())
    trainer = Trainer(precision=precision, devices=1, accelerator="cpu", **QUIET)
    trainer.validate(learner, data)
    trainer.test(learner, data)
    torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in learner.parameters())


@pytest.mark.parametrize("eps", [1e-8, 1e-3])
def test_a_gradient_below_eps_moves_its_weight_less(eps, leaves):
    data = LeafDataModule(str(leaves), 32, shot=2, queries=2, train_episodes=1)
    learner = build(ProtoNet, data.classes, lr=0.1, eps=eps, averaged_steps=1)
    weight = learner.encoder.projection.weight
    before = weight.detach().clone()
    Trainer(max_epochs=1, limit_val_batches=0, accelerator="cpu", **QUIET).fit(learner, data)
    torch.testing.assert_close(before - weight, 0.1 * weight.grad / (weight.grad.abs() + eps))


def test_metric_learners_embed_a_photo_once_in_an_evaluation_and_afresh_in_the_next(leaves):
    data = LeafDataModule(str(leaves), 64, shot=2, queries=2, train_episodes=1, val_episodes=30)
    learner, embedded, outcomes = build(ProtoNet, data.classes), [], []
    learner.classifier.backbone.resnet.conv1.register_forward_hook(lambda _, __, out: embedded.append(len(out)))
    keep = LambdaCallback(on_validation_batch_end=lambda _, __, outputs, *___: outcomes.append(outputs["outcome"]))
    Trainer(max_epochs=2, num_sanity_val_steps=0, accelerator="cpu", callbacks=keep, **QUIET).fit(learner, data)
    assert sum(embedded) == 2 * (12 + len(data.rows_used("val")))
    with torch.no_grad():
        from_pixels = learner.eval().validation_step([*data.val_dataloader()][-1].prepared())
    torch.testing.assert_close(outcomes[-1], from_pixels["outcome"])
