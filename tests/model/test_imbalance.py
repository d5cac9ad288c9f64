"""Supports whose classes differ in size, on synthetic embeddings with many noisy dimensions."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import REQUIRES_PYTHON_3_14, encoder, tinted
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.analysis.intervals import compute_balanced_interval, interval_over_plants
from chili_meta.api import enroll_model, export_onnx, load_model, save_model
from chili_meta.data.cache import decode_photo
from chili_meta.encoders.base import Encoded
from chili_meta.field.assessment import assess
from chili_meta.heads.linear import RidgeHead
from chili_meta.heads.metric import PrototypeHead
from chili_meta.model.calibration import Calibration, compute_balanced_quantiles, fit_temperature
from chili_meta.model.diagnoser import UNKNOWN
from chili_meta.model.imbalance import estimate_prototype_variances
from chili_meta.model.model import Basis, Model, fit_model
from chili_meta.model.support import Support, TrainingRecord

WIDTH = 256
CENTRES = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(0))
ENCODER = encoder("tiny")


def create_support(sizes, noise=2.5, photos_per_plant=1):
    """Return `sizes[index]` plants of each class. The photos of one plant are almost identical."""
    labels = np.repeat(range(len(sizes)), sizes)
    plants = np.arange(len(labels)).repeat(np.broadcast_to(photos_per_plant, len(sizes))[labels])
    embeddings = (CENTRES[labels] + noise * torch.randn(len(labels), WIDTH))[plants]
    embeddings += 0.3 * torch.randn_like(embeddings)
    columns = {"digest": np.arange(len(plants)), "label": labels[plants], "plant": plants}
    columns = {name: values.astype(str) for name, values in columns.items()}
    encoded = Encoded(embeddings, torch.ones(len(plants), 2))
    return Support.of(columns, encoded, np.zeros((len(plants), 1, 1, 3), np.uint8))


def create_model(support, head=None):
    return fit_model(Basis(ENCODER, head or RidgeHead(WIDTH), Calibration(1, 1, "nothing"), TrainingRecord()), support)


def judge_photos(model, photos):
    return model.judge(Encoded(photos.embeddings, photos.textures))


def measure_rates(sizes, head=None, **options):
    """Return each class's rates of wrong answers, `ok` answers and wrong `ok` answers, over 8 supports."""
    tables = []
    for _ in range(8):
        model, queries = create_model(create_support(sizes, **options), head), create_support(len(sizes) * [50])
        judgement = judge_photos(model, queries)
        is_wrong = (judgement.probabilities.argmax(1) != queries.labels).numpy()
        is_ok = np.array(model.reasons(judgement)) == ""
        tables.append(pd.DataFrame({"wrong": is_wrong, "ok": is_ok, "wrong_ok": is_wrong & is_ok}, queries.table.label))
    return pd.concat(tables).groupby("label").mean()


@pytest.mark.parametrize("head", [RidgeHead(WIDTH), PrototypeHead(temperature=200)], ids=["ridge", "prototypes"])
@pytest.mark.parametrize("sizes", [(26, 1), (70, 1), (26, 1, 1), (26, 26, 1)])
def test_more_photos_of_one_class_harm_no_class(sizes, head):
    balanced, unbalanced = measure_rates(len(sizes) * [1], head), measure_rates(sizes, head)
    assert unbalanced.wrong.max() <= balanced.wrong.max()
    # A rate from 8 supports varies by about 0.02 between seeds.
    assert unbalanced.wrong_ok.max() <= balanced.wrong_ok.max() + 0.02
    assert unbalanced.ok.min() > 0.1


def test_many_photos_of_one_plant_count_as_a_small_class():
    assert measure_rates((20, 1), photos_per_plant=(1, 20)).wrong.max() < 0.1


def test_guessed_labels_keep_the_small_class():
    support, queries = create_support((12, 1)), create_support((100, 100))
    pile = create_support((20, 20)).with_columns(label="", plant="", digest=[f"pile {index}" for index in range(40)])
    model = create_model(support + pile)
    assert (model.support.table.guess == "1").any()
    assert (judge_photos(model, queries).probabilities.argmax(1) != queries.labels).float().mean() < 0.05


def test_prototype_variances_follow_the_counts_of_plants_and_photos():
    support = create_support((40, 2), noise=2, photos_per_plant=(2, 5))
    variances = estimate_prototype_variances(support.embeddings, support.labels, support.table.plant)
    expected = [WIDTH * (2**2 / 40 + 0.3**2 / 80), WIDTH * (2**2 / 2 + 0.3**2 / 10)]
    assert variances.tolist() == pytest.approx(expected, rel=0.05)


def test_a_large_class_with_two_appearances_does_not_inflate_the_offsets_of_uniform_ones():
    support = create_support((8, 8, 5, 5), noise=0)
    support = replace(support, embeddings=support.embeddings + 2 * CENTRES[support.labels])  # Spread the classes out.
    support = support.with_columns(label=support.table.label.replace("1", "0"))
    calibration = create_model(support).calibration
    assert np.ptp(calibration.score_offsets) < 0.15
    assert min(calibration.novelty_offsets) == pytest.approx(-np.log(2))


@given(st.integers(2, 4), st.integers(1, 7), st.integers(1, 3))
def test_equal_classes_get_no_offsets(way, plant_count, photos_per_plant):
    calibration = create_model(create_support(way * [plant_count], photos_per_plant=photos_per_plant)).calibration
    assert calibration.score_offsets == calibration.novelty_offsets == way * [0]


