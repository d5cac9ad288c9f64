"""Time reading a folder of photos. Each measurement has an empty cache and a process of its own.

python benchmarks/loading.py folder DATA       against full Pillow decoding on the same cores
python benchmarks/loading.py growth 800 8000   on that many small drawn leaves
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from chili_meta.data.cache import SETTLE_SECONDS
from chili_meta.data.catalog import read_catalog
from chili_meta.data.collection import load_collection
from chili_meta.data.demo import CLASSES, draw_plant, photograph
from chili_meta.data.split import TEST_SHARE, VAL_SHARE, part_shares
from chili_meta.process import keep_freed_memory

SIZE = 224


def open_twice(root: Path) -> tuple[int, float, float, float]:
    """The photo count, the seconds to open and to reopen, and the peak GB, with each photo then fetched once."""
    keep_freed_memory()  # As the commands do.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CHILI_META_CACHE"] = cache
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            collection = load_collection(root, SIZE, part_shares(VAL_SHARE, TEST_SHARE), 0, skip_bad=False)
            seconds.append(time.perf_counter() - start)
        for digest in collection.table.digest:
            collection.cache.pixels([digest])
    return len(collection.table), *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(root: Path) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        count, first, again, peak = pool.submit(open_twice, root).result()
    print(
        f"{count} photos: {first:.1f} s ({1000 * first / count:.2f} ms each), reopened in {again:.2f} s, {peak:.2f} GB"
    )
    return first


def against_pillow(root: Path) -> None:
    def decode(path: str) -> Image.Image:
        return Image.open(root / path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR)

    paths, start = read_catalog(root).table.path, time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(decode, paths))
    full = time.perf_counter() - start
    print(f"Full Pillow decoding takes {full:.1f} s, which is {full / measure(root):.1f} times as long.")


def growth(counts: list[int]) -> None:
    """Plain class folders, the slowest layout: every photo is a group of its own."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        root, drawn = Path(folder), 0
        for count in sorted(counts):
            for number in range(drawn, count):
                label = CLASSES[number % len(CLASSES)]
                (root / label).mkdir(exist_ok=True)
                photograph(draw_plant(label, 96, rng), 64, rng).save(root / label / f"{number}.jpg", quality=92)
            drawn = count
            time.sleep(SETTLE_SECONDS)
            measure(root)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    jobs.add_parser("folder").add_argument("data", type=Path)
    jobs.add_parser("growth").add_argument("counts", type=int, nargs="+")
    args = parser.parse_args()
    against_pillow(args.data) if args.job == "folder" else growth(args.counts)
