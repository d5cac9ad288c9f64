"""Files that the released code wrote open with the answers that it gave. `generate.py` makes the archives."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import added_by, assert_same_model, refusal
from released.micro_backbone import register_micro_backbone

from chili_meta.api import enroll_model, load_model, save_model
from chili_meta.cli import main
from chili_meta.encoders import resnet
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.protonet import ProtoNet
from chili_meta.learners.relationnet import RelationNet
from chili_meta.web.directory import open_directory

LEARNERS = {"fomaml": FOMAML, "protonet": ProtoNet, "relationnet": RelationNet}
ALL_RELEASES = pytest.mark.parametrize("release", ["5e6545f", "1fee8f4"], indirect=True)
LATEST_RELEASE = pytest.mark.parametrize("release", ["1fee8f4"], indirect=True)
ALL_METHODS = pytest.mark.parametrize("method", LEARNERS)
CPU_OPTIONS = ["--trainer.precision=32", "--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """Extracts a release's files into the working directory."""
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    register_micro_backbone(resnet)
    yield request.param
    del resnet.VARIANTS["micro"]


def find_run(method):
    (run,) = Path("runs").glob(f"*-{method}-*")
    return run


def assert_same_table(actual_path, expected_path, tolerance=1e-3):
    """Assert that a table has the expected one's columns and values. It may have more columns."""
    actual, expected = pd.read_csv(actual_path), pd.read_csv(expected_path)
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_exact=False, atol=tolerance)


@ALL_RELEASES
@ALL_METHODS
def test_a_model_gives_the_same_diagnoses_also_after_it_is_saved_again(release, method):
    save_model(load_model(find_run(method) / "model.safetensors"), "saved again")
    for number, model in enumerate([find_run(method), "saved again"]):
        main(["diagnose", str(model), "new_photos", "--float32", "--device=cpu", f"--out=answers{number}"])
        assert_same_table(f"answers{number}/diagnoses.csv", f"answers/{method}/diagnoses.csv")


@ALL_RELEASES
@ALL_METHODS
def test_a_checkpoint_gives_the_same_predictions_and_enrolls_and_loads_as_a_learner(release, method):
    path = find_run(method) / "model.ckpt"
    tested = added_by(["test", "--ckpt_path", path, "--data.root=photos", "--out=tested", *CPU_OPTIONS], "tested")
    assert_same_table(tested / "predictions.csv", path.with_name("predictions.csv"))
    assert type(enroll_model(path, "new_photos").head) is type(load_model(path.with_name("model.safetensors")).head)
    learner = LEARNERS[method].load_from_checkpoint(path, map_location="cpu", weights_only=True)
    stored = torch.load(path, weights_only=True)["state_dict"]["classifier.backbone.projection.weight"]
    assert learner.encoder.projection.weight.equal(stored)


@ALL_RELEASES
def test_a_stored_configuration_repeats_its_run(release):
    run = find_run("protonet")
    options = [
        "--config",
        run / "config.yaml",
        "--data.root=photos",
        "--pretrained",
        find_run("pretrain") / "model.ckpt",
    ]
    repeated = added_by(["meta", *options, "--out=repeated"], "repeated")
    assert_same_table(repeated / "predictions.csv", run / "predictions.csv", tolerance=0.02)


@ALL_RELEASES
def test_the_last_model_and_the_earlier_answers_are_found(release):
    expected = Path("answers/relationnet/diagnoses.csv").read_bytes()
    main(["diagnose", "runs", "new_photos", "--float32", "--device=cpu", "--out=answers/relationnet"])
    assert Path("answers/relationnet/earlier/001/diagnoses.csv").read_bytes() == expected
    assert_same_table("answers/relationnet/diagnoses.csv", "answers/relationnet/earlier/001/diagnoses.csv")


@ALL_RELEASES
def test_a_study_gives_the_same_report(release):
    shutil.copytree("study/report", "expected")
    main(["report", "study"])
    assert_same_table("study/report/table2.csv", "expected/table2.csv")
    assert len(list(Path("study/report").glob("figure*.png"))) >= 5


@ALL_RELEASES
def test_an_audit_replaces_its_earlier_files(release):
    expected = json.loads(Path("audit/audit.json").read_text())
    main(["audit", "photos", "--out=audit"])
    assert json.loads(Path("audit/audit.json").read_text())["copies"] == expected["copies"]
    assert not list(Path("audit").glob("audit-*"))


@pytest.mark.parametrize("release", ["5e6545f"], indirect=True)
def test_a_model_of_format_1_is_extended_only_with_photos_of_all_its_classes(release):
    path = find_run("fomaml") / "model.safetensors"
    assert "Give its own photos" in refusal(["enroll", path, "new_photos/pest", "--out", path])
    content = path.read_bytes()
    assert save_model(enroll_model(path, "new_photos"), path).read_bytes() == content
    assert load_model(path).support.table.label.value_counts().to_dict() == {"healthy": 4, "pest": 4, "virus": 4}


@LATEST_RELEASE
def test_a_model_of_format_2_keeps_its_plants_when_photos_are_added(release):
    model = load_model(find_run("fomaml") / "model.safetensors")
    before = model.support.table.set_index("digest")[["label", "plant", "trained"]]
    after = enroll_model(model, "new_photos").support.table.set_index("digest")
    assert len(after) == len(before) + 12
    assert after.loc[before.index, before.columns].equals(before)


@LATEST_RELEASE
@pytest.mark.parametrize("has_photo_files", [True, False])
def test_a_field_directory_keeps_its_records_classes_labels_and_undo_steps(release, has_photo_files):
    directory, state = Path("field"), json.loads(Path("answers/field.json").read_text())
    manifest = pd.read_csv(directory / "manifest.csv")
    labels = load_model(directory / "model.safetensors").support.labels_by_digest
    if not has_photo_files:
        shutil.rmtree(directory / "photos")
    with open_directory(directory, None, "cpu") as service:
        assert sorted(service.classes) == sorted(each["name"] for each in state["classes"])
        assert labels.items() <= service.support.labels_by_digest.items()
        assert service.store.get_last_action("first").title == state["undo"]
        model = service.model
    with open_directory(directory, None, "cpu") as service:
        assert_same_model(service.model, model)
        # The photo of row 5 was labelled healthy, and then its copy virus.
        expected = manifest.assign(label=manifest.label.replace("healthy", "virus" if has_photo_files else "healthy"))
        assert pd.read_csv(directory / "manifest.csv")[manifest.columns].equals(expected)
        undone = [service.undo("first")[0] for _ in range(3)]
        assert [(each.label, each.purpose) for each in undone] == [("", "teach"), ("", "pile"), ("", "pile")]
        assert "ferrugem-do-café" in service.model.classes
