"""A model depends on its photos and their latest labels, and not on the steps in which they were added."""

import pytest
from helpers import assert_same_model, save, texture
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from chili_meta.api import UserError, assess, enroll_model, load_model, save_model


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    directory = tmp_path_factory.mktemp("start")
    save(texture(1), directory / "healthy/a.jpg")
    save(texture(2), directory / "rust/a.jpg")
    return enroll_model(support=directory)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """(path, label, plant id) for a burst of 4, a burst of 2, a resized copy, a cropped version and a listed plant."""
    directory = tmp_path_factory.mktemp("photos")
    large = Image.merge("RGB", [texture(seed, (640, 480)).getchannel(0) for seed in (30, 31, 32)])
    images = [
        *((texture(10 + index), 3 * index, "healthy", "") for index in range(4)),
        *((texture(20 + index), 500 + index, "rust", "") for index in range(2)),
        (texture(20).resize((192, 144)), None, "rust", ""),
        (large, None, "rust", ""),
        (large.crop((60, 40, 600, 450)), None, "rust", ""),
        (texture(40), None, "healthy", "P1"),
        (texture(41), None, "rust", "p1"),
    ]
    return [
        (save(image, directory / f"{index}.jpg", second, quality=95), label, plant)
        for index, (image, second, label, plant) in enumerate(images)
    ]


def add_photos(model, photos):
    return model.add(*zip(*photos, strict=True))


def test_bursts_copies_versions_and_plant_ids_each_make_one_plant(start, photos):
    table = add_photos(start, photos).support.table
    groups = {frozenset(names) for _, names in table[table.name != "a.jpg"].groupby("plant").name}
    assert groups == {
        frozenset(f"{index}.jpg" for index in each) for each in ([0, 1, 2, 3], [4, 5, 6], [7, 8], [9, 10])
    }


@settings(max_examples=10)
@given(st.lists(st.integers(0, 3), min_size=11, max_size=11))
def test_the_model_does_not_depend_on_steps_order_or_saving(start, photos, tmp_path_factory, steps):
    model, path = start, tmp_path_factory.mktemp("models") / "model.safetensors"
    for step in sorted(set(steps)):
        save_model(add_photos(model, [each for each, own in zip(photos, steps, strict=True) if own == step]), path)
        model = load_model(path)
    assert_same_model(model, add_photos(start, photos))


def test_bursts_enrolled_in_two_steps_are_too_few_plants_to_tell_the_accuracy(tmp_path):
    for burst in range(8):
        for index, step in enumerate(["first", "second"]):
            path = tmp_path / step / ["healthy", "rust"][burst % 2] / f"{burst}.jpg"
            save(texture(100 + 2 * burst + index), path, second=60 * burst + 2 * index)
    earlier = enroll_model(support=tmp_path / "first")
    assessment = assess(enroll_model(start=earlier, support=tmp_path / "second"), earlier)
    assert assessment.notes[0].startswith("On the same 8 photos")  # The earlier model holds the plants of the new 8.
    assert (assessment.photos, assessment.plants, assessment.accuracy) == (16, 8, None)


def test_a_later_label_applies_to_every_copy_and_simultaneous_labels_are_refused(start, photos):
    original, copy = photos[4][0], photos[6][0]
    table = start.add([original], ["healthy"]).add([copy], ["rust"]).support.table.set_index("name")
    assert list(table.label[[original.name, copy.name]]) == ["rust", "rust"]
    with pytest.raises(UserError, match="copies of each other, but have different labels"):
        start.add([original, copy], ["healthy", "rust"])


def test_enroll_leaves_out_and_names_a_photo_that_is_in_two_classes(tmp_path):
    for seed, path in [(1, "a/1.png"), (2, "b/2.png"), (3, "a/3.png"), (3, "b/4.png")]:
        save(texture(seed), tmp_path / path)
    lines = []
    assert sorted(enroll_model(support=tmp_path, say=lines.append).support.table.name) == ["1.png", "2.png"]
    assert "filed under more than one label: a/3.png, b/4.png" in "\n".join(lines)
