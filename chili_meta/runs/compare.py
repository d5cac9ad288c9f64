"""`chili-meta compare`: the paired difference of two runs on their shared test episodes."""

import argparse
from pathlib import Path
from typing import Any, cast

import pandas as pd

from chili_meta.analysis.comparison import bootstrap_over_plants
from chili_meta.data.source import SYNTHETIC
from chili_meta.errors import UserError, bullets
from chili_meta.runs.intact import read_queries, read_results
from chili_meta.runs.layers import PREDICTIONS, SPLIT
from chili_meta.runs.summary import describe_run, list_warnings

NO_GROUPS = (
    "An interval is not defined, since neither run recorded which plants share copies or versions of a photo. "
    "Test one again with `chili-meta test --ckpt_path RUN`."
)


def compare(args: list[str]) -> None:
    parser = argparse.ArgumentParser("chili-meta compare", description="Compare two runs on their shared episodes.")
    parser.add_argument("runs", metavar="RUN", type=Path, nargs=2, help="the folder of a `meta` or `test` run")
    runs = [run.expanduser() for run in parser.parse_args(args).runs]
    first, second = map(read_answers, runs)
    results = [cast(dict[str, Any], read_results(run)) for run in runs]
    warnings = list(dict.fromkeys(line for run_results in results for line in list_warnings(run_results)))
    if first.empty or second.empty:
        raise UserError(f"A run has no test photo that counts, so there is nothing to compare.{bullets(warnings)}")
    paired = first.merge(second, on=["episode", "task", "path"], suffixes=("_first", "_second"))
    if paired.empty:
        raise UserError(
            "The runs share no test episode. Test both with the same photos, seed, way, shot and queries, as in: "
            "chili-meta test --ckpt_path RUN --seed_everything 42 --data.shot 5"
        )
    gain = paired.right_second.astype(int) - paired.right_first
    groups = paired.group_first if paired.group_first.notna().all() else paired.group_second
    plants = gain.groupby(groups).agg(["sum", "size"])
    has_groups = groups.notna().all()
    plant_count = f" of {len(plants)} plants" if has_groups else ""
    print(f"{paired.episode.nunique()} shared episodes, with {len(paired):,} queries{plant_count}")
    for run, run_results, right in zip(runs, results, (paired.right_first, paired.right_second), strict=True):
        print(f"  {right.mean():6.1%}  {describe_run(run_results)}\n          {run}")
    print(f"The second less the first: {100 * gain.mean():+.1f} points.", verdict(plants) if has_groups else NO_GROUPS)
    if any(run_results["synthetic"] for run_results in results):
        warnings.append(SYNTHETIC)
    for line in warnings:
        print(line)


def read_answers(run: Path) -> pd.DataFrame:
    """Return a row for each counted query. Its `task` is a hash of its episode's photos, to pair equal episodes."""
    queries, results = read_queries(run), read_results(run)
    if queries is None or results is None or not (run / SPLIT).exists():
        raise UserError(f"{run} is not the folder of a finished `meta` or `test` run.")
    queries = queries[queries.counted]
    photos = pd.read_csv(run / PREDICTIONS, dtype=str, na_filter=False)
    tasks = (photos.role + photos.path + photos.label).groupby(photos.episode).agg(lambda rows: hash(tuple(rows)))
    groups = read_groups(run, queries.path, results["test_plants"])
    return queries.assign(task=queries.episode.map(tasks), group=groups, right=queries.label == queries.predicted)


def read_groups(run: Path, paths: pd.Series, group_count: int) -> pd.Series | None:
    """Return the group of each test photo in `paths`, which is what the run's own interval resamples.

    The split.csv of format 1 has only plant ids. They are the groups if there are `group_count` of them. Otherwise
    copies or versions have joined plants in a way that the run did not record, and the result is None.
    """
    split = pd.read_csv(run / SPLIT, dtype=str, na_filter=False)
    test_photos = split[split.split == "test"].groupby("path").first()
    groups = paths.map(test_photos.group.astype(int) if "group" in test_photos else test_photos.plant_id)
    return groups if groups.nunique() == group_count else None


def verdict(plants: pd.DataFrame) -> str:
    if (interval := bootstrap_over_plants(plants["sum"], plants["size"])) is None:
        return "An interval is not defined, since the plants are too few or all show the same difference."
    low, high = interval
    meaning = "so new plants may favour either run" if low <= 0 <= high else "so it should hold on new plants"
    return f"Its 95% interval over plants is {100 * low:+.1f} to {100 * high:+.1f}, {meaning}."
