"""What the packages above this one use of it, beyond its public names."""

from tenskern.grassmann._angles import cusp
from tenskern.grassmann._bases import check_bases
from tenskern.grassmann._measures import (
    Chords,
    Determinants,
    Tiles,
    assemble,
    unit_columns,
    volumes,
)
from tenskern.grassmann._overlap import Overlap
from tenskern.grassmann._small import root
from tenskern.grassmann._stacks import Sides, validate_sides
from tenskern.grassmann._subspace import collection_subspaces

__all__ = [
    "Chords",
    "Determinants",
    "Overlap",
    "Sides",
    "Tiles",
    "assemble",
    "check_bases",
    "collection_subspaces",
    "cusp",
    "root",
    "unit_columns",
    "validate_sides",
    "volumes",
]
