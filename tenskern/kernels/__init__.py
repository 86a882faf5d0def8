"""Kernels on subspaces and on tensors. Each is ``k(X, Y=None, *, ...)`` and gives a Gram matrix."""

from tenskern.kernels._grassmann import grassmann_kernel
from tenskern.kernels._tensor import product_kernel, sum_kernel, sum_product_kernel

__all__ = ["grassmann_kernel", "product_kernel", "sum_kernel", "sum_product_kernel"]
