"""What the packages above this one use of it, beyond its public names."""

from tenskern.algebra import _simplex
from tenskern.algebra._eigen import (
    ONE_SHIFT,
    TWO_SHIFTS,
    graded_eigenvectors,
    gram,
    inverse_gaps,
    recompose,
    track_eigenvectors,
)
from tenskern.algebra._hosvd import hosvd_cost
from tenskern.algebra._matrix import validate_symmetric
from tenskern.algebra._modes import unfolding
from tenskern.algebra._moments import (
    _monomials,
    moment_cost,
    simplex_moment,
    unit_weights,
    validate_features,
)
from tenskern.algebra._products import mode_grams, transform
from tenskern.algebra._shapes import broadcast_batches, check_ranks, split_cubic, split_filled
from tenskern.algebra._simplex import simplex_size
from tenskern.algebra._simplex_products import (
    moment_gram,
    simplex_axes,
    simplex_gram,
    transform_simplex,
)
from tenskern.algebra._singular import (
    fix_signs,
    principal_axes,
    singular_basis,
    singular_cost,
    track_axes,
    well_conditioned,
)
from tenskern.algebra._symmetric import asymmetry, check_symmetric

__all__ = [
    "ONE_SHIFT",
    "TWO_SHIFTS",
    "_monomials",
    "_simplex",
    "asymmetry",
    "broadcast_batches",
    "check_ranks",
    "check_symmetric",
    "fix_signs",
    "graded_eigenvectors",
    "gram",
    "hosvd_cost",
    "inverse_gaps",
    "mode_grams",
    "moment_cost",
    "moment_gram",
    "principal_axes",
    "recompose",
    "simplex_axes",
    "simplex_gram",
    "simplex_moment",
    "simplex_size",
    "singular_basis",
    "singular_cost",
    "split_cubic",
    "split_filled",
    "track_axes",
    "track_eigenvectors",
    "transform",
    "transform_simplex",
    "unfolding",
    "unit_weights",
    "validate_features",
    "validate_symmetric",
    "well_conditioned",
]
