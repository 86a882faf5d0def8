"""What the kernel machines share: their kernel, its Gram matrices, and the check of those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import Array, get_config, using_backend
from tenskern._engine import Call, TooLargeError, check_finite, checking, ensure_fits
from tenskern._utils import check_choice
from tenskern.grassmann import ModeSubspaces, mode_subspaces
from tenskern.kernels import (
    definiteness,
    dusk_kernel,
    grassmann_kernel,
    median_bandwidth,
    product_kernel,
    sum_kernel,
    sum_product_kernel,
)
from tenskern.kernels._internal import CURE, EMBEDDINGS, cp_factors, describe, own_gram, subset
from tenskern.learn._base import Place, is_single, to_host, warn, widened
from tenskern.learn._geometry import checked_bases
from tenskern.learn._gram import ENOUGH, WORDS, borrowed, flaw, owned, repair
from tenskern.learn._items import ItemsEstimator, in_batches
from tenskern.learn._stored import State

_ON_MODES = {"sum-product": sum_product_kernel, "sum": sum_kernel, "product": product_kernel}
_NAMED: dict[str, Any] = {
    **{name: partial(grassmann_kernel, embedding=name) for name in EMBEDDINGS},
    **_ON_MODES,
    "dusk": dusk_kernel,
}
_OWN = (grassmann_kernel, dusk_kernel, *_ON_MODES.values())
# The check of a matrix takes cubic time, so beyond this many items it looks at a sample.
_CHECKED = 2000


class KernelEstimator(ItemsEstimator):
    """An estimator whose ``__init__`` stores `kernel` and `kernel_params`.

    One that `_needs` a "definite" or a "conditional" kernel stores `repair` too. With
    "precomputed", the items are the rows of the Gram matrix.
    """

    kernel: Any
    kernel_params: dict[str, Any] | None
    repair: str | None
    _needs: str | None = "conditional"
    _matrices = 1  # how many float64 Gram matrices a fit holds at its peak, without a repair
    _subtracts = True  # whether it takes differences of kernel values, as in a distance

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.three_d_array = not self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _upgrade(self, state: State) -> None:
        if (dense := state.get("_correction")) is not None:  # version 1 kept I - F F'
            values, vectors = np.linalg.eigh(np.eye(len(dense)) - dense)
            state["_correction"] = vectors[:, values > 0.5] * values[values > 0.5] ** 0.5

    def _takes_rows(self) -> bool:
        function = _parts(self.kernel)[0]
        return self._precomputed or (callable(function) and function not in _OWN)

    def _own_kernel(self) -> bool:
        """Whether `kernel_` is this library's, whose values depend on nothing but the pair."""
        return _parts(self.kernel_)[0] in _OWN

    def _uses_kernel(self) -> bool:
        """For the estimators that take a metric unless they are given a kernel."""
        if self.kernel is None and self.kernel_params:
            raise ValueError("kernel_params was given without a kernel; name one in kernel=")
        return self.kernel is not None

    def _bind(self, items: Any, place: Place, *, prepare: bool = True) -> Any:
        """Set `kernel_`, with a median bandwidth fixed for good, and return the items."""
        if self._needs and self.repair is not None:
            check_choice("repair", self.repair, ("clip", "flip"))
        self._correction = self._columns = self.X_fit_ = None
        if not callable(self.kernel):
            check_choice("kernel (if not a callable)", self.kernel, [*_NAMED, "precomputed"])
        if not isinstance(self.kernel_params, dict | None):
            raise TypeError(f"kernel_params must be a dict or None, got {self.kernel_params!r}")
        if self._precomputed:
            if not isinstance(items, np.ndarray) or items.shape != (len(items),) * 2:
                raise ValueError(
                    'with kernel="precomputed", fit takes the square Gram matrix k(X, X); '
                    f"got {getattr(items, 'shape', type(items).__name__)}"
                )
            self.kernel_: Any = "precomputed"
            return items
        kernel = self.kernel if callable(self.kernel) else _NAMED[self.kernel]
        self.kernel_ = partial(kernel, **self.kernel_params) if self.kernel_params else kernel
        function, options = _parts(self.kernel_)
        if function is grassmann_kernel:
            if isinstance(items, ModeSubspaces) or getattr(items, "ndim", 0) > 3:
                raise ValueError(
                    f"X holds tensors, but the kernel {describe(self.kernel_)} takes (n, d, p) "
                    'bases; pass kernel="sum-product", with a rank in kernel_params'
                )
            items = checked_bases(items)
        if function is dusk_kernel and isinstance(items, ModeSubspaces):
            raise ValueError(
                'X holds ModeSubspaces, but "dusk" takes the tensors themselves; pass those, or '
                'kernel="sum-product"'
            )
        items = self._prepared(items, place) if prepare else items
        width = options.get("bandwidth")
        if isinstance(width, str) and width == "median" and function in _OWN:
            width = median_bandwidth(place(items), self.kernel_)
            self.kernel_ = partial(self.kernel_, bandwidth=width)
        return items

    def _prepared(self, items: Any, place: Place) -> Any:
        """Tensors as the factors that the kernel compares, so that they are found only once."""
        function, options = _parts(self.kernel_)
        if not isinstance(items, np.ndarray) or items.ndim < 3 or options.get("rank") is None:
            return items
        if function in _ON_MODES.values():
            settings = {"order": items.ndim - 1, "deficient": options.get("deficient", "raise")}
            return to_host(mode_subspaces(place(items), options["rank"], **settings))
        if function is not dusk_kernel:
            return items
        call, (modes,) = _cp_factors(place(items), options)
        factors = [to_host(call.finish(mode)) for mode in modes]
        with using_backend("numpy"):
            return [CPTensor((None, list(item))) for item in zip(*factors, strict=True)]

    def _widens(self, items: Any, others: Any, place: Place) -> bool:
        """Whether to compute the kernel of float32 items in float64.

        In float32, ``k(x, x) + k(y, y) - 2 k(x, y)`` is all rounding at distances below 1e-3.
        """
        wanted = self._subtracts and not self._precomputed and get_config().precision == "double"
        if not (wanted and (is_single(items) or is_single(others))):
            return False
        if self._own_kernel():
            return True
        try:
            self.kernel_(place(widened(items[:1])), place(widened(others[:1])))
        except (RuntimeError, TypeError, ValueError):  # such as a network with float32 weights
            return False
        return True

    def _gram(self, items: Any, place: Place, chosen: Any = None) -> Array:
        """The Gram matrix of the items, or of the `chosen` ones; read-only if not ours."""
        if self._precomputed and chosen is None:
            return borrowed("X", items)
        if self._precomputed:
            borrowed("X", gram := items[np.ix_(chosen, chosen)])
            return gram
        items = items if chosen is None else subset(items, chosen)
        items = widened(items) if self._widens(items, items, place) else items
        gram = _checked(own_gram(self.kernel_, place(items)), len(items), len(items))
        return gram if self._own_kernel() else borrowed("kernel(X, X)", gram)

    def _ensure_room(self, side: int) -> None:
        """Refuse, before any work, a fit whose matrices of this side cannot be held."""
        count = 3 if self._needs and self.repair else self._matrices
        count += self._precomputed and count > 1  # the caller's matrix is not overwritten
        try:
            with using_backend("numpy"):
                ensure_fits(Call("float64", "float64", "cpu", False), [(count, side, side)])
        except TooLargeError as error:
            raise TooLargeError(
                f"{type(self).__name__} holds {count} x {side:,} x {side:,} numbers while it fits: "
                f"{error}, or train a linear model on the features of Nystroem with fewer pivots"
            ) from None

    def _keep(self, items: Any, chosen: Any = None) -> None:
        """Remember the items, or the `chosen` ones, as those that new items are compared with."""
        self._width = len(items if chosen is None else chosen)
        if self._precomputed:
            self._columns = chosen
        else:
            self.X_fit_ = subset(items, np.arange(len(items)) if chosen is None else chosen)

    def _fit_gram(
        self, items: Any, place: Place, chosen: Any = None, *, fallback: str | None = None
    ) -> Array:
        """The vetted Gram matrix of the items, or of the `chosen` ones in order, which are kept."""
        self._ensure_room(len(items if chosen is None else chosen))
        items = self._bind(items, place)
        chosen = None if chosen is None or len(chosen) == len(items) else chosen
        self._keep(items, chosen)
        return self._vetted(self._gram(items, place, chosen), fallback=fallback)

    def _vetted(self, gram: Array, *, fallback: str | None = None) -> Array:
        """`gram`, repaired if that was asked for and is needed; otherwise a flaw is a warning.

        An estimator that cannot go on with the flaw names a `fallback` repair.
        """
        if self._needs is None:
            return gram
        declared = "unknown" if self._precomputed else definiteness(self.kernel_)
        if declared in ENOUGH[self._needs]:
            return gram
        if self.repair is None:
            if declared != "unknown":
                self._warn(f"is {WORDS[declared]}")
            elif checking() and (found := flaw(_sample(gram), self._needs)):
                self._warn(found)
        method = self.repair or fallback
        if method is None or not flaw(gram, self._needs):
            return gram
        dtype, gram = gram.dtype, owned(gram)
        self._correction = repair(gram, method)
        return gram.astype(dtype, copy=False)

    def _warn(self, found: str) -> None:
        name = "precomputed kernel" if self._precomputed else f"kernel {describe(self.kernel_)}"
        needs = "definite" if self._needs == "definite" else "definite or conditionally definite"
        warn(f"{type(self).__name__} needs a {needs} kernel, but the {name} {found}; {CURE}")

    def _map_rows(self, X: Any, function: Callable[[Array], Array], *, like: bool = False) -> Array:
        """`function` of the kernel between `X` and the kept items, a batch of rows at a time.

        Pass ``like=True`` for features, which are to be in float32 if the items are.
        """
        check_is_fitted(self)
        with self._placement(X) as place:
            items = self._validate(X, reset=False)
            if _parts(self.kernel_)[0] is grassmann_kernel:
                items = checked_bases(items, self.X_fit_)
            return self._map_items(items, place, function, like=like)

    def _map_items(
        self, items: Any, place: Place, function: Callable[[Array], Array], *, like: bool = False
    ) -> Array:
        wide = self._widens(items, self.X_fit_, place)
        single = wide and is_single(items) and is_single(self.X_fit_)
        kept = place(widened(self.X_fit_) if wide else self.X_fit_)

        def compute(batch: Any) -> Array:
            if not self._precomputed:
                batch = widened(self._prepared(batch, place)) if wide else batch
                rows = _checked(self.kernel_(place(batch), kept), len(batch), self._width)
            elif getattr(batch, "ndim", 0) != 2:
                raise ValueError('with kernel="precomputed", X must be the matrix k(X, X_train)')
            else:
                rows = batch if self._columns is None else batch[:, self._columns]
            dtype = np.float32 if single else rows.dtype
            if self._correction is not None:
                rows = rows - rows @ self._correction @ self._correction.T
            return function(rows).astype(dtype, copy=False) if like else function(rows)

        return in_batches(compute, items, 4 * self._width)


