"""A photo for each core, which is faster than all cores on each photo: nothing waits for the slowest."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from chili_meta.process import THREADS

AHEAD = 4 * THREADS


def ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order, from threads that keep only a few items ahead of the caller."""
    with ThreadPoolExecutor(THREADS, initializer=use_one_core, initargs=(openmp(),)) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def with_progress[Item](items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
    return tqdm(items, title, total, leave=False, delay=2, disable=None)


@cache
def openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def use_one_core(libraries: ThreadpoolController) -> None:
    """For this thread alone, unlike `torch.set_num_threads`."""
    torch.get_num_threads()  # torch sets up a thread at its first use, which would undo the limit.
    libraries.limit(limits=1)
