"""NumPy work across CPU threads, without oversubscribing BLAS."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
import tensorly as tl
from threadpoolctl import ThreadpoolController

from tenskern._arrays import get_config
from tenskern._utils import Shared

Task = TypeVar("Task")
Result = TypeVar("Result")

# The size of the pool that this thread works in; 0 outside one.
_workers = ContextVar("tenskern_workers", default=0)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    """The cores, or as many of them as BLAS may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [lib.num_threads or 1 for lib in _blas().lib_controllers]
    if not limits:  # threadpoolctl cannot see some libraries, such as Apple's Accelerate
        asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        limits = [int(asked)] if asked.isdecimal() and int(asked) else []
    return min([cores or 1, *limits])


@contextmanager
def _limited_blas(threads: int) -> Iterator[None]:
    """The former limits are read first, so that an interrupt at any point restores them."""
    before = [(lib, lib.num_threads) for lib in _blas().lib_controllers]
    try:
        _allowance[:] = [_blas_threads()]
        _blas().limit(limits=threads)
        yield
    finally:
        for lib, count in before:
            lib.set_num_threads(count)
        _allowance.clear()


_blas_limit = Shared(_limited_blas)
_allowance: list[int] = []  # while a pool runs, the threads that BLAS had before


def thread_count() -> int:
    """How many tasks may run at once. Threads would lose PyTorch's no_grad and autocast state."""
    if tl.get_backend() != "numpy" or _workers.get():
        return 1
    with _blas_limit.lock:
        return get_config().threads or (_allowance[0] if _allowance else _blas_threads())


def serial_blas() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, while `run_tasks` keeps all of its own.

    NumPy and SciPy each bring a BLAS, and in a loop of small calls to both, their threads fight.
    """
    return _blas_limit.entered(1)


def sharers() -> int:
    """How many threads, this one included, share the working memory."""
    return _workers.get() or 1


@cache
def _keep_heap_warm() -> None:
    """Stop glibc from returning each chunk's temporaries to the system.

    Freeing one large block raises its thresholds for mapping and trimming, as any sizeable
    NumPy temporary would. Until then every chunk pays a page fault for every 4 kB it touches.
    """
    np.empty(30 * 2**20, dtype=np.uint8)


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """What `work` returns for each task. The earliest failure is raised, and the rest dropped."""
    if len(tasks) > 1:
        _keep_heap_warm()
    if len(tasks) < 2 or tl.get_backend() != "numpy" or _workers.get():
        return [work(task) for task in tasks]

    queue, lock, stop = enumerate(tasks), threading.Lock(), threading.Event()
    results: dict[int, Result] = {}
    failures: dict[int, Exception] = {}

    def drain() -> None:
        tl.set_backend("numpy", local_threadsafe=True)
        _workers.set(workers)
        while not stop.is_set():
            with lock:
                entry = next(queue, None)
            if entry is None:
                return
            try:
                results[entry[0]] = work(entry[1])
            except Exception as error:
                failures[entry[0]] = error
                stop.set()

    # Where memory allows fewer tasks at once than there are threads, BLAS gets the rest.
    workers = min(threads, len(tasks))
    with (
        _blas_limit.entered(max(1, thread_count() // workers)),
        ThreadPoolExecutor(workers, thread_name_prefix="tenskern") as pool,
    ):
        try:
            for future in [pool.submit(copy_context().run, drain) for _ in range(workers)]:
                future.result()
        finally:
            stop.set()  # on an interrupt, leave once the running tasks have ended
    if failures:
        raise failures[min(failures)]
    return [results[i] for i in range(len(tasks))]
