"""1 x 1 convolutions as matrix products, where a CPU computes those faster."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_WEIGHTS = 2**18  # With fewer weights, and so with larger maps, the convolution is the faster one.


class Pointwise(nn.Conv2d):
    """In bf16, oneDNN's matrix product is faster than its convolution, above all for the weights' gradient.

    The two round differently, so a test keeps to the convolution, and repeats a stored result exactly.
    """

    def forward(self, maps: Tensor) -> Tensor:
        """(count, in_channels, rows, columns) to (count, out_channels, rows / stride, columns / stride)."""
        if not (self.training and maps.is_cpu and maps.dtype == torch.bfloat16):
            return super().forward(maps)
        channels_last = maps.permute(0, 2, 3, 1)
        if self.stride != (1, 1):
            channels_last = channels_last[:, :: self.stride[0], :: self.stride[1]].contiguous()
        return F.linear(channels_last, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


def use_matrix_products(network: nn.Module) -> None:
    """The weights and their names stay as they are."""
    for conv in network.modules():
        if isinstance(conv, nn.Conv2d) and conv.kernel_size == (1, 1) and conv.weight.numel() >= MIN_WEIGHTS:
            conv.__class__ = Pointwise
