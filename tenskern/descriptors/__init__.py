"""Descriptors of skeleton sequences, whose dot products are kernels between the sequences."""

from tenskern.descriptors._pivots import pivot_map
from tenskern.descriptors._sck import sck
from tenskern.descriptors._sck_exact import sck_kernel

__all__ = ["pivot_map", "sck", "sck_kernel"]
