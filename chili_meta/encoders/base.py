"""What every encoder offers."""

import copy
from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from chili_meta.data.batches import Features, Photos
from chili_meta.encoders.spec import EncoderSpec

EMBEDDING = 128

Inputs = Tensor | Photos | Features  # A plain tensor holds pixels.


class Encoded(NamedTuple):
    embeddings: Tensor  # (count, width)
    textures: Tensor  # (count, channels): by these, a photo of something else is told from a leaf.


class Encoder(nn.Module):
    """Pixels (count, 3, size, size) in 0 to 1, to feature maps, then to features, then to embeddings.

    Training changes only the last step of a frozen encoder, so a photo's features are then computed once.
    """

    mean: Tensor
    std: Tensor
    projection: nn.Module
    width = EMBEDDING
    has_weights = False  # Whether any have been loaded over the random ones.
    recipe: tuple = ()  # What decides the features, beside the settings and the weights.
    stored_as: torch.dtype | None = None  # For features so large that their precision is worth saving on.
    recordable = False  # As a CUDA graph, which cannot hold a step that reads values on the host.

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec = spec
        self.normalise_by(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.register_load_state_dict_post_hook(mark_as_loaded)

    @classmethod
    def check(cls, spec: EncoderSpec) -> None:
        """Raises UserError for settings that it cannot take."""

    def load_pretrained(self) -> None:
        self.load_published()
        self.has_weights = True

    def load_published(self) -> None:
        raise NotImplementedError

    def fit(self, features: Iterable[Tensor], labels: Tensor) -> None:
        """Set what a frozen encoder has in closed form, from batches of the training photos' features."""

    @property
    def trained_on(self) -> Tensor:
        """The perceptual hashes (photos, 32) of the leaves that trained its published weights."""
        return torch.empty(0, 32, dtype=torch.uint8)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def normalise_by(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def feature_maps(self, pixels: Tensor) -> Tensor:
        """(count, channels, rows, columns)."""
        raise NotImplementedError

    def pool(self, maps: Tensor) -> Tensor:
        """Features (count, channels)."""
        return maps.mean((2, 3))

    def project(self, features: Tensor) -> Tensor:
        """Embeddings (count, width), at full precision even under autocast."""
        return self.projection(features).to(self.mean.dtype)

    def features(self, pixels: Tensor) -> Tensor:
        return self.pool(self.feature_maps(pixels))

    def forward(self, photos: Inputs) -> Tensor:
        if isinstance(photos, Features):
            return self.project(photos.values)
        return self.project(self.features(photos.pixels if isinstance(photos, Photos) else photos))

    def encode(self, pixels: Tensor) -> Encoded:
        return self.encode_features(self.features(pixels))

    def encode_features(self, features: Tensor) -> Encoded:
        return Encoded(self.project(features), features.to(self.mean.dtype))

    def evidence(self, maps: Tensor, gradients: Tensor) -> Tensor:
        """Grad-CAM's heat (count, rows, columns) over the photo, from a score's gradients at the feature maps."""
        return (gradients.mean((2, 3), keepdim=True) * maps).sum(1)

    @torch.no_grad()
    def for_answering(self) -> Self:
        """A faster copy for the precision of the surrounding autocast. It shares tensors, so do not train it."""
        twin = copy.deepcopy(self, {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())})
        twin.speed_up()
        return twin

    def speed_up(self) -> None:
        """Change modules, but no tensor in place, in ways that only training would notice."""


def mark_as_loaded(encoder: Encoder, _: object) -> None:
    encoder.has_weights = True
