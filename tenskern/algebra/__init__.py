"""Batched tensor algebra: modes, symmetric storage, moments, matrix functions, decompositions."""

from tenskern.algebra._cp import cp
from tenskern.algebra._hosvd import hosvd
from tenskern.algebra._matrix import inverse_sqrt, matrix_log, matrix_power
from tenskern.algebra._modes import concatenate, fold, unfold
from tenskern.algebra._moments import moment, packed_moment
from tenskern.algebra._packed import packed_contract, packed_transform
from tenskern.algebra._products import mode_product, multi_mode_product
from tenskern.algebra._symmetric import pack, packed_size, symmetrize, unpack
from tenskern.algebra._tucker import tucker

__all__ = [
    "concatenate",
    "cp",
    "fold",
    "hosvd",
    "inverse_sqrt",
    "matrix_log",
    "matrix_power",
    "mode_product",
    "moment",
    "multi_mode_product",
    "pack",
    "packed_contract",
    "packed_moment",
    "packed_size",
    "packed_transform",
    "symmetrize",
    "tucker",
    "unfold",
    "unpack",
]
