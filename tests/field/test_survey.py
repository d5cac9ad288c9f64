"""Plant verdicts and survey shares, from diagnoses whose right result is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from chili_meta.data.vocabulary import is_healthy
from chili_meta.field.plants import PLANT
from chili_meta.field.survey import survey
from chili_meta.field.verdicts import verdict
from chili_meta.model.diagnoser import AMBIGUOUS, MIN_CONFIDENCE, UNFAMILIAR, UNKNOWN, Diagnosis

CLASSES = ["healthy", "rust", "scab"]


def create_diagnosis(values, reason="", classes=CLASSES):
    probabilities = dict(zip(classes, map(float, values), strict=True))
    predicted = max(probabilities, key=probabilities.get)
    reason = reason or (AMBIGUOUS if probabilities[predicted] < MIN_CONFIDENCE else "")
    return Diagnosis(None, predicted, probabilities[predicted], "unsure" if reason else "ok", reason, probabilities)


HEALTHY = create_diagnosis([0.98, 0.01, 0.01])
RUST = create_diagnosis([0.2, 0.75, 0.05])
SCAB = create_diagnosis([0.05, 0.05, 0.9])
LIKELY_RUST = create_diagnosis([0.25, 0.65, 0.1])
LIKELY_HEALTHY = create_diagnosis([0.6, 0.35, 0.05])
UNKNOWN_CLASS = create_diagnosis([0.9, 0.05, 0.05], UNKNOWN)
NO_LEAF = create_diagnosis([0.01, 0.01, 0.98], UNFAMILIAR)
UNREADABLE = Diagnosis(None, None, None, "unreadable", "not a readable photo", {})
PHOTOS = [HEALTHY, RUST, SCAB, LIKELY_RUST, LIKELY_HEALTHY, UNKNOWN_CLASS, NO_LEAF, UNREADABLE]


def survey_plants(plants):
    """Return the survey of one plot, indexed by class. Each plant is a list of diagnoses."""
    plant_ids = [str(index) for index, photos in enumerate(plants) for _ in photos]
    photos = [photo for photos in plants for photo in photos]
    photos = [photo._replace(path=Path(str(index))) for index, photo in enumerate(photos)]
    plots = pd.DataFrame({"plot": "A", PLANT: plant_ids}, [photo.path for photo in photos])
    return survey(photos, plots, CLASSES, MIN_CONFIDENCE).set_index("class")


def test_a_third_healthy_reads_a_third_when_most_sick_plants_are_unsure():
    row = survey_plants(12 * [[HEALTHY]] + 8 * [[RUST]] + 16 * [[LIKELY_RUST]]).loc["healthy"]
    assert (row.plants, row.answered, row.unsure) == (12, 20, 16)  # 60% of the sure plants.
    assert row.share == pytest.approx(1 / 3, abs=0.02)
    assert row.low < 1 / 3 < row.high


def test_without_unsure_plants_the_share_is_the_count_with_wilsons_interval():
    row = survey_plants(7 * [[HEALTHY]] + 13 * [[RUST]]).loc["healthy"]
    expected = [0.35, *binomtest(7, 20).proportion_ci(method="wilson")]
    assert [row.share, row.low, row.high] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("unsure", [LIKELY_RUST, UNKNOWN_CLASS, NO_LEAF, UNREADABLE])
def test_the_interval_widens_with_each_kind_of_unsure_plant(unsure):
    plots = [(20 - count) * [[HEALTHY], [RUST]] + 2 * count * [[unsure]] for count in (0, 2, 5, 9)]
    widths = [row.high - row.low for row in (survey_plants(plants).loc["rust"] for plants in plots)]
    assert (np.diff(widths) > 0.05).all()


@pytest.mark.parametrize("unsure", [UNKNOWN_CLASS, NO_LEAF, UNREADABLE])
def test_the_interval_allows_that_no_unrecognised_plant_is_healthy(unsure):
    assert survey_plants(100 * [[HEALTHY], [unsure]]).low["healthy"] < 0.5


@pytest.mark.parametrize("unsure", [NO_LEAF, UNREADABLE])
def test_plants_without_a_leaf_photo_leave_the_shares_and_could_all_be_of_one_class(unsure):
    table = survey_plants(75 * [[HEALTHY]] + 25 * [[RUST]] + 100 * [[unsure]])
    assert list(table.share) == [0.75, 0.25, 0]
    assert table.high["scab"] > 0.5


def test_a_plot_with_no_recognised_plant_has_no_shares():
    table = survey_plants([[UNKNOWN_CLASS], [NO_LEAF], [UNREADABLE]])
    assert table[["share", "low", "high"]].isna().all(axis=None)
    assert list(table.unsure) == [3, 3, 3]


@given(st.lists(st.lists(st.sampled_from(PHOTOS), min_size=1, max_size=3), max_size=12), st.randoms())
def test_shares_are_consistent_and_independent_of_the_order(plants, random):
    plants = [[LIKELY_RUST], *plants]
    table = survey_plants(plants)
    assert set(table.answered + table.unsure) == {len(plants)}
    assert table.share.sum() == pytest.approx(1, abs=1e-3)
    assert ((table.low >= 0) & (table.low <= table.share) & (table.share <= table.high) & (table.high <= 1)).all()
    assert (table.share >= table.plants / len(plants) - 1e-4).all()
    shuffled = [random.sample(photos, len(photos)) for photos in random.sample(plants, len(plants))]
    pd.testing.assert_frame_equal(survey_plants(shuffled), table, atol=2e-4)


def test_bias_and_coverage_when_two_diseases_resemble_each_other():
    rng, centres = np.random.default_rng(0), np.array([[-4, 0], [0, 0.5], [0, -0.5]])
    rows = []
    for _ in range(40):
        points = centres[rng.integers(3, size=60)] + rng.normal(size=(60, 2))
        likelihoods = np.exp(-np.square(points[:, None] - centres).sum(2) / 2)
        rows.append(survey_plants([[create_diagnosis(row / row.sum())] for row in likelihoods]).loc["healthy"])
    table = pd.DataFrame(rows)
    assert (table.plants / table.answered).mean() > 0.5
    assert table.share.mean() == pytest.approx(1 / 3, abs=0.03)
    assert ((table.low < 1 / 3) & (table.high > 1 / 3)).mean() >= 0.95


@pytest.mark.parametrize(
    ("photos", "predicted", "status"),
    [
        ([RUST, RUST, HEALTHY], "rust", "ok"),
        ([RUST, HEALTHY, LIKELY_HEALTHY, LIKELY_RUST], "rust", "ok"),
        ([RUST, SCAB, HEALTHY], "scab", "unsure"),
        ([HEALTHY, HEALTHY, LIKELY_RUST], "healthy", "ok"),
        ([HEALTHY, LIKELY_RUST], "healthy", "unsure"),
        ([RUST, UNKNOWN_CLASS, UNKNOWN_CLASS], "rust", "unsure"),
        ([RUST, NO_LEAF, UNREADABLE], "rust", "ok"),
    ],
)
def test_plant_verdicts(photos, predicted, status):
    assert verdict(photos, MIN_CONFIDENCE).items() >= {"predicted": predicted, "status": status}.items()


@given(st.lists(st.sampled_from(PHOTOS), max_size=5), st.integers(1, 20))
def test_healthy_leaves_do_not_change_a_sick_plants_class_or_make_it_unsure(photos, healthy_count):
    before, after = (verdict([RUST, *photos, *count * [HEALTHY]], MIN_CONFIDENCE) for count in (0, healthy_count))
    assert (after["predicted"], after["confidence"]) == (before["predicted"], before["confidence"])
    assert after["status"] in (before["status"], "ok")


@pytest.mark.parametrize(
    "name", ["Chili___healthy", "daun sehat", "Hojas_Sanas", "folha saudável", "saudavel", "sadia"]
)
def test_the_healthy_class_is_recognised_in_the_growers_languages(name):
    photos = [create_diagnosis(values, classes=[name, "kuning"]) for values in ([0.9, 0.1], [0.2, 0.8])]
    assert verdict(photos, MIN_CONFIDENCE).items() >= {"predicted": "kuning", "status": "ok"}.items()


@pytest.mark.parametrize("name", ["tidak sehat", "kurang_sehat", "no sana", "não saudável", "gusano", "manzana"])
def test_negations_and_longer_words_do_not_mean_healthy(name):
    assert not is_healthy(name)
