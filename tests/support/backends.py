"""The backends and devices that this machine can test."""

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


TORCH = []
if find_spec("torch"):
    import torch

    TORCH.append(Backend("pytorch", "pytorch", "cpu"))
    if torch.cuda.is_available():
        TORCH.append(Backend("pytorch-cuda", "pytorch", "cuda"))

EMULATED = not _has_real_cupy()
if EMULATED:
    emulated_cupy.install()
CUPY = Backend("cupy-emulated" if EMULATED else "cupy-cuda", "cupy", "cuda")
ALL = [Backend("numpy", "numpy", "cpu"), *TORCH, CUPY]
