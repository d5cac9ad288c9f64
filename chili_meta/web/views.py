"""What the page is told, as plain values and pictures."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from chili_meta.analysis.gradcam import overlaid
from chili_meta.data.names import name_key
from chili_meta.data.photos import load_photo, read_photo
from chili_meta.data.source import SYNTHETIC
from chili_meta.errors import UserError
from chili_meta.field.assessment import assess
from chili_meta.field.plants import PLANT
from chili_meta.field.sheet import evidence, small_picture
from chili_meta.field.survey import survey
from chili_meta.field.verdicts import verdict
from chili_meta.model.diagnoser import MIN_CONFIDENCE, Answer, Diagnosis
from chili_meta.model.model import Model
from chili_meta.web.album import Album
from chili_meta.web.labeling import LabelingService
from chili_meta.web.store import Record

SIMILAR = 3
SIDE = 640


def state(service: LabelingService, client: str) -> dict[str, Any]:
    model, counts = service.model, service.support.table.label.value_counts()
    classes = {
        name: {"name": name, "photos": int(counts.get(name, 0)), "tested": 0, "right": 0} for name in service.classes
    }
    headline, notes = "Add photos of at least two classes to make a model.", []
    if model and len(model.support):
        found = assess(model)
        headline, notes = found.headline, found.notes
        for name, row in found.classes.iterrows():
            classes.get(name, {}).update(tested=int(row.tested), right=int(row.right))
    elif model:
        headline = "This model is from an earlier release. It can learn again once each of its classes has photos."
    action = service.store.get_last_action(client)
    return {
        "ready": model is not None,
        "classes": list(classes.values()),
        "accuracy": headline,
        "notes": [*service.state.warnings, *notes],
        "synthetic": SYNTHETIC if model and model.synthetic else "",
        "undo": action and action.title,
        "pile": sum(each.purpose == "pile" and not each.label for each in service.album),
    }


def ready_model(service: LabelingService) -> Model:
    if (model := service.model) is None:
        raise UserError("There is no model yet. Under Teach, add photos of at least two classes.")
    return model


def answer_for(model: Model, album: Album, record: Record) -> Answer:
    return model.answer(Path(record.path), album.embedded(record))


def described(model: Model, answer: Answer, name: str, record: Record | None) -> dict[str, Any]:
    """The fields of its `Diagnosis`, with the file's own name as the path, and what else the page shows."""
    similar = model.most_like(answer.photo, SIMILAR) if answer.photo else pd.DataFrame(columns=["digest", "label"])
    return answer.diagnosis._asdict() | {
        "path": name,
        "likely": answer.diagnosis.likely,
        "id": record and record.id,
        "enrolled": answer.enrolled,
        "similar": [{"id": row.digest, "label": row.label} for row in similar.itertuples()],
    }


def plant_verdict(model: Model, album: Album, photo: Record) -> dict[str, Any]:
    """From all photos of that one's plant and day."""
    own = [each for each in album if (name_key(each.plant_id), each.date) == (name_key(photo.plant_id), photo.date)]
    found = [answer_for(model, album, each).diagnosis for each in own]
    return {"plant": photo.plant_id, "date": photo.date, "photos": len(own)} | verdict(found, MIN_CONFIDENCE)


def survey_table(model: Model, album: Album) -> pd.DataFrame:
    records = [each for each in album if each.purpose == "diagnose"]
    found: list[Diagnosis] = [answer_for(model, album, each).diagnosis for each in records]
    rows = [(each.plot, each.date, name_key(each.plant_id)) for each in records]
    places = pd.DataFrame(rows, [each.path for each in found], ["plot", "date", PLANT])
    return survey(found, places, model.classes, MIN_CONFIDENCE)


def picture(file: Path) -> Image.Image:
    image = load_photo(read_photo(file), SIDE).image
    image.thumbnail((SIDE, SIDE))
    return image


def evidence_picture(model: Model, file: Path, label: str) -> Image.Image:
    """In the photo's own proportions."""
    if label not in model.classes:
        raise UserError("The model has no such class.")
    image, heat = picture(file), evidence(model, small_picture(file, model.image_size), label)
    heat = np.asarray(Image.fromarray(heat).resize(image.size, Image.Resampling.BILINEAR))
    return Image.fromarray(overlaid(np.asarray(image) / 255, heat))


def jpeg(image: Image.Image) -> bytes:
    """From its pixels alone, so that no metadata, such as a GPS position, comes along."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "JPEG", quality=85)
    return file.getvalue()
