"""Everything the audit finds, as the plain values of audit.json."""

import bisect
from typing import Any

import numpy as np
import pandas as pd
import torch

from chili_meta.analysis.probes import border_probe, can_cross_validate, capture_days, exif_probes, rank_suspects
from chili_meta.data.collection import CONFLICT, Collection
from chili_meta.data.episodes import sampler_for
from chili_meta.data.names import PARTS
from chili_meta.encoders.base import Encoder
from chili_meta.encoders.build import build_encoder
from chili_meta.encoders.features import FeatureTable
from chili_meta.encoders.precision import choose_accelerator, fastest_precision
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError

FORMAT_VERSION = 1
BACKBONE = "resnet50"


def findings(collection: Collection, queries: int) -> dict[str, Any]:
    table, left_out = collection.table, collection.left_out
    probes = {"border": border_probe(collection), **exif_probes(collection)}
    return {
        "format_version": FORMAT_VERSION,
        "data_digest": collection.digest,
        "synthetic": collection.synthetic,
        "photos": len(table),
        "plants": int(table.group.nunique()),
        "plants_inferred": collection.inferred,
        "notes": collection.notes,
        "classes": {label: class_counts(table[table.label == label]) for label in collection.classes},
        "episodes": largest_episodes(collection, queries),
        "copies": sets_of_copies(collection.everything.dropna(subset="copy_set")),
        "label_conflicts": sets_of_copies(left_out[left_out.problem == CONFLICT]),
        "left_out": left_out[["path", "label", "problem"]].to_dict("records"),
        "shortcuts": {name: found and found._asdict() for name, found in probes.items()},
        "dates": counts_by_class(capture_days(table), table.label),
        "cameras": counts_by_class(table.camera, table.label),
        **suspects(collection),
    }


def class_counts(photos: pd.DataFrame) -> dict[str, dict[str, int]]:
    parts = {part: photos[photos.split == part] for part in PARTS} | {"all": photos}
    return {name: {"photos": len(part), "plants": int(part.group.nunique())} for name, part in parts.items()}


def counts_by_class(values: pd.Series, labels: pd.Series) -> dict[str, dict[str, int]]:
    return pd.crosstab(values, labels).to_dict("index") if (values != "").any() else {}


def sets_of_copies(photos: pd.DataFrame) -> list[list[dict[str, str]]]:
    copies = photos[photos.copy_set.duplicated(keep=False)]
    return [members[["path", "label"]].to_dict("records") for _, members in copies.groupby("copy_set")]


def largest_episodes(collection: Collection, queries: int) -> dict[str, Any]:
    """The classes that can fill an episode, and the most shots that all of them allow."""

    def fails(classes: list[str], shot: int, support_from: str) -> bool:
        samplers = (sampler_for(collection.table, part, support_from, classes, 2, shot, queries) for part in PARTS)
        return any(sampler.shortfalls() for sampler in samplers)

    usable = [label for label in collection.classes if not fails([label], 1, "train")]
    shots = range(1, collection.part("train").label.value_counts()[usable].min() + 1 if len(usable) > 1 else 0)
    return {
        "queries": queries,
        "largest_way": len(usable) if len(usable) > 1 else 0,
        "largest_shot": bisect.bisect_left(shots, True, key=lambda shot: fails(usable, shot, "train")),
        "largest_shot_held_out": bisect.bisect_left(shots, True, key=lambda shot: fails(usable, shot, "held_out")),
        "too_small": [label for label in collection.classes if label not in usable],
    }


def suspects(collection: Collection) -> dict[str, Any]:
    """Every photo, likeliest mislabelled first; or why they could not be ranked."""
    if not can_cross_validate(collection.table):
        return {"suspects": [], "suspects_skipped": "There are too few plants to cross-validate."}
    encoder = build_encoder(EncoderSpec(BACKBONE))
    try:
        encoder.load_pretrained()
    except UserError as error:
        return {"suspects": [], "suspects_skipped": str(error)}
    ranked = rank_suspects(frozen_features(encoder, collection), collection.table)
    columns = ["path", "label", "looks_like", "label_probability"]
    return {"suspects": ranked[columns].to_dict("records"), "suspects_skipped": None}


def frozen_features(encoder: Encoder, collection: Collection) -> np.ndarray:
    """(photos, channels): the last feature maps, pooled."""
    device = torch.device(choose_accelerator("auto"))
    with fastest_precision(device):
        return FeatureTable(encoder.to(device).eval(), collection.cache)[collection.digests].cpu().numpy()
