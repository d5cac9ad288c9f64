"""The settings that describe an encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EncoderSpec:
    backbone: str = "resnet50plus"
    image_size: int = 224
    frozen: bool = False
    views: int = 1

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "EncoderSpec":
        """From a learner's settings, among which these may be unset."""
        return cls(**{name: settings[name] for name in cls.__annotations__ if settings.get(name) is not None})

    @property
    def side(self) -> int:
        """Of what the network sees. With several views, the closest then has every pixel."""
        return self.image_size if self.views == 1 else self.image_size // 2
