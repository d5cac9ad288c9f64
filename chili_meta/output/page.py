"""A self-contained HTML page of text, tables and thumbnails, in which every name stays text."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from chili_meta.output.files import write_text


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # (height, width, 3), uint8
    captions: Sequence[str]


class Gallery(NamedTuple):
    title: str
    thumbnails: Sequence[Thumbnail]
    large: bool = False


class Section(NamedTuple):
    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[pd.DataFrame] = ()
    galleries: Sequence[Gallery] = ()
    figures: Sequence[tuple[bytes, str]] = ()  # Each PNG with its caption.


def data_url(pixels: np.ndarray) -> str:
    """Made from pixels alone, so none of a photo's metadata, such as its GPS position, comes along."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def write_page(path: Path, title: str, highlights: Sequence[str], sections: Sequence[Section]) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    templates.filters.update(data_url=data_url, base64=lambda content: base64.b64encode(content).decode())
    write_text(path, templates.get_template("page.html").render(title=title, highlights=highlights, sections=sections))
