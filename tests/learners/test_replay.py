"""The fast paths: CUDA graphs against the eager step, and bf16 against float32."""

import copy

import pytest
import torch
from helpers import CUDA, METHODS, QUIET, build, random_episode
from lightning import Callback, Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch._subclasses import FakeTensorMode

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.learners.pretraining import Pretraining
from chili_meta.learners.replay import CudaGraphs

LEARNERS = [*((method, False) for method in METHODS), (METHODS[0], True)]


class AgainstEager(Callback):
    """Before each step, repeats it eagerly on a copy of the learner as it then is."""

    def __init__(self, twin, tolerance):
        self.twin, self.tolerance, self.compared = twin, tolerance, 0

    def close(self, found, expected):
        found, expected = (torch.cat([t.flatten().float() for t in each]) for each in (found, expected))
        assert (found - expected).norm() <= self.tolerance * expected.norm()
        self.compared += 1

    def on_train_batch_start(self, trainer, learner, batch, index):
        self.twin.train().zero_grad()
        self.twin.load_state_dict(learner.state_dict())
        with trainer.precision_plugin.forward_context():
            self.loss = self.twin.training_step(batch)["loss"]
        self.loss.backward()

    def on_train_batch_end(self, trainer, learner, outputs, *_):
        assert learner.graphs.replays
        self.close([outputs["loss"]], [self.loss])
        self.close(*([p.grad for p in each.parameters() if p.grad is not None] for each in (learner, self.twin)))
        self.close(learner.buffers(), self.twin.buffers())

    def on_validation_batch_end(self, trainer, learner, outputs, batch, *_):
        if learner.reads_pixels("val"):
            self.twin.eval().load_state_dict(learner.state_dict())
            with trainer.precision_plugin.forward_context():
                expected = self.twin.validation_step(batch)["outcome"]
            self.close([outputs["outcome"].confidence], [expected.confidence])


@pytest.mark.parametrize(
    ("device", "precision", "tolerance"),
    [
        ("cpu", "32-true", 1e-5),
        ("cpu", "bf16-mixed", 1e-5),
        pytest.param("cuda", "32-true", 2e-3, marks=CUDA),
        pytest.param("cuda", "bf16-mixed", 0.05, marks=CUDA),
    ],
)
@pytest.mark.parametrize("method", [Pretraining, *METHODS])
def test_losses_gradients_and_statistics_are_those_of_the_eager_step(
    method, device, precision, tolerance, leaves, monkeypatch
):
    if device == "cpu":  # All but the recording itself.
        monkeypatch.setattr("chili_meta.learners.replay.Replay", lambda step, _: step)
        monkeypatch.setattr(CudaGraphs, "can_record", lambda self, _: True)
    data = LeafDataModule(str(leaves), 64, batch_size=16, shot=3, queries=3, train_episodes=4, val_episodes=2, seed=42)
    learner = build(method, data.classes)
    check, learner.graphs = AgainstEager(copy.deepcopy(learner).to(device), tolerance), CudaGraphs(learner)
    options = {"accelerator": device, "devices": 1, "precision": precision, "max_epochs": 2, "num_sanity_val_steps": 0}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        Trainer(callbacks=check, **options, **QUIET).fit(learner, data)
    assert check.compared >= 24


@pytest.mark.parametrize(("method", "new_classes"), LEARNERS)
def test_a_step_reads_no_value_on_the_host(method, new_classes):
    learner = build(method)
    learner.new_classes = new_classes
    with FakeTensorMode(allow_non_fake_inputs=True):  # Its tensors have no values to read.
        assert learner.train_on(random_episode())["loss"].shape == learner.eval().evaluate(random_episode()).loss.shape


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
@pytest.mark.parametrize(("method", "new_classes"), LEARNERS)
def test_bf16_gives_the_loss_and_the_gradient_of_float32(method, new_classes, device, leaves):
    data = LeafDataModule(str(leaves), 64, shot=3, queries=3, seed=42)
    # With timm's own start. `build` gives a network so chaotic that any rounding turns its gradient.
    learner, found = method(data.classes, "tiny").to(device), []
    learner.new_classes = new_classes
    episode = move_data_to_device(next(iter(data.train_dataloader())), device).prepared()
    for bf16 in (False, True):
        with torch.autocast(device, torch.bfloat16, bf16):
            loss = learner.training_step(episode)["loss"]
        gradients = torch.autograd.grad(loss, [*learner.parameters()], materialize_grads=True)
        found.append((loss.item(), torch.cat([gradient.flatten() for gradient in gradients])))
    (loss, gradient), (fast_loss, fast_gradient) = found
    assert fast_loss == pytest.approx(loss, rel=0.05)
    assert torch.cosine_similarity(gradient, fast_gradient, 0) > 0.9
