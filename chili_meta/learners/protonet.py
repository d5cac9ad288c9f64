"""Prototypical networks (Snell et al. 2017): Eq. 4 to 6."""

from typing import Any, Literal

from chili_meta.errors import require_at_least
from chili_meta.heads.metric import PrototypeHead
from chili_meta.learners.episodic import MetricLearner


class ProtoNet(MetricLearner):
    def __init__(
        self, *args: Any, distance: Literal["euclidean", "cosine"] = "euclidean", temperature: float = 16, **kwargs: Any
    ) -> None:
        """Classifies a query by its distance to each class's mean support embedding.

        Args:
            distance: Squared Euclidean distance, or cosine similarity.
            temperature: The divisor of squared Euclidean distances, which are about 120 between pretrained classes.
        """
        require_at_least(1e-4, "model", temperature=temperature)
        self.distance, self.temperature = distance, temperature
        super().__init__(*args, **kwargs)

    def build_head(self, width: int) -> PrototypeHead:
        return PrototypeHead(self.distance, self.temperature)
