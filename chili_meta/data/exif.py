"""Reads the orientation, capture time and camera of a photo from EXIF."""

import contextlib
import math
from datetime import date
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from chili_meta.data.dates import parse_date, parse_seconds_of_day

Tag = ExifTags.Base
DATE_TAGS = (Tag.DateTimeOriginal, Tag.DateTimeDigitized, Tag.DateTime)  # DateTime is last: editors overwrite it.
USED_TAGS = (Tag.Orientation, Tag.Make, Tag.Model, *DATE_TAGS)
EPOCH = date(1970, 1, 1)


class ExifMetadata(NamedTuple):
    orientation: int
    day: date | None
    timestamp: float  # Seconds since 1970 on the camera's clock, or NaN if EXIF has no time of day.
    camera: str


def read_exif(image: Image.Image) -> ExifMetadata:
    """Return the metadata that is readable. Corrupt EXIF is no reason to reject a photo."""
    tags: dict[int, Any] = {}
    with contextlib.suppress(Exception):
        exif = image.getexif()
        for tag in USED_TAGS:  # A corrupt tag raises, and the earlier ones are kept.
            tags[tag] = exif.get(tag, "")
        tags |= {tag: value for tag, value in exif.get_ifd(ExifTags.IFD.Exif).items() if tag in DATE_TAGS}
    camera = " ".join(str(tags.get(tag, "")).strip("\0 ") for tag in (Tag.Make, Tag.Model)).strip()
    return ExifMetadata(tags.get(Tag.Orientation, 1), *parse_capture_time(tags), camera)


def parse_capture_time(tags: dict[int, Any]) -> tuple[date | None, float]:
    """Return the day and the timestamp of the first of `DATE_TAGS` that holds a valid date."""
    for tag in DATE_TAGS:
        value = tags.get(tag, "")
        text = (value.decode("latin-1") if isinstance(value, bytes) else str(value)).partition("\0")[0]
        for candidate in (text, text[:19], text[:10]):  # Some cameras append text, or leave the time blank.
            if iso_day := parse_date(candidate):
                day, seconds = date.fromisoformat(iso_day), parse_seconds_of_day(candidate)
                return day, math.nan if seconds is None else (day - EPOCH).total_seconds() + seconds
    return None, math.nan
