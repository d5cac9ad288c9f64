"""No way of writing a model file loses a label."""

import os
import resource
import subprocess
import sys

import helpers
import pytest
from helpers import TINTS, refusal, tinted

from chili_meta.api import UserError, enroll_model, load_model, save_model
from chili_meta.cli import main

RED, GREEN, BLUE, YELLOW = TINTS
KILL_DURING_WRITE = """
import os, sys
from chili_meta.api import load_model, save_model
os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
save_model(load_model(sys.argv[1]).remove([sys.argv[2]]), sys.argv[1])
"""


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "runs/model.safetensors"
    main(["enroll", str(tinted(tmp_path / "support", 3 * [2])), f"--out={path}", f"--remember={path.parent}"])
    return path


def list_models(directory):
    return sorted(path.name for path in directory.iterdir() if path.suffix in (".safetensors", ".partial"))


def test_save_model_backs_up_a_model_only_if_one_of_its_labels_would_be_lost(model_path, tmp_path):
    model = load_model(model_path)
    assert save_model(enroll_model(model, tinted(tmp_path / "more", [1], 50)), model_path) is None
    content = model_path.read_bytes()
    assert save_model(model, model_path).read_bytes() == content
    backup = save_model(model.add([tmp_path / "support" / RED / "0.png"], [GREEN]), model_path)
    assert backup.name == "model-earlier-2.safetensors"
    assert load_model(backup).support.labels_by_digest == model.support.labels_by_digest


def test_two_commands_that_add_at_once_keep_the_photos_of_both(model_path, tmp_path):
    runs, out = model_path.parent, model_path.with_name("enrolled.safetensors")
    processes = [
        subprocess.Popen(
            [sys.executable, helpers.__file__, "enroll", "--add", runs, more, "--out", out, "--remember", runs],
            env=os.environ | {"CHILI_META_CACHE": f"{more}-cache"},
        )
        for more in (tinted(tmp_path / "first", [2], 50), tinted(tmp_path / "second", [0, 3], 60))
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert load_model(out).support.table.label.value_counts().to_dict() == {RED: 4, GREEN: 5, BLUE: 2}


def test_add_without_start_extends_the_output_model(model_path, tmp_path):
    more = tinted(tmp_path / "more", [1, 1], 50)
    main(["enroll", str(more), "--add", f"--out={model_path}"])
    assert len(load_model(model_path).support) == 8
    assert "--add needs a model" in refusal(["enroll", more, "--add", "--out", tmp_path / "new.safetensors"])


def test_a_full_disk_leaves_the_model_and_no_truncated_backup(model_path):
    content, smaller = model_path.read_bytes(), load_model(model_path).remove([BLUE])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
    try:
        with pytest.raises(UserError, match="Make room"):
            save_model(smaller, model_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list_models(model_path.parent), model_path.read_bytes()) == (["model.safetensors"], content)


def test_the_next_write_deletes_the_partial_file_of_a_killed_one(model_path):
    assert subprocess.run([sys.executable, "-c", KILL_DURING_WRITE, model_path, BLUE]).returncode == -9
    assert len(list(model_path.parent.glob(".*.partial"))) == 1
    save_model(load_model(model_path), model_path)
    assert list_models(model_path.parent) == ["model.safetensors"]
