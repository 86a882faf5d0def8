"""What the packages above this one use of it, beyond its public names."""

from tenskern.grassmann._angles import (
    arcs,
    cusp,
    log_volume,
    paired_cost,
    project,
    sines_and_cosines,
    squared_chord,
)
from tenskern.grassmann._bases import (
    NOT_ORTHONORMAL,
    check_bases,
    check_errors,
    orthogonality_errors,
)
from tenskern.grassmann._embeddings import packed_projectors
from tenskern.grassmann._pairs import (
    BasisPair,
    OfAngles,
    angle_measures,
    half_norms,
    log_determinants,
    log_volumes,
    overlaps,
    squared_chords,
    unit_columns,
    validate_pair,
    weighted_chord,
)
from tenskern.grassmann._subspace import collection_subspaces, leading, leading_subspaces
