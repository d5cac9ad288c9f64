"""Plant copies, versions and wrong labels in a folder of real photos, and count how many are found.

python benchmarks/detection.py DATA
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from chili_meta.analysis.probes import rank_suspects
from chili_meta.audit.findings import BACKBONE, frozen_features
from chili_meta.data.collection import Collection, read_collection
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.photos import load_photo
from chili_meta.encoders.build import build_encoder
from chili_meta.encoders.spec import EncoderSpec

COPIES = 300
SWAPPED, LOOKED_AT, SEEDS = 0.05, 0.1, 10


def plant_copies(root: Path, collection: Collection) -> None:
    """Each copy is mirrored or turned, resized to a width of 96 to 600 and saved at JPEG quality 30 to 95."""
    rng = np.random.default_rng(0)
    originals = collection.table.sample(min(COPIES, len(collection.table)), random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        for row, photo in collection.table.iterrows():
            target = Path(folder) / photo.label
            target.mkdir(exist_ok=True)
            shutil.copy(root / photo.path, target / f"{row}.jpg")
            if row in originals.index:
                image = load_photo((root / photo.path).read_bytes(), 600).image
                image = image.transpose(Image.Transpose(rng.integers(7)))
                width = rng.integers(96, 601)
                image = image.resize((width, width * image.height // image.width))
                image.save(target / f"{row}.copy.jpg", quality=int(rng.integers(30, 96)))
        table = LeafDataModule(folder).collection.everything
    source = table.path.map(lambda path: Path(path).name.split(".")[0])
    missed = (table.copy_set.groupby(source).nunique() > 1).sum()
    merged = (source.groupby(table.copy_set).nunique() > 1).sum()
    print(f"Copies found: {len(originals) - missed} of {len(originals)}. Sets that join different photos: {merged}.")


def version(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turned by any angle, cropped to 80 to 100% of the side, lit anew, and one time in four made grey."""
    kept = rng.uniform(0.8, 1)
    left, top = rng.uniform(0, 1 - kept, 2) * image.size
    image = image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    image = image.crop((left, top, left + kept * image.width, top + kept * image.height))
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3))
    return image.convert("L") if rng.random() < 0.25 else image


def watermarked(image: Image.Image) -> Image.Image:
    font = ImageFont.load_default(image.width // 8)
    ImageDraw.Draw(image).text((image.width // 20, image.height // 2), "Leaf Stock 24", "white", font, stroke_width=1)
    return image


def before_a_backdrop(image: Image.Image) -> Image.Image:
    """At 40% of the width of a patterned sheet that is the same in every photo."""
    pattern = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    sheet = Image.fromarray(pattern).resize((448, 448), Image.Resampling.BICUBIC)
    sheet.paste(image.resize((180, 180)), (134, 134))
    return sheet


def plant_versions(root: Path, collection: Collection, staged: Callable[[Image.Image], Image.Image]) -> None:
    """A wrong join is one of two photos that the set itself does not have in one plant or as versions."""
    rng, photos = np.random.default_rng(1), collection.table
    planted = photos.sample(min(COPIES, len(photos)), random_state=1).index
    with tempfile.TemporaryDirectory() as folder:
        for row, photo in photos.iterrows():
            (target := Path(folder) / photo.label).mkdir(exist_ok=True)
            image = staged(load_photo((root / photo.path).read_bytes(), 448).image)
            image.save(target / f"{row}.jpg", quality=92)
            if row in planted:
                version(image, rng).save(target / f"{row}.version.jpg", quality=85)
        table = read_collection(Path(folder), 224, skip_bad=True).table
    source = table.path.map(lambda path: int(Path(path).name.split(".")[0]))
    missed = (table.version_set.groupby(source).nunique() > 1).sum()
    groups = pd.Series(photos.group[source].to_numpy())
    wrong = groups != groups.groupby(table.version_set).transform("first")
    print(
        f"Versions, {staged.__name__}: {1 - missed / len(planted):.1%} of {len(planted)} found; "
        f"{wrong.mean():.2%} of {len(table)} photos joined to a different leaf."
    )


def swap_labels(collection: Collection) -> None:
    backbone = build_encoder(EncoderSpec(BACKBONE))
    backbone.load_pretrained()
    features, found = frozen_features(backbone, collection), []
    for seed in range(SEEDS):
        rng, table = np.random.default_rng(seed), collection.table.copy()
        swapped = rng.choice(len(table), round(SWAPPED * len(table)), replace=False)
        table.loc[swapped, "label"] = [
            rng.choice(sorted({*collection.classes} - {own})) for own in table.label[swapped]
        ]
        found.append(np.isin(swapped, rank_suspects(features, table).index[: int(LOOKED_AT * len(table))]).mean())
    print(
        f"Swapped labels in the top {LOOKED_AT:.0%}: mean {np.mean(found):.0%}, least {min(found):.0%}, {SEEDS} seeds."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data
    collection = LeafDataModule(str(root)).collection
    plant_copies(root, collection)
    for staged in (Image.Image.copy, watermarked, before_a_backdrop):
        plant_versions(root, collection, staged)
    swap_labels(collection)
