"""What the packages above this one use of it, beyond its public names."""

from tenskern.epn._formed import central_moments, pooled_moments
from tenskern.epn._moment_tepn import moment_axes, moment_core, tepn_of_moment
from tenskern.epn._normalization import Normalization
from tenskern.epn._pool import RIDGE, Pooling, pooled
from tenskern.epn._tepn import (
    from_core,
    normalize_batch,
    normalize_formed,
    normalize_simplices,
    normalize_tensors,
    tepn_cost,
    thin_ranks,
)
from tenskern.epn._whiten import whitened
