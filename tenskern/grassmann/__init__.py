"""Linear subspaces, held as orthonormal (..., d, p) bases."""

from tenskern.grassmann._subspace import ModeSubspaces, mode_subspaces, subspace

__all__ = ["ModeSubspaces", "mode_subspaces", "subspace"]
