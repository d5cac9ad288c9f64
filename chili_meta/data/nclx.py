"""Converts HEIF and AVIF images that have an nclx colour profile (ITU-T H.273 code points) to sRGB."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

BT_709, SRGB_TRANSFER, PQ_TRANSFER, HLG_TRANSFER = 1, 13, 16, 18
D65_WHITE = (0.3127, 0.3290)
PRIMARIES = {  # The CIE xy chromaticities of red, green and blue. All of these have the D65 white point.
    BT_709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    5: ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060)),  # BT.601, 625 lines
    6: ((0.630, 0.340), (0.310, 0.595), (0.155, 0.070)),  # BT.601, 525 lines
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
BT_2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
# BT.2408 maps HDR reference white, in cd/m2, to SDR white. Brighter highlights are clipped.
REFERENCE_WHITE, HLG_PEAK, PQ_PEAK = 203, 1000, 10_000
HLG_SYSTEM_GAMMA = 1.2
COLOUR_BOX = re.compile(rb"colrnclx(..)(..)", re.DOTALL)
MAX_HEADER_BYTES = 2**16


class NclxProfile(NamedTuple):
    primaries: int
    transfer: int


def decode_srgb(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def encode_srgb(linear: np.ndarray) -> np.ndarray:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def decode_pq(signal: np.ndarray) -> np.ndarray:
    """Apply the PQ EOTF of BT.2100, scaled so that reference white is 1."""
    root = signal ** (32 / 2523)
    luminance = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return luminance * PQ_PEAK / REFERENCE_WHITE


def decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Apply the HLG EOTF of BT.2100 to `signal` (..., 3), scaled so that reference white is 1."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    luminance = (scene @ BT_2020_LUMINANCE)[..., None]
    return scene * luminance ** (HLG_SYSTEM_GAMMA - 1) * HLG_PEAK / REFERENCE_WHITE


# Other code points are unspecified or SDR video curves, which are treated as the sRGB curve.
TRANSFER_DECODERS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    4: lambda signal: signal**2.2,
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    PQ_TRANSFER: decode_pq,
    HLG_TRANSFER: decode_hlg,
}


def read_nclx_profile(image: Image.Image, content: bytes) -> NclxProfile | None:
    """Return the nclx profile of `image`, which was opened from `content`, or None if it has none or means sRGB."""
    if fields := image.info.get("nclx_profile"):
        primaries, transfer = fields["color_primaries"], fields["transfer_characteristics"]
    elif image.format == "AVIF" and (box := COLOUR_BOX.search(content, 0, MAX_HEADER_BYTES)):
        primaries, transfer = map(int.from_bytes, box.groups())  # Pillow's AVIF plugin does not expose the box.
    else:
        return None
    profile = NclxProfile(
        primaries if primaries in PRIMARIES else BT_709, transfer if transfer in TRANSFER_DECODERS else SRGB_TRANSFER
    )
    return None if profile == (BT_709, SRGB_TRANSFER) else profile


def compute_rgb_to_xyz(primaries: int) -> np.ndarray:
    """Return the (3, 3) matrix that converts linear RGB to CIE XYZ."""
    x, y = np.transpose([*PRIMARIES[primaries], D65_WHITE])
    xyz = np.stack([x, y, 1 - x - y]) / y
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def convert_to_srgb(image: Image.Image, profile: NclxProfile) -> Image.Image:
    """Convert an RGB or RGBA image. Colours outside the sRGB gamut are clipped."""
    pixels = np.array(image)
    linear = TRANSFER_DECODERS.get(profile.transfer, decode_srgb)(pixels[..., :3] / np.float32(255))
    matrix = np.linalg.solve(compute_rgb_to_xyz(BT_709), compute_rgb_to_xyz(profile.primaries)).astype(np.float32)
    pixels[..., :3] = np.rint(255 * encode_srgb((linear @ matrix.T).clip(0, 1)))
    return Image.fromarray(pixels)
