"""Folders and tables as public data sets and labelling tools arrange them."""

import json

import pytest
from helpers import collect, fill

from chili_meta.data.catalog import read_catalog
from chili_meta.errors import UserError

CLASSES = ("healthy", "rust")


def rows(root, *columns):
    table = read_catalog(root).table
    assert (table.problem == "").all()
    return sorted(map(tuple, table[list(columns)].drop_duplicates().to_numpy()))


def folders(root, pattern, outer, inner=CLASSES):
    return fill(root, [pattern.format(first, second) + "/1.jpg" for first in outer for second in inner])


@pytest.mark.parametrize(
    "parts",
    [
        ("test_data", "train_data", "val_data"),
        ("TestSet", "Training images", "ValidationSet"),
        ("seg_test/seg_test", "seg_train/seg_train", "seg_val/seg_val"),
        ("3_test/images", "1_train/images", "2_valid/images"),
        ("Test/leaves", "Train/leaves", "Dev/leaves"),
        ("uji", "latih", "validasi"),
    ],
)
def test_split_folders_never_become_classes(tmp_path, parts):
    expected = [(label, "", part) for label in CLASSES for part in ("test", "train", "val")]
    assert rows(folders(tmp_path, "{}/{}", parts), "label", "plant_id", "split") == expected


@pytest.mark.parametrize(
    ("pattern", "outer", "expected"),
    [
        ("{}/{}", ["maize", "Tomato"], ["Tomato healthy", "Tomato rust", "maize healthy", "maize rust"]),
        ("{}/{}", ["2024-05-01", "2024-05-08"], CLASSES),
        ("{}/{}", ["20 Okt 2026", "3 de noviembre de 2026"], CLASSES),
        ("{}/{}", ["March 05", "12 Apr 2024"], CLASSES),
        ("{1}/{0}", ["original", "augmented"], CLASSES),
        ("{1}/{0}", ["images"], CLASSES),
        ("{1}/{1}", ["doubled"], CLASSES),
    ],
)
def test_crops_dates_and_variants_are_neither_classes_nor_plants(tmp_path, pattern, outer, expected):
    assert rows(folders(tmp_path, pattern, outer), "label", "plant_id") == [(label, "") for label in expected]


@pytest.mark.parametrize("plants", [["1", "2"], ["A", "B"], ["plant one", "plant two"], ["north", "south"]])
def test_plant_folders_stay_plants(tmp_path, plants):
    expected = [(label, f"{label}/{plant}") for label in CLASSES for plant in plants]
    assert rows(folders(tmp_path, "{1}/{0}", plants), "label", "plant_id") == expected


@pytest.mark.parametrize(
    ("outer", "inner", "message"),
    [
        (["color", "grayscale", "segmented"], CLASSES, r"(?s)Name one as DATA.*color.*grayscale"),
        (["north farm", "south farm"], CLASSES, r"(?s)class/plant.*class/class.*ignore/class"),
        (["ferme", "serre"], ["rouille", "tavelure"], "ignore/class"),
        (["2024-05-01", "2024-05-08"], ["top_1", "top_2"], "look like dates"),
        (["maize", "rice"], ["."], "look like crops"),
        ([".", "copy/set"], CLASSES, "not clear|twice"),
        (["set", "copy of set/set"], CLASSES, "not clear|twice"),
        ([".", "trial"], CLASSES, r"twice, once more in .*trial\."),
    ],
)
def test_an_ambiguous_layout_is_refused_with_the_choices(tmp_path, outer, inner, message):
    with pytest.raises(UserError, match=message):
        read_catalog(folders(tmp_path, "{}/{}", outer, inner))


@pytest.mark.parametrize(
    ("layout", "first"),
    [
        ("ignore/class", ("healthy", "")),
        ("class/class", ("a farm healthy", "")),
        ("class/plant", ("a farm", "a farm/healthy")),
    ],
)
def test_a_layout_file_settles_it(tmp_path, layout, first):
    (folders(tmp_path, "{}/{}", ["a farm", "b farm"]) / "chili-meta-layout.txt").write_text(layout + "\r\n", "utf-16")
    assert rows(tmp_path, "label", "plant_id")[0] == first


@pytest.mark.parametrize("folder", ["no_label", "Unlabeled images", "to label/week 2", "test"])
def test_unlabelled_photos_are_named_and_are_no_class(tmp_path, folder):
    fill(tmp_path, ["train/healthy/1.jpg", "train/rust/1.jpg", f"{folder}/1.jpg"])
    assert rows(tmp_path, "label") == [("healthy",), ("rust",)]
    assert f"unlabelled, and are not used: {folder}/1.jpg" in read_catalog(tmp_path).notes[-1]


def test_no_file_that_could_be_a_photo_vanishes(tmp_path):
    fill(tmp_path, [f"{label}/{number}.jpg" for label in CLASSES for number in range(3)])
    for name in ["0.NEF", "more.zip", "walk.mp4", ".5.jpg.icloud", "6.jxl", *(f"raw{n}.CR3" for n in range(500))]:
        (tmp_path / "rust" / name).write_bytes(b"?")
    with pytest.raises(UserError, match=r"(?s)501 of the photos.*camera RAW.* 497 more.*6\.jxl") as refused:
        collect(tmp_path)
    assert len(str(refused.value).splitlines()) == 4
    notes = " ".join(collect(tmp_path, skip_bad=True).notes)
    assert all(name in notes for name in ["0.NEF", "more.zip", "walk.mp4", ".5.jpg.icloud", "6.jxl"])


