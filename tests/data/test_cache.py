import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import collect, fill, save, texture, with_a_hole
from PIL import Image

from chili_meta.data import cache
from chili_meta.data.cache import PixelCache

PATHS = [f"{label}/{number}.bmp" for label in "ab" for number in range(4)]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CHILI_META_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SETTLE_SECONDS", -1)
    return fill(tmp_path / "photos", PATHS)


def pixels(root, size=32):
    collection = collect(root, size=size)
    return collection.cache.pixels(collection.table.digest)


def test_a_photo_is_resized_once_for_each_size_and_the_folder_is_untouched(root, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    first = pixels(root)
    assert np.array_equal(first[0], texture(0).resize((32, 32), Image.Resampling.BILINEAR))
    assert pixels(root, 48).shape == (8, 48, 48, 3)
    monkeypatch.delattr(cache, "load_photo")
    monkeypatch.delattr(cache, "read_photo")
    assert np.array_equal(pixels(root), first)
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_a_change_that_keeps_size_and_time_is_seen(root):
    before, stat = pixels(root), (root / PATHS[0]).stat()
    while (root / PATHS[0]).stat().st_ctime_ns == stat.st_ctime_ns:
        os.utime(save(texture(99), root / PATHS[0]), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert (pixels(root) != before).any(axis=(1, 2, 3)).tolist() == [True] + 7 * [False]


def test_changing_adding_or_relabelling_changes_the_digest_and_moving_does_not(root):
    digests = [collect(root).digest]
    root = root.rename(root.with_name("moved"))
    assert collect(root).digest == digests[0]
    for change in [
        lambda: save(texture(99), root / PATHS[0]),
        lambda: save(texture(98), root / "a/new.bmp"),
        lambda: (root / "a/new.bmp").rename(root / "b/new.bmp"),
    ]:
        change()
        digests.append(collect(root).digest)
    assert len(set(digests)) == 4


@pytest.mark.parametrize("damage", [lambda content: content[:-100], lambda content: b"", with_a_hole])
@pytest.mark.parametrize("files", ["32px/*", "digests/*", "likeness/*"])
def test_a_damaged_file_is_made_again(root, files, damage):
    def everything():
        collection = collect(root)
        return collection.digest, pixels(root).tobytes(), collection.cache.thumbnail(collection.digests[0]).tobytes()

    before = everything()
    entries = list(PixelCache(32).folder.glob(files))
    assert entries
    for entry in entries:
        entry.write_bytes(damage(entry.read_bytes()))
    assert everything() == before


def test_a_cache_that_is_deleted_during_a_run_is_filled_again(root):
    before, collection = pixels(root), collect(root)
    shutil.rmtree(collection.cache.folder)
    assert np.array_equal(collection.cache.pixels(collection.digests), before)


def test_several_readers_can_fill_one_cache(root):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(pixels, 4 * [root])
    assert all(np.array_equal(first, other) for other in others)
