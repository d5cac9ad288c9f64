"""An encoder's outputs for cached photos, at the precision of the surrounding autocast."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from chili_meta.data.batches import channels_first
from chili_meta.data.cache import PixelCache
from chili_meta.encoders.base import Encoded, Encoder
from chili_meta.encoders.precision import full_precision
from chili_meta.encoders.store import Store
from chili_meta.encoders.threads import ahead, with_progress

BATCH = 16  # Views in one pass of the network.
MEMORY_BYTES = 2**29

Digests = Sequence[str] | np.ndarray


class FeatureTable:
    """Each photo's features, computed once. A frozen encoder's stay on disk; another's hold until it is trained."""

    def __init__(self, encoder: Encoder, cache: PixelCache) -> None:
        self.encoder, self.cache = encoder, cache
        self.store = Store("features", encoder) if encoder.spec.frozen else None
        self.in_memory: dict[str, Tensor] = {}
        self.network = encoder.for_answering()

    def __getitem__(self, digests: Digests) -> Tensor:
        """Features (len(digests), ...), on the encoder's device."""
        self.prepare(digests)
        features = [self._features(digest) for digest in digests]
        with full_precision(features[0]):  # Autocast refuses to stack float16.
            return torch.stack(features)

    @torch.no_grad()
    def prepare(self, digests: Digests) -> None:
        missing = [digest for digest in dict.fromkeys(digests) if not self._has(digest)]
        if self.store and missing and self.encoder.device.type == "cpu":
            on_one_core = partial(self._compute_alone, torch.is_autocast_enabled("cpu"))
            computed = with_progress(ahead(on_one_core, missing), "Embedding photos", len(missing))
        else:
            computed = (each for batch in in_batches(missing, self.encoder) for each in self._compute(batch))
        for digest, features in zip(missing, computed, strict=True):
            self._remember(digest, features)

    def batches(self, digests: Digests) -> Iterator[Tensor]:
        self.prepare(digests)
        return (self[digests[start : start + BATCH]] for start in range(0, len(digests), BATCH))

    def _has(self, digest: str) -> bool:
        return digest in self.in_memory or bool(self.store and self.store.has(digest))

    @torch.no_grad()
    def _compute(self, digests: Digests) -> Tensor:
        features = self.network.features(pixels_of(self.cache, digests, self.encoder))
        features = features.to(self.encoder.stored_as or self.encoder.mean.dtype)
        if self.store:
            for digest, each in zip(digests, features, strict=True):
                self.store.save(digest, {"features": each.cpu().numpy()})
        return features

    def _compute_alone(self, bf16: bool, digest: str) -> Tensor:
        """In a thread of its own, which does not inherit the autocast."""
        with torch.autocast("cpu", torch.bfloat16, bf16):
            return self._compute([digest])[0]

    def _features(self, digest: str) -> Tensor:
        if digest in self.in_memory:
            return self.in_memory[digest]
        assert self.store
        if stored := self.store.load(digest, "features"):
            features = torch.from_numpy(stored[0]).to(self.encoder.device)
        else:
            (features,) = self._compute([digest])
        self._remember(digest, features)
        return features

    def _remember(self, digest: str, features: Tensor) -> None:
        if not self.store or len(self.in_memory) * features.nbytes < MEMORY_BYTES:
            self.in_memory[digest] = features


def in_batches(digests: Digests, encoder: Encoder) -> Iterator[Digests]:
    size = max(1, BATCH // encoder.spec.views)
    for start in with_progress(range(0, len(digests), size), "Embedding photos"):
        yield digests[start : start + size]


def pixels_of(cache: PixelCache, digests: Digests, encoder: Encoder) -> Tensor:
    return channels_first(cache.pixels(digests, again=not encoder.spec.frozen)).to(encoder.device) / 255


@torch.no_grad()
def embeddings_of(table: FeatureTable, digests: Digests) -> Tensor:
    """(len(digests), width)."""
    return torch.cat([table.encoder.project(features) for features in table.batches(digests)])


@torch.no_grad()
def encoded(table: FeatureTable, digests: Digests) -> Encoded:
    encoder = table.encoder
    if encoder.spec.frozen:
        batches = [encoder.encode_features(features) for features in table.batches(digests)]
    else:  # Its textures may come from an earlier stage than its features.
        batches = [table.network.encode(pixels_of(table.cache, b, encoder)) for b in in_batches(digests, encoder)]
    return Encoded(*map(torch.cat, zip(*batches, strict=True)))
