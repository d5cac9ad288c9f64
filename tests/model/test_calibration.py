import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.model.calibration import calibration_error, fit_temperature


@given(st.floats(0.01, 300), st.integers(2, 6))
def test_the_temperature_that_made_the_scores_is_found(temperature, way):
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, way)
    labels = torch.distributions.Categorical(logits=logits).sample()
    assert fit_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.1)


def test_a_few_photos_without_an_error_do_not_give_certainty():
    scores, labels = 50 * torch.eye(3).repeat(6, 1), torch.arange(3).repeat(6)
    assert (scores / fit_temperature(scores, labels)).softmax(1).max() == pytest.approx(19 / 20, abs=1e-3)


def test_calibration_error_on_a_worked_example():
    assert calibration_error([0.9, 0.6, 0.9, 0.6], [1, 1, 0, 1], bins=2) == pytest.approx(0.4)
