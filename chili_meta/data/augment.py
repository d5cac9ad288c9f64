"""The paper's augmentation, drawn for each photo and computed on whole batches."""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale


def draw_augmentation(count: int, flip: float, jitter: float, strength: float, rng: np.random.Generator) -> Tensor:
    """(count, 4): whether to flip, then factors for brightness, contrast and saturation."""
    flipped = rng.random((count, 1)) < flip
    jittered = rng.random((count, 1)) < jitter
    factors = 1 + jittered * rng.uniform(-strength, strength, (count, 3))
    return torch.from_numpy(np.hstack([flipped, factors])).float()


def augment(photos: Tensor, augmentation: Tensor) -> Tensor:
    """Apply `draw_augmentation`'s rows to photos (count, 3, height, width) in 0 to 1."""
    flipped, brightness, contrast, saturation = augmentation.T[..., None, None, None]
    photos = torch.where(flipped.bool(), photos.flip(-1), photos).mul_(brightness).clamp_(0, 1)
    photos = rgb_to_grayscale(photos).mean((2, 3), keepdim=True).lerp(photos, contrast).clamp_(0, 1)
    return rgb_to_grayscale(photos).lerp(photos, saturation).clamp_(0, 1)
