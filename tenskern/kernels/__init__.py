"""Kernels on subspaces and on tensors. Each is ``k(X, Y=None, *, ...)`` and gives a Gram matrix."""

from tenskern.kernels._dusk import dusk_kernel
from tenskern.kernels._grassmann import grassmann_kernel
from tenskern.kernels._nystrom import nystroem_features
from tenskern.kernels._pooling import pooling_kernel
from tenskern.kernels._properties import definiteness, median_bandwidth
from tenskern.kernels._repair import GramReport, check_gram, repair_gram
from tenskern.kernels._soft_kmeans import soft_kmeans
from tenskern.kernels._tensor import product_kernel, sum_kernel, sum_product_kernel

__all__ = [
    "GramReport",
    "check_gram",
    "definiteness",
    "dusk_kernel",
    "grassmann_kernel",
    "median_bandwidth",
    "nystroem_features",
    "pooling_kernel",
    "product_kernel",
    "repair_gram",
    "soft_kmeans",
    "sum_kernel",
    "sum_product_kernel",
]
