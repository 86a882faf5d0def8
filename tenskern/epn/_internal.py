"""What the packages above this one use of it, beyond its public names."""

from tenskern.epn._core import tepn_cost, thin_ranks
from tenskern.epn._cuda import can_fuse, pooling_kernel
from tenskern.epn._formed import central_moments, pooled_moments
from tenskern.epn._normalization import Normalization
from tenskern.epn._pool import RIDGE, Pooling, lanes_cost, pooled
from tenskern.epn._tepn import normalize_formed
from tenskern.epn._whiten import whitened
