import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from chili_meta.analysis.comparison import bootstrap_over_plants, holm, paired_test
from chili_meta.analysis.statistics import spread

# The paper's figures: t and p of Tables 5 and 6, then mean, deviation and CV of Table 2.
T_AND_P = [
    *((3.794, "0.004260"), (6.552, "0.000105"), (5.156, "0.000599"), (2.611, "0.028"), (2.889, "0.018")),
    *((1.180, "0.268"), (1.229, "0.250"), (1.563, "0.152"), (0.736, "0.480"), (1.661, "0.131"), (1.546, "0.156")),
    (0.581, "0.576"),
]
TABLE_2 = [
    *((92.72, 1.48, 1.60), (92.71, 1.23, 1.32), (92.83, 1.42, 1.53), (94.63, 1.22, 1.29), (94.76, 0.72, 0.76)),
    *((94.81, 0.91, 0.96), (93.64, 1.62, 1.73), (93.80, 1.58, 1.69), (93.87, 1.72, 1.84), (95.49, 1.14, 1.19)),
    *((95.43, 1.00, 1.05), (95.76, 1.14, 1.19)),
]


def ten_seeds(mean, std):
    return mean + std * stats.zscore(np.random.default_rng(0).normal(size=10), ddof=1)


@pytest.mark.parametrize(("t", "printed"), T_AND_P)
def test_each_t_of_the_paper_gives_its_p(t, printed):
    other = ten_seeds(90, 3)[::-1]
    high, low = (paired_test(other + ten_seeds((t + rounding) / np.sqrt(10), 1), other) for rounding in (-5e-4, 5e-4))
    last_digit = 10.0 ** (2 - len(printed))
    assert low.p - last_digit / 2 <= float(printed) <= high.p + last_digit / 2
    assert (low.t, low.effect_size) == pytest.approx((t + 5e-4, (t + 5e-4) / np.sqrt(10)))


@pytest.mark.parametrize(("mean", "std", "cv"), TABLE_2)
def test_the_cvs_of_table_2_follow_from_its_means_and_deviations(mean, std, cv):
    low, high = (100 * spread(ten_seeds(mean, std + rounding))[1] for rounding in (-0.005, 0.005))
    assert low - 0.005 <= cv <= high + 0.005


def test_what_the_data_does_not_define_is_none():
    assert paired_test([], []) == (None, None, None, None)
    assert paired_test([0.9], [0.8])[1:] == paired_test([0.9, 0.7], [0.9, 0.7])[1:] == (None, None, None)
    assert paired_test([0.3, 0.7, 0.9], [0.2, 0.6, 0.8]).p is None  # Rounding alone would give p near 0.
    assert bootstrap_over_plants([5, 3, 8], [5, 3, 8]) is bootstrap_over_plants([1, 2], [4, 4]) is None


def test_holm_on_a_worked_example():
    assert holm([0.04, 0.01, None, 0.03]) == pytest.approx([0.09, 0.04, None, 0.09])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_lies_between_p_and_bonferroni_and_keeps_the_order(values):
    corrected = np.array(holm(values))
    assert (values <= corrected).all()
    assert (corrected <= np.minimum(1, len(values) * np.array(values))).all()
    assert (np.diff(corrected[np.argsort(values)]) >= 0).all()


@pytest.mark.parametrize(("centre", "plants"), [(1.0, 35), (3.0, 35), (2.0, 15)])
def test_the_interval_covers_the_truth_when_a_plants_photos_resemble_each_other(centre, plants):
    rng, covered = np.random.default_rng(0), []
    truth = special.expit(rng.normal(centre, 1.2, 10**6)).mean()
    for _ in range(400):
        photos = rng.integers(1, 9, plants)
        right = rng.binomial(photos, special.expit(rng.normal(centre, 1.2, plants)))
        # Episodes ask each photo many times, which adds nothing.
        if interval := bootstrap_over_plants(48 * right, 48 * photos):
            covered.append(interval[0] <= truth <= interval[1])
    assert len(covered) > 390
    assert 0.90 <= np.mean(covered) <= 0.98
