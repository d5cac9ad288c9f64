"""The options of the table and directory readers."""

from collections.abc import Sequence
from typing import NamedTuple

from chili_meta.data.labels import Accept


class ReadOptions(NamedTuple):
    """With `for_enrolling`, a table may leave labels and plant ids blank, and its split is not checked."""

    for_enrolling: bool = False
    known_classes: Sequence[str] = ()  # The classes of the model that the photos are for.
    accept: Accept = None
