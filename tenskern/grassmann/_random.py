"""Random subspaces."""

from collections.abc import Sequence

import numpy as np

from tenskern._arrays import Array, Seed, ops
from tenskern._engine import Call, ensure_fits
from tenskern._utils import check_choice, check_int
from tenskern.backend import to_backend


def random_subspaces(
    shape: Sequence[int], *, seed: Seed = None, dtype: str = "float64", device: str | None = None
) -> Array:
    """Random orthonormal bases, uniform over subspaces and over their bases.

    Parameters
    ----------
    shape : tuple (..., d, p)
        The result's: the batch axes, if any, then the dimension of the space and the rank.
    seed : optional
        Anything that `numpy.random.default_rng` takes. It gives the same bases on every backend.
    dtype : str
        "float64" or "float32".
    device : str, optional
        "cpu", "cuda" or "cuda:1", for example; by default the backend's own default.

    See Also
    --------
    subspace : Bases that fit data.

    Examples
    --------
    >>> random_subspaces((10, 5, 2), seed=0).shape
    (10, 5, 2)
    """
    check_choice("dtype", dtype, ("float64", "float32"))
    if not isinstance(shape, Sequence) or len(shape) < 2:
        raise TypeError(f"shape must be a tuple (..., d, p), got {shape!r}")
    sizes = tuple(check_int("each entry of shape", size, least=0) for size in shape)
    if not 0 < sizes[-1] <= sizes[-2]:
        raise ValueError(f"shape is {sizes}, but bases are (..., d, p) with 1 <= p <= d")
    ensure_fits(Call(dtype, "float64", ops.find_device(device), tracked=False), [sizes])
    rng, bases = np.random.default_rng(seed), np.empty(sizes, dtype)
    flat = bases.reshape(-1, *sizes[-2:])
    step = max(1, 2**20 // (sizes[-2] * sizes[-1]))
    for start in range(0, len(flat), step):
        chunk = flat[start : start + step]
        basis, triangle = np.linalg.qr(rng.normal(size=chunk.shape))
        chunk[...] = basis * np.copysign(1, triangle.diagonal(0, 1, 2))[:, None, :]
    return to_backend(bases, device=device)
