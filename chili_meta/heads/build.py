"""A head again, from what a file says of it."""

from typing import Any

from torch import Tensor

import chili_meta.heads.linear  # Importing a head's class makes it known.
import chili_meta.heads.metric  # noqa: F401
from chili_meta.errors import UserError
from chili_meta.heads.base import Head


def restore_head(description: dict[str, Any], weights: dict[str, Tensor]) -> Head:
    if (kind := Head.kinds.get(description["kind"])) is None:  # A file does not choose imports.
        raise UserError(
            f"The file holds a {description['kind']}, which is not one of chili-meta's heads. Give the module that "
            "defines it as --import MODULE, or in Python import that first."
        )
    return kind(**description["settings"]).replace(weights).requires_grad_(False).eval()
