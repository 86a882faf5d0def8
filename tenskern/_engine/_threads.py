"""NumPy work across CPU threads, without oversubscribing BLAS."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
import tensorly as tl
from threadpoolctl import ThreadpoolController

from tenskern._arrays import get_config

Task = TypeVar("Task")

# The size of the pool that this thread works in; 0 outside one.
_workers = ContextVar("tenskern_workers", default=0)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS's thread limit is process-wide: the first pool sets it and the last one restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pools = 0
        self.allowed = 1
        self.limiter: Any = None

    def allowance(self) -> int:
        """The threads that BLAS may use when no pool is running."""
        with self.lock:
            return self.allowed if self.pools else self._current()

    @staticmethod
    def _current() -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min([cores or 1, *(lib.num_threads or 1 for lib in _blas().lib_controllers)])

    @contextmanager
    def held(self, threads: int) -> Iterator[None]:
        with self.lock:
            if not self.pools:
                self.allowed = self._current()
                self.limiter = _blas().limit(limits=threads)
            self.pools += 1
        try:
            yield
        finally:
            with self.lock:
                self.pools -= 1
                if not self.pools:
                    self.limiter.restore_original_limits()


_blas_limit = _BlasLimit()


def thread_count() -> int:
    """How many tasks may run at once. Threads would lose PyTorch's no_grad and autocast state."""
    if tl.get_backend() != "numpy" or _workers.get():
        return 1
    return get_config().threads or _blas_limit.allowance()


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


def run_tasks(work: Callable[[Task], None], tasks: Sequence[Task], threads: int) -> None:
    """Call `work` on every task. The earliest task's failure is raised, and the rest dropped."""
    if len(tasks) > 1:
        _keep_heap_warm()
    if len(tasks) < 2 or tl.get_backend() != "numpy" or _workers.get():
        for task in tasks:
            work(task)
        return

    queue, lock, stop = enumerate(tasks), threading.Lock(), threading.Event()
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
                work(entry[1])
            except Exception as error:
                failures[entry[0]] = error
                stop.set()

    # Where memory allows fewer tasks at once than there are threads, BLAS gets the rest.
    workers = min(threads, len(tasks))
    with (
        _blas_limit.held(max(1, thread_count() // workers)),
        ThreadPoolExecutor(workers, thread_name_prefix="tenskern") as pool,
    ):
        try:
            for future in [pool.submit(copy_context().run, drain) for _ in range(workers)]:
                future.result()
        finally:
            stop.set()  # on an interrupt, leave once the running tasks have ended
    if failures:
        raise failures[min(failures)]
