"""ResNet-50Plus and the paper's six other variants."""

from itertools import pairwise
from typing import Any, NamedTuple, cast

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import EcaModule
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from chili_meta.encoders.base import EMBEDDING, Encoded, Encoder
from chili_meta.encoders.pointwise import use_matrix_products
from chili_meta.encoders.published import WEIGHTS, cached_weights, no_weights
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError


class Variant(NamedTuple):
    activation: type[nn.Module]
    eca_after_stage: int | None = None
    architecture: str = "resnet50.tv_in1k"


# Eq. 8 is nn.LeakyReLU with its default slope of 0.01. EcaModule takes its kernel size from Eq. 9.
VARIANTS = {
    "resnet50plus": Variant(nn.LeakyReLU, 4),
    "resnet50": Variant(nn.ReLU),
    "resnet50_leaky": Variant(nn.LeakyReLU),
    "resnet50_eca": Variant(nn.ReLU, 4),
    "resnet50plus_eca1": Variant(nn.LeakyReLU, 1),
    "resnet50plus_eca2": Variant(nn.LeakyReLU, 2),
    "resnet50plus_eca3": Variant(nn.LeakyReLU, 3),
}


class PaperResNet(Encoder):
    recordable = True

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.variant = VARIANTS[spec.backbone]
        resnet = timm.create_model(self.variant.architecture, num_classes=0, act_layer=self.variant.activation)
        self.resnet = cast(timm.models.ResNet, resnet)
        if stage := self.variant.eca_after_stage:
            channels = cast(int, self.resnet.feature_info[stage]["num_chs"])
            self.resnet.get_submodule(f"layer{stage}").add_module("eca", EcaModule(channels))
        use_matrix_products(self.resnet)
        self.projection = nn.Linear(self.resnet.num_features, EMBEDDING)

    @classmethod
    def check(cls, spec: EncoderSpec) -> None:
        if spec.frozen or spec.views != 1:
            raise UserError(
                f"{spec.backbone} is trained whole, on one view. Choose a timm model, or RECIPE=paper without "
                "--model.frozen and --model.views."
            )

    def feature_maps(self, pixels: Tensor) -> Tensor:
        """(count, channels, height / 32, width / 32)."""
        return self.resnet.forward_features(self.normalise(pixels))

    def encode(self, pixels: Tensor) -> Encoded:
        # The second stage: training leaves the last with little but the classes, so that a car lands among them.
        maps, (early,) = self.resnet.forward_intermediates(self.normalise(pixels), [2])
        return Encoded(self.project(self.pool(maps)), self.pool(early).to(self.mean.dtype))

    def load_resnet(self, weights: dict[str, Tensor]) -> None:
        """Take a plain ResNet's weights; only ECA and the projection stay as they are."""
        eca = {name: value for name, value in self.resnet.state_dict().items() if ".eca." in name}
        self.resnet.load_state_dict(
            {name: value for name, value in weights.items() if not name.startswith("fc.")} | eca
        )

    def load_published(self) -> None:
        repository = f"timm/{self.variant.architecture}"
        cached = cached_weights(repository)
        try:
            weights = load_file(cached or hf_hub_download(repository, WEIGHTS))
        except Exception as error:  # The hub client raises its own errors and those of its HTTP library.
            raise no_weights(self.variant.architecture, error, cached) from error
        self.load_resnet(weights)

    def speed_up(self) -> None:
        """Each BatchNorm goes into the convolution listed before it, which in a timm ResNet also runs before it."""
        for parent in [*self.modules()]:
            for (_, conv), (name, norm) in pairwise([*parent.named_children()]):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and not norm.training:
                    absorb(norm, conv)
                    parent.add_module(name, nn.Identity())


def absorb(norm: Any, conv: nn.Conv2d) -> None:
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    if torch.is_autocast_enabled(device := conv.weight.device.type):
        conv.to(torch.get_autocast_dtype(device))  # Or autocast would, for every batch.
