"""EXIF date formats and nclx colour profiles."""

import io
import math
from datetime import UTC, date, datetime

import pytest
from PIL import ExifTags, Image

from chili_meta.data.photos import glance, load_photo

TIMESTAMP = datetime(2026, 10, 20, 13, 5, tzinfo=UTC).timestamp()


def encode_image(colour=(0, 0, 0), **options):
    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(buffer, **options)
    return buffer.getvalue()


def encode_with_dates(original=None, digitized=None, modified="2026:11:05 08:00:00"):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = modified
    tags = {ExifTags.Base.DateTimeOriginal: original, ExifTags.Base.DateTimeDigitized: digitized}
    exif.get_ifd(ExifTags.IFD.Exif).update({tag: value for tag, value in tags.items() if value})
    return encode_image(format="JPEG", exif=exif)


@pytest.mark.parametrize(
    "dates",
    [
        {"original": "2026:10:20 13:05:00"},
        {"original": "2026-10-20 13:05:00"},
        {"original": "2026/10/20 13:05"},
        {"original": "2026-10-20T13:05:00.250+07:00"},
        {"original": "2026:10:20 01:05:00 PM"},
        {"original": "2026:10:20 13:05:00 DST"},
        {"original": b"2026:10:20 13:05:00\0\0"},
        {"original": "0000:00:00 00:00:00", "digitized": "2026:10:20 13:05:00"},
        {"original": "    :  :     :  :  ", "modified": "2026:10:20 13:05:00"},
        {"digitized": "2026:10:20 13:05:00"},
    ],
)
def test_exif_date_formats_give_the_capture_time(dates):
    content = encode_with_dates(**dates)
    assert glance(content) == (".jpg", date(2026, 10, 20))
    assert load_photo(content, 32).taken == TIMESTAMP


@pytest.mark.parametrize("original", ["2026:10:20", "2026:10:20   :  :  "])
def test_a_date_without_a_time_gives_a_day_but_no_timestamp_for_bursts(original):
    content = encode_with_dates(original)
    assert glance(content)[1] == date(2026, 10, 20)
    assert math.isnan(load_photo(content, 32).taken)


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        (1, 13, (60, 160, 40), (60, 160, 40)),
        (2, 2, (60, 160, 40), (60, 160, 40)),
        (12, 13, (117, 251, 76), (0, 255, 0)),  # sRGB green is color(display-p3 0.458 0.985 0.298).
        (12, 13, (234, 51, 35), (255, 0, 0)),
        (9, 16, (148, 148, 148), (255, 255, 255)),  # BT.2408: reference white is 58% in PQ and 75% in HLG.
        (9, 18, (191, 191, 191), (255, 255, 255)),
        (9, 16, (97, 97, 97), (101, 101, 101)),  # BT.2408: the grey card is 38% in both, and 26 cd/m2.
        (9, 18, (97, 97, 97), (101, 101, 101)),
    ],
)
def test_heif_nclx_profile_is_converted_to_srgb(primaries, transfer, stored, expected):
    profile = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 0}
    content = encode_image(stored, format="HEIF", quality=-1, chroma=444, full_range_flag=1, **profile)
    assert load_photo(content, 32).image.getpixel((9, 9)) == pytest.approx(expected, abs=4)


def test_avif_nclx_profile_is_converted_to_srgb():
    srgb_content = encode_image((180, 120, 60), format="AVIF", quality=100, subsampling="4:4:4")
    p3_content = srgb_content.replace(b"colrnclx\0\1", b"colrnclx\0\x0c")
    assert load_photo(srgb_content, 32).image.getpixel((9, 9)) == pytest.approx((180, 120, 60), abs=2)
    assert load_photo(p3_content, 32).image.getpixel((9, 9)) == pytest.approx((190, 117, 46), abs=3)
