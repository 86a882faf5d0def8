"""In a worker: the targets, with stand-ins for the GPUs in a rehearsal."""

import platform
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tenskern import set_config
from tenskern.backend import routes_taken

from ..benchmarks import Skip, common
from ..benchmarks.common import REHEARSING

MODULES = {"numpy": "numpy", "pytorch": "torch", "cupy": "cupy", "jax": "jax"}


@cache
def _emulate(target):
    if target in common.KERNELS:
        from tests.support import host_kernels

        if not host_kernels.AVAILABLE:
            raise Skip("to run on the host, the kernels need g++ on Linux")
        _emulate(target.removesuffix("-kernels"))
    elif target == "cupy-cuda":
        from tests.support import emulated_cupy

        emulated_cupy.install()
    elif target == "jax-cuda":
        raise Skip("JAX has no emulated GPU")
    elif target == "pytorch-cuda" and find_spec("torch"):
        from tests.support import emulated_torch

        emulated_torch.install()
        common.STAND_INS[target] = emulated_torch.NAME


def ready(target):
    """Make sure that the target's library is there, or its stand-in; otherwise skip."""
    if REHEARSING:
        _emulate(target)
    module = MODULES[target.partition("-")[0]]
    if module not in sys.modules and not find_spec(module):
        raise Skip(f"{module} is not installed")


def activate_portably(target):
    """Switch to the target without waiting for Numba to compile; return its device."""
    ready(target)
    _, device = common.activate(target.replace("cpu", "portable"))
    set_config(compiled=False)
    return device


def describe(target):
    """Its library and its hardware, in words."""
    device = activate_portably(target)
    module = sys.modules[MODULES[target.partition("-")[0]]]
    library = f"{module.__name__} {vars(module).get('__version__', 'stand-in')}"
    if device == "cpu":
        numba = "" if find_spec("numba") and not REHEARSING else ", without Numba"
        return {"library": library, "hardware": f"{common.cores()} cores of {_processor()}{numba}"}
    return {"library": library, "hardware": "an emulated GPU" if REHEARSING else _gpu(module)}


def _processor():
    lines = info.read_text().splitlines() if (info := Path("/proc/cpuinfo")).exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _gpu(module):
    if module.__name__ == "torch":
        return module.cuda.get_device_name()
    if module.__name__ == "cupy":
        return module.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return module.devices("gpu")[0].device_kind


def with_kernels_taken(call):
    """The call's result, and the names of the routes through CUDA kernels that it took."""
    results = []
    taken = routes_taken(lambda: results.append(call()))
    return results[0], sorted(x for each in taken.values() for x in each if x.startswith("cuda_"))


def release_memory():
    """Hand the libraries' cached blocks back, so that the next one finds the GPU empty."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if (cupy := sys.modules.get("cupy")) and cupy.is_available():
        cupy.get_default_memory_pool().free_all_blocks()


def relative_error(found, expected):
    """In the L2 norm. It is NaN if `found` is not finite."""
    if found.shape != expected.shape:
        raise AssertionError(f"the result has shape {found.shape}, not {expected.shape}")
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
