"""Which photos of a pile are most worth labelling."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from chili_meta.data.copies import OUTLINE_DISTANCE, colours_and_texture, is_copy, outline
from chili_meta.encoders.base import Encoded
from chili_meta.model.diagnoser import UNFAMILIAR, Diagnoser
from chili_meta.model.novelty import cosine_distances
from chili_meta.model.support import Support

SURE_WEIGHT = 0.1  # Of a photo that the model is certain of, beside one that it cannot tell.
NO_LEAF_WEIGHT = 0.5


@torch.no_grad()
def choose(pile: Support, count: int, labelled: Support, model: Diagnoser | None = None) -> list[int]:
    """Rows of the pile, most useful first. None is a copy of another, or of a photo that is `labelled` already."""
    similarity = 1 - cosine_distances(pile.embeddings, pile.embeddings)
    covered = torch.full([len(pile)], float(similarity.min()))
    if len(labelled):
        covered = 1 - cosine_distances(pile.embeddings, labelled.embeddings).amin(1)
    taken, chosen = Taken(labelled.thumbnails.numpy()), []
    for row in by_coverage(similarity, covered, doubt(pile, model) if model else torch.ones(len(pile))):
        if taken.add(pile.thumbnails[row].numpy()):
            chosen.append(row)
        if len(chosen) == count:
            break
    return chosen


def doubt(pile: Support, model: Diagnoser) -> Tensor:
    """(photos,): near 1 where the model's two best classes are close, or where it sees something new."""
    found = model.judge(Encoded(pile.embeddings, pile.textures))
    best, second = found.probabilities.cpu().topk(2).values.T
    reasons = np.array(model.reasons(found, min_confidence=0, caution=0.5))
    weights = (1 - best + second).clamp_min(SURE_WEIGHT)
    weights[reasons != ""] = 1
    weights[reasons == UNFAMILIAR] = NO_LEAF_WEIGHT
    return weights


def by_coverage(similarity: Tensor, covered: Tensor, weights: Tensor) -> Iterator[int]:
    """Each time, the photo that most raises the weighted sum of every photo's similarity to its nearest chosen one."""
    gains = weights @ (similarity - covered[:, None]).clamp_min_(0)
    for _ in range(len(gains)):
        yield (row := int(gains.argmax()))
        raised = torch.nonzero(similarity[row] > covered)[:, 0]
        before, after = covered[raised, None], similarity[row, raised, None]
        gains -= weights[raised] @ (similarity[raised].clamp(before, after) - before)
        covered[raised], gains[row] = after[:, 0], -torch.inf


class Taken:
    """The thumbnails of the photos that need no label any more."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self.thumbnails, self.outlines = list(thumbnails), [*map(outline, thumbnails)]

    def add(self, thumbnail: np.ndarray) -> bool:
        """False for a copy of one of them."""
        shape, own = outline(thumbnail), colours_and_texture(thumbnail)
        near = np.linalg.norm(np.reshape(self.outlines, (-1, len(shape))) - shape, axis=1) < OUTLINE_DISTANCE
        if any(is_copy(own, colours_and_texture(self.thumbnails[row])) for row in np.flatnonzero(near)):
            return False
        self.thumbnails.append(thumbnail)
        self.outlines.append(shape)
        return True
