"""Training, validation and test parts that share no plant."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from chili_meta.data.groups import join
from chili_meta.data.names import PARTS
from chili_meta.errors import UserError, bullets, some

# A part with no plant of a class is unusable; with one, it cannot give both sides of an episode.
SCARCITY_COST = np.array([1000.0, 1.0, 0.0])
SEARCH_EFFORT = 1000  # Small sets have poor local optima, so they get more restarts.
VAL_SHARE, TEST_SHARE = 0.16, 0.2  # As in the paper: a fifth for testing, and a fifth of the rest for validation.


def part_shares(val_share: float, test_share: float) -> dict[str, float]:
    shares = {"train": 1 - val_share - test_share, "val": val_share, "test": test_share}
    if not all(share > 0 for share in shares.values()):
        raise UserError("--data.val_share and --data.test_share must each be above 0, and together below 1.")
    return shares


def photo_counts(groups: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (groups, classes) table of photo counts, and each photo's row in it."""
    rows, columns = pd.factorize(groups)[0], pd.factorize(labels, sort=True)[0]
    counts = np.zeros((rows.max() + 1, columns.max() + 1), np.int32)
    np.add.at(counts, (rows, columns), 1)
    return counts, rows


def split_by_plant(table: pd.DataFrame, shares: dict[str, float], seed: int) -> np.ndarray:
    """A part for each photo, such that each part has about its share of every class's photos and plants."""
    counts, rows = photo_counts(table.group.to_numpy(), pd.factorize(table.label)[0])
    targets = np.array(list(shares.values())) / sum(shares.values())
    rng = np.random.default_rng(seed)
    restarts = min(20, 1 + SEARCH_EFFORT // len(counts))
    _, parts = min((balance(counts, targets, rng) for _ in range(restarts)), key=lambda found: found[0])
    return np.array(list(shares))[parts[rows]]


def balance(counts: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """From a random start, move single plants for as long as that helps. Returns the cost and each plant's part."""
    loads = np.stack([counts, counts > 0], axis=1)  # (plants, photos or plants, classes)
    totals = loads.sum(0)

    def cost(held: np.ndarray) -> np.ndarray:
        """(parts,) from what the parts hold, (parts, 2, classes)."""
        imbalance = ((held / totals - targets[:, None, None]) ** 2).sum((1, 2)) / targets
        return imbalance + SCARCITY_COST[held[:, 1].clip(0, 2)].sum(1)

    parts = rng.choice(len(targets), len(counts), p=targets)
    held = np.stack([loads[parts == part].sum(0) for part in range(len(targets))])
    moved = True
    while moved:
        moved = False
        for plant in rng.permutation(len(counts)):
            held[parts[plant]] -= loads[plant]
            rise = cost(held + loads[plant]) - cost(held)
            if rise.min() < rise[parts[plant]] - 1e-9:
                parts[plant], moved = rise.argmin(), True
            held[parts[plant]] += loads[plant]
    return cost(held).sum(), parts


def latest_part(parts: pd.Series, groups: pd.Series) -> pd.Series:
    """For each photo, the last of train, val and test in which its group has a photo."""
    return parts.map(PARTS.index).groupby(groups).transform("max").map(PARTS.__getitem__)


def in_a_later_part(parts: pd.Series, groups: pd.Series) -> pd.Series:
    """Whether each photo's group also has a photo in a part that is held out from this one."""
    return parts != latest_part(parts, groups)


def assign_parts(table: pd.DataFrame, shares: dict[str, float], seed: int) -> tuple[pd.Series, list[str]]:
    """Each photo's part, or "" if it must be left out, and notes. The user's own split is kept where it can be."""
    given, notes = mended_split(table) if (table.split != "").all() else (table.split.copy(), [])
    # Parts that the user did not give are taken from the training photos, or from all if there are none.
    held_out = set(given) & {"val", "test"}
    free = given == "train" if held_out else pd.Series(True, table.index)
    wanted = {part: share for part, share in shares.items() if part not in held_out}
    if len(wanted) > 1 and free.any():
        given[free] = split_by_plant(table[free], wanted, seed)
    return given, notes


def mended_split(table: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """The given split with no group in two parts; all "" if little of it would be left."""
    latest = latest_part(table.split, table.group)
    crossing = latest != table.split
    if crossing.groupby(table.split).mean().max() > 0.5:
        return pd.Series("", table.index), [
            f"The given split is not used: {crossing.sum()} of its training and validation photos have a copy, a "
            "version or a plant in a later part. The photos are split afresh, by plant."
        ]
    # A version is a looser match than a copy, and no reason to lose a photo.
    dropped = in_a_later_part(table.split, pd.Series(join(table.plant_id, table.copy_set), table.index))
    moved = table.path[crossing & ~dropped]
    notes = [f"Moved to the later part that holds another version of them: {some(moved)}."] if len(moved) else []
    return latest.mask(dropped, ""), notes


def fill_missing_parts(
    table: pd.DataFrame, classes: list[str], parts: Sequence[str], shares: dict[str, float], seed: int
) -> tuple[pd.Series, list[str]]:
    """The split, with a class that a given part lacks drawn from its training plants; and notes."""
    split, notes = table.split.copy(), []
    for label, photos in table[table.label.isin(classes)].groupby("label"):
        missing = [part for part in parts if not (photos.split == part).any()]
        # Only plants with no other class can move without upsetting that one.
        spare = (
            photos[(photos.split == "train") & ~photos.group.isin(table.group[table.label != label])]
            if missing
            else photos[:0]
        )
        if (photos.given_split != "").all() and missing and spare.group.nunique() > len(missing):
            split[spare.index] = split_by_plant(spare, {part: shares[part] for part in ("train", *missing)}, seed)
            notes.append(f"'{label}' has no {' or '.join(missing)} photos, so some of its training plants are used.")
    return split, notes


def require_every_class_in_every_part(table: pd.DataFrame, classes: list[str], parts: Sequence[str] = PARTS) -> None:
    if len(classes) < 2:
        raise UserError(
            f"At least 2 classes are needed for training, and the photos have {len(classes)}: {some(classes)}."
        )
    by_class = dict(list(table.groupby("label")))
    faults = []
    for label in classes:
        photos = by_class.get(label, table[:0])
        if missing := [part for part in parts if not (photos.split == part).any()]:
            faults.append(
                f"'{label}' has {len(photos)} usable photos of {photos.group.nunique()} plants, "
                f"and none for {' or '.join(missing)}"
            )
    if faults:
        raise UserError(
            f"Each class needs at least 3 plants, so that train, val and test each have one:{bullets(faults)}\n"
            "Add photos of more plants, or remove the class."
        )
