"""Eigenvalue power normalisation (EPN) of matrices and tensors, and pooling with it."""

from tenskern.epn._functions import asinhe, maxexp, sigme, signed_power
from tenskern.epn._matrix_maxexp import matrix_maxexp
from tenskern.epn._metric import power_euclidean_distance, power_euclidean_product
from tenskern.epn._pool import pool
from tenskern.epn._sepn import sepn
from tenskern.epn._tepn import tepn

__all__ = [
    "asinhe",
    "matrix_maxexp",
    "maxexp",
    "pool",
    "power_euclidean_distance",
    "power_euclidean_product",
    "sepn",
    "sigme",
    "signed_power",
    "tepn",
]