@pytest.mark.parametrize("given", [".", "photos.zip"])
def test_an_archive_is_to_be_unzipped(tmp_path, given):
    (tmp_path / "photos.zip").touch()
    with pytest.raises(UserError, match="Unzip"):
        read_catalog(tmp_path / given)


LABELS = {f"train_images/{1000 + number}.jpg": CLASSES[number % 2] for number in range(6)}


def table(header, line):
    names = {path.split("/")[1]: label for path, label in LABELS.items()}
    lines = [line.format(name, label, name[:-4], *(int(label == c) for c in CLASSES)) for name, label in names.items()]
    return "\n".join([header, *lines])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", table("image_id,label", "{0},{1}")),
        ("Train.csv", table("ID;Disease", "{2};{1}")),
        ("train.csv", table("image_id,healthy,rust", "{2},{3},{4}")),
        ("train_images/_classes.csv", table("filename, healthy, rust", "{0}, {3}, {4}")),
        ("train_images/metadata.csv", table("file_name,label", "{0},{1}")),
        ("train_images/metadata.jsonl", table("", '{{"file_name": "{0}", "label": "{1}"}}')),
        ("export.csv", table("annotator,choice,id,image", "1,{1},{2},/data/upload/1/285e0b3b-{0}")),
        ("lists/mine.csv", table("class_id,class,foto", r"{3},{1},C:\Users\me\train_images\{0}")),
        ("lists/mine.csv", table("class_id,class,foto", r"{3},{1},E:\Users\me\train_images\{0}")),
    ],
)
def test_exports_give_the_labels_of_their_table(tmp_path, name, text):
    fill(tmp_path, [*LABELS, "test_images/2000.jpg"])
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    (tmp_path / "sample_submission.csv").write_text("image_id,label\n2000.jpg,healthy")
    (tmp_path / "weather.csv").write_text("id,name,rain\n1,May,3")
    (tmp_path / "map.json").write_text(json.dumps(LABELS))
    assert rows(tmp_path, "path", "label") == list(LABELS.items())
    assert "test_images/2000.jpg" in read_catalog(tmp_path).notes[-1]


def test_tables_named_for_parts_are_a_split_and_tell_equal_names_apart(tmp_path):
    fill(tmp_path, ["train_images/1.jpg", "test_images/1.jpg"])
    for part, label in zip(["train", "test"], CLASSES, strict=True):
        (tmp_path / f"{part}.csv").write_text(f"image,label\n1.jpg,{label}")
    assert rows(tmp_path, "path", "label", "split") == [
        ("test_images/1.jpg", "rust", "test"),
        ("train_images/1.jpg", "healthy", "train"),
    ]


@pytest.mark.parametrize(
    ("typed", "problem"),
    [("1.jpg", "fits several photos"), ("c/2.jpg", "no such file"), ("b/2.jpg", "no such file")],
)
def test_a_path_is_never_taken_for_another_photos(tmp_path, typed, problem):
    (fill(tmp_path, ["a/1.jpg", "b/1.jpg", "a/2.jpg"]) / "manifest.csv").write_text(f"path,label\n{typed},x")
    with pytest.raises(UserError, match=problem):
        collect(tmp_path)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("header", ["leaf_id,set", "Plant ID,subset", "tree_id,used for"])
def test_ids_and_a_split_are_found_under_other_headings_and_beside_class_folders(tmp_path, header, labelled):
    expected = [
        (f"{label}/{n}.jpg", label, f"p{n}", part) for label in CLASSES for n, part in enumerate(["train", "test"])
    ]
    lines = [[path, plant, part, *[label] * labelled] for path, label, plant, part in expected]
    fill(tmp_path, [row[0] for row in expected])
    (tmp_path / "labels.csv").write_text("\n".join([f"file,{header}" + ",label" * labelled, *map(",".join, lines)]))
    assert rows(tmp_path, "path", "label", "plant_id", "split") == expected


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"old.csv": "{0},x", "new.csv": "{0},{1}"}, "disagree on the label"),
        ({"a.csv": "{0},{1},{3}"}, "more cells"),
    ],
)
def test_tables_in_doubt_are_refused(tmp_path, tables, message):
    for name, line in tables.items():
        (fill(tmp_path, LABELS) / name).write_text(table("path,label", line))
    with pytest.raises(UserError, match=message):
        read_catalog(tmp_path)


def test_a_short_list_beside_class_folders_does_not_replace_them(tmp_path):
    fill(tmp_path, [f"{label}/{number}.jpg" for label in CLASSES for number in range(3)])
    (tmp_path / "check.csv").write_text("path,label\nrust/1.jpg,rust")
    assert len(rows(tmp_path, "path")) == 6
    (tmp_path / "check.csv").write_text("path,label\nrust/1.jpg,healthy")
    with pytest.raises(UserError, match="labels only 1 of the 6"):
        read_catalog(tmp_path)


@pytest.mark.parametrize("name", ["manifest.csv", "labels.csv"])
@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        ("锈病", "gbk"),
        ("锈", "gbk"),
        ("ржавчина", "cp1251"),
        ("さび病", "shift_jis"),
        ("mączniak", "cp1250"),
        ("स्वस्थ", "cp1252"),
    ],
)
def test_names_in_another_code_page_are_never_garbled(tmp_path, name, label, encoding):
    text = table("path,label", "{0},{1}").replace("rust", label)
    (fill(tmp_path, LABELS) / name).write_bytes(text.encode(encoding, "replace"))
    with pytest.raises(UserError, match="CSV UTF-8"):
        read_catalog(tmp_path)
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert set(rows(tmp_path, "label")) == {("healthy",), (label,)}
