"""Annotation files and thumbnails next to the photos."""

import json

import pytest
from helpers import fill, save, texture

from chili_meta.data.catalog import read_catalog
from chili_meta.data.listing import list_photos
from chili_meta.data.read_options import ReadOptions
from chili_meta.errors import UserError
from chili_meta.field.plants import find_photos
from chili_meta.field.support_reader import read_support_catalog

CLASSES = ["healthy", "rust"]
LABELS = {"north/a.jpg": "healthy", "north/b.jpg": "rust", "south/c.jpg": "healthy", "south/d.jpg": "rust"}


def build_cvat(labels, element="tag"):
    images = "".join(f'<image name="{path}"><{element} label="{label}"/></image>' for path, label in labels.items())
    return {"annotations.xml": f"<annotations><version>1.1</version>{images}</annotations>"}


def build_voc(labels):
    template = "<annotation><filename>old name.jpg</filename>{0}{0}</annotation>"
    return {
        f"Annotations/{path[-5]}.xml": template.format(f"<object><name>{label}</name></object>")
        for path, label in labels.items()
    }


def build_coco(labels):
    document = {
        "images": [{"id": index, "file_name": path} for index, path in enumerate(labels)],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)],
        "annotations": [
            {"image_id": index, "category_id": CLASSES.index(label) + 1} for index, label in enumerate(labels.values())
        ],
    }
    return {"annotations/instances_default.json": json.dumps(document)}


def build_labelme(labels):
    return {
        f"images/{path[:-4]}.json": json.dumps({"imagePath": path[-5:], "flags": {}, "shapes": [{"label": label}]})
        for path, label in labels.items()
    }


def build_label_studio(labels):
    tasks = [
        {
            "data": {"image": f"/data/upload/1/285e0b3b-{path[-5:]}"},
            "annotations": [{"result": [{"type": "choices", "value": {"choices": [label]}}]}],
            "predictions": [{"result": [{"type": "choices", "value": {"choices": ["scab"]}}]}],
        }
        for path, label in labels.items()
    ]
    return {"project-1.json": json.dumps(tasks)}


def build_label_studio_summary(labels):
    tasks = [
        {"annotation_id": 1, "image": f"/data/local-files/?d={path}", "label": [{"x": 1, "rectanglelabels": [label]}]}
        for path, label in labels.items()
    ]
    return {"project-1.json": json.dumps(tasks)}


def build_create_ml(labels):
    items = [{"image": path, "annotations": [{"label": label}]} for path, label in labels.items()]
    return {"_annotations.createml.json": json.dumps(items)}


def build_yolo(labels):
    files = {f"labels/{path[:-4]}.txt": f"{CLASSES.index(label)} 0.5 0.5 0.2 0.2\n" for path, label in labels.items()}
    return files | {"data.yaml": "names:\n  0: healthy\n  1: rust\n"}


def build_darknet(labels):
    files = {f"images/{path[:-4]}.txt": f"{CLASSES.index(label)} 0.5 0.5 0.2 0.2\r\n" for path, label in labels.items()}
    return files | {"classes.txt": "healthy\r\nrust\r\n"}


def write_export(root, paths, files):
    fill(root, [f"images/{path}" for path in paths])
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def get_labels(catalog):
    return dict(zip(catalog.table.path.str.removeprefix("images/"), catalog.table.label, strict=True))


@pytest.mark.parametrize(
    "build_files",
    [
        *(build_cvat, build_voc, build_coco, build_labelme, build_label_studio, build_label_studio_summary),
        *(build_create_ml, build_yolo, build_darknet),
    ],
)
def test_annotations_give_the_labels(tmp_path, build_files):
    catalog = read_catalog(write_export(tmp_path, LABELS, build_files(LABELS)))
    assert get_labels(catalog) == LABELS
    assert set(catalog.table.problem) == {""}
    assert [note.split()[:3] for note in catalog.notes] == [["Labels", "are", "from"]]


