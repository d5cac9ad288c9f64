"""Which photos are copies or versions of each other."""

import numpy as np
import pandas as pd
from blake3 import blake3

from chili_meta.data.cache import PixelCache
from chili_meta.data.copies import copy_sets
from chili_meta.data.groups import components, join
from chili_meta.data.versions import source_names, version_pairs
from chili_meta.output.arrays import load_arrays, save_arrays
from chili_meta.process import return_freed_memory


def with_likeness(photos: pd.DataFrame, cache: PixelCache) -> pd.DataFrame:
    """Adds `copy_set`, a number shared by a photo's copies, and `version_set`, shared by its versions too."""
    # The search takes longer than the rest of reopening a folder, so its result is kept.
    path = cache.folder / "likeness" / f"{blake3(f'{cache.size} {photos.digest.str.cat()}'.encode()).hexdigest()}"
    if (found := load_arrays(path, "copy_set", "version_set")) is None:
        found = search(photos.digest, cache)
        save_arrays(path, {"copy_set": found[0], "version_set": found[1]})
    copies, versions = found
    return photos.assign(copy_set=copies, version_set=join(pd.Series(versions), source_names(photos)))


def search(digests: pd.Series, cache: PixelCache) -> list[np.ndarray]:
    copies = copy_sets(digests, cache.thumbnail)
    one_of_each = digests.groupby(copies).first().tolist()
    versions = components(len(one_of_each), version_pairs(one_of_each, cache.landmarks))
    return_freed_memory()
    return [copies, versions[copies]]