@given(st.lists(st.integers(1, 12), min_size=2, max_size=4), st.integers(1, 2))
def test_row_order_and_plant_names_do_not_change_the_answers(sizes, photos_per_plant):
    support, queries = create_support(sizes, photos_per_plant=photos_per_plant), create_support((5, 5))
    rows = torch.randperm(len(support)).numpy()
    table = support.table.iloc[rows].reset_index(drop=True)
    table["plant"] = table.plant.map(lambda name: f"burst {999 - int(name)}")
    shuffled = Support(table, *(tensor[rows] for tensor in support.tensors.values()))
    first, second = create_model(support), create_model(shuffled)
    torch.testing.assert_close(judge_photos(first, queries), judge_photos(second, queries), atol=1e-3, rtol=1e-3)
    assert first.calibration.novelty_limits == pytest.approx(second.calibration.novelty_limits, abs=1e-3)


def test_identical_photos_in_unequal_classes_give_finite_probabilities():
    support = create_support((5, 2, 1))
    model = create_model(replace(support, embeddings=torch.ones_like(support.embeddings)))
    assert judge_photos(model, create_support((1, 1))).probabilities.isfinite().all()


def test_a_stored_calibration_without_offsets_gives_the_heads_own_answers():
    model, queries = create_model(create_support((26, 1))), create_support((5, 5))
    stored = {name: value for name, value in asdict(model.calibration).items() if not name.endswith("offsets")}
    loaded = Model(model.basis, model.support, model.classes, Calibration(**stored), model.reference, model.left_out)
    expected = (model.head(queries.embeddings) / stored["temperature"]).softmax(1)
    assert judge_photos(loaded, queries).probabilities.equal(expected)


@REQUIRES_PYTHON_3_14
def test_the_offsets_reach_the_model_file_and_the_onnx_graph(tmp_path):
    import onnxruntime

    model = enroll_model(support=tinted(tmp_path / "support", [9, 1, 3]))
    assert max(model.calibration.score_offsets) > 0 > min(model.calibration.novelty_offsets)
    save_model(model, tmp_path / "model")
    export_onnx(load_model(tmp_path / "model"), tmp_path / "model.onnx")

    paths = sorted(tinted(tmp_path / "field", 4 * [3], 100).rglob("*.png"))
    pixels = np.stack([decode_photo(path.read_bytes(), 64)[0] for path in paths]).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities, unfamiliarity = session.run(None, {"photos": pixels / np.float32(255)})
    expected = model.diagnose(paths, float32=True)
    assert probabilities == pytest.approx(np.array([[*photo.probabilities.values()] for photo in expected]), abs=1e-3)
    assert list(unfamiliarity == 1.5) == [photo.reason == UNKNOWN for photo in expected]


@given(st.lists(st.floats(-5, 5, width=32), min_size=1, max_size=20))
def test_balanced_quantiles_of_equal_classes_are_numpys(values):
    values, levels = torch.tensor(values), np.linspace(0, 1, 21)
    quantiles = compute_balanced_quantiles(values, torch.arange(len(values)), levels)
    assert quantiles == pytest.approx(np.quantile(values, levels), abs=1e-5)


def test_a_large_class_outweighs_no_small_one_in_quantiles_and_temperature():
    labels = torch.tensor(90 * [0] + 10 * [1])
    assert compute_balanced_quantiles(labels.float(), labels, np.array([0.4, 0.6])).tolist() == [0, 1]
    # The head always prefers class 0, which is right for half of a balanced sample.
    scores = torch.tensor(100 * [[1.0, 0]])
    assert (scores / fit_temperature(scores, labels)).softmax(1).max() == pytest.approx(0.5, abs=0.01)


def test_one_tested_class_gives_no_accuracy():
    assessment = assess(create_model(create_support((70, 1))))
    assert (assessment.accuracy, assessment.interval, assessment.untested_classes) == (None, None, ["1"])
    assert "%" not in assessment.headline
    assert assessment.headline.endswith("Untested, because no plant could be left out: 1.")


def test_the_accuracy_is_the_mean_over_the_tested_classes():
    model = create_model(create_support((70, 2, 1)))
    model.left_out = model.left_out.assign(predicted="0")
    assessment = assess(model)
    assert assessment.accuracy == 0.5
    assert assessment.headline.startswith("Accuracy on left-out plants of 2 of the 3 classes: 50%")
    assert assessment.headline.endswith("Each class counts equally. Untested, because no plant could be left out: 2.")


@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_the_balanced_interval_of_equal_classes_is_the_plain_one(correct):
    expected = interval_over_plants(correct, range(12), range(12))
    assert compute_balanced_interval(correct, range(12), 4 * [0, 1, 2]) == pytest.approx(expected)


@pytest.mark.parametrize("small_count", [2, 5])
def test_the_balanced_interval_covers_the_true_accuracy_beside_a_small_class(small_count):
    rng, accuracies, labels = np.random.default_rng(0), np.array([0.97, 0.6]), np.repeat([0, 1], [70, small_count])
    results = rng.random((100, len(labels))) < accuracies[labels]
    intervals = [compute_balanced_interval(correct, range(len(labels)), labels) for correct in results]
    assert np.mean([low <= accuracies.mean() <= high for low, high in intervals]) >= 0.93
