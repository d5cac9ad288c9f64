"""Which pairs of photos share enough corners to be worth comparing, in time that grows about linearly."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from chili_meta.data.landmarks import Landmarks

INDEXED = 120  # The strongest corners of each photo.
TABLES = 8
SPARE_BITS = 6  # Beyond those that would give each corner a bucket of its own.
NEIGHBOURS = 2  # In a bucket, so that the corners of a shared backdrop do not pair every photo with every other.
NEAR_BITS = 48  # Of 256.
TURNS = 12
MIN_VOTES = 4
PHOTOS_AT_ONCE = 100
SHORTLIST = 4  # For each photo.


def shortlist(photos: Iterable[Landmarks], count: int) -> pd.DataFrame:
    """Pairs of the `count` photos, likeliest first: `first`, `second`, and whether one is `mirrored`."""
    descriptors = np.zeros((count, 2, INDEXED, 32), np.uint8)
    angles = np.zeros((count, INDEXED), np.float32)
    for photo, landmarks in enumerate(photos):
        found = min(INDEXED, len(landmarks.corners))
        descriptors[photo, :, :found] = landmarks.descriptors[:, :found]
        angles[photo, :found] = landmarks.corners[:found, 2]

    first, second = similar_descriptors(descriptors.reshape(-1, 32).view(np.uint64))
    corners = 2 * INDEXED * count
    link_counts = np.bincount(first, minlength=corners) + np.bincount(second, minlength=corners)
    # A few photos' links at a time, since a large set of similar leaves has tens of millions.
    cuts = np.searchsorted(first, np.arange(0, corners, 2 * INDEXED * PHOTOS_AT_ONCE)[1:])
    chunks = zip(np.split(first, cuts), np.split(second, cuts), strict=True)
    choices, support = map(np.concatenate, zip(*(votes(*each, angles, link_counts) for each in chunks), strict=True))

    ranked, ballot = choices[np.argsort(-support, kind="stable")], (count, count, 2, TURNS)
    pairs = pd.DataFrame(dict(zip(["first", "second", "mirrored"], np.unravel_index(ranked, ballot), strict=False)))
    pairs = pairs.drop_duplicates()
    members = pd.Series(pairs[["first", "second"]].to_numpy().ravel())
    rank = members.groupby(members).cumcount().to_numpy().reshape(-1, 2)
    return pairs[rank.min(1) < SHORTLIST]


def votes(rows: np.ndarray, others: np.ndarray, angles: np.ndarray, link_counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each pair of photos and turn that enough links between descriptors vote for, as one number; and their weight."""
    count = len(angles)
    (first, first_side, first_corner), (second, second_side, second_corner) = (
        np.unravel_index(each, (count, 2, INDEXED)) for each in (rows, others)
    )
    mirrored = first_side != second_side
    # The links of two versions agree on the turn between them, and those of chance do not.
    turn = angles[first, first_corner] - np.where(mirrored, -1, 1) * angles[second, second_corner]
    turn_bin = (turn * TURNS / 360).round().astype(int) % TURNS
    cast = np.ravel_multi_index((first, second, mirrored, turn_bin), (count, count, 2, TURNS))[first != second]
    # A corner that many photos have, as on a backdrop or a plain leaf's edge, has as many links to share its vote.
    weights = 1 / np.maximum(link_counts[rows], link_counts[others])[first != second]
    choices, choice, tally = np.unique(cast, return_inverse=True, return_counts=True)
    return choices[tally >= MIN_VOTES], np.bincount(choice, weights)[tally >= MIN_VOTES]


def similar_descriptors(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows (links,) of the pairs of descriptors (count, 4) that differ in few bits, found by hashing."""
    rng, count, links = np.random.default_rng(0), len(descriptors), []
    rows = np.flatnonzero(descriptors.any(1))
    for _ in range(TABLES):
        buckets = np.zeros(count, np.uint64)
        sampled_bits = np.packbits(rng.permutation(256) < count.bit_length() + SPARE_BITS).view(np.uint64)
        for word, mask in zip(descriptors.T, sampled_bits, strict=True):
            buckets = (buckets ^ buckets >> 32 ^ word & mask) * 0x9E3779B97F4A7C15  # Fibonacci hashing.
        # Shuffled, so that a corner has other neighbours in each table.
        rng.shuffle(rows)
        order = rows[np.argsort(buckets[rows], kind="stable")]
        buckets = buckets[order]
        for step in range(1, NEIGHBOURS + 1):
            shared = np.flatnonzero(buckets[step:] == buckets[:-step])
            first, second = np.sort([order[shared], order[shared + step]], axis=0)
            near = np.bitwise_count(descriptors[first] ^ descriptors[second]).sum(1) <= NEAR_BITS
            links.append(first[near] * count + second[near])
        links = [distinct(np.concatenate(links))]
    return np.divmod(links[0], count)


def distinct(numbers: np.ndarray) -> np.ndarray:
    """In order. It sorts in place, where NumPy's own would hold a hash table of several times the size."""
    numbers.sort()
    return numbers[np.r_[True, numbers[1:] != numbers[:-1]][: len(numbers)]]
