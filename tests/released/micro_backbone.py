"""A ResNet with 8 channels, which keeps the stored files of each release small."""

from timm.models import BasicBlock, ResNet, register_model
from torch import nn


@register_model
def micro_resnet(num_classes=0, act_layer=nn.ReLU, **unused):
    settings = {"channels": (8, 8, 8, 8), "stem_width": 8, "stem_type": "deep"}
    return ResNet(BasicBlock, (1, 1, 1, 1), num_classes=num_classes, act_layer=act_layer, **settings)


def register_micro_backbone(resnet_module):
    """`resnet_module` is the module that defines `VARIANTS`, whose path differs between releases."""
    resnet_module.VARIANTS["micro"] = resnet_module.Variant(nn.LeakyReLU, 4, "micro_resnet")
