"""Keep an encoder's image size equal to that of the photos that train it."""

from dataclasses import replace

import timm

from chili_meta.encoders.attention import SUFFIX
from chili_meta.encoders.resnet import VARIANTS
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.encoders.timm_encoder import architecture_of
from chili_meta.errors import UserError


def has_fixed_image_size(spec: EncoderSpec) -> bool:
    """Return whether the encoder's modules are built for `spec.image_size` and accept no other size."""
    if spec.backbone in VARIANTS:
        return False
    config = timm.get_pretrained_cfg(architecture_of(spec))
    return spec.backbone.endswith(SUFFIX) or bool(config and config.fixed_input_size)


def resize_spec(spec: EncoderSpec, image_size: int) -> EncoderSpec:
    """Return `spec` at `image_size`. Raise a `UserError` if an encoder built from `spec` cannot take that size."""
    if image_size != spec.image_size and has_fixed_image_size(spec):
        raise UserError(
            f"The learner's {spec.backbone} is built for image_size={spec.image_size}, but the data has "
            f"image_size={image_size}. Pass the same image_size to both."
        )
    return replace(spec, image_size=image_size)