@pytest.mark.parametrize("build_files", [build_cvat, build_coco])
def test_an_annotation_file_can_be_the_support(tmp_path, build_files):
    (name, text), *_ = build_files(LABELS).items()
    write_export(tmp_path, LABELS, {name.split("/")[-1]: text})
    assert get_labels(read_support_catalog(tmp_path / name.split("/")[-1], ReadOptions(True))) == LABELS


def test_equal_names_in_a_yolo_split_keep_their_own_labels(tmp_path):
    labels = {"train/1.jpg": "healthy", "val/1.jpg": "rust"}
    catalog = read_catalog(write_export(tmp_path, labels, build_yolo(labels)))
    assert (get_labels(catalog), list(catalog.table.split)) == (labels, ["train", "val"])


def test_photos_with_several_classes_or_none_are_reported(tmp_path):
    files = build_yolo(LABELS) | {"labels/north/a.txt": "", "labels/north/b.txt": "0 1 1 1 1\n1 1 1 1 1"}
    problems = read_catalog(write_export(tmp_path, LABELS, files)).table.problem
    assert list(problems[:2]) == [
        "labels/north/a.txt gives it no label",
        "labels/north/b.txt ticks several classes for it (healthy, rust)",
    ]


def test_boxes_do_not_replace_class_directories(tmp_path):
    labels = {"healthy/a.jpg": "leaf", "rust/b.jpg": "lesion"}
    catalog = read_catalog(write_export(tmp_path, labels, build_cvat(labels, "box")))
    assert list(catalog.table.label) == CLASSES
    assert "annotations.xml" in catalog.notes[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [("via.json", '{"a.jpg1": {"regions": []}}'), ("annotations.xml", "<annotations><image"), ("a.txt", "0 1 1 1 1")],
)
def test_an_annotation_file_that_cannot_be_read_is_named(tmp_path, name, text):
    assert name in " ".join(read_catalog(write_export(tmp_path / "sorted", LABELS, {name: text})).notes)
    with pytest.raises(UserError, match=name):
        read_catalog(write_export(tmp_path / "flat", ["a.jpg", "b.jpg"], {name: text}))
    assert name in " ".join(find_photos([tmp_path / "flat"], with_ids=False)[1])


@pytest.mark.parametrize(
    ("photo", "thumbnail"),
    [
        ("photo_1@20-10-2026.jpg", "photo_1@20-10-2026_thumb.jpg"),
        ("leaf (1).jpg", "leaf_thumb (1).jpg"),
        ("files/IMG_1.PNG", "files/IMG_1.PNG_thumb.jpg"),
        ("a.jpg", "thumb_a.jpg"),
        ("a.jpg", "a-150x150.jpg"),
        ("photos/a.jpg", "thumbnails/a.jpg"),
        ("a.jpg", "video_files/walk.mp4_thumb.jpg"),
    ],
)
def test_a_thumbnail_is_skipped_and_named(tmp_path, photo, thumbnail):
    paths = [save(texture(0), tmp_path / photo), save(texture(0, (48, 36)), tmp_path / thumbnail)]
    listing = list_photos(tmp_path)
    assert [*map(str, listing.photos)] == [photo]
    assert thumbnail in listing.notes[0]
    assert list(find_photos(paths, with_ids=False)[0]) == paths[:1]


def test_a_photo_without_a_larger_original_is_no_thumbnail(tmp_path):
    names = ["a.jpg", "a_thumb.jpg", "b_thumb.jpg"]
    assert [*map(str, list_photos(fill(tmp_path, names)).photos)] == names


def test_the_icons_and_stickers_of_a_telegram_export_are_skipped(tmp_path):
    (fill(tmp_path, ["photos/a.jpg", "images/back.png", "stickers/a.webp"]) / "messages.html").touch()
    assert [*map(str, list_photos(tmp_path).photos)] == ["photos/a.jpg"]
