import numpy as np
import pytest
from helpers import collect, fill, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from scipy.ndimage import gaussian_filter

from chili_meta.data.landmarks import find_landmarks
from chili_meta.data.versions import version_pairs


def scene(seed, size=(320, 240)):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(*size[::-1], 3)), (3, 3, 1))
    return Image.fromarray((110 + 35 * noise / noise.std()).clip(0, 255).astype(np.uint8))


def version(image, angle=33, kept=0.9, light=1.0, grey=False, mirrored=False):
    image = image.rotate(angle, Image.Resampling.BILINEAR).crop((0, 0, kept * image.width, kept * image.height))
    image = ImageEnhance.Brightness(image.convert("L") if grey else image).enhance(light).convert("RGB")
    return ImageOps.mirror(image) if mirrored else image


def pairs(images):
    return version_pairs(range(len(images)), [*map(find_landmarks, images)].__getitem__).tolist()


@given(st.integers(0, 359), st.floats(0.8, 1), st.floats(0.6, 1.3), st.booleans(), st.booleans())
def test_a_version_is_found_and_another_photo_is_not(angle, kept, light, grey, mirrored):
    assert pairs([scene(0), scene(1), version(scene(0), angle, kept, light, grey, mirrored)]) == [[0, 2]]


def test_a_fixed_backdrop_or_a_watermark_joins_nothing():
    staged, marked = [scene(0) for _ in range(8)], [*map(scene, range(10, 18))]
    for number, photo in enumerate(staged):
        photo.paste(scene(number + 1, (40, 30)), (30 * number + 20, 20 * number + 20))
    for photo in marked:
        ImageDraw.Draw(photo).text((10, 90), "Stock 2024", "white", ImageFont.load_default(56), stroke_width=2)
    assert pairs(staged + marked) == []


def test_pictures_without_corners_or_of_odd_shapes_are_no_versions():
    assert pairs([Image.new("RGB", (50, 50)), scene(0, (900, 3)), scene(1, (2, 2))]) == []


def test_versions_stay_in_one_part_and_none_is_dropped_whatever_its_label_or_given_part(tmp_path):
    for seed, path in enumerate(f"{p}/{c}/{n}.jpg" for p in ("train", "val", "test") for c in "ab" for n in range(4)):
        save(scene(seed), tmp_path / path)
    save(version(Image.open(tmp_path / "test/a/0.jpg")), tmp_path / "train/b/twin.jpg")
    collection = collect(tmp_path)
    assert collection.table.query("split != given_split")[["path", "split"]].to_numpy().tolist() == [
        ["train/b/twin.jpg", "test"]
    ]
    assert (len(collection.table), collection.table.group.nunique()) == (25, 24)


@pytest.mark.parametrize("ending", ["_jpg.rf.{}.jpg", "_JPG.rf.0_jpg.rf.{}.png"])
def test_roboflows_names_group_the_versions_within_a_class(tmp_path, ending):
    fill(tmp_path, [f"{label}/leaf{n}{ending.format(code)}" for label in "ab" for n in range(4) for code in "ef"])
    assert list(collect(tmp_path).table.groupby("group").size()) == 8 * [2]
