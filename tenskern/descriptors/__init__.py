"""Descriptors of skeleton sequences, whose dot products are kernels between the sequences."""

from tenskern.descriptors._dck import dck
from tenskern.descriptors._dck_exact import dck_kernel
from tenskern.descriptors._dck_plus import dck_plus
from tenskern.descriptors._pivots import pivot_map
from tenskern.descriptors._sck import sck
from tenskern.descriptors._sck_exact import sck_kernel
from tenskern.descriptors._sck_plus import sck_plus

__all__ = ["dck", "dck_kernel", "dck_plus", "pivot_map", "sck", "sck_kernel", "sck_plus"]
