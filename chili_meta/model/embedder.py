"""Photos to embeddings, through the cache that `enroll`, `suggest` and `diagnose` share."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from blake3 import blake3

from chili_meta.data.cache import PixelCache, decode_photo
from chili_meta.data.photos import UnreadablePhoto, read_photo
from chili_meta.encoders.base import Encoded, Encoder
from chili_meta.encoders.precision import fastest_precision, true_float32
from chili_meta.encoders.store import Store
from chili_meta.encoders.threads import ahead, with_progress

ARRAYS = ("embedding", "texture", "thumbnail")

Source = str | Path | bytes


class Embedded(NamedTuple):
    digest: str
    embedding: np.ndarray  # (width,)
    texture: np.ndarray  # (channels,)
    thumbnail: np.ndarray  # (64, 64, 3), uint8


class Embedder:
    """Each photo passes through the network alone, so that no other photo can change even its rounding."""

    def __init__(self, encoder: Encoder, float32: bool = False) -> None:
        self.device, self.size, self.float32 = encoder.device, encoder.spec.image_size, float32
        with self._precision():
            self.network, self.store = encoder.for_answering(), Store("embeddings", encoder)

    def files(self, sources: Iterable[Source]) -> Iterator[Embedded | str]:
        """For each photo in turn; or why it cannot be read."""
        return ahead(self.file, sources)

    def cached_photos(self, cache: PixelCache, digests: Sequence[str] | np.ndarray) -> list[Embedded]:
        def from_cache(digest: str) -> Embedded:
            return self.stored(digest) or self._embed(digest, cache.pixels([digest])[0], cache.thumbnail(digest))

        return list(with_progress(ahead(from_cache, digests), "Embedding photos", len(digests)))

    def stored(self, digest: str) -> Embedded | None:
        arrays = self.store.load(digest, *ARRAYS)
        return Embedded(digest, *arrays) if arrays else None

    def file(self, source: Source) -> Embedded | str:
        try:
            content = content_of(source)
            digest = blake3(content).hexdigest()
            return self.stored(digest) or self._embed(digest, *decode_photo(content, self.size))
        except UnreadablePhoto as error:
            return str(error)
        except OSError as error:
            return f"cannot be opened ({error.strerror})"

    def _embed(self, digest: str, pixels: np.ndarray, thumbnail: np.ndarray) -> Embedded:
        photo = torch.tensor(pixels, device=self.device).permute(2, 0, 1)[None]
        with torch.no_grad(), self._precision():
            embedding, texture = (each[0].cpu().numpy() for each in self.network.encode(photo / 255))
        self.store.save(digest, dict(zip(ARRAYS, (embedding, texture, thumbnail), strict=True)))
        return Embedded(digest, embedding, texture, thumbnail)

    def _precision(self) -> torch.autocast:
        return true_float32(self.device) if self.float32 else fastest_precision(self.device)


def content_of(source: Source) -> bytes:
    return source if isinstance(source, bytes) else read_photo(Path(source))


def stacked(photos: list[Embedded]) -> Encoded:
    embeddings, textures = np.stack([each.embedding for each in photos]), np.stack([each.texture for each in photos])
    return Encoded(torch.from_numpy(embeddings), torch.from_numpy(textures))
