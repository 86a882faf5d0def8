"""Kernels from outside the library, which other processes can import."""

import tensorly as tl

from tenskern import extend


@extend.kernel(item_axes=2, definiteness="definite")
def gaussian(x, y, width=3.0):
    gaps = (x[:, None] - y[None]) / width
    return tl.exp(-tl.sum(tl.sum(gaps * gaps, axis=3), axis=2))


@extend.kernel(item_axes=0)
def brownian(x, y):
    return extend.ops.minimum(x[:, None], y[None])
