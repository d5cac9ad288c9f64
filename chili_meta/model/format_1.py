"""The migration of a model file from format 1, which holds a fitted head and no labelled photos."""

from typing import Any

import torch
from torch import Tensor

from chili_meta.encoders.build import weights_under, with_current_names


def from_format_1(found: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors = with_current_names(tensors)
    encoder = {f"encoder.{name}": each for name, each in weights_under("classifier.backbone.", tensors).items()}
    head = {f"head.{name}": each for name, each in weights_under("classifier.head.", tensors).items()}
    backbone = found["backbone"]
    found = found | {
        "encoder": {
            "backbone": backbone["name"],
            "image_size": found["image_size"],
            "frozen": backbone["frozen"],
            "views": backbone["views"],
        },
        "head": head_of(found["head"], head),
        "fallback": found["calibration"],
        "trained_on": {"digests": [], "plants": []},
        "support": {},
        "left_out": {},
    }
    return found, encoder | head | {
        "reference": tensors["reference"],
        "trained_on": torch.empty(0, 32, dtype=torch.uint8),
    }


def head_of(name: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    if name == "linear":
        return {"kind": "RidgeHead", "settings": {"width": tensors["head.weight"].shape[1]}}
    if name == "relation":
        return {"kind": "RelationHead", "settings": {"width": tensors["head.prototypes"].shape[1]}}
    return {"kind": "PrototypeHead", "settings": {"distance": name}}
