"""What `TensorClassifier` and `TensorRegressor` share."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tenskern._arrays import Array, ArrayLike, ItemsLike, LabelsLike
from tenskern._engine import serial_blas
from tenskern._utils import check_flag, check_int, progress_bar
from tenskern.learn._action import encoded
from tenskern.learn._base import to_host
from tenskern.learn._saved import SavedModel
from tenskern.learn._tensor._fitting import Options, fitted, merged
from tenskern.learn._tensor._importance import index_weights
from tenskern.learn._tensor._input import Tensors
from tenskern.learn._tensor._model import Model, PivotKernel
from tenskern.learn._tensor._solving import HeldOut, Problem, Rows, Summing, Sums

_MOST_SERIAL = 1200  # tensors; with more, the factorisations repay BLAS's threads


class TensorEstimator(SavedModel):
    """A Gaussian process whose kernel is a learnt sum and product over views of tensors."""

    model_: Model

    def __init__(
        self,
        *,
        ordered: int | Sequence[int] | None = None,
        mode_names: Sequence[str] | None = None,
        max_pivots: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool = False,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.ordered, self.mode_names, self.max_pivots = ordered, mode_names, max_pivots
        self.random_state, self.progress = random_state, progress
        self.backend, self.device = backend, device

    def fit(
        self,
        X: ItemsLike,
        y: LabelsLike,
        groups: LabelsLike = None,
        sample_weight: ArrayLike = None,
    ) -> Self:
        """Learn the kernel and the coefficients.

        Parameters
        ----------
        X : (n, ...) array, or list of tensors
            NaN marks a missing entry. The tensors of a list may differ in length. A memory-mapped,
            Zarr, HDF5 or Dask array is read a part at a time.
        y : (n,)
            The targets. A regressor also takes (n, targets).
        groups : (n,), optional
            The person, site or session of each tensor. The kernel, the probabilities and the
            intervals are then those that serve new groups.
        sample_weight : (n,), optional
            A weight of 2 counts as two copies of a tensor, and 0 leaves it out. Only ratios matter.
        """
        return self._fit(X, y, groups, sample_weight, None)

    def index_weights(self, X: ItemsLike) -> list[Array]:
        """For each mode, the weight of each of its indices in the predictions for `X`.

        An index's weight is the mean squared change of the scores when its slice is taken from
        another tensor, and a mode's weights add up to 1. Up to 64 of the tensors are used. An
        ordered mode is probed at 24 places at most. Another mode of over 64 indices is probed in
        runs, whose weight goes to the indices that correlate most with the scores.
        """
        with self._placement(X) as place:
            tensors = self._new_tensors(X)
            if tensors.count < 2:
                raise ValueError("index_weights compares tensors, so X must hold two or more")
            return index_weights(self.model_, tensors, place)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _problem(self, y: LabelsLike, weights: Array, groups: Array | None) -> Problem:
        """Check the targets."""
        raise NotImplementedError

    def _calibrate(self, problem: Problem, model: Model, held: HeldOut) -> None:
        """Set the attributes that come from the held-out predictions."""
        raise NotImplementedError

    def _fit(
        self,
        X: ItemsLike,
        y: LabelsLike,
        groups: LabelsLike,
        sample_weight: ArrayLike,
        summing: Summing | None,
    ) -> Self:
        """`fit`, whose pass over a large set `summing` may hand to a cluster."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        self.__dict__.pop("model_", None)  # a fit that fails leaves no mixture of two models
        with self._placement(X) as place, ExitStack() as stack:

            def here(kernel: PivotKernel, tensors: Tensors, rows: Rows) -> Sums:
                with progress_bar(self.progress, tensors.count, "tensor") as advance:
                    return Sums.of(kernel, tensors, rows, place, advance)

            if (tensors := Tensors(X)).count <= _MOST_SERIAL:
                stack.enter_context(serial_blas())
            options, weights = self._options(tensors), _weights(sample_weight, tensors.count)
            problem = merged(tensors, self._problem(y, weights, _groups(groups, weights)))
            model, held, shares = fitted(tensors, problem, options, place, summing or here)
            self._calibrate(problem, model, held)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True)
        self._notes = {}
        self.view_shares_, self.mode_names_ = shares, options.mode_names
        self.shape_, self.ordered_ = tensors.shape, model.kernel.views.preparation.ordered
        self.n_features_in_, self.model_ = tensors.shape[0], model
        return self

    def _options(self, tensors: Tensors) -> Options:
        order, names = len(tensors.shape), self.mode_names
        if names is None:
            names = [f"mode {mode}" for mode in range(order)]
        if isinstance(names, str) or not len(names) == len(set(map(str, names))) == order:
            raise ValueError(
                f"mode_names must be {order} different names, one for each mode of a tensor of "
                f"shape {tensors.shape}; got {names!r}"
            )
        names = tuple(map(str, names))
        most = (
            None if self.max_pivots is None else check_int("max_pivots", self.max_pivots, least=2)
        )
        generator, progress = check_random_state(self.random_state), self.progress
        ordered = None if self.ordered is None else _modes(self.ordered, names)
        return Options(ordered, names, most, generator, check_flag("progress", progress))

    def _new_tensors(self, X: ItemsLike) -> Tensors:
        check_is_fitted(self)
        tensors, preparation = Tensors(X), self.model_.kernel.views.preparation
        shape, name = preparation.shape, type(self).__name__
        if len(tensors.shape) == len(shape):
            if hasattr(X, "columns"):
                validate_data(self, X, reset=False, skip_check_array=True)
            differing = {m for m, side in enumerate(shape) if side != tensors.shape[m]}
            free = preparation.ordered if tensors.listed else preparation.uneven
            if differing.union(tensors.uneven) <= set(free):
                return tensors
            if len(shape) == 1:
                raise ValueError(
                    f"X has {tensors.shape[0]} features, but {name} is expecting {shape[0]} "
                    "features as input"
                )
        hint = "; for one tensor, pass [x]" if (tensors.count, *tensors.shape) == shape else ""
        raise ValueError(
            f"X holds tensors of shape {tensors.shape}, but this {name} was fitted on {shape}"
            f"{hint}. Only in a list may they differ, along an ordered mode"
        )

    def _mapped(self, X: ItemsLike, function: Callable[[Array], Array]) -> Array:
        """A function of the kernel between the tensors and the pivots, a run of rows at a time."""
        with self._placement(X) as place:
            tensors, parts = self._new_tensors(X), []
            with progress_bar(self.progress, tensors.count, "tensor") as advance, serial_blas():
                for _, block in self.model_.kernel.blocks(tensors, place):
                    parts.append(function(block))
                    advance(len(block))
        return np.concatenate(parts)


def _modes(ordered: Any, names: tuple[str, ...]) -> tuple[int, ...]:
    modes = []
    for mode in ordered if np.iterable(ordered) and not isinstance(ordered, str) else [ordered]:
        if isinstance(mode, str) and mode in names:
            modes.append(names.index(mode))
        elif np.issubdtype(type(mode), np.integer) and mode in range(-len(names), len(names)):
            modes.append(int(mode) % len(names))
        else:
            raise ValueError(
                f"ordered must list modes of one tensor, by number from 0 to {len(names) - 1} or "
                f"by their mode_names; got {ordered!r}"
            )
    return tuple(modes)


def _weights(sample_weight: ArrayLike, count: int) -> Array:
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(to_host(sample_weight), dtype=float)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {count} tensors")
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must be finite and not negative, and not all zero")
    weights = weights / weights.max()
    return np.where(weights > 1e-12, weights, 0)


def _groups(groups: LabelsLike, weights: Array) -> Array | None:
    if groups is None:
        return None
    codes = encoded("groups", groups, len(weights))[1]
    if not np.ptp(codes[weights > 0]):
        raise ValueError("groups names only one group, so none can be held out; leave groups out")
    return codes
