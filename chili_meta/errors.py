"""The one exception that users are meant to read."""

import importlib.util
import sys
from collections.abc import Iterable

MAX_BULLETS = 10
EXTRAS_FOR_PYTHON_3_14 = ("onnx", "ray")  # onnxruntime and ray have no build for Python 3.15.


class UserError(Exception):
    """Something the user can put right. The message gives the cause and the remedy."""


class Diverged(UserError):
    """Training cannot go on with these settings, from any saved point."""


class NoClasses(UserError):
    """A folder's photos have no labels."""


def bullets(lines: Iterable[str]) -> str:
    lines = list(lines)
    if len(lines) > MAX_BULLETS + 1:
        lines[MAX_BULLETS:] = [f"and {len(lines) - MAX_BULLETS} more"]
    return "".join(f"\n  - {line}" for line in lines)


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def require_at_least(minimum: float, section: str, **settings: float) -> None:
    for name, value in settings.items():
        if not value >= minimum:
            raise UserError(f"--{section}.{name} is {value}; it must be at least {minimum}.")


def require_at_most(maximum: int, section: str, **settings: float) -> None:
    for name, value in settings.items():
        if not value <= maximum:
            raise UserError(f"--{section}.{name} is {value}; it must be at most {maximum:,}.")


def require_extra(extra: str, *modules: str) -> None:
    """Raise a `UserError` that says how to install `extra` if one of its `modules` is missing."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if not missing:
        return
    remedy = f"In chili-meta's directory, run: pip install '.[{extra}]'"
    if extra in EXTRAS_FOR_PYTHON_3_14 and sys.version_info >= (3, 15):
        remedy = f"That requires Python 3.14: install it, and then chili-meta with the extra [{extra}]."
    raise UserError(f"This needs {some(missing)}. {remedy}")
