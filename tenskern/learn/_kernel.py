"""What the kernel machines share: their kernel, its Gram matrices, and the check of those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import Array, ItemsLike, get_config, using_backend
from tenskern._engine import (
    BoundKernel,
    Call,
    KernelSpec,
    TooLargeError,
    check_finite,
    describe,
    ensure_fits,
    own_gram,
)
from tenskern._utils import check_choice
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels import definiteness, median_bandwidth
from tenskern.kernels._internal import CURE, subset
from tenskern.learn._base import Place, expanded, is_single, to_host, warn, widened
from tenskern.learn._geometry import checked_bases
from tenskern.learn._gram import ENOUGH, WORDS, borrowed, flaw, owned, repair
from tenskern.learn._items import ItemsEstimator, in_batches, stacked
from tenskern.learn._named import (
    KERNELS,
    kernel_function,
    lacks_bandwidth,
    lacks_rank,
    median_sample,
)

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
    _overwrites = False  # whether a fit that holds only one changes it
    _subtracts = True  # whether it takes differences of kernel values, as in a distance

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.three_d_array = not self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    @property
    def _spec(self) -> KernelSpec | None:
        """The record of the `kernel` parameter, if it has one."""
        kernel = KERNELS.get(self.kernel) if isinstance(self.kernel, str) else self.kernel
        return BoundKernel.of(kernel).spec if callable(kernel) else None

    def _takes_rows(self) -> bool:
        if spec := self._spec:
            return spec.item_axes == 1
        return self._precomputed or callable(self.kernel)

    def _takes_numbers(self) -> bool:
        return (spec := self._spec) is not None and spec.item_axes == 0

    def _stacked(self, name: str, X: ItemsLike) -> Any:
        """Decompositions stay whole for a kernel that compares them, or that may."""
        items, spec = to_host(X), self._spec
        terms = isinstance(items, list) and all(isinstance(x, CPTensor) for x in items)
        whole = terms and spec.items == "decompositions" if spec else callable(self.kernel)
        return stacked(name, items if whole else expanded(items))

    def _pairwise(self) -> bool:
        """Whether `kernel_` is known to depend on nothing but the pair, and to give new arrays."""
        return callable(self.kernel_) and BoundKernel.of(self.kernel_).spec is not None

    def _uses_kernel(self) -> bool:
        """For the estimators that take a metric unless they are given a kernel."""
        if self.kernel is None and self.kernel_params:
            raise ValueError("kernel_params was given without a kernel; name one in kernel=")
        return self.kernel is not None

    def _bind(
        self, items: ItemsLike, place: Place, *, prepare: bool = True, among: Any = None
    ) -> Any:
        """Set `kernel_`, and return the items.

        A bandwidth that is missing or "median" is fixed for good, at the median of the items, or
        of those at the indices `among`.
        """
        if self._needs and self.repair is not None:
            check_choice("repair", self.repair, ("clip", "flip"))
        self._correction = self._columns = self.X_fit_ = None
        if self._precomputed:
            if not isinstance(items, np.ndarray) or items.shape != (len(items),) * 2:
                raise ValueError(
                    'with kernel="precomputed", fit takes the square Gram matrix k(X, X); '
                    f"got {getattr(items, 'shape', type(items).__name__)}"
                )
            self.kernel_: Any = "precomputed"
            return items
        self.kernel_ = kernel_function(self.kernel, self.kernel_params)
        items = self._comparable(items)
        if lacks_rank(self.kernel_) and not isinstance(items, ModeSubspaces):
            self.kernel_ = partial(self.kernel_, gamma=0.5)
        items = self._prepared(items, place) if prepare else items
        if BoundKernel.of(self.kernel_).wants_median or lacks_bandwidth(self.kernel_):
            among = np.arange(len(items)) if among is None else among
            sample = subset(items, among[median_sample(self.kernel_, len(among))])
            sample = widened(sample) if self._widens(sample, sample, place) else sample
            width = median_bandwidth(place(sample), self.kernel_)
            self.kernel_ = partial(self.kernel_, bandwidth=width)
        return items

    def _comparable(self, items: ItemsLike) -> Any:
        """The items, if they are what `kernel_` compares, and like any that were kept."""
        if self._precomputed or (spec := BoundKernel.of(self.kernel_).spec) is None:
            return items
        name, modes = describe(self.kernel_), isinstance(items, ModeSubspaces)
        if spec.items == "bases":
            if modes or getattr(items, "ndim", 0) > 3:
                raise ValueError(
                    f"X holds tensors, but the kernel {name} takes (n, d, p) bases; pass "
                    'kernel="sum-product"'
                )
            return checked_bases(items, self.X_fit_)
        if modes and spec.items != "tensors":
            taker = '"dusk"' if spec.items == "decompositions" else name
            raise ValueError(
                f"X holds ModeSubspaces, but {taker} takes the tensors themselves; pass those, or "
                'kernel="sum-product"'
            )
        axes = 2 if spec.items == "sets" else spec.item_axes
        if axes is not None and getattr(items, "ndim", axes + 1) != axes + 1:
            raise ValueError(
                f"X has shape {items.shape}, but the kernel {name} takes {axes + 1} axes, the "
                "first counting the items"
            )
        return items

    def _prepared(self, items: ItemsLike, place: Place) -> Any:
        """Tensors as the factors that the kernel compares, so that they are found only once."""
        if not isinstance(items, np.ndarray) or items.ndim < 3 or self._precomputed:
            return items
        bound = BoundKernel.of(self.kernel_)
        if bound.spec is None or bound.spec.prepare is None:
            return items
        return to_host(bound.prepare(place(items)))

    def _widens(self, items: ItemsLike, others: ItemsLike, place: Place) -> bool:
        """Whether to compute the kernel of float32 items in float64.

        In float32, ``k(x, x) + k(y, y) - 2 k(x, y)`` is all rounding at distances below 1e-3.
        """
        wanted = self._subtracts and not self._precomputed and get_config().precision == "double"
        if not (wanted and (is_single(items) or is_single(others))):
            return False
        if not BoundKernel.of(self.kernel_).foreign:
            return True
        try:
            self.kernel_(place(widened(items[:1])), place(widened(others[:1])))
        except (RuntimeError, TypeError, ValueError):  # such as a network with float32 weights
            return False
        return True

    def _gram(self, items: ItemsLike, place: Place, chosen: Any = None) -> Array:
        """The Gram matrix of the items, or of the `chosen` ones; read-only if not ours."""
        if self._precomputed and chosen is None:
            return borrowed("X", items)
        if self._precomputed:
            borrowed("X", gram := items[np.ix_(chosen, chosen)])
            return gram
        items = items if chosen is None else subset(items, chosen)
        items = widened(items) if self._widens(items, items, place) else items
        gram = _checked(own_gram(self.kernel_, place(items)), len(items), len(items))
        return gram if self._pairwise() else borrowed("kernel(X, X)", gram)

    def _ensure_room(self, side: int, *, repairing: bool = False) -> None:
        """Refuse, before any work, a fit whose matrices of this side cannot be held."""
        flawed = self._needs and self.repair and self._falls_short()
        count = 3 if repairing or flawed else self._matrices
        count += self._precomputed and (count > 1 or self._overwrites)  # the caller's is spared
        try:
            with using_backend("numpy"):
                ensure_fits(Call("float64", "float64", "cpu", tracked=False), [(count, side, side)])
        except TooLargeError as error:
            raise TooLargeError(
                f"{type(self).__name__} holds {count} x {side:,} x {side:,} numbers while it fits: "
                f"{error}, or train a linear model on the features of Nystroem with fewer pivots"
            ) from None

    def _keep(self, items: ItemsLike, chosen: Any = None) -> None:
        """Remember the items, or the `chosen` ones, as those that new items are compared with."""
        self._width = len(items if chosen is None else chosen)
        if self._precomputed:
            self._columns = chosen
        else:
            kept = subset(items, np.arange(len(items)) if chosen is None else chosen)
            if isinstance(kept, list):  # which shares its arrays with the caller's
                kept = [x.copy() if isinstance(x, np.ndarray) else x for x in kept]
            self.X_fit_ = kept

    def _fit_gram(
        self, items: ItemsLike, place: Place, chosen: Any = None, *, fallback: str | None = None
    ) -> Array:
        """The vetted Gram matrix of the items, or of the `chosen` ones in order, which are kept."""
        self._ensure_room(len(items if chosen is None else chosen))
        chosen = None if chosen is None or len(chosen) == len(items) else chosen
        items = self._bind(items, place, among=chosen)
        self._keep(items, chosen)
        return self._vetted(self._gram(items, place, chosen), fallback=fallback)

    def _declared(self) -> str:
        """The definiteness that the kernel guarantees."""
        if self._precomputed:
            return "unknown"
        return definiteness(kernel_function(self.kernel, self.kernel_params))

    def _falls_short(self) -> bool:
        """Whether the kernel is known to be less definite than the estimator needs."""
        return self._declared() not in (*ENOUGH[str(self._needs)], "unknown")

    def _vetted(self, gram: Array, *, fallback: str | None = None) -> Array:
        """`gram`, repaired if it has a flaw. Where `repair` is None, the flaw is a warning.

        An estimator that cannot go on with the flaw names a `fallback` repair.
        """
        if self._needs is None or (declared := self._declared()) in ENOUGH[self._needs]:
            return gram
        if declared != "unknown":
            found: str | None = f"is {WORDS[declared]}"
        elif not (found := flaw(_sample(gram), self._needs)):
            return gram
        if self.repair is None:
            self._warn(str(found))
        method = self.repair or fallback
        if method is None or (declared != "unknown" and not flaw(gram, self._needs)):
            return gram
        self._ensure_room(len(gram), repairing=True)
        dtype, gram = gram.dtype, owned(gram)
        self._correction = repair(gram, method)
        return gram.astype(dtype, copy=False)

    def _warn(self, found: str) -> None:
        name = "precomputed kernel" if self._precomputed else f"kernel {describe(self.kernel_)}"
        needs = "definite" if self._needs == "definite" else "definite or conditionally definite"
        warn(f"{type(self).__name__} needs a {needs} kernel, but the {name} {found}; {CURE}")

    def _map_rows(
        self, X: ItemsLike, function: Callable[[Array], Array], *, like: bool = False
    ) -> Array:
        """`function` of the kernel between `X` and the kept items, a batch of rows at a time.

        Pass ``like=True`` for features, which are to be in float32 if the items are.
        """
        check_is_fitted(self)
        with self._placement(X) as place:
            items = self._comparable(self._validate(X, reset=False))
            return self._map_items(items, place, function, like=like)

    def _map_items(
        self,
        items: ItemsLike,
        place: Place,
        function: Callable[[Array], Array],
        *,
        like: bool = False,
    ) -> Array:
        wide = self._widens(items, self.X_fit_, place)
        single = wide and is_single(items) and is_single(self.X_fit_)
        kept = place(widened(self.X_fit_) if wide else self.X_fit_)

        def compute(batch: ItemsLike) -> Array:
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
