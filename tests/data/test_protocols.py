import shutil

import pytest
from helpers import fill, save, texture
from PIL import Image

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.pretraining import PlainBatches
from chili_meta.errors import UserError

SMALL = {"image_size": 32, "way": 2, "shot": 1, "queries": 1, "batch_size": 4, "train_episodes": 30}
HELD_OUT = {"novel_classes": ["A ", "e"], "val_classes": ["b", "f"]}


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    return fill(
        tmp_path_factory.mktemp("six"), [f"{c}/{plant}/{n}.png" for c in "abcdef" for plant in range(6) for n in "xy"]
    )


def labels_in(data, loader):
    batches = (batch[1:] if len(batch) == 3 else [batch] for batch in loader)
    return {
        label for batch in batches for photos in batch for label in data.collection.table.label[photos.rows.numpy()]
    }


def test_each_loader_yields_its_own_classes_and_no_others(six):
    data = LeafDataModule(str(six), **SMALL, **HELD_OUT)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [labels_in(data, loader) for loader in loaders] == [{"c", "d"}, {"b", "f"}, {"a", "e"}]
    assert [labels_in(data, PlainBatches(data).loader(part)) for part in ("train", "val")] == 2 * [{"c", "d"}]
    assert data.classes == ["c", "d"]
    assert {label for batch in PlainBatches(data).loader("train") for label in batch.labels.tolist()} == {0, 1}


def test_unseen_classes_take_held_out_support_whatever_is_asked(six):
    data = LeafDataModule(str(six), **SMALL, novel_classes=["a", "e"], support_from="train")
    assert (data.sampling.support_in("val"), data.sampling.support_in("test")) == ("train", "held_out")
    assert labels_in(data, data.test_dataloader()) == {"a", "e"}


def test_a_plant_with_a_novel_class_gives_no_training_photo(six, tmp_path):
    root = shutil.copytree(six, tmp_path / "photos")
    paths = [path.relative_to(root) for path in root.rglob("*.png")]
    plant = {path: "shared" if path.parent.as_posix() in ("a/0", "c/0") else path.parent for path in paths}
    (root / "manifest.csv").write_text(
        "path,label,plant_id\n" + "".join(f"{p},{p.parts[0]},{plant[p]}\n" for p in paths)
    )
    collection = LeafDataModule(str(root), **SMALL, **HELD_OUT).collection
    assert sorted(collection.left_out.path) == ["c/0/x.png", "c/0/y.png"]
    assert collection.table.groupby("group").split.nunique().max() == 1


def test_another_set_is_tested_without_the_plants_of_shared_photos(six, tmp_path):
    names = [f"{label}/{plant}/{n}.png" for label in ("a", "new") for plant in range(3) for n in "xy"]
    for seed, name in enumerate(names):
        save(texture(1000 + seed), tmp_path / name)
    Image.open(six / "d/3/x.png").rotate(180).save(tmp_path / "new/2/x.png")
    data, alone = LeafDataModule(str(six), **SMALL, test_root=str(tmp_path)), LeafDataModule(str(six), **SMALL)
    assert sorted(data.collection.part("test").path) == names[:-2]
    assert list(data.collection.part("train").path) == list(alone.collection.part("train").path)
    assert data.collection.table.groupby("group").split.nunique().max() == 1
    assert (data.classes, labels_in(data, data.test_dataloader())) == (alone.classes, {"a", "new"})
    assert data.own_photos.digest == alone.collection.digest


def test_the_shot_that_a_refusal_offers_also_fits_the_further_sets(six, tmp_path):
    for seed, name in enumerate(f"{label}/{plant}/x.png" for label in "pq" for plant in range(3)):
        save(texture(1000 + seed), tmp_path / name)
    data = LeafDataModule(str(six), **SMALL | {"shot": 4, "queries": 1}, more_roots=[str(tmp_path)])
    with pytest.raises(UserError, match=r"--data.shot 2 \(SHOT\) with --data.queries 1 would fit"):
        data.sampling.require("train", "val", "test")


def test_plant_ids_that_both_sets_use_are_pointed_out(six, tmp_path):
    table = LeafDataModule(str(six), **SMALL).collection.table
    trained, tested = (table.plant_id[table.split == part].iloc[0] for part in ("train", "test"))
    for seed, plant in enumerate([trained, tested, "b/elsewhere"]):
        save(texture(1000 + seed), tmp_path / plant / "later.png")
    (note,) = LeafDataModule(str(six), **SMALL, test_root=str(tmp_path)).collection.notes
    assert f"1 plant ids are also those of training or validation plants ({trained})" in note


