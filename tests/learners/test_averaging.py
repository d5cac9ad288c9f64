import pytest
import torch
from helpers import QUIET, build
from lightning import Trainer
from lightning.pytorch.callbacks import EMAWeightAveraging, LambdaCallback, ModelCheckpoint

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.learners.averaging import MeanWeights
from chili_meta.learners.protonet import ProtoNet


def floats(learner):
    return torch.cat([each.flatten() for each in learner.state_dict().values() if each.is_floating_point()])


def fit(leaves, steps, *callbacks, start=None, **options):
    torch.manual_seed(0)
    data = LeafDataModule(str(leaves), 32, shot=2, queries=2, train_episodes=4, val_episodes=1)
    learner = build(ProtoNet, data.classes, lr=0.01, averaged_steps=steps)
    saves = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    options = QUIET | {"max_epochs": 2, "num_sanity_val_steps": 0, "enable_checkpointing": saves} | options
    Trainer(accelerator="cpu", callbacks=list(callbacks), **options).fit(learner, data, ckpt_path=start)
    return learner


@pytest.mark.parametrize("options", [{}, {"val_check_interval": 1}, {"accumulate_grad_batches": 2}])
@pytest.mark.parametrize("steps", [3, 100])
def test_training_is_unchanged_while_validation_and_the_end_meet_the_mean(steps, options, leaves):
    path, validated = {}, {}
    follow = LambdaCallback(
        on_train_start=lambda _, learner: path.update({0: floats(learner)}),
        on_train_batch_end=lambda trainer, learner, *_: path.setdefault(trainer.global_step, floats(learner)),
    )
    fit(leaves, 1, follow, **options)
    means = [torch.stack([*path.values()][:count]).mean(0) for count in range(1, min(steps, len(path)) + 1)]
    for weights in [*path.values()][steps:]:
        means.append(means[-1] + (weights - means[-1]) / steps)

    watch = LambdaCallback(
        on_validation_epoch_start=lambda trainer, learner: validated.update({trainer.global_step: floats(learner)})
    )
    torch.testing.assert_close(floats(fit(leaves, steps, watch, **options)), means[-1])
    assert len(validated) >= 2
    torch.testing.assert_close(validated, {step: means[step] for step in validated})


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_checkpoint_holds_the_mean_and_a_resumed_training_ends_alike(weights_only, leaves, tmp_path):
    whole = fit(leaves, 5, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1, save_weights_only=weights_only))
    assert floats(ProtoNet.load_from_checkpoint(tmp_path / "epoch=1.ckpt")).equal(floats(whole))
    if not weights_only:
        assert floats(fit(leaves, 5, start=tmp_path / "epoch=0.ckpt")).equal(floats(whole))


def test_a_users_own_averaging_takes_its_place_and_a_later_validation_changes_nothing(leaves):
    own = fit(leaves, 5, EMAWeightAveraging())
    assert not any(isinstance(each, MeanWeights) for each in own.trainer.callbacks)
    learner = fit(leaves, 5)
    before = floats(learner)
    learner.trainer.validate(learner, learner.data, verbose=False)
    assert floats(learner).equal(before)
