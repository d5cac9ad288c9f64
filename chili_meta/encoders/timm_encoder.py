"""Any timm model as an encoder, to be tuned or to stay frozen."""

import inspect
import math
from collections.abc import Iterable
from typing import Any, Self

import timm
import torch
from timm.layers import Attention
from torch import Tensor, nn

from chili_meta.encoders.base import EMBEDDING, Encoder
from chili_meta.encoders.published import cached_weights, no_weights
from chili_meta.encoders.resnet import VARIANTS
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.encoders.views import CENTRE_WIDTH, View, centre_logits
from chili_meta.encoders.whitening import Whitening
from chili_meta.errors import UserError

LAYERS = 4  # A transformer's last block alone has lost much of the texture that tells diseases apart.
SMALL_SIDE = 256  # Pixels. Plain attention holds a score for every pair of patches.
VIEWS = [
    *(View(0, False, 1.0), View(1, True, 0.75), View(2, False, 0.5)),
    *(View(3, True, 1.0), View(0, False, 0.75), View(1, True, 0.5)),
]


class TimmNetwork(Encoder):
    """The published network of a timm model, without its head."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.architecture = architecture_of(spec)
        config = timm.get_pretrained_cfg(self.architecture)
        self.options: dict[str, Any] = {"num_classes": 0}
        if config and config.fixed_input_size:
            self.options["img_size"] = spec.side
        try:
            self.network: Any = timm.create_model(self.architecture, **self.options).requires_grad_(not spec.frozen)
        except (AssertionError, RuntimeError, TypeError) as error:
            raise wrong_size(spec, error) from error
        # The built network's, since an alias such as `xception` has no configuration under its own name.
        built: Any = self.network.pretrained_cfg
        self.normalise_by(built["mean"], built["std"])

    @classmethod
    def check(cls, spec: EncoderSpec) -> None:
        name = architecture_of(spec)
        if not timm.is_model(name) or ("." in name and name not in timm.list_models(name, include_tags=True)):
            raise UserError(f"There is no backbone '{name}'. Choose a timm model, or one of: {', '.join(VARIANTS)}.")
        if not 1 <= spec.views <= len(VIEWS):
            raise UserError(f"--model.views is {spec.views}; it must be 1 to {len(VIEWS)}.")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self.spec.frozen)
        return self

    def load_published(self) -> None:
        config = self.network.pretrained_cfg
        if not (config.get("hf_hub_id") or config.get("url")):
            raise UserError(f"timm has no published weights for {self.architecture}. Choose another backbone.")
        cached = cached_weights(config["hf_hub_id"]) if config.get("hf_hub_id") else None
        source = {"file": cached, "custom_load": False} if cached else None
        try:
            trained = timm.create_model(self.architecture, True, pretrained_cfg_overlay=source, **self.options)
        except Exception as error:  # The hub client raises its own errors and those of its HTTP library.
            if "size mismatch" in str(error):
                raise wrong_size(self.spec, error) from error
            raise no_weights(self.architecture, error, cached) from error
        weights = trained.state_dict()
        self.network.load_state_dict({name: weights[name] for name in self.network.state_dict()})

    def speed_up(self) -> None:
        if torch.is_autocast_enabled(device := self.device.type):  # Or autocast would convert them for every photo.
            for linear in self.network.modules():
                if type(linear) is nn.Linear:
                    linear.weight = nn.Parameter(linear.weight.to(torch.get_autocast_dtype(device)), False)
        # In bf16 on a CPU without AMX, fused attention is no faster than in float32, unlike plain matrix products.
        slow = torch.is_autocast_enabled("cpu") and not torch.cpu.get_capabilities().get("amx_bf16")
        for module in self.modules():
            if isinstance(module, Attention) and slow and self.spec.side <= SMALL_SIDE:
                module.fused_attn = False  # type: ignore[misc]


class TimmEncoder(TimmNetwork):
    """Its features are the mean of the last feature maps, weighted to the centre and averaged over views."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.recipe = LAYERS, CENTRE_WIDTH, VIEWS
        layered = getattr(self.network, "forward_intermediates", self.network.forward)
        self.has_tokens = "return_prefix_tokens" in inspect.signature(layered).parameters
        self.has_tokens &= getattr(self.network, "num_prefix_tokens", 0) > 0
        try:
            with torch.no_grad():
                channels = self.eval()._maps(torch.zeros(1, 3, spec.side, spec.side)).shape[1]
        except (AssertionError, RuntimeError, TypeError) as error:
            raise wrong_size(spec, error) from error
        self.width = channels if spec.frozen else EMBEDDING
        self.projection = Whitening(channels) if spec.frozen else nn.Linear(channels, EMBEDDING)
        self.train()

    def fit(self, features: Iterable[Tensor], labels: Tensor) -> None:
        if isinstance(self.projection, Whitening):
            self.projection.fit(torch.cat([*features]), labels)

    def feature_maps(self, pixels: Tensor) -> Tensor:
        """Those of the whole photo, shifted so that they pool to the mean of all views."""
        photos, count = self.normalise(pixels), self.spec.views
        if count == 1:
            return self._maps(photos)
        views = torch.cat([view.of(photos, self.spec.side) for view in VIEWS[:count]])
        whole, *others = self._maps(views).unflatten(0, (count, -1))
        return (whole + sum(self.pool(maps)[..., None, None] for maps in others)) / count

    def _maps(self, photos: Tensor) -> Tensor:
        if self.has_tokens:
            layers = self.network.forward_intermediates(
                photos,
                min(LAYERS, len(self.network.blocks)),
                return_prefix_tokens=True,
                norm=True,
                intermediates_only=True,
            )
            # The class token is the same everywhere, so pooling returns it.
            maps = [(patches, prefix[:, 0, :, None, None].expand_as(patches)) for patches, prefix in layers]
            return torch.cat([each for pair in maps for each in pair], 1)
        maps = self.network.forward_features(photos)
        if not isinstance(maps, Tensor):
            raise UserError(f"{self.architecture} has no single feature map to pool. Choose another backbone.")
        if maps.ndim == 3:
            side = math.isqrt(maps.shape[1])
            return maps[:, -(side**2) :].unflatten(1, (side, side)).movedim(-1, 1)
        return maps.movedim(-1, 1) if getattr(self.network, "output_fmt", None) == "NHWC" else maps

    def pool(self, maps: Tensor) -> Tensor:
        weights = centre_logits(maps.shape[2], maps.shape[3], maps.device).exp()
        return (maps * weights).sum((2, 3)) / weights.sum()

    def evidence(self, maps: Tensor, gradients: Tensor) -> Tensor:
        heat = super().evidence(maps, gradients)
        return heat - heat.mean((1, 2), keepdim=True)  # Class tokens and other views add the same to every place.


def architecture_of(spec: EncoderSpec) -> str:
    return spec.backbone.partition("+")[0]


def wrong_size(spec: EncoderSpec, error: Exception) -> UserError:
    cause = str(error).strip().rpartition("\n")[2].strip()
    return UserError(f"{spec.backbone} does not take photos of {spec.image_size} pixels (--data.image_size): {cause}")
