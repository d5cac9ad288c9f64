"""Drawn leaves, so that a fresh install runs with no data.

Colours, light and soil are drawn alike for every class; only the pattern on the leaf tells them apart.
"""

import io
from pathlib import Path

import numpy as np
from blake3 import blake3
from filelock import FileLock
from PIL import ExifTags, Image
from scipy.ndimage import gaussian_filter

from chili_meta.data.cache import cache_folder
from chili_meta.data.source import DEMO, DEMO_CAMERA
from chili_meta.output.files import read_json, write_bytes, write_json

VERSION = 1
CLASSES = ("healthy", "pest", "virus")


def photo_folder(root: str) -> Path:
    """The user's folder, or for @demo that of the drawn leaves, which are drawn unless they are there, whole."""
    if root != DEMO:
        return Path(root).expanduser()
    folder = cache_folder() / f"demo-v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if read_json(folder / ".complete") != {"digest": photos_digest(folder)}:
            draw_leaves(folder)
            write_json(folder / ".complete", {"digest": photos_digest(folder)})
    return folder


def photos_digest(folder: Path) -> str:
    return blake3(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.jpg")))).hexdigest()


def draw_leaves(folder: Path, plants: int = 32, photos: int = 4, size: int = 128, seed: int = 0) -> None:
    """Write class/plant/photo folders."""
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = DEMO_CAMERA
    for index, label in enumerate(CLASSES):
        for plant in range(plants):
            rng = np.random.default_rng([seed, index, plant])
            scene = draw_plant(label, size * 3 // 2, rng)
            for photo in range(photos):
                file = io.BytesIO()
                photograph(scene, size, rng).save(file, "JPEG", quality=92, exif=exif)
                write_bytes(folder / label / f"plant{plant:02}" / f"{photo}.jpg", file.getvalue())


def draw_plant(label: str, size: int, rng: np.random.Generator) -> Image.Image:
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]

    def noise(grain: float) -> np.ndarray:
        field = gaussian_filter(rng.normal(size=(size, size)), grain * size)
        return (field - field.mean()) / field.std()

    severity = rng.uniform(0.35, 1)
    x = x + rng.uniform(-0.25, 0.25) * y**2
    if label == "virus":  # Curled edges.
        x = x + 0.025 * severity * np.sin(y * rng.uniform(18, 26))
    half_width = rng.uniform(0.3, 0.42) * (1 - (y / 0.62) ** 2) * (1 + 0.4 * y)
    leaf = (np.abs(x) < half_width) & (np.abs(y) < 0.62)
    veins = (np.abs(x) < 0.008) | ((y + np.abs(x) * 0.9) % rng.uniform(0.14, 0.2) < 0.012)

    marks = veins[..., None] * np.array([25.0, 30, 15]) + 4 * noise(0.05)[..., None]
    if label == "pest":  # Pale feeding spots.
        marks += severity * (noise(0.007) + 0.5 * noise(0.08) > 1.3)[..., None] * np.array([110, 70, 80])
    if label == "virus":  # A yellow mosaic.
        marks += severity * noise(0.022).clip(0, 1)[..., None] * np.array([110, 75, -10])
    green = rng.uniform([55, 110, 35], [105, 160, 75]) + marks - marks[leaf].mean(0)
    soil = rng.uniform([70, 55, 40], [130, 105, 85]) + (9 * noise(0.04) + 6 * noise(0.006))[..., None]
    return Image.fromarray(np.where(leaf[..., None], green, soil).clip(0, 255).astype(np.uint8))


def photograph(scene: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """The plant from a new angle and distance, in new light."""
    half = scene.width * rng.uniform(0.27, 0.32)
    left, top = scene.width * (0.5 + rng.uniform(-0.03, 0.03, 2)) - half
    view = scene.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    view = view.resize((size, size), box=(left, top, left + 2 * half, top + 2 * half))
    lit = np.asarray(view) * rng.uniform(0.8, 1.2) + rng.normal(0, 3, (size, size, 1))
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))
