"""Diagnoses to look at: Grad-CAM overlays and the contact sheet."""

import io
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from chili_meta.analysis.gradcam import grad_cam, overlaid
from chili_meta.data.batches import channels_first
from chili_meta.data.cache import decode_photo, resize
from chili_meta.data.photos import read_photo
from chili_meta.encoders.threads import ahead
from chili_meta.heads.classifier import Classifier
from chili_meta.model.diagnoser import Diagnoser, Diagnosis
from chili_meta.output.files import write_bytes
from chili_meta.output.page import Gallery, Section, Thumbnail, write_page

SIDE = 160
MAX_SHOWN = 300  # Under each heading.


def small_picture(path: Path, side: int) -> np.ndarray:
    return decode_photo(read_photo(path), side)[0]


def evidence(model: Diagnoser, pixels: np.ndarray, predicted: str) -> np.ndarray:
    """The heat (size, size), from 0 to 1, of a photo (size, size, 3) for one of the model's classes."""
    photo = channels_first(np.stack([pixels])).to(model.encoder.device) / 255
    target = torch.tensor([model.classes.index(predicted)], device=photo.device)
    (heat,), _ = grad_cam(Classifier(model.encoder, model.head), photo, target)
    return heat.cpu().numpy()


def save_overlay(model: Diagnoser, diagnosis: Diagnosis, folder: Path, row: int) -> Path:
    """Named by its row in diagnoses.csv, since photos of two folders may share a name."""
    assert diagnosis.path
    pixels, file = small_picture(diagnosis.path, model.image_size), io.BytesIO()
    Image.fromarray(overlaid(pixels / 255, evidence(model, pixels, str(diagnosis.predicted)))).save(file, "PNG")
    name = re.sub(r"\W+", "_", diagnosis.path.stem)[:50]
    write_bytes(path := folder / f"{row:04}_{name}.png", file.getbuffer())
    return path


def heading_of(diagnosis: Diagnosis) -> str:
    return f"Unsure: {diagnosis.reason}" if diagnosis.reason else str(diagnosis.predicted)


def write_contact_sheet(
    path: Path,
    found: list[Diagnosis],
    overlays: dict[int, Path],
    groups: list[list[int]],
    notes: list[str],
    tables: dict[str, pd.DataFrame],
) -> None:
    """`overlays` and `groups`, which are the possible new classes, name photos by their positions in `found`."""
    headings: dict[str, list[int]] = defaultdict(list)
    grouped = {row: number for number, group in enumerate(groups, 1) for row in group}
    for row, diagnosis in enumerate(found):
        if diagnosis.status != "unreadable":
            headings[f"Possible new class {grouped[row]}" if row in grouped else heading_of(diagnosis)].append(row)

    def pictures(row: int) -> list[Thumbnail]:
        diagnosis = found[row]
        assert diagnosis.path
        answer = " or ".join(diagnosis.likely) or f"{diagnosis.predicted}, {diagnosis.confidence:.0%}"
        if diagnosis.reason and not diagnosis.likely:
            answer = f"Nearest to {diagnosis.predicted}"
        shown = [Thumbnail(small_picture(diagnosis.path, SIDE), [answer, str(diagnosis.path)])]
        if row in overlays:
            shown.append(Thumbnail(np.asarray(resize(Image.open(overlays[row]), SIDE)), ["Evidence (red)"]))
        return shown

    sections = [Section(title, tables=[table]) for title, table in tables.items()]
    for heading, rows in sorted(headings.items()):
        cut = [f"The first {MAX_SHOWN} are shown."] * (len(rows) > MAX_SHOWN)
        gallery = Gallery("", [each for photo in ahead(pictures, rows[:MAX_SHOWN]) for each in photo])
        sections.append(Section(f"{heading} ({len(rows)})", cut, galleries=[gallery]))
    if unreadable := [(str(each.path), each.reason) for each in found if each.status == "unreadable"]:
        sections.append(Section("Unreadable", tables=[pd.DataFrame(unreadable, columns=["path", "reason"])]))
    write_page(path, "Diagnoses", notes, sections)
