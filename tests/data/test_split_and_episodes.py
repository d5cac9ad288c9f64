import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import SHARES
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.data.episodes import EpisodeSampler, divide_plants, sampler_for
from chili_meta.data.split import require_every_class_in_every_part, split_by_plant
from chili_meta.errors import UserError

CLASSES = ["a", "b", "c"]
seeds = st.integers(0, 2**32 - 1)
# A plant is its photo counts by class, so it may hold several.
plant = st.dictionaries(st.sampled_from(CLASSES), st.integers(1, 6), min_size=1, max_size=2)
each_class_thrice = [{label: 4} for label in CLASSES for _ in range(3)]


def photos_of(plants):
    rows = [(group, label) for group, held in enumerate(plants) for label, count in held.items() for _ in range(count)]
    return pd.DataFrame(rows, columns=["group", "label"])


@given(st.lists(plant, max_size=25), seeds)
def test_no_plant_crosses_the_split_or_an_episode(plants, seed):
    table = photos_of(each_class_thrice + plants)
    table["split"] = split_by_plant(table, SHARES, seed)
    assert (table.groupby("group").split.nunique() == 1).all()
    assert (table.groupby("label").split.nunique() == 3).all()

    for part, support_from in itertools.product(SHARES, ["held_out", "train"]):
        sampler = sampler_for(table, part, support_from, CLASSES, way=2, shot=3, queries=2)
        if sampler.shortfalls():
            continue
        classes, support, query = sampler.draw(np.random.default_rng(seed))
        assert (support.shape, query.shape, len({*support.flat, *query.flat})) == ((2, 3), (2, 2), 10)
        assert set(table.group[support.ravel()]).isdisjoint(table.group[query.ravel()])
        assert set(table.split[query.ravel()]) == {part}
        assert set(table.split[support.ravel()]) == {"train" if support_from == "train" else part}
        for index, rows in zip(classes, np.hstack([support, query]), strict=True):
            assert set(table.label[rows]) == {CLASSES[index]}


@given(st.lists(plant, min_size=1, max_size=8), st.integers(1, 6), st.integers(1, 6), seeds)
def test_plants_are_divided_whenever_any_division_fits(plants, shot, queries, seed):
    table = photos_of(plants)
    counts = pd.crosstab(table.group, table.label).to_numpy()
    asked = np.array(list(itertools.product([0, 1], repeat=len(plants)))) @ counts
    possible = ((asked >= queries) & (counts.sum(0) - asked >= shot)).all(1).any()
    assert (divide_plants(counts, shot, queries, np.random.default_rng(seed)) is not None) == possible


def test_the_only_division_is_found():
    asked = divide_plants(2 ** np.arange(10)[:, None], 1023 - 341, 341, np.random.default_rng(0))
    assert set(np.flatnonzero(asked)) == {0, 2, 4, 6, 8}


def test_photos_and_plants_are_both_balanced_and_the_seed_decides():
    sizes = [24, 14, 9, 8, 7, 5, 5, 3, 3, *10 * [2], *9 * [1]]
    table = photos_of([{label: size} for label in CLASSES for size in sizes])
    splits = [split_by_plant(table, SHARES, seed) for seed in (0, 0, 1)]
    assert (splits[0] == splits[1]).all()
    assert (splits[0] != splits[2]).any()
    for (_, part), photos in table.groupby(["label", splits[0]]):
        assert len(photos) / sum(sizes) == pytest.approx(SHARES[part], abs=0.04)
        assert photos.group.nunique() / len(sizes) == pytest.approx(SHARES[part], abs=0.04)


def test_a_class_with_too_few_plants_is_named():
    table = photos_of([*each_class_thrice, {"rare": 9}, {"rare": 2}])
    table["split"] = split_by_plant(table, SHARES, 0)
    with pytest.raises(UserError, match=r"(?s)at least 3 plants.*'rare' has 11 usable photos of 2 plants"):
        require_every_class_in_every_part(table, [*CLASSES, "rare"])


def test_a_shortfall_says_what_a_class_has_and_needs():
    sampler = EpisodeSampler(photos_of([{"a": 9}, {"a": 9}, {"b": 20}]), ["a", "b"], way=2, shot=5, queries=3)
    assert sampler.shortfalls() == [
        "'b' has 20 photos of 1 plants, and needs 3 query photos and, from other plants, 5 support photos"
    ]
