"""Parses the annotation files of labelling tools to the class names of each image."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from chili_meta.data.label_cells import collect_choices
from chili_meta.data.references import refers_to_photo

# What a parser raises for a file that is corrupt, or that only resembles its format.
PARSE_ERRORS = (ElementTree.ParseError, yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, OSError)
YOLO_LINE = re.compile(r"\s*([0-9]+)(?:\.0)?(?:\s+[-+.0-9e]+){4,}\s*")


class Annotation(NamedTuple):
    image: str  # The path or address that the file states, or "" if it states none.
    tags: set[str]  # Classes of the whole image.
    regions: set[str]  # Classes of boxes, polygons and masks.
    is_sidecar: bool = False  # Whether the file describes one image, which has the file's stem.


def parse_xml(path: Path) -> list[Annotation]:
    """Parse CVAT for images, or Pascal VOC. Return [] for any other XML."""
    root = ElementTree.parse(path).getroot()
    if root.tag == "annotations":
        return [
            Annotation(
                image.attrib["name"],
                {child.attrib["label"] for child in image if child.tag == "tag"},
                {child.attrib["label"] for child in image if child.tag != "tag" and "label" in child.attrib},
            )
            for image in root.iterfind("image")
        ]
    if root.tag == "annotation":
        names = {name.text or "" for name in root.iterfind("object/name")}
        return [Annotation(root.findtext("filename") or "", set(), names, is_sidecar=True)]
    return []


def parse_json(path: Path) -> list[Annotation]:
    """Parse COCO, LabelMe, Label Studio or Create ML. Return [] for any other JSON."""
    match document := json.loads(path.read_bytes()):
        case {"images": list(), "annotations": list(), "categories": list()}:
            return parse_coco(document)
        case {"imagePath": str(image), "shapes": list(shapes)}:
            flags = {name for name, is_set in (document.get("flags") or {}).items() if is_set}
            return [Annotation(image, flags, {shape["label"] for shape in shapes}, is_sidecar=True)]
        case [{"data": dict()}, *_]:
            return [*map(parse_label_studio_task, document)]
        case [{"annotation_id": _}, *_]:
            return [*map(parse_label_studio_summary, document)]
        case [{"image": str(), "annotations": list()}, *_]:
            return [
                Annotation(item["image"], set(), {box["label"] for box in item["annotations"]}) for item in document
            ]
    return []


def parse_coco(document: dict[str, Any]) -> list[Annotation]:
    class_names = {category["id"]: category["name"] for category in document["categories"]}
    regions = defaultdict(set)
    for region in document["annotations"]:
        regions[region["image_id"]].add(class_names[region["category_id"]])
    return [Annotation(image["file_name"], set(), regions[image["id"]]) for image in document["images"]]


def parse_label_studio_task(task: dict[str, Any]) -> Annotation:
    """Parse a task of the JSON export. A model's `predictions` and cancelled annotations are not labels."""
    annotations = [annotation for annotation in task.get("annotations", []) if not annotation.get("was_cancelled")]
    values = [result.get("value", {}) for annotation in annotations for result in annotation["result"]]
    tags = collect_choices([value for value in values if "choices" in value])
    return Annotation(find_image(task["data"].values()), tags, collect_choices(values) - tags)


def parse_label_studio_summary(task: dict[str, Any]) -> Annotation:
    """Parse a task of the JSON-MIN export."""
    tags = collect_choices([task[field] for field in ("choice", "label") if isinstance(task.get(field), str | dict)])
    regions = [item for value in task.values() if isinstance(value, list) for item in value if isinstance(item, dict)]
    return Annotation(find_image(task.values()), tags, collect_choices(regions))


def find_image(values: Iterable[object]) -> str:
    return next((value for value in values if isinstance(value, str) and refers_to_photo(value)), "")


def parse_yolo(path: Path, class_names: dict[int, str]) -> list[Annotation]:
    """Parse a YOLO label file. Return [] for any other text."""
    lines = [YOLO_LINE.fullmatch(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    if not all(lines):
        return []
    return [Annotation("", set(), {class_names[int(line[1])] for line in lines if line}, is_sidecar=True)]


def parse_yolo_class_names(path: Path) -> dict[int, str]:
    """Parse the `names` of a data.yaml, or a file with one name on each line."""
    text = path.read_text("utf-8-sig")
    if path.suffix.lower() in (".yaml", ".yml"):
        names = yaml.load(text, yaml.BaseLoader)["names"]  # BaseLoader keeps names such as `no` and `007` as text.
    else:
        names = text.strip().splitlines()
    return {int(index): name for index, name in (names.items() if isinstance(names, dict) else enumerate(names))}
