"""What the benchmarks share: targets, waiting for devices, and timing."""

import ctypes
import gc
import inspect
import os
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from importlib import import_module

import numpy as np
import tensorly as tl
from threadpoolctl import threadpool_limits

from tenskern import descriptors, epn, get_config, grassmann, set_config
from tenskern.backend import synchronize, to_backend, to_numpy

from . import Skip, memory

# A fraction shrinks the inputs, for a dry run whose figures mean nothing.
SCALE = float(os.environ.get("TENSKERN_BENCH_SCALE", 1))
# Whether asv forks each measurement from this process, which then loads what all of them need.
FORKING = "run_server" in sys.argv
# Whether .ci/gpu is rehearsing, on emulated GPUs and with no time for Numba to compile.
REHEARSING = os.environ.get("TENSKERN_EMULATE") == "1"
# JAX would otherwise take three quarters of a GPU's memory as it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _has_cuda_driver():
    """Loading the driver does not start it."""
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return False


CPUS = ["numpy-cpu", "pytorch-cpu", "jax-cpu"]
KERNELS = ["pytorch-cuda-kernels", "cupy-cuda-kernels"]  # those GPUs, with the CUDA kernels on
GPUS = ["pytorch-cuda", "cupy-cuda", *KERNELS, "jax-cuda"]
# JAX compiles anew in each process, which a dry run has no time for; .ci/gpu rehearses it.
TARGETS = [x for x in CPUS + GPUS * _has_cuda_driver() if SCALE >= 1 or "jax" not in x]
STAND_INS = {}  # the emulated device for a GPU target, in a rehearsal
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
    backend, device = target.replace("portable", "cpu").split("-")[:2]
    device = STAND_INS.get(f"{backend}-{device}", device)
    compiled = target not in PORTABLE and not REHEARSING
    if compiled and target in ("numpy-cpu", "pytorch-cpu"):
        load_kernels()
    set_config(compiled=compiled)
    if hasattr(get_config(), "cuda_kernels"):
        set_config(cuda_kernels=target in KERNELS)
    elif target in KERNELS:
        raise Skip("this commit has no CUDA kernels")
    try:
        tl.set_backend(backend)
        to_backend([0.0], device=device)
    except (ImportError, ValueError) as error:
        tl.set_backend("numpy")
        raise Skip(f"no {backend} on {device}: {error}") from error
    return backend, device


def needs_whitening(operator):
    """Skip the benchmark on a commit whose `operator` has no ``method="whiten"``."""
    if "ridge" not in inspect.signature(operator).parameters:
        raise Skip(f'{operator.__name__} has no method="whiten" at this commit')


def first_rows(result):
    """The start of a result, which is enough to compare, on the host in float64."""
    return to_numpy(result[:64]).astype("float64")


def span(bases):
    """Like `first_rows`, but the same for any bases of the same subspaces."""
    bases = first_rows(bases)
    return bases @ (bases.swapaxes(-1, -2) @ np.cos(np.arange(bases.shape[-2]))[:, None])


class Operator(ABC):
    """Times one call, and tracks its memory, on each backend and device that is present.

    The first two parameters are the target and the dtype; `prepare` gets any others.
    """

    params = [TARGETS, DTYPES]
    param_names = ["target", "dtype"]
    timeout = 600
    number, repeat, rounds, warmup_time = 1, (2, 5, 2.0), 1, 0
    reference = "numpy-portable"  # the target that the others are compared with, in float64
    warmed = None

    @abstractmethod
    def prepare(self, *parameters):
        """The call to measure; `self.array` moves its host data to the target."""

    def place(self, target, dtype, *parameters):
        """Make the call ready on the target, without running it."""
        self.backend, self.device = activate(target)
        self.dtype = dtype
        self.call = self.prepare(*parameters)

    def setup(self, *parameters):
        self.place(*parameters)
        if SCALE >= 1 and self.warmed != parameters:  # asv sets up again for each sample
            self.run()  # compiles kernels and creates the solvers' handles
            self.warmed = parameters

    def sample(self):
        """Run once, and give host values that should be the same on every target."""
        return first_rows(self.run())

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
        for array in memory.arrays_in(result) if self.backend == "jax" else ():
            array.block_until_ready()  # JAX dispatches ahead, on a CPU too
        return result

    def time_call(self, *parameters):
        self.run()

    def track_working_memory(self, *parameters):
        """The call's peak on its device, less its input and its output."""
        return memory.working_memory(self.run, self.backend, self.device)

    track_working_memory.unit = "MB"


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
