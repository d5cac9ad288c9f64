"""Photos in, calibrated diagnoses out."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chili_meta.encoders.base import Encoded, Encoder
from chili_meta.encoders.threads import ahead
from chili_meta.errors import UserError
from chili_meta.heads.base import Head
from chili_meta.model.calibration import CAUTION, Calibration
from chili_meta.model.embedder import Embedded, Embedder, Source, stacked
from chili_meta.model.novelty import leaf_distance, margin_weight_for, novelty

MIN_CONFIDENCE = 0.7
TORN_CAUTION = 0.7  # Of the caution, for a photo whose confidence is low.
LIKELY_SHARE, MOST_LIKELY = 0.9, 3
AMBIGUOUS, UNKNOWN, UNFAMILIAR = "ambiguous", "none of the enrolled classes", "unlike the enrolled leaves"


class Diagnosis(NamedTuple):
    path: Path | None  # None for a photo that was given as bytes.
    predicted: str | None
    confidence: float | None
    status: Literal["ok", "unsure", "unreadable"]
    reason: str  # Why the status is not ok.
    probabilities: dict[str, float]

    @property
    def likely(self) -> list[str]:
        """For an ambiguous photo, the few classes that together hold most of the probability."""
        names: list[str] = []
        if self.reason == AMBIGUOUS:
            for name in sorted(self.probabilities, key=self.probabilities.__getitem__, reverse=True)[:MOST_LIKELY]:
                if len(names) < 2 or sum(map(self.probabilities.__getitem__, names)) < LIKELY_SHARE:
                    names.append(name)
        return names


class Judgement(NamedTuple):
    probabilities: Tensor  # (count, classes)
    leaf_distance: Tensor  # (count,)
    novelty: Tensor  # (count,)
    enrolled: Tensor  # (count,): whether the photo is one of those that the user labelled.


class Answer(NamedTuple):
    diagnosis: Diagnosis
    photo: Embedded | None = None  # None if it is unreadable.
    enrolled: bool = False


class Diagnoser(nn.Module):
    reference: Tensor  # (leaves, channels): the textures of enrolled leaves.
    examples: Tensor  # (photos, width): the labelled photos' embeddings, of length 1.
    example_labels: Tensor  # (photos,)

    def __init__(
        self,
        encoder: Encoder,
        head: Head,
        classes: list[str],
        calibration: Calibration,
        reference: Tensor,
        examples: tuple[Tensor, Tensor],
    ) -> None:
        super().__init__()
        self.encoder, self.head, self.classes, self.calibration = encoder, head, classes, calibration
        self.register_buffer("reference", reference)
        self.register_buffer("examples", F.normalize(examples[0], dim=-1), persistent=False)
        self.register_buffer("example_labels", examples[1], persistent=False)
        self.eval()

    @property
    def image_size(self) -> int:
        return self.encoder.spec.image_size

    def compute_scores(self, embeddings: Tensor) -> Tensor:
        """Return the head's scores (count, classes), corrected for the classes' sizes and not yet for temperature."""
        scores = self.head(embeddings)
        return scores + scores.new_tensor(self.calibration.score_offsets or 0)

    @torch.no_grad()
    def judge(self, photos: Encoded) -> Judgement:
        embeddings, textures = (each.to(self.reference.device) for each in photos)
        scores = self.compute_scores(embeddings) / self.calibration.temperature
        distance = leaf_distance(textures, self.reference)
        if not len(self.examples):  # A model of format 1 keeps no labelled photos.
            return Judgement(scores.softmax(1), distance, torch.zeros_like(distance), distance < -1)

        distances = 1 - F.normalize(embeddings) @ self.examples.T
        offsets = scores.new_tensor(self.calibration.novelty_offsets or [0] * len(self.classes))
        novel = novelty(distances, self.example_labels, scores, margin_weight_for(len(self.classes)), offsets)
        # The user's label always wins for the photo that she gave it to.
        nearest, row = distances.min(1)
        enrolled = nearest < self.calibration.same_photo
        label = F.one_hot(self.example_labels[row], len(self.classes)).to(scores.dtype)
        probabilities = torch.where(enrolled[:, None], label, scores.softmax(1))
        return Judgement(probabilities, distance.masked_fill(enrolled, 0), novel.masked_fill(enrolled, -99), enrolled)

    def forward(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        """Photos (count, 3, size, size) in 0 to 1, to probabilities (count, classes) and unfamiliarity (count,).

        Above 1, a photo is of none of the enrolled classes. Above 2, it is unlike the enrolled leaves.
        """
        found = self.judge(self.encoder.encode(photos))
        no_leaf = found.leaf_distance / max(self.calibration.distance_limit, 1e-9)
        unknown = torch.where(self.is_unknown(found, MIN_CONFIDENCE, CAUTION), 1.5, no_leaf)
        return found.probabilities, torch.where(no_leaf > 1, 1 + no_leaf, unknown)

    def diagnose(
        self,
        paths: Source | Iterable[Source],
        min_confidence: float = MIN_CONFIDENCE,
        float32: bool = False,
        caution: float = CAUTION,
    ) -> list[Diagnosis]:
        """One for each photo, in order. A photo is a path, or the bytes of its file.

        A higher `caution`, from 0 to 1, catches more photos of classes that were never enrolled, and answers fewer of
        the others. Unless `float32`, the network runs in bf16 where the hardware has it.
        """
        sources = [paths] if isinstance(paths, str | Path | bytes) else list(paths)
        answers = self.answers(sources, Embedder(self.encoder, float32), min_confidence, caution)
        return [answer.diagnosis for answer in answers]

    def answers(
        self,
        sources: list[Source],
        embedder: Embedder,
        min_confidence: float = MIN_CONFIDENCE,
        caution: float = CAUTION,
    ) -> Iterator[Answer]:
        for name, value in {"min_confidence": min_confidence, "caution": caution}.items():
            if not 0 <= value <= 1:
                raise UserError(f"--{name} is {value}; it must be from 0 to 1.")

        def answer_to(source: Source) -> Answer:
            path = None if isinstance(source, bytes) else Path(source)
            return self.answer(path, embedder.file(source), min_confidence, caution)

        return ahead(answer_to, sources)

    def answer(
        self, path: Path | None, photo: Embedded | str, min_confidence: float = MIN_CONFIDENCE, caution: float = CAUTION
    ) -> Answer:
        """`photo` is embedded, or says why it cannot be read."""
        if isinstance(photo, str):
            return Answer(Diagnosis(path, None, None, "unreadable", photo, {}))
        found = self.judge(stacked([photo]))
        (reason,) = self.reasons(found, min_confidence, caution)
        by_class = dict(zip(self.classes, found.probabilities[0].tolist(), strict=True))
        best = max(by_class, key=by_class.__getitem__)
        diagnosis = Diagnosis(path, best, by_class[best], "unsure" if reason else "ok", reason, by_class)
        return Answer(diagnosis, photo, bool(found.enrolled))

    def is_unknown(self, found: Judgement, min_confidence: float, caution: float) -> Tensor:
        """(count,). A photo that is torn between classes is unsure anyway, so it takes more to call it unknown."""
        limit, plain_limit = map(self.calibration.novelty_limit, (caution, caution * TORN_CAUTION))
        torn = found.probabilities.amax(1) < min_confidence
        return (found.novelty > plain_limit) | ((found.novelty > limit) & ~torn)

    def reasons(self, found: Judgement, min_confidence: float = MIN_CONFIDENCE, caution: float = CAUTION) -> list[str]:
        """Why each photo is unsure; "" for one that is not."""
        checks = {
            UNFAMILIAR: (found.leaf_distance > self.calibration.distance_limit).tolist(),
            UNKNOWN: self.is_unknown(found, min_confidence, caution).tolist(),
            AMBIGUOUS: (found.probabilities.amax(1) < min_confidence).tolist(),
        }
        return [next((why for why, fails in checks.items() if fails[row]), "") for row in range(len(found.novelty))]
