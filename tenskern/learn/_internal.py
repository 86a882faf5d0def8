"""What the packages above this one use of it, beyond its public names."""

from tenskern.learn._action import encoded, encoded_classes
from tenskern.learn._action._explanation import Explanation
from tenskern.learn._action._spans import Span, checked_spans, count_hits, frame_labels
from tenskern.learn._base import (
    DECOMPOSITIONS,
    Place,
    _first_device_array,
    _moved,
    expanded,
    to_host,
)
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._named import median_sample, with_own_bandwidth
from tenskern.learn._saved import SavedModel
from tenskern.learn._tensor import PivotKernel, Rows, Sums, TensorEstimator, Tensors

__all__ = [
    "DECOMPOSITIONS",
    "Explanation",
    "KernelEstimator",
    "PivotKernel",
    "Place",
    "Rows",
    "SavedModel",
    "Span",
    "Sums",
    "TensorEstimator",
    "Tensors",
    "_first_device_array",
    "_moved",
    "checked_spans",
    "count_hits",
    "encoded",
    "encoded_classes",
    "expanded",
    "frame_labels",
    "median_sample",
    "to_host",
    "with_own_bandwidth",
]
