import io

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from chili_meta.analysis.figures import confusion_drawing, tsne, tsne_drawing
from chili_meta.analysis.intervals import interval_over_plants
from chili_meta.analysis.statistics import class_scores, confusion, spread


def test_spread_is_the_sample_deviation_and_its_ratio_to_the_mean():
    assert spread([0.7, 0.8, 0.9]) == pytest.approx((0.1, 0.125))
    assert [spread([0.7]), spread([0, 0])] == [(None, None), (0, None)]


def test_class_scores_and_confusion_on_worked_numbers():
    labels, predicted = [0, 0, 0, 2], [0, 2, 2, 2]
    assert confusion(labels, predicted, 3).tolist() == [[1, 0, 2], [0, 0, 0], [0, 0, 1]]
    assert class_scores(labels, predicted, list("abc")) == {
        "a": pytest.approx({"precision": 1, "recall": 1 / 3, "f1": 0.5}),
        "c": pytest.approx({"precision": 1 / 3, "recall": 1, "f1": 0.5}),
    }


def test_for_independent_photos_the_interval_is_wilsons():
    photos = np.arange(1000)
    expected = stats.binomtest(900, 1000).proportion_ci(method="wilson")
    assert interval_over_plants(photos < 900, photos, photos) == pytest.approx(tuple(expected), abs=1e-4)


def test_asking_again_does_not_narrow_it_and_a_perfect_score_stays_uncertain():
    photos = np.arange(40)
    columns = (photos % 7 > 0, photos // 4, photos)
    assert interval_over_plants(*np.tile(columns, 50)) == pytest.approx(interval_over_plants(*columns))
    assert interval_over_plants(photos >= 0, photos // 4, photos) == pytest.approx((10 / (10 + 2.262**2), 1), abs=1e-3)
    assert interval_over_plants([True, False], [0, 0], [0, 1]) is None


@pytest.mark.parametrize("truth", [0.8, 0.95])
def test_it_covers_the_truth_when_a_plants_photos_agree(truth):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        correct = rng.random(140) < rng.beta(2 * truth, 2 * (1 - truth), 35).repeat(4)
        asked = rng.integers(140, size=750)
        low, high = interval_over_plants(correct[asked], asked // 4, asked)
        covered.append(low <= truth <= high)
    assert 0.9 <= np.mean(covered) <= 0.98


def test_tsne_keeps_clusters_apart_even_with_few_points():
    points = tsne(np.random.default_rng(0).normal(size=(8, 16)) + 20 * (np.arange(8) % 2)[:, None])
    nearest = np.linalg.norm(points[:, None] - points, axis=-1).argsort(1)[:, 1]
    assert (nearest % 2 == np.arange(8) % 2).all()


@pytest.mark.filterwarnings("error")
def test_figures_take_any_class_name_an_unasked_class_and_collapsed_embeddings():
    classes = [r"$\frac$", "_hidden", "辣椒 " + "long " * 30]
    for drawing in [
        confusion_drawing(np.diag([3, 0, 2]), classes, "t"),
        tsne_drawing(tsne(np.ones((3, 4))), classes, classes, "t"),
    ]:
        assert np.asarray(Image.open(io.BytesIO(drawing.render()))).std() > 10
