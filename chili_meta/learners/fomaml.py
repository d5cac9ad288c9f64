"""First-order MAML (Finn et al. 2017): Eq. 1 and 3."""

from chili_meta.learners.gradient import GradientLearner


class FOMAML(GradientLearner):
    """Adapts every weight by gradient steps on the support."""

    def adapts(self, name: str) -> bool:
        return True
