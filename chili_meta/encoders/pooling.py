"""A pooling that learns where on a leaf to look."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chili_meta.encoders.precision import full_precision

HEADS = 16
CENTRE_PULL = 0.6  # On the logits, of the weight that favours the photo's centre.
WHOLE_WEIGHT = 0.4  # Of what all heads see, beside how each differs from that.
SCALE_SPEED = 3  # The channels' scales learn this much faster than the attention.
SAMPLED = 37  # One patch in this many gives the channels' statistics.
LENGTH = 4.0  # Of an embedding: long enough for a softmax over distances to become confident.


class AttentionPooling(nn.Module):
    """Patch tokens (count, patches, blocks * channels) to embeddings (count, (HEADS + 1) * channels).

    Each head takes its own weighted mean of the patches. What the heads share is mostly the leaf and its light, and
    how they differ is mostly its lesions, so the two are normalised apart.
    """

    centre: Tensor
    spread: Tensor
    prior: Tensor

    def __init__(self, blocks: int, channels: int, centre_logits: Tensor) -> None:
        """`centre_logits` has a value for each patch."""
        super().__init__()
        self.channels, self.width = channels, (HEADS + 1) * channels
        self.attention = nn.Parameter(0.002 * torch.randn(blocks * channels, HEADS))
        self.log_scales = nn.Parameter(torch.zeros(HEADS, blocks * channels))
        self.register_buffer("centre", torch.zeros(blocks * channels))
        self.register_buffer("spread", torch.ones(blocks * channels))
        self.register_buffer("prior", CENTRE_PULL * centre_logits, persistent=False)
        self.trained_on = torch.empty(0, 32, dtype=torch.uint8)

    def get_extra_state(self) -> Tensor:
        return self.trained_on

    def set_extra_state(self, state: Tensor) -> None:
        self.trained_on = state.cpu().clone()

    @torch.no_grad()
    def standardise_like(self, batches: Iterable[Tensor]) -> None:
        """Take each channel's mean and spread from batches of tokens."""
        tokens = torch.cat([batch[:, ::SAMPLED].flatten(0, 1).float() for batch in batches])
        self.centre.copy_(tokens.mean(0))
        self.spread.copy_(tokens.std(0) + 1e-6)

    def attended(self, tokens: Tensor) -> Tensor:
        """(count, HEADS, blocks * channels): each head's weighted mean."""
        tokens = tokens.to(self.centre.dtype)
        # The tokens are standardised through the small tensors. A shift would add the same to every logit.
        logits = tokens @ (self.attention / self.spread[:, None]) + self.prior[:, None]
        return logits.softmax(1).mT @ tokens

    def sum_of_blocks(self, standardised: Tensor) -> Tensor:
        """A transformer's blocks share their channels, so a sum loses little."""
        return standardised.unflatten(-1, (-1, self.channels)).sum(-2)

    def forward(self, tokens: Tensor) -> Tensor:
        with full_precision(tokens):
            # Stored tokens are widened a few photos at a time, which then fit the processor's cache.
            chunks = tokens.split(2) if tokens.dtype == torch.float16 else [tokens]
            means = (torch.cat([*map(self.attended, chunks)]) - self.centre) / self.spread
            heads = self.sum_of_blocks(means * (SCALE_SPEED * self.log_scales).exp())
            whole = heads.mean(1, keepdim=True)
            parts = [F.normalize(heads - whole, dim=2) / HEADS**0.5, WHOLE_WEIGHT * F.normalize(whole, dim=2)]
            return LENGTH * F.normalize(torch.cat(parts, 1).flatten(1))

    def textures(self, tokens: Tensor) -> Tensor:
        """(count, channels): the plain mean, weighted to the centre."""
        with full_precision(tokens):
            mean = self.prior.softmax(0) @ tokens.to(self.centre.dtype)
            return self.sum_of_blocks((mean - self.centre) / self.spread)
