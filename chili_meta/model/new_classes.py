"""Photos of no enrolled class that resemble each other, and so may be a new one."""

import numpy as np
import torch
from torch import Tensor

from chili_meta.model.diagnoser import Diagnoser
from chili_meta.model.novelty import cosine_distances

MIN_PHOTOS = 3
MAX_COMPARED = 2000
APART = 0.75  # A group's photos are at most this far from each other, as a share of their distance to any class.


def possible_classes(model: Diagnoser, embeddings: Tensor) -> list[np.ndarray]:
    """Groups of rows of the embeddings (count, width), the largest first."""
    if len(embeddings := embeddings[:MAX_COMPARED]) < MIN_PHOTOS:
        return []
    from scipy.cluster.hierarchy import fcluster, linkage  # Here, so that a small diagnosis starts sooner.

    labels, to_examples = model.example_labels.cpu(), cosine_distances(embeddings, model.examples.cpu())
    to_nearest_class = torch.stack([to_examples[:, labels == label].mean(1) for label in labels.unique()]).amin(0)
    relative = cosine_distances(embeddings, embeddings) / ((to_nearest_class[:, None] + to_nearest_class) / 2 + 1e-9)
    pairs = relative.clamp_min(0).numpy()[np.triu_indices(len(embeddings), 1)]
    numbers = fcluster(linkage(pairs, "average"), APART, "distance")
    groups = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
    return sorted((group for group in groups if len(group) >= MIN_PHOTOS), key=len, reverse=True)
