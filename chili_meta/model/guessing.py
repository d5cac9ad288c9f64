"""Learning from unlabelled photos, by guessing the labels of more and more of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from chili_meta.encoders.base import Encoded
from chili_meta.model.diagnoser import Diagnoser
from chili_meta.model.imbalance import compute_score_offsets, estimate_prototype_variances
from chili_meta.model.support import Support

SHARES = (
    0.2,
    0.4,
    0.6,
    0.8,
)  # Of each predicted class, round by round. No class is assumed to be as common as another.
WEIGHT = 1 / 3  # Of a guess, beside a label.
CAUTION = 0.5
CHUNK = 500
MAX_GUESSES = 1500  # More add little, and a fit takes longer with their square.


def with_guesses(model: Diagnoser, support: Support) -> Support:
    """Refit the model's head and score offsets with guesses. Return the support with a `guess` for each photo used."""
    labelled, way = support.labelled, len(model.classes)
    familiar = np.flatnonzero(is_familiar(model, support) & (support.table.label == ""))
    candidates = familiar[np.argsort(support.table.digest.to_numpy()[familiar])[:MAX_GUESSES]]
    embeddings, guess = support.embeddings[candidates], np.full(len(support), "", object)
    for share in SHARES if len(candidates) else ():
        (best, second), (guesses, _) = (each.T for each in model.compute_scores(embeddings).topk(2))
        rank = pd.Series(second - best).groupby(guesses.numpy()).rank(method="first", pct=True)
        taken = np.flatnonzero(rank <= share).tolist()
        photos, labels = (
            torch.cat([labelled.embeddings, embeddings[taken]]),
            torch.cat([labelled.labels, guesses[taken]]),
        )
        weights = torch.cat([torch.ones(len(labelled)), torch.full([len(taken)], WEIGHT)])
        model.head.replace(model.head.fit(photos, labels, way, weights))
        # Unlabelled photos are not grouped by plant, so each counts as a plant of its own.
        plant_ids = pd.concat([labelled.table.plant, support.table.digest.iloc[candidates[taken]]])
        variances = estimate_prototype_variances(photos, labels, plant_ids, weights)
        offsets = compute_score_offsets(model.head, photos, labels, variances, weights)
        model.calibration = replace(model.calibration, score_offsets=offsets.tolist())
        guess[:] = ""
        guess[candidates[taken]] = np.array(model.classes, object)[guesses[taken].numpy()]
    return support.with_columns(guess=guess)


def is_familiar(model: Diagnoser, photos: Support) -> np.ndarray:
    """Judged by the user's labels alone, so that guesses cannot draw in ever stranger photos."""
    familiar = []
    for chunk in map(Encoded, photos.embeddings.split(CHUNK), photos.textures.split(CHUNK)):
        found = model.judge(chunk)
        familiar.append((np.array(model.reasons(found, 0, CAUTION)) == "") & ~found.enrolled.numpy())
    return np.concatenate(familiar)
