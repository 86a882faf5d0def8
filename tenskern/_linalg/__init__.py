"""Eigenvectors, singular vectors, QR and matrix functions, with their derivatives."""

from tenskern._linalg._solvers import SOLVER_BATCH, eigh, inv_definite

__all__ = ["SOLVER_BATCH", "eigh", "inv_definite"]
