"""Grad-CAM (Selvaraju et al. 2017) for any `Classifier`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from chili_meta.heads.classifier import Classifier


@torch.inference_mode(False)
@torch.enable_grad()
def grad_cam(classifier: Classifier, photos: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Where photos (count, 3, height, width) speak for their targets (count,): (count, height, width), 0 to 1.

    Also returns their scores (count, classes).
    """
    encoder = classifier.backbone
    with torch.no_grad():
        maps = encoder.feature_maps(photos)
    scores = classifier.score(encoder.project(encoder.pool(maps.requires_grad_())))
    # Log-odds, not the raw score: a distance has no gradient at its own prototype.
    is_target = F.one_hot(targets, scores.shape[1]).bool()
    log_odds = scores[is_target] - scores.masked_fill(is_target, -torch.inf).logsumexp(1)
    (gradients,) = torch.autograd.grad(log_odds.sum(), maps)
    heat = encoder.evidence(maps.detach(), gradients).detach().relu().float()
    heat = F.interpolate(heat[:, None], photos.shape[-2:], mode="bilinear")[:, 0]
    return heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-12), scores.detach()


def overlaid(photo: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """uint8 (height, width, 3), from a photo and its heat in 0 to 1. Over green, red would look brown: so over grey."""
    from matplotlib import colormaps  # Here, so that a diagnosis without overlays starts sooner.

    blend = 0.55 * photo.mean(-1, keepdims=True) + 0.45 * colormaps["turbo"](heat)[..., :3]
    return (255 * blend).round().astype(np.uint8)