def _parts(kernel: Any) -> tuple[Any, dict[str, Any]]:
    """The function within any partials, and all its options."""
    if not isinstance(kernel, partial):
        return kernel, {}
    function, options = _parts(kernel.func)
    return function, options | kernel.keywords


def _cp_factors(items: Any, options: dict[str, Any]) -> tuple[Call, list[list[Array]]]:
    names = options.keys() & {"rank", "max_iter", "tol", "progress"}
    return cp_factors(items, **{name: options[name] for name in names})


def _checked(result: Any, rows: int, columns: int) -> Array:
    matrix = np.asarray(to_host(result))
    if matrix.shape != (rows, columns):
        raise ValueError(
            f"the kernel gave shape {matrix.shape} for {rows} items against {columns}; it must "
            "take two collections and return their Gram matrix"
        )
    if matrix.dtype != np.float32:
        matrix = matrix.astype(np.float32 if matrix.dtype == np.float16 else float, copy=False)
    with using_backend("numpy"):
        check_finite("kernel(X, Y)", matrix)
    return matrix


def _sample(gram: Array) -> Array:
    if len(gram) <= _CHECKED:
        return gram
    chosen = np.random.default_rng(0).choice(len(gram), _CHECKED, replace=False)
    return gram[np.ix_(chosen, chosen)]
