"""What the packages above this one use of it, beyond its public names."""

from tenskern.grassmann._angles import cusp, unit_columns
from tenskern.grassmann._bases import NOT_ORTHONORMAL, check_bases
from tenskern.grassmann._basis_pair import BasisPair, validate_pair
from tenskern.grassmann._blocks import overlaps
from tenskern.grassmann._measures import Determinants
from tenskern.grassmann._pairs import log_volumes, squared_chords
from tenskern.grassmann._subspace import collection_subspaces
