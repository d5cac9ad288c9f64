import pytest
import torch
import torchvision
from helpers import encoder
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import EcaModule
from torch import nn
from torchvision.transforms.v2.functional import normalize

from chili_meta.encoders.pointwise import Pointwise


@pytest.fixture(scope="module")
def reference():
    return torchvision.models.resnet50().eval()


@torch.no_grad()
def test_with_relu_and_no_eca_it_is_torchvisions_resnet50(reference):
    backbone = encoder("resnet50").eval()
    backbone.load_resnet(reference.state_dict())
    photos = torch.rand(2, 3, 64, 64)
    expected = nn.Sequential(*list(reference.children())[:-2])(
        normalize(photos, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    torch.testing.assert_close(backbone.feature_maps(photos), expected, rtol=0, atol=1e-5 * expected.max().item())


@pytest.mark.parametrize(
    ("name", "leaky", "eca"),
    [
        ("resnet50plus", True, {"layer4.eca": 7}),
        ("resnet50", False, {}),
        ("resnet50_leaky", True, {}),
        ("resnet50_eca", False, {"layer4.eca": 7}),
        ("resnet50plus_eca1", True, {"layer1.eca": 5}),
        ("resnet50plus_eca2", True, {"layer2.eca": 5}),
        ("resnet50plus_eca3", True, {"layer3.eca": 5}),
    ],
)
def test_each_variant_has_its_activation_and_one_working_eca(name, leaky, eca, reference):
    backbone = encoder(name)
    backbone.load_resnet(reference.state_dict())
    modules = dict(backbone.resnet.named_modules())
    slopes = [getattr(m, "negative_slope", 0) for m in modules.values() if isinstance(m, nn.ReLU | nn.LeakyReLU)]
    assert slopes == 49 * [0.01 * leaky]
    assert {place: m.conv.kernel_size[0] for place, m in modules.items() if isinstance(m, EcaModule)} == eca
    embeddings = backbone(torch.rand(2, 3, 32, 32))
    assert embeddings.shape == (2, 128)
    for place in eca:
        assert torch.autograd.grad(embeddings.sum(), modules[place].conv.weight)[0].abs().sum() > 0


def test_weights_that_lack_a_key_are_refused(reference):
    weights = {name: value for name, value in reference.state_dict().items() if name != "layer2.0.conv1.weight"}
    with pytest.raises(RuntimeError, match=r"layer2\.0\.conv1\.weight"):
        encoder("resnet50plus").load_resnet(weights)


@given(st.integers(1, 2), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_a_matrix_product_gives_the_convolutions_values_and_gradients(stride, rows, columns, bias):
    torch.manual_seed(0)
    conv, maps = Pointwise(6, 4, 1, stride, bias=bias), torch.randint(-3, 4, (2, 6, rows, columns)).float()
    for weight in conv.parameters():
        weight.data = torch.randint_like(weight, -1, 2)  # Small whole numbers are exact in bf16.

    def outputs(maps):
        with torch.autocast("cpu", enabled=maps.dtype == torch.bfloat16):
            values = conv(maps.requires_grad_())
        gradients = torch.autograd.grad(values, [maps, *conv.parameters()], values.sign())
        return [each.float() for each in (values, *gradients)]

    torch.testing.assert_close(outputs(maps.bfloat16()), outputs(maps), rtol=0, atol=0)
