"""Whether the files of a run are there and whole. A run makes again those that are not."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from chili_meta.model.saved import read_model_file
from chili_meta.output.files import read_json, require_known_format
from chili_meta.runs.layers import MODEL_FILE, PREDICTIONS, RESULTS

FORMAT_VERSION = 2  # Of results.json, and of the columns of predictions.csv and split.csv beside it.
UNFINISHED = ".unfinished"
RESULT_KEYS = ("format_version", "command", "method", "backbone", "seed", "synthetic", "classes", "validation")
TEST_KEYS = ("accuracy", "control_accuracy", "confusion", "way", "queries", "test_episodes", "support_from")


def read_results(folder: Path) -> dict[str, Any] | None:
    if (results := read_json(folder / RESULTS, "format_version")) is None:
        return None
    require_known_format(folder / RESULTS, results["format_version"], FORMAT_VERSION)
    needed = RESULT_KEYS if results.get("command") == "pretrain" else RESULT_KEYS + TEST_KEYS
    return migrate_results(results) if results.keys() >= {*needed} else None


def migrate_results(results: dict[str, Any]) -> dict[str, Any]:
    """Return `results` with the keys of the current format.

    Format 1 recorded no shortcut and excluded no test photo. Its `test_photos_in_built_in_weights` stays, as the number
    of photos that trained the built-in weights and that its accuracy nevertheless counts.
    """
    if results["format_version"] >= 2:
        return results
    added = {"shortcut": None} | ({} if results["command"] == "pretrain" else {"test_photos_excluded": 0})
    return results | added | {"format_version": FORMAT_VERSION}


def read_queries(folder: Path) -> pd.DataFrame | None:
    """Return the query rows of predictions.csv, with `counted` as booleans, or None if it is damaged or missing."""
    try:
        table = pd.read_csv(folder / PREDICTIONS, dtype=str, na_filter=False)
        queries = table[(table["role"] == "query") & (table["confidence"] != "")]
    except (FileNotFoundError, ValueError, KeyError):
        return None
    results = read_results(folder)
    if results is None or len(queries) != results["test_episodes"] * results["way"] * results["queries"]:
        return None
    if "counted" not in queries:  # Format 1 counted every query.
        return None if results["test_photos_excluded"] else queries.assign(counted=True)
    flags = queries.counted.str.lower()  # A spreadsheet saves them as TRUE and FALSE.
    return queries.assign(counted=flags == "true") if flags.isin(["true", "false"]).all() else None


def archive_is_intact(path: Path) -> bool:
    """Checkpoints and NumPy's files are zip archives, with checksums that torch does not look at."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, ValueError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False


def is_intact(path: Path) -> bool:
    if path.name == RESULTS:
        return read_results(path.parent) is not None
    if path.name == PREDICTIONS:
        return read_queries(path.parent) is not None
    if path.name == MODEL_FILE:
        return read_model_file(path) is not None
    return archive_is_intact(path)


def is_finished(folder: Path, needed: Iterable[str]) -> bool:
    return not (folder / UNFINISHED).exists() and all(is_intact(folder / name) for name in needed)
