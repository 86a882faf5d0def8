"""What the packages above this one use of it, beyond its public names."""

from tenskern.algebra._contractions import (
    mode_grams,
    moment_gram,
    simplex_gram,
    simplex_moment,
    transform,
    transform_simplex,
)
from tenskern.algebra._cp import check_terms, cp_cost, cp_terms, signed_terms
from tenskern.algebra._factors import factors_in_lanes, fits_lanes, is_compact, unscaled_grams
from tenskern.algebra._hosvd import hosvd_cost, mode_factors
from tenskern.algebra._matrix import validate_symmetric
from tenskern.algebra._modes import unfolding
from tenskern.algebra._moments import (
    centred,
    unit_weights,
    validate_features,
    with_weights,
)
from tenskern.algebra._shares import ModeRanks, has_share
from tenskern.algebra._symmetric import asymmetry, check_symmetric, cut_and_compare
