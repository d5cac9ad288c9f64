"""The one photo loader."""

import io
import math
import re
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from chili_meta.data.exif import read_exif
from chili_meta.data.nclx import convert_to_srgb, read_nclx_profile

pillow_heif.register_heif_opener(thumbnails=False)

FORMATS = ("JPEG", "PNG", "HEIF", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO")}
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mos", ".mrw", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
}
OTHER_SUFFIXES = {".exr", ".hdr", ".j2k", ".jp2", ".jxl", ".jxr", ".pgm", ".pnm", ".ppm", ".psd", ".tga", ".xcf"}
USUAL_SUFFIXES = {".jpeg": ".jpg", ".mpo": ".jpg", ".heif": ".heic"}
RAW = "a camera RAW file; export it as JPEG"
MAX_PIXELS = 250_000_000
MAX_BYTES = 2 * 10**9  # That many pixels at 16 bits in four channels, uncompressed.
MAX_CUT_OFF = 0.05  # The share of a JPEG's height that may be lost with its end.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # An editor's history can pass Pillow's 1 MB.

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
START_OF_JPEG, END_OF_JPEG = b"\xff\xd8", b"\xff\xd9"
JFIF_AT_72_DPI = b"\xff\xe0\0\x10JFIF\0\1\1\1\0\x48\0\x48\0\0"


class UnreadablePhoto(Exception):
    pass


class Photo(NamedTuple):
    image: Image.Image
    taken: float  # Seconds on the camera's clock; NaN where EXIF has no time.
    camera: str
    converted: bool  # Whether it is a HEIF file, or its colours were changed to sRGB.


def is_photo(path: Path) -> bool:
    """Whether a file is named like a photo of any format, or opens as one under another name."""
    if path.suffix.lower() in SUFFIXES | RAW_SUFFIXES | OTHER_SUFFIXES:
        return True
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Exception:
        return False


def require_readable_suffix(path: Path) -> None:
    if (suffix := path.suffix.lower()) in RAW_SUFFIXES:
        raise UnreadablePhoto(RAW)
    if suffix in OTHER_SUFFIXES:
        raise UnreadablePhoto(f"a {suffix} file, which cannot be read; export it as JPEG")


def read_photo(path: Path) -> bytes:
    size = path.stat().st_size
    require_readable_suffix(path)
    if size > MAX_BYTES:
        raise UnreadablePhoto(f"over the limit of {MAX_BYTES // 10**9} GB")
    return path.read_bytes()


def load_photo(content: bytes, min_side: int) -> Photo:
    """Decode a photo upright and in sRGB. A large one may come at a smaller scale that keeps `min_side` pixels."""
    try:
        image = decode(content, min_side)
        exif = read_exif(image)
        in_srgb = apply_profile(image, content, min_side)
        colours = to_rgb(in_srgb or image)
    except UnreadablePhoto:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto("not a readable photo") from error
    except Exception as error:  # Each decoder fails on damaged data in its own way.
        raise UnreadablePhoto(f"cannot be decoded ({str(error).strip()})") from error
    turn = UPRIGHT.get(exif.orientation)
    upright = colours if turn is None else colours.transpose(turn)
    return Photo(upright, exif.timestamp, exif.camera, image.format == "HEIF" or in_srgb is not None)


def glance(content: bytes) -> tuple[str, date | None]:
    """A readable photo's usual suffix, and the day that it was taken."""
    image, _ = opened(content)
    suffix = f".{image.format}".lower()
    return USUAL_SUFFIXES.get(suffix, suffix), read_exif(image).day


def opened(content: bytes) -> tuple[Image.Image, bytes]:
    """Not yet decoded; with the bytes that it is read from."""
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS), content
    except Image.UnidentifiedImageError:
        # Pillow refuses a JPEG whose resolution in EXIF is broken, unless a JFIF header states one too.
        content = content.replace(START_OF_JPEG, START_OF_JPEG + JFIF_AT_72_DPI, 1)
        return Image.open(io.BytesIO(content), formats=["JPEG"]), content


def decode(content: bytes, min_side: int) -> Image.Image:
    image, content = opened(content)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
        raise UnreadablePhoto(RAW)  # Its first image is only a preview.
    if image.format not in ("JPEG", "MPO"):
        image.load()
        return image
    try:
        return decode_jpeg(content, min_side)
    except OSError:
        return decode_unfinished_jpeg(content, min_side)


def decode_jpeg(content: bytes, min_side: int) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=["JPEG"])
    image.draft("RGB", (min_side, min_side))
    image.decodermaxblock = len(content)  # One read and no copy, so threads wait less for each other.
    image.load()
    return image


def decode_unfinished_jpeg(content: bytes, min_side: int) -> Image.Image:
    """One that lacks its end marker, as some phones write them, unless a part of the picture is missing too."""
    end, complete = end_of_jpeg(content)
    image = decode_jpeg(content[:end] + END_OF_JPEG, min_side)
    # The decoder fills what is missing with plain grey.
    last_rows = np.asarray(image.convert("RGB"))[-max(2, math.ceil(MAX_CUT_OFF * image.height)) :]
    if not complete or (last_rows == last_rows[-1, -1]).all():
        raise UnreadablePhoto("cut off, so that a part of the picture is missing")
    return image


def end_of_jpeg(content: bytes) -> tuple[int, bool]:
    """Where the picture's own bytes stop, and whether its last scan is one with the finest detail."""
    marker, position, complete = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])"), 2, False
    while found := marker.search(content, position):
        position = found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        if complete and found[1] not in b"\xc4\xda":  # Only tables and scans may follow, so a trailer has begun.
            return found.start(), True
        if found[1] == b"\xda":
            complete = content[position - 2] == 63 and content[position - 1] % 16 == 0
    return len(content), complete


def apply_profile(image: Image.Image, content: bytes, min_side: int) -> Image.Image | None:
    """Convert `image` to sRGB by its ICC or nclx profile. Return None if it is sRGB or has no usable profile."""
    if image.mode not in ("RGB", "RGBA", "CMYK"):
        return None
    reduction = max(1, min(image.size) // (2 * min_side))
    if isinstance(icc_profile := image.info.get("icc_profile"), bytes):
        transform = srgb_transform(icc_profile, image.mode)
        return transform.apply(image.reduce(reduction)) if transform else None
    nclx_profile = read_nclx_profile(image, content)
    return convert_to_srgb(image.reduce(reduction), nclx_profile) if nclx_profile else None


@lru_cache(16)
def srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB" if mode == "CMYK" else mode)
    except (OSError, ImageCms.PyCMSError):  # Viewers, too, pass over a broken profile.
        return None


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        image = image.convert("I").point(lambda value: value / 257 + 0.5)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def flaw(image: Image.Image) -> str:
    """Why a readable RGB picture cannot be a leaf's photo, or ""."""
    levels = np.reshape(image.histogram(), (3, 256)) / (image.width * image.height)
    dark, bright = levels[:, :32].sum(1), levels[:, -32:].sum(1)
    few_colours = 2 <= len(image.getcolors(4) or []) <= 4
    compressed_mask = (dark + bright).min() > 0.98 and np.minimum(dark, bright).max() > 0.02
    if few_colours or compressed_mask:
        return "two-tone, like a mask"
    if levels[:, :17].sum(1).min() > 0.999:
        return "nearly black, as 12-bit values in a 16-bit file are"
    return ""
