"""Properties of a model's fit, on made-up embeddings."""

import numpy as np
import pytest
import torch
from helpers import encoder
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.encoders.base import Encoded
from chili_meta.heads.linear import RidgeHead
from chili_meta.heads.metric import PrototypeHead
from chili_meta.model.calibration import Calibration
from chili_meta.model.choosing import by_coverage
from chili_meta.model.diagnoser import AMBIGUOUS, UNKNOWN, Diagnosis
from chili_meta.model.left_out import plants_left_out
from chili_meta.model.model import Basis, fit_model
from chili_meta.model.new_classes import possible_classes
from chili_meta.model.support import Support, TrainingRecord

WIDTH = 64
CENTRES = torch.randn(6, WIDTH, generator=torch.Generator().manual_seed(0))
ENCODER = encoder("tiny")
# Each photo's class and plant, and whether it trained the encoder.
photos = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12), st.sampled_from(4 * [False] + [True])), max_size=30)


def support_of(rows, noise=0.5):
    labels, plants, trained = zip(*rows, strict=True)
    embeddings = CENTRES[list(labels)] + noise * torch.randn(len(rows), WIDTH)
    columns = {"digest": map(str, range(len(rows))), "label": map(str, labels), "plant": map(str, plants)}
    encoded = Encoded(embeddings, torch.ones(len(rows), 2))
    return Support.of(columns | {"trained": trained}, encoded, np.zeros((len(rows), 1, 1, 3), np.uint8))


def separate_plants(classes, each, noise=0.5):
    return support_of([(label, f"{label} {plant}", False) for label in classes for plant in range(each)], noise)


def model_of(support, head=None):
    return fit_model(Basis(ENCODER, head or RidgeHead(WIDTH), Calibration(1, 1, "nothing"), TrainingRecord()), support)


def reasons(model, support, **options):
    return np.array(model.reasons(model.judge(Encoded(support.embeddings, support.textures)), **options))


@given(photos)
def test_no_photo_is_judged_twice_or_by_its_own_plant_or_if_it_trained_the_encoder(rows):
    support = support_of([(0, 20, False), (1, 21, False), *rows])
    table, judged = support.table, []
    for trial in plants_left_out(RidgeHead(WIDTH), support, torch.zeros(len(support.classes))):
        assert set(table.plant[trial.queries]).isdisjoint([*table.plant[trial.support], *table.plant[table.trained]])
        assert set(table.label[trial.support]) == set(table.label)
        judged += list(trial.queries)
    assert len(judged) == len(set(judged))


@given(photos, st.booleans())
def test_every_enrolled_photo_gets_its_own_label_however_odd(rows, by_prototypes):
    support = support_of([(0, 20, False), (1, 21, False), *rows])
    support = support.with_columns(label=support.table.label.sample(frac=1, random_state=0).to_numpy())
    model = model_of(support, PrototypeHead() if by_prototypes else None)
    assert model.judge(Encoded(support.embeddings, support.textures)).probabilities.argmax(1).equal(support.labels)
    assert not any(reasons(model, support))


@pytest.mark.parametrize(("way", "shot"), [(2, 1), (2, 3), (3, 2), (4, 10)])
def test_an_unknown_class_is_told_from_two_classes_and_few_photos_on(way, shot):
    model, unknown = model_of(separate_plants(range(way), shot)), separate_plants([5], 50)
    assert (reasons(model, unknown) != "").mean() > 0.9
    assert (reasons(model, separate_plants(range(way), 20)) == "").mean() > 0.9
    assert UNKNOWN not in reasons(model, unknown, caution=0)


def test_more_caution_answers_fewer_photos():
    model, asked = model_of(separate_plants(range(4), 10, noise=2.5)), separate_plants(range(6), 50, noise=2.5)
    answered = [(reasons(model, asked, caution=caution) == "").sum() for caution in (0, 0.5, 0.92, 1)]
    assert answered == sorted(answered, reverse=True)
    assert answered[0] > answered[-1]


def test_unknown_photos_are_grouped_by_their_own_class_and_strays_are_not():
    unknown = torch.cat([separate_plants([4], 6).embeddings, separate_plants([5], 4).embeddings, torch.randn(9, WIDTH)])
    groups = possible_classes(model_of(separate_plants(range(3), 5)), unknown)
    assert [list(group) for group in groups] == [list(range(6)), list(range(6, 10))]


def test_an_ambiguous_photo_names_the_few_classes_that_remain():
    found = Diagnosis(None, "b", 0.5, "unsure", AMBIGUOUS, {"a": 0.42, "b": 0.5, "c": 0.05, "d": 0.03})
    assert (found.likely, found._replace(reason=UNKNOWN).likely) == (["b", "a"], [])


@given(st.integers(0, 2**31))
def test_coverage_takes_the_photo_that_a_full_search_would(seed):
    torch.manual_seed(seed)
    points, weights, covered = torch.randn(20, 4).double(), torch.rand(20).double(), torch.zeros(20).double()
    similarity = (-torch.cdist(points, points)).exp()
    for _, row in zip(range(8), by_coverage(similarity, covered.clone(), weights), strict=False):
        assert row == (weights @ torch.maximum(similarity, covered[:, None])).argmax()
        covered = torch.maximum(covered, similarity[row])
