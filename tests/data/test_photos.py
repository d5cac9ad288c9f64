import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from helpers import save, texture
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageDraw

from chili_meta.data.photos import MAX_BYTES, UnreadablePhoto, flaw, load_photo, read_photo

SOURCE = texture(0, (384, 288))
# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].transpose(1, 0, 2),
    8: lambda a: np.rot90(a, -1),
}


def error(path, expected=SOURCE):
    return np.abs(np.asarray(load_photo(path.read_bytes(), 288).image, float) - np.asarray(expected)).mean()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.JPG", "RGB", {"progressive": True}),
        ("a.heic", "RGB", {}),
        ("a.webp", "RGB", {}),
        ("a.tif", "RGB", {}),
        ("mpo.jpg", "RGB", {"format": "MPO", "save_all": True, "append_images": [texture(1)]}),
        ("cmyk.jpg", "CMYK", {}),
        ("png named 辣椒 é.jpg", "RGBA", {"format": "PNG"}),
        ("heic.jpg", "RGB", {"format": "HEIF"}),
    ],
)
def test_each_format_gives_the_same_picture(tmp_path, name, mode, options):
    assert error(save(SOURCE.convert(mode), tmp_path / name, quality=95, **options)) < 4


def test_palette_and_trailing_bytes(tmp_path):
    path = save(SOURCE.quantize(), tmp_path / "a.png")
    path.write_bytes(path.read_bytes() + b"a motion photo's video")
    assert error(path, SOURCE.quantize().convert("RGB")) == 0


@pytest.mark.parametrize("suffix", ["jpg", "heic", "webp", "png", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_photos_load_upright(tmp_path, orientation, suffix):
    exif, upright = Image.Exif(), SOURCE.crop((0, 0, 96, 64))
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(upright)))
    assert error(save(stored, tmp_path / f"a.{suffix}", exif=exif.tobytes(), quality=95), upright) < 4


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    path = save(Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)), tmp_path / f"a.{suffix}")
    assert np.asarray(load_photo(path.read_bytes(), 1).image)[0].tolist() == [[0] * 3, [100] * 3, [255] * 3]


def test_what_is_transparent_is_white(tmp_path):
    path = save(Image.new("RGBA", (2, 2), (10, 200, 30, 0)), tmp_path / "a.png")
    assert load_photo(path.read_bytes(), 1).image.getpixel((0, 0)) == (255, 255, 255)


def test_a_200_megapixel_jpeg_is_decoded_at_an_eighth(tmp_path):
    path = save(Image.new("L", (16320, 12240), 90), tmp_path / "a.jpg")
    image = load_photo(path.read_bytes(), 224).image
    assert (image.size, image.getpixel((9, 9))) == ((2040, 1530), (90, 90, 90))


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    png = bytearray(file.getvalue())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(UnreadablePhoto, match="250 megapixels"):
        load_photo(png, 224)


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic", "webp"])
def test_a_truncated_photo_is_refused(tmp_path, suffix):
    whole = save(SOURCE, tmp_path / f"a.{suffix}").read_bytes()
    with pytest.raises(UnreadablePhoto):
        load_photo(whole[: len(whole) * 2 // 3], 32)


def jpeg(image=SOURCE, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95, **options)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("trailer", [b"", b"\0\0SEFT", np.random.default_rng(0).bytes(50_000)], ids=len)
@pytest.mark.parametrize("lost", [2, 10])
def test_a_jpeg_without_its_end_is_read(tmp_path, lost, trailer, options):
    (tmp_path / "a.jpg").write_bytes(jpeg(**options)[:-lost] + trailer)
    assert error(tmp_path / "a.jpg") < 4


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("kept", [0.1, 0.3, 0.5])
def test_a_jpeg_without_much_of_its_picture_is_refused(kept, progressive):
    whole = jpeg(progressive=progressive, comment=jpeg(texture(1)))
    with pytest.raises(UnreadablePhoto):
        load_photo(whole[: int(kept * len(whole))], 288)


def test_a_heic_is_not_taken_from_its_thumbnail(tmp_path):
    fine = Image.fromarray(np.random.default_rng(0).integers(0, 256, (288, 384), np.uint8)).convert("RGB")
    heif = pillow_heif.from_pillow(fine)
    heif.info["thumbnails"] = [96]
    heif.save(file := io.BytesIO(), quality=100)
    assert np.abs(np.asarray(load_photo(file.getvalue(), 32).image, float) - np.asarray(fine)).mean() < 4


@given(
    st.sampled_from([271, 282, 296, 305, 306, 34665, 34853]),
    st.integers(1, 12),
    st.integers(0, 9),
    st.binary(min_size=4, max_size=4),
)
@pytest.mark.filterwarnings("ignore")
def test_a_photo_with_any_odd_tag_is_read_upright(tag, kind, count, value):
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI", tag, kind, count) + value
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(40)
    assert load_photo(jpeg(exif=exif), 288).image.size == (288, 384)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_large_or_broken_profile_is_no_reason_to_refuse(tmp_path, suffix):
    assert error(save(SOURCE, tmp_path / f"a.{suffix}", icc_profile=bytes(3_000_000), quality=95)) < 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic", "tif", "webp"])
def test_colours_are_converted_to_srgb(tmp_path, suffix):
    # sRGB with its red and green primaries swapped, and under another name.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    red, green, blue = SOURCE.split()
    stored = Image.merge("RGB", (green, red, blue))
    assert error(save(stored, tmp_path / f"a.{suffix}", icc_profile=swapped, quality=95)) < 4


@pytest.mark.parametrize("name", ["a.NEF", "a.tif"])
def test_the_preview_of_a_raw_file_is_never_taken_for_the_photo(tmp_path, name):
    path = save(SOURCE, tmp_path / name, format="TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1})
    with pytest.raises(UnreadablePhoto, match="camera RAW"):
        load_photo(read_photo(path), 32)


def test_masks_and_black_pictures_are_named_and_leaves_on_plain_ground_are_not():
    mask = Image.new("RGB", (384, 288))
    ImageDraw.Draw(mask).ellipse((90, 60, 290, 220), "white")
    assert flaw(mask) == flaw(load_photo(jpeg(mask), 288).image) == "two-tone, like a mask"
    assert flaw(SOURCE.point(lambda level: level // 16)).startswith("nearly black")
    for ground in ("black", "white"):
        assert flaw(Image.composite(SOURCE, Image.new("RGB", SOURCE.size, ground), mask.convert("L"))) == ""
    assert flaw(SOURCE.point(lambda level: level // 4)) == ""


def test_a_file_too_large_to_be_a_photo_is_refused_unread(tmp_path):
    with (tmp_path / "film.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UnreadablePhoto, match="limit of 2 GB"):
        read_photo(tmp_path / "film.jpg")
