"""What the benchmarks share: targets, waiting for devices, and measuring memory."""

import os
import time
import tracemalloc
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib import import_module

import numpy as np
import tensorly as tl
from threadpoolctl import threadpool_limits

from tenskern.backend import synchronize, to_backend

# asv forks a process for each measurement. Importing here spares each of them several seconds.
for _library in ("torch", "cupy"):
    with suppress(ImportError):
        import_module(_library)

TARGETS = ["numpy-cpu", "pytorch-cpu", "pytorch-cuda", "cupy-cuda"]
DTYPES = ["float64", "float32"]


def activate(target):
    """Switch to the target's backend and return it with the device; asv skips an absent one."""
    backend, device = target.split("-")
    try:
        tl.set_backend(backend)
        to_backend([0.0], device=device)
    except (ImportError, ValueError) as error:
        raise NotImplementedError(f"{target} is absent") from error
    return backend, device


class Operator(ABC):
    """Times one call, and tracks its memory, on each backend and device that is present.

    The first two parameters are the target and the dtype; `prepare` gets any others.
    """

    params = [TARGETS, DTYPES]
    param_names = ["target", "dtype"]
    timeout = 600
    number, repeat, rounds, warmup_time = 1, (2, 5, 2.0), 1, 0

    @abstractmethod
    def prepare(self, *parameters):
        """The call to measure; `self.array` moves its host data to the target."""

    def setup(self, target, dtype, *parameters):
        self.backend, self.device = activate(target)
        self.dtype = dtype
        self.call = self.prepare(*parameters)
        if self.device == "cuda":  # compiles kernels and creates the solvers' handles
            self.run()

    def teardown(self, *parameters):
        tl.set_backend("numpy")

    def array(self, x):
        return to_backend(np.asarray(x, dtype=self.dtype), device=self.device)

    def run(self):
        result = self.call()
        synchronize(self.device)
        return result

    def time_call(self, *parameters):
        self.run()

    def track_working_memory(self, *parameters):
        """The call's peak on its device, less its input and its output."""
        peak, result = _PEAKS[f"{self.backend}-{self.device}"](self.run)
        return max(peak - _nbytes(result), 0) / 1e6

    track_working_memory.unit = "MB"


def _nbytes(result):
    parts = getattr(result, "bases", result)
    return sum(map(_nbytes, parts)) if isinstance(parts, list | tuple) else result.nbytes


def _numpy_peak(run):
    tracemalloc.start()
    try:
        result = run()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def _torch_cpu_peak(run):
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        result = run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    return int(np.cumsum([0, *changes]).max()), result


def _torch_cuda_peak(run):
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = run()
    return torch.cuda.max_memory_allocated() - before, result


def _cupy_peak(run):
    import cupy

    pool = cupy.get_default_memory_pool()
    used = [pool.used_bytes()]

    class Watch(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, **details):
            used.append(pool.used_bytes())

    with Watch():
        result = run()
    return max(used) - used[0], result


_PEAKS = {
    "numpy-cpu": _numpy_peak,
    "pytorch-cpu": _torch_cpu_peak,
    "pytorch-cuda": _torch_cuda_peak,
    "cupy-cuda": _cupy_peak,
}


def seconds(call, repeats=1):
    """The shortest of a few wall-clock times."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def best_seconds(baseline, repeats=1):
    """A plain implementation's time at its better BLAS thread setting."""
    times = []
    for threads in {1, os.cpu_count() or 1}:
        with threadpool_limits(threads):
            times.append(seconds(baseline, repeats))
    return min(times)


class Comparison(ABC):
    """A plain NumPy implementation beside the library's, in float64 and in one process."""

    timeout = 600
    number, repeat, rounds, warmup_time = 1, 1, 1, 0

    @abstractmethod
    def prepare(self, *parameters):
        """Two calls that give the same result, the plain one first."""

    def setup(self, *parameters):
        tl.set_backend("numpy")
        self.baseline, self.call = self.prepare(*parameters)

    def track_baseline_seconds(self, *parameters):
        return best_seconds(self.baseline)

    track_baseline_seconds.unit = "seconds"

    def track_speedup(self, *parameters):
        return best_seconds(self.baseline) / seconds(self.call, 3)

    track_speedup.unit = "times"
