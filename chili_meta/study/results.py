"""A study as far as it is done, from its result files alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from chili_meta.data.vocabulary import is_healthy
from chili_meta.errors import UserError
from chili_meta.output.files import read_json, require_known_format
from chili_meta.output.tables import from_text
from chili_meta.runs.intact import is_intact, read_queries, read_results
from chili_meta.runs.layers import RESULTS
from chili_meta.runs.summary import has_kept_epoch_0
from chili_meta.study.grid import Grid

FORMAT_VERSION = 1
STUDY, ERROR = "study.json", "error.txt"
COUNTS = ["queries", "correct", "control", "diseased", "missed"]


@dataclass(frozen=True)
class Study:
    out: Path
    record: dict[str, Any]

    @classmethod
    def read(cls, out: Path) -> "Study":
        if not (path := out / STUDY).is_file():
            raise UserError(f"There is no {path}. Name the OUT of a `chili-meta study`.")
        if record := read_json(path, "format_version"):
            require_known_format(path, record["format_version"], FORMAT_VERSION)
        if not record or not record.keys() >= {"grid", "synthetic", "config", "plants", "cells"}:
            raise UserError(f"{path} is damaged. The study's command writes it again.")
        return cls(out, record)

    @property
    def grid(self) -> Grid:
        return Grid(**self.record["grid"])

    @cached_property
    def cells(self) -> pd.DataFrame:
        """method, backbone, shot, seed, fold, folder, and `state`: done, damaged, failed or not run."""
        cells = pd.DataFrame(self.record["cells"])
        return cells.assign(state=[self._state(self.out / name) for name in cells.folder])

    def _state(self, folder: Path) -> str:
        if self._queries[folder.name] is not None:
            return "done"
        if (folder / RESULTS).exists():
            return "damaged"
        return "failed" if (folder / ERROR).exists() else "not run"

    @cached_property
    def _queries(self) -> dict[str, pd.DataFrame | None]:
        return {cell["folder"]: read_queries(self.out / cell["folder"]) for cell in self.record["cells"]}

    @cached_property
    def done(self) -> pd.DataFrame:
        """The cells of the seeds that have all their folds, with their `results` and `kept_epoch_0`."""
        done = self.cells.state == "done"
        cells = self.cells[
            done.groupby([self.cells[name] for name in ("method", "backbone", "shot", "seed")]).transform("all")
        ]
        results = [cast(dict[str, Any], read_results(self.out / name)) for name in cells.folder]
        return cells.assign(results=results, kept_epoch_0=np.array([*map(has_kept_epoch_0, results)], bool))

    def of(self, method: str, backbone: str, shot: int | None = None) -> pd.DataFrame:
        """The `done` cells of a method and backbone, at `shot` or at every shot."""
        cells = self.done[(self.done.method == method) & (self.done.backbone == backbone)]
        return cells if shot is None else cells[cells.shot == shot]

    @cached_property
    def counts(self) -> pd.DataFrame:
        """A row for each method, backbone, shot, seed and test plant."""
        place = ["method", "backbone", "shot", "seed"]
        tables = [
            self._counts(cell).assign(**{name: getattr(cell, name) for name in place})
            for cell in self.done.itertuples()
            if cell.results["accuracy"] is not None
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*place, "plant", *COUNTS])

    def counts_of(self, method: str, backbone: str, shot: int) -> pd.DataFrame:
        counts = self.counts
        return counts[(counts.method == method) & (counts.backbone == backbone) & (counts.shot == shot)]

    def _counts(self, cell: Any) -> pd.DataFrame:
        all_queries = cast(pd.DataFrame, self._queries[cell.folder])
        table = all_queries[all_queries.counted]
        healthy = [name for name in all_queries.label.unique() if is_healthy(name)]
        # Only where healthy is among an episode's classes can a photo be called so.
        healthy_episodes = all_queries.episode[all_queries.label.isin(healthy)]
        diseased = ~table.label.isin(healthy) & table.episode.isin(healthy_episodes)
        columns = (
            1,
            table.label == table.predicted,
            cell.results["control_accuracy"],
            diseased,
            diseased & table.predicted.isin(healthy),
        )
        queries = pd.DataFrame(dict(zip(COUNTS, columns, strict=True)))
        return queries.groupby(table.path.map(from_text).map(self.plants).rename("plant")).sum().reset_index()

    @cached_property
    def plants(self) -> dict[str, int]:
        """By path, spelled as in predictions.csv."""
        return {path.encode(errors="backslashreplace").decode(): plant for path, plant in self.record["plants"].items()}

    def arrays(self, backbone: str, name: str) -> dict[tuple[int, int], Path]:
        """The files of figure data that the first method's cells left, by shot and seed."""
        cells = self.of(self.grid.methods[0], backbone)
        paths = {
            (c.shot, c.seed): self.out / c.folder / name for c in cells[~(cells.fold.astype(float) > 0)].itertuples()
        }
        return {place: path for place, path in paths.items() if is_intact(path)}


def format_epoch_0_count(cells: pd.DataFrame) -> str:
    """Return how many of the finished `cells` kept epoch 0, as in `2 of 5`."""
    return f"{cells.kept_epoch_0.sum()} of {len(cells)}"


def label_cells(name: str, cells: pd.DataFrame) -> str:
    """Return `name` for a figure, with the number of finished `cells` that kept epoch 0 if any did."""
    if not cells.kept_epoch_0.any():
        return name
    return f"{name} (epoch 0 kept{'' if len(cells) == 1 else f' in {format_epoch_0_count(cells)} runs'})"


def by_seed(counts: pd.DataFrame, column: str = "correct") -> pd.Series:
    """Each seed's share of its queries."""
    totals = counts.groupby("seed")[[column, "queries"]].sum()
    return (totals[column] / totals.queries).astype(np.float64)
