"""Each photo decoded once, kept under its content's digest outside the user's folder."""

import json
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from blake3 import blake3
from PIL import Image
from tqdm import tqdm

from chili_meta.data.landmarks import Landmarks, find_landmarks
from chili_meta.data.photos import UnreadablePhoto, flaw, load_photo, read_photo
from chili_meta.errors import UserError
from chili_meta.output.arrays import load_arrays, save_arrays
from chili_meta.output.files import read_json, write_json
from chili_meta.process import THREADS

VERSION = 4
THUMBNAIL = 64
MIN_DECODED_SIDE = 224  # Thumbnails, and so the copies found, are the same at every image size up to this.
MEMORY_BYTES = 2**29
SETTLE_SECONDS = 2  # The coarsest file clock (FAT): a younger file could change again under the same time stamp.


def cache_folder() -> Path:
    return Path(os.environ.get("CHILI_META_CACHE") or platformdirs.user_cache_dir("chili-meta")).expanduser()


class Facts(NamedTuple):
    digest: str = ""
    taken: float = float("nan")
    camera: str = ""
    converted: bool = False
    problem: str = ""


class PixelCache:
    """One file a photo, each written atomically, so that runs can share the cache without locks."""

    def __init__(self, size: int, sources: dict[str, Path] | None = None) -> None:
        self.size = size
        self.folder = cache_folder() / f"v{VERSION}"
        self.sources = sources or {}  # A file for each digest, from which a damaged entry is made again.
        self._pixels = lru_cache(MEMORY_BYTES // (3 * size**2))(lambda digest: self._read(digest, "pixels")[0])

    def __reduce__(self) -> tuple[type, tuple]:
        return PixelCache, (self.size, self.sources)  # Another process starts with an empty memory.

    def add(self, root: Path, paths: list[str]) -> list[Facts]:
        """Decode the photos that are not cached yet, and say what each is or why it cannot be used."""
        root = root.resolve()
        # The digests of files that have not changed, so that reopening a folder reads no photo.
        index = self.folder / "digests" / f"{blake3(os.fsencode(root)).hexdigest()}.json"
        known = read_json(index) or {}
        settled = time.time() - SETTLE_SECONDS
        current: dict[str, str] = {}

        def add_one(path: Path) -> Facts:
            try:
                stamp = file_stamp(path)
                facts = self._cached(known.get(stamp, "")) or self._add(path)
                if path.stat().st_ctime < settled:
                    current[stamp] = facts.digest
            except FileNotFoundError:
                return Facts(problem="no such file")
            except OSError as error:
                return Facts(problem=f"cannot be opened ({error.strerror})")
            except UnreadablePhoto as error:
                return Facts(problem=str(error))
            self.sources[facts.digest] = path
            return facts

        with ThreadPoolExecutor(THREADS + 1) as pool:  # One thread more than cores covers the wait for the disk.
            added = pool.map(add_one, (root / path for path in paths))
            facts = list(tqdm(added, "Reading photos", len(paths), leave=False, unit="photo", delay=1, disable=None))
        if current != known:
            write_json(index, current)
        return facts

    def pixels(self, digests: Iterable[str], again: bool = True) -> np.ndarray:
        """(photos, size, size, 3), uint8. Unless they will be needed `again`, they are not kept in memory."""
        return np.stack([self._pixels(digest) if again else self._read(digest, "pixels")[0] for digest in digests])

    def thumbnail(self, digest: str) -> np.ndarray:
        """(64, 64, 3), uint8."""
        return self._read(digest, "thumbnail")[0]

    def landmarks(self, digest: str) -> Landmarks:
        return Landmarks(*self._read(digest, *Landmarks._fields))

    def _cached(self, digest: str) -> Facts | None:
        found = load_arrays(self._path(digest), "facts")
        return Facts(*json.loads(found[0].tobytes())) if found else None

    def _add(self, path: Path) -> Facts:
        """One read serves digest and pixels, so they agree even if the file is changing."""
        content = read_photo(path)
        digest = blake3(content).hexdigest()  # SHA-256 would add a tenth to the time of decoding a phone photo.
        return self._cached(digest) or self._decode(content, digest)

    def _decode(self, content: bytes, digest: str) -> Facts:
        photo = load_photo(content, max(self.size, MIN_DECODED_SIDE))
        pixels, thumbnail = pixels_and_thumbnail(photo.image, self.size)
        facts = Facts(digest, photo.taken, photo.camera, photo.converted, flaw(photo.image))
        arrays = {
            "pixels": pixels,
            "thumbnail": thumbnail,
            "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        }
        save_arrays(self._path(digest), arrays | find_landmarks(photo.image)._asdict())
        return facts

    def _read(self, digest: str, *names: str) -> list[np.ndarray]:
        if (arrays := load_arrays(self._path(digest), *names)) is None:
            self._path(digest).unlink(missing_ok=True)
            self._add(self.sources[digest])
            arrays = load_arrays(self._path(digest), *names)
        if arrays is None:
            raise UserError(f"{self.sources[digest]} changed while it was in use. Give the command again.")
        return arrays

    def _path(self, digest: str) -> Path:
        return self.folder / f"{self.size}px" / f"{digest}.safetensors"


def decode_photo(content: bytes, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Its pixels and its thumbnail, as the cache would hold them."""
    return pixels_and_thumbnail(load_photo(content, max(size, MIN_DECODED_SIDE)).image, size)


def pixels_and_thumbnail(image: Image.Image, size: int) -> tuple[np.ndarray, np.ndarray]:
    """(size, size, 3) and (64, 64, 3), uint8."""
    resized = {side: resize(image, side) for side in {size, MIN_DECODED_SIDE}}
    return np.asarray(resized[size]), np.asarray(resize(resized[MIN_DECODED_SIDE], THUMBNAIL))


def resize(image: Image.Image, side: int) -> Image.Image:
    return image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3)


def file_stamp(path: Path) -> str:
    """Differs after any change to the file, even one that restores its size and modification time."""
    stat = path.stat()
    return f"{path}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
