import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import collect, encoder, with_a_hole
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_sample_weight
from torch import nn

from chili_meta.analysis.gradcam import grad_cam
from chili_meta.encoders.build import WithoutRandomWeights
from chili_meta.encoders.features import FeatureTable
from chili_meta.encoders.timm_encoder import VIEWS
from chili_meta.encoders.views import View
from chili_meta.encoders.whitening import Whitening
from chili_meta.errors import UserError
from chili_meta.heads.base import class_prototypes
from chili_meta.heads.classifier import Classifier
from chili_meta.heads.linear import SHARPNESS, LinearHead, RidgeHead
from chili_meta.output.files import write_bytes, write_text

counts = st.lists(st.integers(1, 5), min_size=2, max_size=4)


@pytest.mark.parametrize(
    "name",
    ["test_vit", "test_vit2", "test_efficientnet", "test_convnext", "test_mambaout", "swin_tiny_patch4_window7_224"],
)
def test_any_kind_of_timm_model_embeds_trains_and_explains(name):
    backbone, photos = encoder(name, 64), torch.rand(2, 3, 64, 64)
    classifier = Classifier(backbone, nn.Linear(backbone.width, 3))
    maps = backbone.feature_maps(photos)
    assert maps.shape[2] == maps.shape[3] > 1
    classifier(photos).square().sum().backward()
    assert next(each for each in backbone.network.parameters() if each.ndim == 4).grad.abs().sum() > 0
    assert grad_cam(classifier.eval(), photos, torch.tensor([0, 2]))[0].amax((1, 2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("crossvit_9_240", "no single feature map"), ("densenet121", "does not take photos of 16 pixels")],
)
def test_a_model_that_cannot_work_is_refused_as_it_is_built(name, cause):
    with pytest.raises(UserError, match=cause):
        encoder(name, 240 if "vit" in name else 16)


def test_a_model_with_no_published_weights_says_so():
    with pytest.raises(UserError, match="no published weights"):
        encoder("mobilenetv2_035", 64).load_pretrained()


def test_an_alias_is_normalised_as_its_model():
    with pytest.warns(UserWarning, match="deprecated"):
        assert encoder("xception", 64).mean.flatten().tolist() == [0.5, 0.5, 0.5]


def test_skipping_the_random_weights_ends_for_a_truncated_normal_whatever_the_memory_held():
    with WithoutRandomWeights():
        assert nn.init.trunc_normal_(torch.full([4], 9.0), std=0.02).abs().max() <= 2


def test_training_leaves_a_frozen_backbone_and_its_statistics_alone():
    backbone, photos = encoder("test_resnet", 64, frozen=True).train(), torch.rand(4, 3, 64, 64)
    torch.testing.assert_close(backbone(photos)[:1], backbone(photos[:1]))
    assert [name for name, weight in backbone.named_parameters() if weight.requires_grad] == ["projection.length"]


def test_views_pool_to_the_mean_of_each_alone():
    several, one = encoder("test_vit", 128, True, 6), encoder("test_vit", 64, True)
    one.load_state_dict(several.state_dict())
    photos = torch.rand(2, 3, 128, 128)
    alone = [one.features(view.of(photos, 64)) for view in VIEWS]
    torch.testing.assert_close(several.features(photos), torch.stack(alone).mean(0))
    torch.testing.assert_close(View(1, False, 0.5).of(photos, 64), photos[..., 32:96, 32:96].rot90(1, (2, 3)))


def test_whitening_damps_what_varies_within_classes():
    labels = torch.arange(2).repeat(100)
    points = 0.3 * torch.randn(200, 40) + torch.randn(200, 1)
    points[:, :5] += labels[:, None]
    whitening = Whitening(40)
    whitening.fit(points[:100], labels[:100])

    def accuracy(embeddings):
        means = class_prototypes(embeddings[:4], labels[:4], 2)
        return (torch.cdist(embeddings[100:], means).argmin(1) == labels[100:]).float().mean()

    assert accuracy(whitening(points)) > accuracy(points) + 0.2


@given(counts, st.floats(0.1, 100))
def test_rows_without_ridge_pick_the_nearest_prototype_at_any_scale(counts, scale):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    support, asked = torch.randn(len(labels), 8).double(), torch.randn(20, 8).double()
    scores = [
        nn.functional.linear(s * asked, **LinearHead(8).fit(s * support, labels, len(counts))) for s in (1, scale)
    ]
    torch.testing.assert_close(*scores)
    assert scores[0].argmax(1).equal(torch.cdist(asked, class_prototypes(support, labels, len(counts))).argmin(1))


@given(counts, st.floats(0.01, 3))
def test_ridge_rows_are_scikit_learns_with_balanced_classes(counts, ridge):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    support = torch.randn(len(labels), 8).double()
    variance = (support - class_prototypes(support, labels, len(counts)).mean(0)).square().sum(1).mean().item()
    expected = Ridge(ridge * variance).fit(
        support, np.eye(len(counts))[labels], compute_sample_weight("balanced", labels.numpy())
    )
    weight = RidgeHead(8, penalty=ridge).fit(support, labels, len(counts))["weight"]
    np.testing.assert_allclose(weight / (2 * SHARPNESS), expected.coef_, atol=1e-8)


def test_frozen_features_are_computed_once_and_never_for_other_weights(leaves):
    collection, calls = collect(leaves, size=64), []
    backbone = encoder("test_vit", 64, True)
    backbone.network.patch_embed.register_forward_hook(lambda _, __, out: calls.append(len(out)))

    def features(count):
        return FeatureTable(backbone, collection.cache)[collection.digests[:count]]

    first, again = features(3), features(5)
    assert (calls, first.equal(again[:3])) == (5 * [1], True)
    damaged = FeatureTable(backbone, collection.cache).store.folder / collection.digests[1]
    damaged.write_bytes(with_a_hole(damaged.read_bytes()))
    torch.testing.assert_close(features(3), first)
    backbone.network.norm.bias += 1
    torch.testing.assert_close(features(3), first + 1)


@pytest.mark.parametrize(("name", "repository"), [("tiny", "test_resnet"), ("test_vit", "test_vit.r160_in1k")])
def test_cached_weights_need_no_network_and_a_failed_download_names_its_cause(name, repository, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise ImportError("Using SOCKS proxy, but the 'socksio' package is not installed.")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("chili_meta.encoders.resnet.hf_hub_download", refuse)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", refuse)
    backbone = encoder(name, 160)
    with pytest.raises(UserError, match="socksio"):
        backbone.load_pretrained()

    folder, weights = tmp_path / f"models--timm--{repository}", timm.create_model(repository).state_dict()
    write_text(folder / "refs/main", "1")
    write_bytes(folder / "snapshots/1/model.safetensors", safetensors.torch.save(weights))
    backbone.load_pretrained()
    first = next(iter(weights.values()))
    assert any(tensor.equal(first) for tensor in backbone.state_dict().values())
