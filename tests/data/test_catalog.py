import unicodedata

import pandas as pd
import pytest
from helpers import collect, fill, save, texture

from chili_meta.data import sheets
from chili_meta.data.catalog import read_catalog
from chili_meta.errors import UserError

ROWS = [["a/1.jpg", "sain", "007"], ["a/2.jpg", "sain", "7"], ["b/é 3.jpg", "brûlé", "P9"], ["b/4.jpg", "brûlé", "P9"]]
CLEAN = "path,label,plant_id\n" + "".join(",".join(row) + "\n" for row in ROWS)


def listed(root, columns=("path", "label", "plant_id")):
    return read_catalog(root).table[list(columns)].to_numpy().tolist()


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path, [row[0] for row in ROWS])


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("Trial 3, May\n,,\n" + CLEAN.replace("\n", "\n,,\n\n")).encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        CLEAN.replace("path,label,plant_id", " Path ,LABEL,Plant ID").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("/", "\\").replace("1.jpg", "1.JPG").encode(),
        CLEAN.replace("a/", "./a/").encode(),
        unicodedata.normalize("NFD", CLEAN).encode(),
        (CLEAN + "a/1.jpg,Sain ,007\n").encode(),
        (CLEAN + "a/1.jpg,\uff53ain\u200b,007\n").encode(),
        CLEAN.replace("\n", ",a note\n").encode(),
    ],
)
def test_a_manifest_as_really_saved_gives_the_clean_result(root, saved):
    (root / "manifest.csv").write_bytes(saved)
    assert listed(root) == sorted(ROWS)


def test_a_workbook_gives_the_clean_result(root):
    rows = [
        ["Trial 3", None, None],
        [None, None, None],
        ["Path", "Label", "Plant ID"],
        *[[p, c, 7 if plant == "7" else plant] for p, c, plant in ROWS],
    ]
    with pd.ExcelWriter(root / "Manifest.xlsx") as book:
        pd.DataFrame([["Read me"]]).to_excel(book, sheet_name="Notes")
        pd.DataFrame(rows, dtype=object).to_excel(book, header=False, index=False)
    (root / "~$Manifest.xlsx").write_bytes(b"Excel's lock")
    assert listed(root) == sorted(ROWS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (
            CLEAN.replace("label", "maladie").replace("P9", "1").replace("a/2.jpg,sain", "a/2.jpg,brûlé"),
            "could be: maladie",
        ),
        (CLEAN.replace("plant_id", "disease").replace("label", "class"), "could each be the class"),
        (CLEAN.replace("brûlé", "????"), "lost letters.*CSV UTF-8"),
        (CLEAN.replace("plant_id", "Label"), "2 columns that mean label"),
        (CLEAN.replace("sain,7", "sain, or not,7"), "Row 3 .* more cells"),
        (CLEAN.replace("sain,7", "sain,"), "row 3 of manifest.csv has no plant_id"),
        (CLEAN.replace("plant_id", "split"), "row 2 of manifest.csv has a split other than"),
        (CLEAN.replace("plant_id", "plant number"), "plant number.*plant_id"),
        ("path,label\n", "no photos"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(root, text, cause):
    (root / "manifest.csv").write_text(text, "utf-8")
    with pytest.raises(UserError, match=cause):
        collect(root)


@pytest.mark.parametrize("name", ["manifest.csv.csv", "Manifest (1).csv", "labels.csv", "my leaves.tsv", "train.txt"])
def test_a_table_that_lists_the_photos_is_their_manifest_under_any_name(root, name):
    (root / name).write_text(CLEAN, "utf-8")
    assert listed(root) == sorted(ROWS)


@pytest.mark.parametrize("name", ["Manifest (1).xlsx", "manifest.ods", "labels.xls", "metadata.parquet"])
def test_a_manifest_that_cannot_be_read_is_not_passed_over(root, name):
    (root / name).write_text(CLEAN, "utf-8")
    with pytest.raises(UserError, match="Save it"):
        read_catalog(root)


def test_two_manifests_and_too_many_rows_are_refused(root, monkeypatch):
    (root / "manifest.csv").write_text(CLEAN, "utf-8")
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    with pytest.raises(UserError, match="limit of 3 rows"):
        read_catalog(root)
    (root / "manifest.xlsx").touch()
    with pytest.raises(UserError, match="several manifests"):
        read_catalog(root)


def test_every_unusable_photo_is_named_at_once_and_can_be_skipped(root):
    (root / "manifest.csv").write_text(CLEAN.replace("sain,7", ",7") + "a/gone.jpg,sain,8\n", "utf-8")
    (root / "b/4.jpg").write_bytes((root / "b/4.jpg").read_bytes()[:900])
    with pytest.raises(UserError, match=r"(?s)a/2.jpg: .*no label.*a/gone.jpg: no such.*b/4.jpg: .*--data.skip_bad"):
        collect(root)
    assert list(collect(root, skip_bad=True).table.path) == ["a/1.jpg", "b/é 3.jpg"]


def test_plant_folders_belong_to_their_class(tmp_path):
    fill(tmp_path, ["healthy/1/a.jpg", "healthy/1/day 2/b.jpg", "virus/1/a.jpg", "virus/loose.jpg"])
    assert listed(tmp_path, ["plant_id"]) == [["healthy/1"], ["healthy/1"], ["virus/1"], [""]]


def test_junk_notes_links_and_a_wrapper_are_neither_photos_nor_classes(tmp_path):
    fill(tmp_path, ["set/a/1.jpg", "set/b/1.PNG", "set/a/.ipynb_checkpoints/1.jpg", "__MACOSX/set/a/1.jpg"])
    save(texture(9), tmp_path / "set/b/no extension", format="JPEG")
    (tmp_path / "set/docs").mkdir()
    for junk in [".DS_Store", "set/a/._1.jpg", "set/b/Thumbs.db", "set/a/notes.txt", "set/docs/plan.pdf", "read me"]:
        (tmp_path / junk).write_text("junk")
    (tmp_path / "set/a/up").symlink_to(tmp_path)
    assert listed(tmp_path, ["path", "label"]) == [
        ["set/a/1.jpg", "a"],
        ["set/b/1.PNG", "b"],
        ["set/b/no extension", "b"],
    ]
    assert read_catalog(tmp_path).notes == ["Folders with no photos are not classes: docs."]


def test_a_manifest_in_a_wrapper_has_paths_relative_to_itself(tmp_path):
    (fill(tmp_path / "set", [row[0] for row in ROWS]) / "manifest.csv").write_text(CLEAN, "utf-8")
    assert listed(tmp_path) == sorted([f"set/{path}", label, plant] for path, label, plant in ROWS)


def test_split_folders_above_or_below_the_class(tmp_path):
    fill(tmp_path, ["Train/a/1.jpg", "b/test/p/1.jpg", "valid/a/1.jpg"])
    assert listed(tmp_path, ["label", "plant_id", "split"]) == [
        ["a", "", "train"],
        ["b", "b/p", "test"],
        ["a", "", "val"],
    ]


@pytest.mark.parametrize(("paths", "cause"), [([], "no photos"), (["1.jpg", "2.jpg"], "not sorted into classes")])
def test_a_folder_without_classes_is_refused(tmp_path, paths, cause):
    with pytest.raises(UserError, match=cause):
        read_catalog(fill(tmp_path, paths))
