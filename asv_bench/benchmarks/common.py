"""What the benchmarks share: targets, waiting for devices, and measuring memory."""

import ctypes
import gc
import os
import sys
import time
import tracemalloc
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from importlib import import_module

import numpy as np
import tensorly as tl
from threadpoolctl import threadpool_limits

from tenskern import descriptors, epn, grassmann, set_config
from tenskern.backend import synchronize, to_backend

# A fraction shrinks the inputs, for a dry run whose figures mean nothing.
SCALE = float(os.environ.get("TENSKERN_BENCH_SCALE", 1))
# Whether asv forks each measurement from this process, which then loads what all of them need.
FORKING = "run_server" in sys.argv


def _has_cuda_driver():
    """Loading the driver does not start it."""
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return False


GPUS = ["pytorch-cuda", "cupy-cuda"]
TARGETS = ["numpy-cpu", "pytorch-cpu", *(GPUS if _has_cuda_driver() else [])]
PORTABLE = ["numpy-portable", "pytorch-portable"]  # the CPU, with the compiled kernels off
DTYPES = ["float64", "float32"]


def scaled(count, least=2):
    """`count`, shrunk for a dry run."""
    return max(least, round(count * SCALE))


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@cache
def load_kernels():
    """Compile the Numba kernels or read them from their cache, which no timing should include."""
    tl.set_backend("numpy")
    set_config(compiled=True)
    x = np.random.default_rng(0).uniform(-1, 1, (2, 8, 3, 3))
    for describe in (descriptors.sck, descriptors.sck_plus, descriptors.dck):
        describe(x)
    epn.tepn(x, 0.5)
    grassmann.pairwise_distances(grassmann.random_subspaces((2, 4, 2)))


if FORKING:
    os.register_at_fork(before=gc.freeze)  # or each child's collector copies every page
    load_kernels()
    with suppress(ImportError):
        import_module("torch.profiler")
        import_module("torch._inductor")  # which the profiler imports on first use


def activate(target):
    """Switch to the target's backend and return it with the device; asv skips an absent one."""
    backend, device = target.replace("portable", "cpu").split("-")
    if device == "cpu" and target not in PORTABLE:
        load_kernels()
    set_config(compiled=target not in PORTABLE)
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

    def move(self, data):
        """As `array`, for an array or a list of them."""
        return list(map(self.array, data)) if isinstance(data, list) else self.array(data)

    def run(self):
        result = self.call()
        synchronize(self.device)
        return result

    def time_call(self, *parameters):
        self.run()

    def track_working_memory(self, *parameters):
        """The call's peak on its device, less its input and its output."""
        return working_memory(self.run, f"{self.backend}-{self.device}")

    track_working_memory.unit = "MB"


def working_memory(run, target="numpy-cpu"):
    """In MB: the peak of ``run()`` on the target's device, less its result."""
    peak, result = _PEAKS[target](run)
    return max(peak - _nbytes(result), 0) / 1e6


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


def seconds(call, repeats=1, patience=np.inf):
    """The shortest of a few wall-clock times; fewer if they add up to `patience` seconds."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def best_seconds(baseline, repeats=1, patience=np.inf):
    """A plain implementation's time at its better BLAS thread setting."""
    times = []
    for threads in {1, cores()}:
        with threadpool_limits(threads):
            times.append(seconds(baseline, repeats, patience))
    return min(times)


class Comparison(ABC):
    """A plain NumPy implementation beside the library's, in float64 and in one process."""

    timeout = 600
    number, repeat, rounds, warmup_time = 1, 1, 1, 0

    @abstractmethod
    def prepare(self, *parameters):
        """Two calls that give the same result, the plain one first."""

    def setup(self, *parameters):
        activate("numpy-cpu")
        self.baseline, self.call = self.prepare(*parameters)

    def track_baseline_seconds(self, *parameters):
        return best_seconds(self.baseline)

    track_baseline_seconds.unit = "seconds"

    def track_speedup(self, *parameters):
        return best_seconds(self.baseline) / seconds(self.call, 3)

    track_speedup.unit = "times"
