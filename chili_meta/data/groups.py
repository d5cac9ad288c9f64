"""Which photos must stay together: those of one plant, of one burst, and copies of each other."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

BURST_GAP_SECONDS = 10
MAX_BURST_PHOTOS = 40
MAX_BURST_SHARE = 0.25
SHOOT_PIECE_SHARE = 0.1
INFERRED_ID = r"group-[0-9a-f]{10}"


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, shared by those that a chain of `pairs` (links, 2) joins."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def join(*keys: pd.Series) -> np.ndarray:
    """A group number for each row; rows that share any of the keys share it. A missing key joins nothing."""
    rows = pd.Series(np.arange(len(keys[0])))
    firsts = [rows.groupby(key.to_numpy()).transform("first").fillna(rows).astype(int) for key in keys]
    return components(len(rows), np.concatenate([np.column_stack([rows, first]) for first in firsts]))


def infer_plants(table: pd.DataFrame, short_burst_photos: int = 1) -> pd.Series:
    """Return an inferred plant id for each row, shared by copies and by the photos of one burst.

    A burst of up to `short_burst_photos` is never cut, however large a share of its class it is.
    """
    burst = pd.Series(table.index, table.index)
    class_sizes = table.label.value_counts()
    for _, shots in table.dropna(subset="taken").sort_values("taken", kind="stable").groupby("camera"):
        run_numbers = (shots.taken.diff() > BURST_GAP_SECONDS).cumsum()
        burst[shots.index] = burst[shots.index].groupby(run_numbers).transform("first")
        is_long = run_numbers.groupby(run_numbers).transform("size") > short_burst_photos
        for _, run in shots[is_long].groupby(run_numbers[is_long]):
            for piece in [run] if fits(run, class_sizes, MAX_BURST_SHARE) else cut_at_pauses(run, class_sizes):
                burst[piece.index] = piece.index[0]
    return name_groups(table.digest, join(burst, table.copy_set))


def name_groups(digests: pd.Series, groups: np.ndarray) -> pd.Series:
    """Return an `INFERRED_ID` for each row. It comes from the group's content, so two data sets never share one."""
    return "group-" + digests.groupby(groups).transform("min").str[:10]


def in_a_burst_with(photos: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Whether each photo was taken within a burst's gap of one of the `others`, by the same camera."""
    ours, theirs = (each.dropna(subset="taken").sort_values("taken")[["taken", "camera"]] for each in (photos, others))
    nearest = pd.merge_asof(
        ours, theirs.assign(found=1), on="taken", by="camera", direction="nearest", tolerance=BURST_GAP_SECONDS
    )
    return pd.Series(photos.index.isin(ours.index[nearest.found.notna()]), photos.index)


def fits(shots: pd.DataFrame, class_sizes: pd.Series, share: float) -> bool:
    if len(shots) == 1:
        return True
    return len(shots) <= MAX_BURST_PHOTOS and (shots.label.value_counts() / class_sizes).max() <= share


def cut_at_pauses(shoot: pd.DataFrame, class_sizes: pd.Series) -> Iterator[pd.DataFrame]:
    """Pieces of a continuous shoot, cut at its longest pauses, that are small enough to be split."""
    pending = [shoot]
    while pending:
        shots = pending.pop()
        if fits(shots, class_sizes, SHOOT_PIECE_SHARE):
            yield shots
            continue
        pauses = np.diff(shots.taken)
        longest = np.flatnonzero(pauses == pauses.max()) + 1
        cut = longest[np.abs(longest - len(shots) / 2).argmin()]
        pending += [shots.iloc[:cut], shots.iloc[cut:]]
