import shutil

import pytest
from helpers import collect, fill, save, texture
from PIL import Image

from chili_meta.data.demo import draw_leaves


@pytest.fixture
def root(tmp_path):
    draw_leaves(tmp_path, plants=5, photos=2)
    return tmp_path


def test_copies_join_their_plants_and_look_alikes_do_not(root):
    original = Image.open(root / "pest/plant00/0.jpg")
    copies = [original.transpose(way) for way in Image.Transpose]
    copies += [original, original.resize((80, 80)), original.resize((500, 400)), original.point(lambda v: v * 0.8)]
    for number, copy in enumerate(copies):
        save(copy, root / f"pest/other{number}/copy.jpg", quality=60)
    shutil.copy(root / "pest/plant00/0.jpg", root / "pest/plant01/copy.jpg")
    table = collect(root).table
    assert table.copy_set.nunique() == 30
    tied = table[table.plant_id.str.contains("pest/(?:other|plant00|plant01)")]
    assert (len(tied), tied.group.nunique(), tied.split.nunique()) == (len(copies) + 5, 1, 1)


def test_one_photo_under_two_labels_is_left_out_and_reported(root):
    save(Image.open(root / "pest/plant00/0.jpg").rotate(90), root / "virus/plant03/turned.png")
    collection = collect(root)
    assert list(collection.left_out.path) == ["pest/plant00/0.jpg", "virus/plant03/turned.png"]
    assert len(collection.table) == 29
    assert "turned.png" in collection.notes[0]


def test_different_leaves_before_one_fixed_backdrop_are_not_copies(tmp_path):
    for number in range(12):
        photo = texture(0, (256, 256))
        photo.paste(texture(number + 1, (32, 32)), (112, 112))
        save(photo, tmp_path / f"{'ab'[number % 2]}/{number}.jpg")
    assert collect(tmp_path).table.copy_set.nunique() == 12


def test_plain_colours_are_not_copies_of_each_other(tmp_path):
    for level in range(6):
        save(Image.new("RGB", (40, 40), (20, 100 + 20 * level, 20)), tmp_path / f"{'ab'[level % 2]}/{level}.png")
    assert collect(tmp_path).table.copy_set.nunique() == 6


def test_without_ids_bursts_are_groups_across_classes(tmp_path):
    for number in range(40):
        save(
            texture(number), tmp_path / f"{'ab'[number % 2]}/{number:02}.jpg", second=number // 4 * 60 + number % 4 * 9
        )
    collection = collect(tmp_path)
    bursts = collection.table.groupby("plant_id").path.agg(lambda paths: {int(path[2:4]) // 4 for path in paths})
    assert sorted(map(list, bursts)) == [[burst] for burst in range(10)]
    assert collection.inferred
    assert "10 groups are inferred" in collection.notes[0]


@pytest.mark.parametrize("pause", [0, 3])
def test_a_continuous_shoot_is_cut_into_runs_that_can_be_split(tmp_path, pause):
    for number in range(80):
        save(texture(number), tmp_path / f"{'ab'[number // 40]}/{number:02}.jpg", second=number * pause)
    table = collect(tmp_path).table
    assert table.groupby(["label", "split"]).group.nunique().unstack().min(axis=None) >= 2
    assert (table.plant_id != table.plant_id.shift()).sum() == table.plant_id.nunique() < 40


def given(parts):
    return [
        f"{part}/{label}/{number}.png" for part, count in parts.items() for label in "ab" for number in range(count)
    ]


def test_a_given_split_is_kept_less_its_leaking_training_side(tmp_path):
    fill(tmp_path, given({"train": 6, "valid": 2, "test": 2}))
    save(Image.open(tmp_path / "test/a/0.png").rotate(180), tmp_path / "train/a/leak.jpg")
    collection = collect(tmp_path)
    assert list(collection.table.split) == 4 * ["test"] + 12 * ["train"] + 4 * ["val"]
    assert list(collection.left_out.path) == ["train/a/leak.jpg"]
    assert "train/a/leak.jpg" in collection.notes[-1]


def test_a_plant_across_a_split_column_loses_its_training_side(tmp_path):
    fill(tmp_path, [f"{number}.png" for number in range(6)])
    rows = zip("aabbab", "123451", ["train", "Train", "train", "train", "val", "test"], strict=True)
    lines = [f"{number}.png,{','.join(row)}" for number, row in enumerate(rows)]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,label,plant_id,split", *lines]))
    assert list(collect(tmp_path).left_out.path) == ["0.png"]


def test_a_missing_validation_part_comes_from_training(tmp_path):
    table = collect(fill(tmp_path, given({"train": 10, "test": 3}))).table
    assert table.groupby(["given_split", "split"]).size().to_dict() == {
        ("test", "test"): 6,
        ("train", "train"): 16,
        ("train", "val"): 4,
    }


@pytest.mark.parametrize("repeated", [("val", "test"), ("val",), ("test",)])
def test_parts_that_repeat_each_other_are_split_afresh(tmp_path, repeated):
    fill(tmp_path, given({"train": 10}))
    for part in repeated:
        shutil.copytree(tmp_path / "train", tmp_path / part)
    collection = collect(tmp_path)
    assert len(collection.table) == 20 + 20 * len(repeated)
    assert (collection.table.groupby("digest").split.nunique() == 1).all()
    assert "split afresh" in collection.notes[-1]
