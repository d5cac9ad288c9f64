"""What a run's key depends on."""

import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.runs import source_digest
from chili_meta.runs.identity import run_key
from chili_meta.runs.layers import layered
from chili_meta.runs.settings import Settings


def create_config(**init_args):
    model = {"class_path": "chili_meta.learners.protonet.ProtoNet", "init_args": init_args}
    return {"seed_everything": 42, "model": model, "data": {"shot": 5}, "trainer": {"max_epochs": 10}}


def compute_key(config):
    return run_key("meta", config, ["photos"], 1)


def test_changed_constructor_default_changes_the_key(leaves, tmp_path, monkeypatch):
    def resolve_key(*options):
        args = [f"--data.root={leaves}", "--data.image_size=32", f"--out={tmp_path}", "--model.backbone=tiny"]
        return compute_key(
            Settings("meta", layered("meta", [*args, "--method=protonet", "--recipe=quick", *options]).args).resolved()
        )

    key = resolve_key()
    assert resolve_key("--model.temperature=16", "--allow_epoch_0=true") == key
    constructor = LeafDataModule.__init__
    defaults = [0.25 if value == 0.3 else value for value in constructor.__defaults__]  # That of `jitter`.
    monkeypatch.setattr(constructor, "__defaults__", tuple(defaults))
    assert resolve_key() != key


@given(st.lists(st.integers(0, 100) | st.floats(0, 100) | st.none(), min_size=2, max_size=2))
def test_keys_are_equal_exactly_when_values_are(values):
    first, second = (compute_key(create_config(temperature=value)) for value in values)
    assert (first == second) == (values[0] == values[1])


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """A copy of the package, from which the digest reads its source files."""
    original, find_source_file = source_digest.PACKAGE_DIRECTORY, source_digest.find_source_file
    copy = shutil.copytree(original, tmp_path / "chili_meta", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(source_digest, "PACKAGE_DIRECTORY", copy)
    monkeypatch.setattr(
        source_digest,
        "find_source_file",
        lambda name: (path := find_source_file(name)) and copy / path.relative_to(original),
    )
    return copy


@pytest.mark.parametrize(
    ("path", "appended_text", "changes_key"),
    [
        ("learners/protonet.py", "SCALE = 2", True),
        ("heads/metric.py", "SCALE = 2", True),
        ("data/augment.py", "SCALE = 2", True),
        ("callbacks/results.py", "SCALE = 2", True),
        ("encoders/weights/vit_small_patch14_dinov2.lvd142m.safetensors", " ", True),
        ("learners/protonet.py", "\n\n# A comment.", False),
        ("learners/relationnet.py", "SCALE = 2", False),
        ("analysis/figures.py", "SCALE = 2", False),
        ("web/app.py", "SCALE = 2", False),
    ],
)
def test_only_code_that_decides_results_changes_the_key(path, appended_text, changes_key, package_copy):
    key = compute_key(create_config())
    with (package_copy / path).open("a") as file:
        file.write(appended_text)
    source_digest.read_package_file.cache_clear()
    assert (compute_key(create_config()) != key) == changes_key


@pytest.mark.parametrize("setting", ["data_class", "pretraining_class"])
def test_own_class_and_the_files_that_it_imports_are_in_the_key(setting, tmp_path, monkeypatch):
    package = tmp_path / f"own_{setting}"
    package.mkdir()
    (package / "classes.py").write_text("from . import constants\nclass Own: pass\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    keys = []
    for source in ('"""One docstring."""\nSCALE = 1', '"""Another."""\nSCALE  =  1', "SCALE = 2"):
        (package / "constants.py").write_text(source)
        keys.append(compute_key(create_config() | {setting: f"{package.name}.classes.Own"}))
    assert keys[0] == keys[1] != keys[2]