def listed(root, plants, first_seed, second=None):
    """Two photos of each class of each plant, under a manifest."""
    rows = [(f"{plant}{label}{n}.jpg", label, plant) for plant in plants for label in "ab" for n in "xy"]
    for number, (path, *_) in enumerate(rows):
        save(texture(first_seed + number), root / path, second and second + number // 4 * 60)
    (root / "manifest.csv").write_text("path,label,plant_id\n" + "".join(",".join(row) + "\n" for row in rows))
    return str(root)


def test_training_plants_leave_the_test_set_unless_the_ids_are_said_to_be_reused(tmp_path):
    root, later = listed(tmp_path / "first", "pqrstu", 0), listed(tmp_path / "later", "PQRSTUvw", 100)
    table = LeafDataModule(root, **SMALL).collection.table
    unseen = {*table.plant_id[table.split == "test"].str.upper(), "v", "w"}
    collection = LeafDataModule(root, **SMALL, test_root=later).collection
    assert set(collection.part("test").path.str[0]) == unseen
    assert set(collection.left_out.problem) == {"its plant id is that of a training or validation plant"}
    assert len(LeafDataModule(root, **SMALL, test_root=later, reused_ids=True).collection.part("test")) == 32


def test_photos_from_a_training_burst_leave_the_test_set(tmp_path):
    root, later = listed(tmp_path / "first", "pqrstu", 0, 1), listed(tmp_path / "later", "abcdefgh", 100, 6)
    table = LeafDataModule(root, **SMALL).collection.table
    unseen = {"abcdef"["pqrstu".index(plant)] for plant in table.plant_id[table.split == "test"]} | {"g", "h"}
    assert set(LeafDataModule(root, **SMALL, test_root=later).collection.part("test").path.str[0]) == unseen


def given(root, counts):
    return str(fill(root, [f"{folder}/{n}.png" for folder, count in counts.items() for n in range(count)]))


WHOLE = {f"{part}/{label}": count for part, count in [("train", 10), ("val", 2), ("test", 2)] for label in "ab"}


def test_a_class_that_the_given_test_part_lacks_is_tested_on_some_of_its_training_plants(tmp_path):
    collection = LeafDataModule(given(tmp_path, WHOLE | {"train/c": 12, "val/c": 2}), **SMALL).collection
    moved = collection.table.query("split != given_split")
    assert moved[["label", "given_split", "split"]].to_numpy().tolist() == 3 * [["c", "train", "test"]]
    assert "'c' has no test photos" in collection.notes[-1]


@pytest.mark.parametrize("stray", [{"test/charts": 9}, {"train/logo": 1}, {"train/Background_without_leaves": 9}])
def test_a_stray_folder_in_one_part_is_named_and_can_be_skipped(tmp_path, stray):
    root = given(tmp_path, WHOLE | stray)
    with pytest.raises(UserError, match=r"only one part.*--data.skip_bad"):
        LeafDataModule(root, **SMALL).test_dataloader()
    data = LeafDataModule(root, **SMALL, skip_bad=True)
    assert (data.classes, len(data.collection.left_out)) == (["a", "b"], *stray.values())


def test_folds_test_each_plant_once(six):
    tables = [LeafDataModule(str(six), **SMALL, folds=3, fold=fold).collection.table for fold in range(3)]
    assert sorted(path for table in tables for path in table.path[table.split == "test"]) == sorted(tables[0].path)
    assert all(table.groupby("group").split.nunique().max() == 1 for table in tables)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"novel_classes": ["a", "z"]}, "no class z"),
        ({"novel_classes": ["a", "b"], "val_classes": ["b", "c"]}, "b is in both"),
        ({"val_classes": ["a", "b"]}, "needs --data.novel_classes"),
        ({"novel_classes": list("abcde")}, "At least 2 classes"),
        ({"novel_classes": ["a"]}, "have 1 classes"),
        ({"folds": 3}, "together"),
        ({"folds": 3, "fold": 3}, "numbered from 0"),
        ({"test_root": "."}, "is also in --data.root"),
    ],
)
def test_protocols_that_cannot_be_are_refused(settings, cause, six, monkeypatch):
    monkeypatch.chdir(six)
    with pytest.raises(UserError, match=cause):
        LeafDataModule(str(six), **SMALL, **settings).test_dataloader()
