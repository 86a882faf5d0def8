"""`TensorClassifier` and `TensorRegressor`: a learnt sum-product kernel over views of tensors."""

from tenskern.learn._tensor._base import TensorEstimator
from tenskern.learn._tensor._estimators import TensorClassifier, TensorRegressor
from tenskern.learn._tensor._input import Tensors
from tenskern.learn._tensor._model import PivotKernel
from tenskern.learn._tensor._solving import Rows, Sums

__all__ = [
    "PivotKernel",
    "Rows",
    "Sums",
    "TensorClassifier",
    "TensorEstimator",
    "TensorRegressor",
    "Tensors",
]
