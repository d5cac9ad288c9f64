import copy

import pytest
import torch
from helpers import CUDA, encoder
from hypothesis import given
from hypothesis import strategies as st
from torch import nn


def trained(name):
    """With statistics and scales far from the start, where BatchNorm does nothing or hides a branch."""
    network = encoder(name, 64).eval()
    for norm in norms(network):
        for tensor, low, high in [(norm.weight, 0.3, 1), (norm.running_var, 0.5, 2)]:
            nn.init.uniform_(tensor, low, high)
        for tensor in (norm.bias, norm.running_mean):
            nn.init.normal_(tensor, 0, 0.2)
    return network


def norms(network):
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


def distance(found, expected):
    return max(((a.float() - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.02)])
@torch.no_grad()
def test_resnet50plus_loses_every_norm_and_gives_the_same_features(device, bf16, tolerance):
    network, photos = trained("resnet50plus").to(device), torch.rand(2, 3, 64, 64, device=device)
    before = copy.deepcopy(network.state_dict())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = network.encode(photos)
        with torch.autocast(device, torch.bfloat16, bf16):
            twin = network.for_answering()
            assert distance(twin.encode(photos), expected) < tolerance
    assert not norms(twin)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@given(seed=st.integers(0, 2**31), name=st.sampled_from(["tiny", "test_efficientnet"]), training=st.booleans())
@torch.no_grad()
def test_any_network_answers_as_before_in_either_mode(seed, name, training):
    torch.manual_seed(seed)
    network, photos = trained(name).train(training), torch.rand(3, 3, 64, 64)
    assert distance(network.for_answering().encode(photos), network.encode(photos)) < 1e-5


@pytest.mark.parametrize(("size", "bf16", "fused"), [(64, True, False), (64, False, True), (320, True, True)])
@torch.no_grad()
def test_attention_is_plain_only_for_small_photos_in_bf16_and_agrees_with_float32(size, bf16, fused, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    network = encoder("test_vit", size, frozen=True).eval()
    expected = network.encode(photos := torch.rand(2, 3, size, size))
    with torch.autocast("cpu", torch.bfloat16, bf16):
        twin = network.for_answering()
        assert distance(twin.encode(photos), expected) < 0.02
    assert [each.network.blocks[0].attn.fused_attn for each in (network, twin)] == [True, fused]
