"""What the packages above this one use of it, beyond its public names."""

from tenskern.epn._formed import normalize_dense, normalize_simplices
from tenskern.epn._normalization import Normalization
from tenskern.epn._pool import Pooling
from tenskern.epn._tepn import _thin_ranks, tepn_cost

__all__ = [
    "Normalization",
    "Pooling",
    "_thin_ranks",
    "normalize_dense",
    "normalize_simplices",
    "tepn_cost",
]
