"""The values that release 0.2.1 used for learner settings that its files do not state."""

from collections.abc import Mapping
from typing import Any


def get_legacy_defaults(stored_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of release 0.2.1 for the settings that a meta-learner's `stored_settings` lack."""
    defaults: dict[str, Any] = {"eps": 1e-8, "averaged_steps": 1}
    if "distance" in stored_settings:  # The learner has a prototype head.
        defaults["temperature"] = 1
    return {name: value for name, value in defaults.items() if name not in stored_settings}
