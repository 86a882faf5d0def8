"""What the packages above this one use of it, beyond its public names."""

from tenskern.kernels._dusk import cp_factors, median_width
from tenskern.kernels._family import EMBEDDINGS
from tenskern.kernels._median import _SAMPLE
from tenskern.kernels._mode_bases import gathered
from tenskern.kernels._nystrom import CURE, describe, own_gram, subset
from tenskern.kernels._repair import centered, inverse_root, repair_slopes, slack, validate_gram
from tenskern.kernels._soft_kmeans import check_count, is_count

__all__ = [
    "CURE",
    "EMBEDDINGS",
    "_SAMPLE",
    "centered",
    "check_count",
    "cp_factors",
    "describe",
    "gathered",
    "inverse_root",
    "is_count",
    "median_width",
    "own_gram",
    "repair_slopes",
    "slack",
    "subset",
    "validate_gram",
]
