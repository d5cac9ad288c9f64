"""From the settings of an encoder to the encoder."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from chili_meta.encoders.attention import SUFFIX, AttentionEncoder
from chili_meta.encoders.base import Encoder
from chili_meta.encoders.resnet import VARIANTS, PaperResNet
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.encoders.timm_encoder import TimmEncoder

BUILT_IN = EncoderSpec(f"vit_small_patch14_dinov2.lvd142m{SUFFIX}", image_size=448, frozen=True, views=2)


def encoder_class(spec: EncoderSpec) -> type[Encoder]:
    """Refuses settings that describe no encoder."""
    kind: type[Encoder] = TimmEncoder
    if spec.backbone in VARIANTS:
        kind = PaperResNet
    if spec.backbone.endswith(SUFFIX):
        kind = AttentionEncoder
    kind.check(spec)
    return kind


def build_encoder(spec: EncoderSpec) -> Encoder:
    """With random weights."""
    return encoder_class(spec)(spec).to(memory_format=torch.channels_last)


class WithoutRandomWeights(TorchFunctionMode):
    """Drawing them takes longer than diagnosing a photo. Unlike the meta device, this leaves constants as they are."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name = getattr(function, "__name__", "")
        if name not in ("uniform_", "normal_", "kaiming_uniform_", "erfinv_"):
            return function(*args, **kwargs or {})
        tensor = args[0] if args else (kwargs or {})["tensor"]
        if name == "normal_":  # A truncated normal is drawn again until all its values are in range.
            tensor.detach().zero_()
        return tensor


def restore_encoder(spec: EncoderSpec, weights: dict[str, Tensor]) -> Encoder:
    """Ready to answer, and not to be trained."""
    with WithoutRandomWeights():
        encoder = build_encoder(spec)
    encoder.load_state_dict(weights)
    return encoder.requires_grad_(False).eval()


def with_current_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The files of release 0.2.1 keep the encoder's normalisation beside it, and not in it."""
    moved = {f"classifier.{name}": f"classifier.backbone.{name}" for name in ("mean", "std")}
    return {moved.get(name, name): tensor for name, tensor in weights.items()}


def weights_under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
