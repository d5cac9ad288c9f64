"""The most steps a second that a machine's matrix products allow."""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from chili_meta.encoders.build import build_encoder
from chili_meta.encoders.precision import choose_accelerator, has_native_bf16
from chili_meta.encoders.spec import EncoderSpec

DEVICE = choose_accelerator("auto")


def peak_flops():
    side, best = 8192 if DEVICE == "cuda" else 2048, 0
    matrix = torch.randn(side, side, device=DEVICE, dtype=torch.bfloat16 if has_native_bf16(DEVICE) else None)
    # float32 as a convolution: its matrix products go to another library, which may use other instructions.
    maps, weight = matrix.view(1, side // 32, 32, side).permute(0, 3, 1, 2), matrix[..., None, None]
    multiply = (lambda: torch.conv2d(maps, weight)) if matrix.dtype == torch.float32 else lambda: matrix @ matrix
    for _ in range(10):
        start = time.perf_counter()
        multiply()[0, 0].sum().item()
        best = max(best, 2 * side**3 / (time.perf_counter() - start))
    return best


def photo_flops():
    """Of a forward pass, and of one with its backward pass."""
    with FlopCounterMode(display=False) as counter:
        loss = build_encoder(EncoderSpec("resnet50plus")).eval()(torch.rand(1, 3, 224, 224)).sum()
        forward = counter.get_total_flops()
        loss.backward()
    return forward, counter.get_total_flops()
