"""A frozen vision transformer under a learned pooling: the encoder of RECIPE=best, and the built-in one."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file
from timm.models import VisionTransformer
from torch import Tensor

from chili_meta.encoders.base import Encoded
from chili_meta.encoders.pooling import AttentionPooling
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.encoders.timm_encoder import TimmNetwork
from chili_meta.encoders.views import View, centre_logits
from chili_meta.errors import UserError

SUFFIX = "+attention"
BUILT_IN_WEIGHTS = Path(__file__).with_name("weights")
DEPTHS = (1 / 2, 2 / 3, 5 / 6)  # Of the blocks whose tokens are pooled. The later blocks add nothing, and do not run.
# The second is turned, so that the leaf's direction counts for less.
VIEWS = [
    *(View(0, False, 1.0), View(1, False, 0.5), View(2, True, 0.75)),
    *(View(3, True, 1.0), View(0, True, 0.5), View(1, False, 0.75)),
]


class AttentionEncoder(TimmNetwork):
    projection: AttentionPooling
    stored_as = torch.float16

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        if not isinstance(self.network, VisionTransformer) and not hasattr(self.network, "rope"):
            raise UserError(f"{SUFFIX} needs a plain vision transformer, which {self.architecture} is not.")
        self.blocks = sorted({round(depth * len(self.network.blocks)) - 1 for depth in DEPTHS})
        self.network.blocks = self.network.blocks[: self.blocks[-1] + 1]
        self.views = VIEWS[: spec.views]
        self.recipe = self.blocks, self.views
        side = spec.side // self.network.patch_embed.patch_size[0]
        logits = centre_logits(side, side, self.device).flatten().repeat(spec.views)
        self.projection = AttentionPooling(len(self.blocks), self.network.embed_dim, logits)
        self.width = self.projection.width

    @classmethod
    def check(cls, spec: EncoderSpec) -> None:
        super().check(spec)
        if not spec.frozen:
            raise UserError(f"{spec.backbone} trains only its pooling. Give --model.frozen true, or use RECIPE=best.")

    @property
    def built_in_weights(self) -> Path:
        return BUILT_IN_WEIGHTS / f"{self.architecture}.safetensors"

    @property
    def trained_on(self) -> Tensor:
        return self.projection.trained_on

    def load_published(self) -> None:
        super().load_published()
        if self.built_in_weights.exists():
            self.projection.load_state_dict(load_file(self.built_in_weights))

    def fit(self, features: Iterable[Tensor], labels: Tensor) -> None:
        if not len(self.trained_on):  # Built-in weights have their own statistics.
            self.projection.standardise_like(features)

    def feature_maps(self, pixels: Tensor) -> Tensor:
        """(count, views, rows, columns, blocks * channels)."""
        photos = self.normalise(pixels)
        views = torch.stack([view.of(photos, self.spec.side) for view in self.views], 1).flatten(0, 1)
        layers = self.network.forward_intermediates(
            views, self.blocks, norm=True, output_fmt="NLC", intermediates_only=True
        )
        side = self.spec.side // self.network.patch_embed.patch_size[0]
        return torch.cat(layers, 2).unflatten(0, (-1, len(self.views))).unflatten(2, (side, side))

    def pool(self, maps: Tensor) -> Tensor:
        """The tokens (count, patches, blocks * channels) of all views. The pooling that learns is the projection."""
        return maps.flatten(1, 3)

    def encode_features(self, features: Tensor) -> Encoded:
        return Encoded(self.project(features), self.projection.textures(features))

    def evidence(self, maps: Tensor, gradients: Tensor) -> Tensor:
        """What each patch adds to the score, beyond the photo's average patch."""
        heat = (gradients * (maps - maps.mean((1, 2, 3), keepdim=True))).sum(-1).float()
        on_photo = [view.back_onto_photo(heat[:, index], self.spec.side) for index, view in enumerate(self.views)]
        return torch.stack(on_photo).amax(0)
