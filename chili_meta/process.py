"""What each process of a command sets up: its allocator, and which of the libraries' messages it shows."""

import ctypes
import gc
import importlib
import logging
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

THREADS = min(8, os.cpu_count() or 1)  # For reading photos.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
# The scraps that glibc caches keep freed tensors from merging, so the heap would go on growing. Huge pages fault less.
TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.hugetlb=1"
# Advice that does not apply: batches come from a cache, the accelerator is chosen on purpose, and the command's
# arguments are passed on behind the shipped YAML.
NOISE = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    "GPU available but not used",
    "LightningCLI's args parameter",
    r"`isinstance\(treespec, LeafSpec\)`",
    r"Found \d+ module\(s\) in eval mode",
    "The .grad attribute of a Tensor that is not a leaf",  # learn2learn reads that of an unused weight.
    "The `srun` command is available",
)


def prepare_process() -> None:
    keep_freed_memory()
    quieten()


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so every photo and step would fault its memory in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def restart_with_tuned_allocator() -> None:
    """glibc reads its tunables only as a process starts. Under a debugger or in a notebook, nothing happens."""
    command = sys.orig_argv[1:]
    started_plainly = command in (sys.argv, ["-m", "chili_meta", *sys.argv[1:]])
    if started_plainly and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *command], os.environ | {"GLIBC_TUNABLES": TUNABLES})


def return_freed_memory() -> None:
    """Between phases whose tensors have other sizes, and would not fit the gaps that the last one left."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def import_frozen(name: str) -> Iterator[ModuleType]:
    """Import a module, and hide all objects so far from the garbage collector until the block ends.

    Scanning the libraries' objects would add about a second to a command. They must be unfrozen before the interpreter
    shuts down, or nanobind reports the extension types of triton as leaked.
    """
    gc.disable()
    try:
        module = importlib.import_module(name)
        gc.freeze()
        gc.enable()
        yield module
    finally:
        gc.unfreeze()
        gc.enable()


def use_thread_lock_for_progress_bars() -> None:
    """Replace tqdm's default lock, a semaphore that is reported as leaked after `os._exit` or a signal."""
    from tqdm import tqdm  # Imported here, so that --help stays fast.

    tqdm.set_lock(threading.RLock())


def quieten() -> None:
    for name in ("lightning", "lightning.fabric", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # The report of --trainer.profiler.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for message in NOISE:
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", module="PIL")  # Photos that cannot be used are reported by name.
