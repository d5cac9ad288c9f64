"""Turned and zoomed views of a photo, and the weight that favours its centre."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

CENTRE_WIDTH = 0.5  # Of the Gaussian that weights the pooling, in half photo widths: people aim at the leaf.


class View(NamedTuple):
    turns: int  # Quarter turns.
    mirrored: bool
    share: float  # Of the photo's width, around its centre.

    def of(self, photos: Tensor, side: int) -> Tensor:
        """(count, 3, size, size) to (count, 3, side, side)."""
        size = photos.shape[-1]
        margin = int(size * (1 - self.share) / 2)
        photos = F.interpolate(photos[..., margin : size - margin, margin : size - margin], side, mode="bilinear")
        for _ in range(self.turns):
            photos = photos.flip(3).transpose(2, 3)
        return photos.flip(3) if self.mirrored else photos

    def back_onto_photo(self, heat: Tensor, size: int) -> Tensor:
        """A map (count, rows, columns) of this view as one (count, size, size) of the photo, with zeros around it."""
        margin = int(size * (1 - self.share) / 2)
        upright = (heat.flip(2) if self.mirrored else heat).rot90(-self.turns, (1, 2))
        return F.pad(F.interpolate(upright[:, None], size - 2 * margin, mode="bilinear")[:, 0], 4 * [margin])


def centre_logits(rows: int, columns: int, device: torch.device) -> Tensor:
    """The logarithm (rows, columns) of a Gaussian around the centre."""
    down, across = (torch.linspace(-1, 1, side, device=device).square() for side in (rows, columns))
    return -(down[:, None] + across) / (2 * CENTRE_WIDTH**2)
