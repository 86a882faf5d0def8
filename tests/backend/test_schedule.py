import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from tenskern import config_context, contract, get_config
from tenskern._engine import _threads, map_batch
from tenskern._engine._call import validate
from tenskern.algebra import matrix_power, moment, packed_moment
from tenskern.backend import TooLargeError
from tenskern.descriptors import sck
from tenskern.epn import pool, tepn
from tenskern.kernels import sum_product_kernel

WEIGHTS = np.ones((40, 500))


def blas_threads():
    return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}


def run_in_chunks(x, visit):
    """Pass each item of `x` through the scheduler as a chunk of its own."""
    call, (x,) = validate(x=x)

    def compute(chunk):
        visit(chunk)
        return chunk

    return map_batch(call, compute, [x], (len(x),), [()], cost=2**22)[0]


def test_numpy_chunks_run_side_by_side_with_one_blas_thread_each():
    barrier, seen = threading.Barrier(2, timeout=30), []

    def visit(chunk):
        barrier.wait()
        seen.append((blas_threads() - {1}, tl.get_backend(), get_config().threads))

    with threadpool_limits(2), config_context(threads=2):
        before = blas_threads()
        assert_array_equal(run_in_chunks(np.arange(4.0), visit), np.arange(4))
        assert blas_threads() == before
    assert seen == [(set(), "numpy", 2)] * 4


def test_blas_keeps_the_threads_that_memory_denies_to_chunks():
    seen = []
    with threadpool_limits(2), config_context(threads=2, working_memory=1):
        run_in_chunks(np.arange(3.0), lambda chunk: seen.append(blas_threads()))
        assert seen == [blas_threads()] * 3


def test_batch_axes_that_do_not_merge_are_read_in_order(be, rng):
    features = rng.normal(size=(3, 4, 5, 2))
    with config_context(working_memory=3000):
        result = be.numpy(moment(be.array(features).swapaxes(0, 1), order=1))
    assert_allclose(result, features.mean(axis=2).swapaxes(0, 1))


def test_a_blas_limit_of_one_means_one_thread():
    threads = set()
    with threadpool_limits(1):
        run_in_chunks(np.arange(6.0), lambda chunk: threads.add(threading.get_ident()))
    assert len(threads) == 1


def test_torch_stays_on_the_calling_thread(pt):
    threads = set()
    with config_context(threads=2, working_memory=1):
        run_in_chunks(pt.array(range(4)), lambda chunk: threads.add(threading.get_ident()))
    assert threads == {threading.get_ident()}


def test_a_failure_surfaces_and_overlapping_calls_restore_blas():
    def visit(chunk):
        if chunk[0] == 3:
            raise KeyError("chunk 3")

    def attempt(_):
        with config_context(threads=2), pytest.raises(KeyError, match="chunk 3"):
            run_in_chunks(np.arange(8.0), visit)

    with threadpool_limits(2):
        before = blas_threads()
        with ThreadPoolExecutor(3) as callers:
            list(callers.map(attempt, range(12)))
        assert blas_threads() == before


def test_more_eigenproblems_than_cusolver_takes_at_once(be, rng):
    roots = rng.normal(size=(70_000, 2, 2))
    roots = roots @ roots.swapaxes(1, 2) + np.eye(2)
    assert_allclose(be.numpy(matrix_power(be.array(roots @ roots), 0.5)), roots, atol=1e-11)


def test_refuses_what_cannot_fit_before_it_starts(be):
    with pytest.raises(TooLargeError, match=r"shape \(50000, 50000, 50000\) takes 1,000,000.0 GB"):
        moment(be.array(np.ones((2, 50_000))))


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((600, 40, 21), packed_moment),
        ((300, 40, 21), lambda x: pool(x, 0.5)),
        ((20, 1, 500, 8), lambda x: moment(x, order=2, weights=WEIGHTS)),
        ((1, 60, 300, 16), lambda x: contract("abni,abnj,abnk->abijk", x, x, x)),
        ((2, 60, 300, 16), lambda x: contract("abni,abnj,abnk->abijk", x, x, x)),
        ((300, 14, 14, 14), lambda x: tepn(x, 0.5)),
        ((30, 40, 10, 3), sck),
        ((1, 3000, 12, 3), sck),
        ((4, 100, 40, 3), sck),
        ((900, 8, 10, 12), lambda x: sum_product_kernel(x, rank=2)),
        ((900, 8, 10, 12), lambda x: sum_product_kernel(list(x), rank=2)),
    ],
)
def test_chunks_keep_to_the_working_memory(rng, shape, call):
    x, limit = rng.uniform(-1, 1, shape), 6 * 2**20
    with config_context(working_memory=limit, threads=2):
        call(x)  # builds the index tables
        tracemalloc.start()
        result = call(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - result.nbytes < limit


def test_omp_num_threads_holds_where_no_blas_can_be_seen(monkeypatch):
    monkeypatch.setattr(_threads, "_blas", lambda: SimpleNamespace(lib_controllers=[]))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for asked, expected in {"1": 1, "3": 3, "2,4": 2, "64": 8, "": 8, "0": 8, "many": 8}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert _threads.thread_count() == expected
