"""The migration of a model file from format 2, whose support holds no capture times, cameras or landmarks."""

import math
from typing import Any


def migrate_format_2(description: dict[str, Any]) -> dict[str, Any]:
    """Keep each photo's group as its plant id, so that the photos stay together when the support is grouped again."""
    support = description["support"]
    if not support.get("digest"):
        return description
    added = {"plant_id": support["plant"], "taken": math.nan, "camera": "", "in_training_set": support["trained"]}
    return description | {"support": support | added}
