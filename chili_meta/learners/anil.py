"""ANIL, or almost no inner loop (Raghu et al. 2020)."""

from chili_meta.learners.gradient import GradientLearner


class ANIL(GradientLearner):
    """Adapts only the head by gradient steps on the support."""

    def adapts(self, name: str) -> bool:
        return name.startswith("head.")

    def reads_pixels(self, part: str) -> bool:
        # The encoder does not adapt, so an evaluation needs each photo's features just once.
        return part == "train" and super().reads_pixels(part)
