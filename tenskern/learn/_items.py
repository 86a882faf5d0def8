"""scikit-learn's validation of `X`, `y` and weights, widened to bases, tensors and ragged lists."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from tenskern._arrays import Array, ArrayLike, ItemsLike, LabelsLike, using_backend
from tenskern._engine import (
    Collection,
    check_finite,
    ensure_host_room,
    validate_types,
    working_numbers,
)
from tenskern._utils import check_number
from tenskern.datasets import ImageSets
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels._internal import gathered
from tenskern.learn._base import FLOATS, BackendEstimator, expanded, to_host


class ItemsEstimator(BackendEstimator):
    """An estimator whose samples may be matrices, tensors or subspaces."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self._takes_rows()
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _takes_rows(self) -> bool:
        """Whether a two-dimensional `X` is meaningful."""
        return False

    def _stacked(self, name: str, X: ItemsLike) -> Any:
        """`X` on the host and `stacked`, with full tensors for decompositions."""
        return stacked(name, expanded(to_host(X)))

    def _takes_numbers(self) -> bool:
        """Whether a one-dimensional `X` is meaningful."""
        return False

    def _validate(self, X: ItemsLike, *, reset: bool) -> Any:
        """`X` on the host: one array, `ModeSubspaces`, or a list of items that do not stack."""
        if isinstance(X, np.ma.MaskedArray):
            raise TypeError("X is a masked array, whose mask would be lost; call .filled()")
        if isinstance(X, ImageSets):
            raise TypeError("X is a whole ImageSets; pass its .sets as X, and its .labels as y")
        table = isinstance(X, np.ndarray) and X.ndim == 2  # even of objects, unlike a ragged list
        items = X if table else self._stacked("X", X)
        axes = None if isinstance(items, list | ModeSubspaces) else len(_shape(items))
        if reset:
            self._input_ndim = axes
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        elif (
            axes
            and (fitted := getattr(self, "_input_ndim", None))
            and fitted > 2
            and axes != fitted
        ):
            raise ValueError(
                f"X has shape {_shape(items)}, but {type(self).__name__} was fitted on "
                f"{fitted} axes, the first counting the items; pass a single item as X[None]"
            )
        if axes is None:
            return items
        if axes <= 2:
            return validate_data(
                self, items, reset=reset, dtype=FLOATS, ensure_2d=not self._takes_numbers()
            )
        items = check_array(
            items, dtype=(*FLOATS, np.float16), allow_nd=True, ensure_all_finite=False
        )
        with using_backend("numpy"):
            check_finite("X", items)
        if reset:
            self.n_features_in_ = items.shape[1]
        return items

    def _encode(self, y: LabelsLike, count: int) -> Array:
        """Set `classes_`, and return each item's place in it."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        y = column_or_1d(to_host(y), warn=True)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        with gallery_allowed():
            check_classification_targets(y)
        if len(y) != count:
            raise ValueError(f"X holds {count} items but y {len(y)} labels; give one for each")
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes

    def _encode_weighted(
        self,
        y: LabelsLike,
        sample_weight: ArrayLike,
        count: int,
        class_weight: dict[Any, Any] | None = None,
    ) -> tuple[Array, ...]:
        """The indices, codes and weights of the items that weigh; `classes_` has only theirs."""
        codes, weights = self._encode(y, count), weights_of(sample_weight, count)
        if class_weight is not None:
            for label, weight in class_weight.items():
                check_number(f"class_weight[{label!r}]", weight, least=0)
            labels = self.classes_[codes]
            by_class = compute_class_weight(class_weight, classes=self.classes_, y=labels)
            weights = weights * by_class[codes]
        kept = np.flatnonzero(weights)
        present, codes = np.unique(codes[kept], return_inverse=True)
        self.classes_ = self.classes_[present]
        if len(present) < 2:
            given = "sample_weight" if class_weight is None else "sample_weight and class_weight"
            weighed = "" if weights.all() else f" with any {given}"
            raise ValueError(f"y has only one class{weighed}; a classifier needs two or more")
        return kept, codes, weights[kept]


@contextmanager
def gallery_allowed() -> Iterator[None]:
    """Keep scikit-learn from doubting labels with one item for each class, as is usual here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


def in_batches(function: Callable[[Any], Array], items: ItemsLike, cost: int) -> Array:
    """`function` of as many items at a time as fit the working memory, at `cost` numbers each."""
    with using_backend("numpy"):
        size = max(1, working_numbers(validate_types([])) // max(cost, 1))
    if len(items) <= size:
        return function(items)
    first = function(items[:size])
    shape = (len(items), *first.shape[1:])
    cure = "pass fewer items at a time"
    ensure_host_room(f"a result of shape {shape}", len(items) * first[:1].nbytes, cure)
    result = np.empty(shape, first.dtype)
    result[:size] = first
    for start in range(size, len(items), size):
        result[start : start + size] = function(items[start : start + size])
    return result


def at_most(name: str, value: int, count: int) -> int:
    """`value`, if there are that many items."""
    if value > count:
        raise ValueError(f"{name} is {value}, but X has only n_samples={count}; lower {name}")
    return value


def weights_of(sample_weight: ArrayLike, count: int) -> Array:
    """`sample_weight` as `count` float64 weights; ones for None."""
    if sample_weight is None:
        return np.ones(count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    options = {"ensure_2d": False, "dtype": np.float64, "input_name": "sample_weight"}
    weights = check_array(to_host(sample_weight), **options)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X holds {count} items")
    for i in np.flatnonzero(weights < 0)[:1]:
        raise ValueError(f"sample_weight[{i}] is {weights[i]}; a weight cannot be negative")
    if not weights.any():
        raise ValueError("every sample_weight is zero; give some item a positive weight")
    return weights


def _shape(x: ItemsLike) -> tuple[int, ...]:
    return tuple(x.shape) if hasattr(x, "shape") else np.asarray(x).shape


def stacked(name: str, x: ItemsLike) -> Any:
    """A list as one array or `ModeSubspaces` where it can be. Splitters hand on lists."""
    with using_backend("numpy"):
        x = gathered(name, x)
    if isinstance(x, ModeSubspaces) and np.ndim(x.bases[0]) < 3:
        raise ValueError(f"{name} holds the subspaces of a single tensor; pass it as [{name}]")
    if isinstance(x, ModeSubspaces | list) and not len(x):
        raise ValueError(f"{name} is empty; pass at least one item")
    if not isinstance(x, list):
        return x
    if not all(isinstance(item, np.ndarray | np.number | list | int | float) for item in x):
        return x
    try:
        return np.array(x)
    except ValueError:  # the items differ in shape
        return x


def tensors_of(items: ItemsLike) -> Array:
    """Validated items, if they are tensors of one shape."""
    if isinstance(items, np.ndarray):
        return items
    if isinstance(items, list):
        with using_backend("numpy"):
            Collection(
                "X", items, validate_types([("X", items)])
            ).common_shape()  # names the odd one
    raise TypeError(f"X must hold tensors of one shape, got {type(items).__name__}")


def features_of(X: ItemsLike, count: int) -> Array:
    """What `inverse_transform` was given, as (n, count)."""
    features = check_array(to_host(X), dtype=FLOATS, allow_nd=True)
    if features[0].size != count:
        raise ValueError(f"X has shape {features.shape}, but transform gives {count} features")
    return features.reshape(-1, count)
