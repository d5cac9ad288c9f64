import os
import platform
import subprocess
import sys

import helpers
import pytest
from helpers import arguments, tinted

from chili_meta.data.demo import draw_leaves
from chili_meta.process import TUNABLES

PROGRAM = """
import os, sys
from chili_meta.data.demo import draw_leaves
from chili_meta.process import restart_with_tuned_allocator
restart_with_tuned_allocator()
print(os.environ.get("GLIBC_TUNABLES"), sys.argv[1:], input())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(
    ("launcher", "own", "expected"),
    [([], {}, TUNABLES), ([], {"GLIBC_TUNABLES": ""}, ""), (["-m", "trace", "--count", "--no-report"], {}, None)],
    ids=["plain", "own tunables", "under another program"],
)
def test_a_restart_keeps_arguments_and_input(launcher, own, expected, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    env = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"} | own
    command = [sys.executable, *launcher, "program.py", "a b", "$HOME"]
    output = subprocess.check_output(command, input="typed\n", text=True, cwd=tmp_path, env=env)
    assert output == f"{expected} ['a b', '$HOME'] typed\n"


def test_successful_commands_write_nothing_to_stderr(tmp_path):
    photos, model = tinted(tmp_path / "photos", [3, 3]), tmp_path / "model.safetensors"
    leaves = tmp_path / "leaves"
    draw_leaves(leaves, plants=12, photos=2, size=64)
    commands = [
        ["enroll", photos, "--out", model],
        ["diagnose", model, photos, "--out", tmp_path / "answers"],
        arguments("meta", leaves, tmp_path / "runs", "--trainer.max_epochs=1"),
    ]
    if sys.version_info < (3, 15):
        commands.append(["export", model, "--out", tmp_path / "model.onnx"])
    for command in commands:
        process = subprocess.run([sys.executable, helpers.__file__, *command], capture_output=True, text=True)
        assert (command[0], process.returncode, process.stderr) == (command[0], 0, "")
