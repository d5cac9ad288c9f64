import csv
import errno
import io
import os

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.errors import UserError
from chili_meta.output.files import write_text
from chili_meta.output.tables import as_text, csv_bytes, from_text
from chili_meta.runs import checkpoint


def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_text(tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space left on device\. Make room"):
        write_text(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(st.text("=+-@'\ta1 "))
def test_no_cell_is_a_formula_and_each_reads_back(cell):
    assert not as_text(cell).startswith(tuple("=+-@\t"))
    assert from_text(as_text(cell)) == cell


def test_numbers_stay_numbers():
    table = pd.DataFrame({"name": ["=1+1", "a,\nb"], "value": [-1.5, 2]})
    assert list(csv.reader(io.StringIO(csv_bytes(table).decode())))[1:] == [["'=1+1", "-1.5"], ["a,\nb", "2.0"]]


@pytest.mark.parametrize("room", [100, 20_000, 300_000])
def test_a_checkpoint_that_does_not_fit_names_the_cause_and_keeps_the_old_one(room, tmp_path):
    resource = pytest.importorskip("resource")
    write_text(tmp_path / "model.ckpt", "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(UserError, match=r"File too large\. Make room"):
            checkpoint.save({"weights": [torch.zeros(10_000) for _ in range(10)]}, tmp_path / "model.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
