"""The episodes that each part of a split can give, and what to change if it can give none."""

from dataclasses import dataclass, replace
from functools import cached_property

from chili_meta.data.collection import Collection
from chili_meta.data.episodes import EpisodeSampler, largest_fit, sampler_for
from chili_meta.data.names import PARTS
from chili_meta.errors import UserError, bullets, some


@dataclass(frozen=True)
class Sampling:
    collection: Collection
    way: int
    shot: int
    queries: int
    asked_support: str  # auto, held_out or train.
    unseen_parts: list[str]  # Those whose classes have no training plants.

    @cached_property
    def support_from(self) -> str:
        """For the held-out parts whose classes have training plants."""
        if self.asked_support != "auto":
            return self.asked_support
        parts = [part for part in ("val", "test") if part not in self.unseen_parts]
        return "train" if any(self._sampler(part, "held_out").shortfalls() for part in parts) else "held_out"

    def support_in(self, part: str) -> str:
        return "held_out" if part in self.unseen_parts else self.support_from

    @cached_property
    def samplers(self) -> dict[str, EpisodeSampler]:
        return {part: self._sampler(part, self.support_in(part)) for part in PARTS}

    @cached_property
    def training_samplers(self) -> list[EpisodeSampler]:
        """One for each data set."""
        photos, classes = self.collection.part("train"), self.collection.classes
        return [self.samplers["train"]] + [
            EpisodeSampler(photos, classes, min(self.way, len(own)), self.shot, self.queries, offered=own)
            for own in self.collection.more_sets
        ]

    def require(self, *parts: str) -> None:
        """Refuse now what would fail at some later episode."""
        classes = min(map(self.collection.classes_of, parts), key=len)
        if self.way > len(classes):
            raise UserError(
                f"--data.way is {self.way}, but the photos have {len(classes)} classes ({some(classes)}) to draw from. "
                + (f"Set --data.way {len(classes)}." if len(classes) > 1 else "An episode needs at least 2.")
            )
        if faults := self._shortfalls(parts):
            raise UserError(
                f"There are too few photos for {self.shot}-shot episodes:{bullets(faults)}\n{self._remedy(parts)}"
            )

    def _shortfalls(self, parts: tuple[str, ...]) -> list[str]:
        samplers = {part: self.training_samplers if part == "train" else [self.samplers[part]] for part in parts}
        return [f"in {part}, {fault}" for part in parts for each in samplers[part] for fault in each.shortfalls()]

    def _remedy(self, parts: tuple[str, ...]) -> str:
        support_from = "train" if self.asked_support == "auto" else self.asked_support

        def fits(shot: int, queries: int) -> bool:
            return not replace(self, shot=shot, queries=queries, asked_support=support_from)._shortfalls(parts)

        if (fit := largest_fit(fits, self.shot, self.queries)) is None:
            return "No episode fits, however small. Add photos of more plants."
        shot, queries = fit
        return (
            f"--data.shot {shot} (SHOT) with --data.queries {queries} would fit. For more, add photos of more plants."
        )

    def _sampler(self, part: str, support_from: str) -> EpisodeSampler:
        table, classes, offered = self.collection.table, self.collection.classes, self.collection.classes_of(part)
        return sampler_for(table, part, support_from, classes, self.way, self.shot, self.queries, offered)
