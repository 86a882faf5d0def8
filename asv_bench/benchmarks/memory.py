"""The peak memory of a call, as each array library counts it."""

import ctypes
import gc
import math
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil


def peak(run, backend="numpy", device="cpu"):
    """The most bytes that ``run()`` holds on the device beyond what was there, and its result."""
    if backend == "pytorch":
        return _torch_cpu(run) if device == "cpu" else _torch_gpu(run, device)
    if backend == "jax":
        return (math.nan, run()) if device == "cpu" else _jax_gpu(run)
    return _cupy(run) if backend == "cupy" else _numpy(run)


def working_memory(run, backend="numpy", device="cpu"):
    """In MB: the `peak` of ``run()``, less its result."""
    most, result = peak(run, backend, device)
    return float(np.maximum(most - sum(x.nbytes for x in arrays_in(result)), 0) / 1e6)


def arrays_in(result):
    """The arrays of an operator's result, which may be nested or hold mode subspaces."""
    parts = getattr(result, "bases", result)
    return [x for y in parts for x in arrays_in(y)] if isinstance(parts, list | tuple) else [parts]


def _numpy(run):
    tracemalloc.start()
    try:
        result = run()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def _torch_cpu(run):
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        result = run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    return int(np.cumsum([0, *changes]).max()), result


def _torch_gpu(run, device):
    import torch

    module = torch.get_device_module(device)
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    result = run()
    return module.max_memory_allocated() - before, result


def _cupy(run):
    import cupy

    pool = cupy.get_default_memory_pool()
    used = [pool.used_bytes()]

    class Watch(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, **details):
            used.append(pool.used_bytes())

    with Watch():
        result = run()
    return max(used) - used[0], result


def _jax_gpu(run):
    """JAX cannot reset its own peak."""
    import jax

    statistics = jax.devices("gpu")[0].memory_stats
    return _sampled(run, lambda: statistics()["bytes_in_use"], 1e-4)


def resident(run):
    """As `peak`, for the whole process: all libraries and threads, and the allocator's waste."""
    gc.collect()
    with suppress(AttributeError, TypeError):  # only glibc hands back what earlier calls freed
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    return _sampled(run, lambda: process.memory_info().rss, 1e-3)


def _sampled(run, in_use, interval):
    """A thread samples the bytes in use, so this peak is a lower bound."""
    used, running = [in_use()], True

    def watch():
        while running:
            used.append(in_use())
            time.sleep(interval)

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            result = run()
        finally:
            running = False
        watching.result()
    return max(*used, in_use()) - used[0], result
