"""The version of a learner's checkpoint, and the steps from earlier ones."""

from typing import Any

from chili_meta.encoders.build import with_current_names
from chili_meta.learners.legacy_defaults import get_legacy_defaults

FORMAT_VERSION = 3

Checkpoint = dict[str, Any]


def migrate(checkpoint: Checkpoint) -> None:
    """In place. The resume.ckpt of format 2 states no version."""
    if checkpoint.get("format_version", 2) > 2:
        return
    for holder, name in [
        (checkpoint, "state_dict"),
        (checkpoint, "control"),
        (checkpoint.get("callbacks", {}).get("KeepBest", {}), "weights"),
    ]:
        if name in holder:
            holder[name] = with_current_names(holder[name])
    missing_settings = get_missing_settings(checkpoint)
    checkpoint["hyper_parameters"] |= missing_settings
    if missing_settings and "config" in checkpoint:
        checkpoint["config"]["model"]["init_args"] |= missing_settings
    checkpoint["enrolled_head"] = head_of_format_2(checkpoint)
    checkpoint["calibration"] = (checkpoint.get("calibration") or {}).get("fitted_head")
    checkpoint["format_version"] = FORMAT_VERSION


def get_missing_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the learner settings that a checkpoint of format 2 was trained with but does not state."""
    if checkpoint.get("format_version", 2) > 2 or checkpoint.get("command") == "pretrain":
        return {}
    return get_legacy_defaults(checkpoint["hyper_parameters"])


def head_of_format_2(checkpoint: Checkpoint) -> dict[str, Any]:
    """Told from its weights and settings."""
    weights, settings = checkpoint["state_dict"], checkpoint["hyper_parameters"]
    if "classifier.head.hidden.weight" in weights:
        narrow = weights.get("classifier.head.narrow.weight")
        return {
            "kind": "RelationHead",
            "settings": {} if narrow is None else {"width": narrow.shape[1]},
            "own_weights": True,
        }
    if "distance" in settings:
        return {"kind": "PrototypeHead", "settings": {"distance": settings["distance"]}, "own_weights": True}
    return {"kind": None, "settings": {}, "own_weights": False}
