"""The backends and devices that this machine can test.

Where PyTorch or CuPy finds no GPU, a stand-in takes its place. PyTorch's is slow, so only the
tests that ask for a GPU by name use it. With TENSKERN_EMULATE=1, as in ``.ci/gpu --rehearse``,
the stand-ins count as this machine's GPUs, and every test that takes a device runs on them.
"""

import importlib
import os
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from tenskern.backend import to_backend, to_numpy
from tests.support import emulated_cupy


@dataclass(frozen=True)
class Backend:
    label: str
    name: str
    device: str

    @property
    def counts_as_gpu(self):
        """Whether its tests carry the marker `gpu`."""
        return self.device != "cpu" and (REHEARSING or "emulated" not in self.label)

    def array(self, x, dtype="float64"):
        """Host data as an array of this backend, on its device."""
        return to_backend(np.array(x, dtype=dtype), device=self.device)

    def arrays(self, items, dtype="float64"):
        return [self.array(x, dtype) for x in items]

    def leaf(self, x, dtype="float64"):
        """As `array`, for PyTorch, asking for a gradient."""
        return self.array(x, dtype).requires_grad_()

    def numpy(self, result, dtype="float64"):
        """A result on the host, once it is seen to have this backend, device and dtype."""
        like = self.array([0], dtype)
        assert type(result) is type(like)
        assert result.device == like.device
        assert result.dtype == like.dtype
        return to_numpy(result)


def _has_real_cupy():
    try:
        import cupy

        return cupy.is_available()
    except (ImportError, RuntimeError):
        return False


REHEARSING = os.environ.get("TENSKERN_EMULATE") == "1"

TORCH, TORCH_GPU = [], None
if find_spec("torch"):
    import torch

    if torch.cuda.is_available() and not REHEARSING:
        TORCH_GPU = Backend("pytorch-cuda", "pytorch", "cuda")
    else:
        from tests.support import emulated_torch

        emulated_torch.install()
        TORCH_GPU = Backend("pytorch-emulated", "pytorch", emulated_torch.NAME)
    TORCH = [Backend("pytorch", "pytorch", "cpu"), *[TORCH_GPU] * TORCH_GPU.counts_as_gpu]

EMULATED = REHEARSING or not _has_real_cupy()  # of CuPy
if EMULATED:
    emulated_cupy.install()
CUPY = Backend("cupy-emulated" if EMULATED else "cupy-cuda", "cupy", "cuda")
JAX = []
if find_spec("jax"):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other libraries need room
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling is most of the time
    JAX.append(Backend("jax", "jax", "cpu"))
    if not EMULATED and importlib.import_module("jax").default_backend() == "gpu":
        JAX.append(Backend("jax-cuda", "jax", "cuda"))
ALL = [Backend("numpy", "numpy", "cpu"), *TORCH, CUPY, *JAX]
