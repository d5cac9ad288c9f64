import json
import os
import tempfile

HUB_VARIABLES = ("HF_HUB_OFFLINE", "HF_HOME", "HF_HUB_CACHE")
# Before anything imports the hub client: the tests see neither the network nor weights downloaded earlier.
os.environ.setdefault("REAL_HUB", json.dumps({name: os.environ.get(name) for name in HUB_VARIABLES}))
HUB = tempfile.TemporaryDirectory()
os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=HUB.name, HF_HUB_CACHE=HUB.name)
os.environ["OMP_NUM_THREADS"] = "1"  # Test files run side by side, and every process must round alike.

import pytest  # noqa: E402
import torch  # noqa: E402
from helpers import publish_tiny_transformer, register_tiny_backbone  # noqa: E402
from hypothesis import settings  # noqa: E402

from chili_meta.analysis import figures  # noqa: E402
from chili_meta.data.demo import draw_leaves  # noqa: E402
from chili_meta.process import quieten  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
register_tiny_backbone()
figures.DPI = 60  # Every run draws its figures.
publish_tiny_transformer(HUB.name)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["CHILI_META_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded_and_quiet(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)  # An earlier `seed_everything` would decide the episodes.
    torch.manual_seed(0)
    quieten()


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    """Three classes of 12 plants with 3 photos each. Tests that change photos work on a copy."""
    folder = tmp_path_factory.mktemp("leaves")
    draw_leaves(folder, plants=12, photos=3, size=64)
    return folder
