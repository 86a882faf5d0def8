"""Higher-order pooling: moment, EPN and packing in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    EPS,
    LARGEST_SIDE,
    MOST_DECLINED,
    Call,
    budget,
    map_batch,
    max_abs,
    may_compile,
    safe_divisor,
    working_numbers,
)
from tenskern._linalg import eigh
from tenskern._utils import check_choice
from tenskern.algebra._internal import (
    ONE_SHIFT,
    TWO_SHIFTS,
    _simplex,
    graded_eigenvectors,
    gram,
    moment_cost,
    moment_gram,
    simplex_gram,
    simplex_moment,
    track_eigenvectors,
    transform_simplex,
    unit_weights,
    validate_features,
    well_conditioned,
)
from tenskern.epn._normalization import Normalization
from tenskern.epn._sepn import normalize_slices, sepn_cost


def pool(
    features: Any,
    gamma: float,
    *,
    order: int = 3,
    weights: Any = None,
    method: str = "tepn",
    function: str = "power",
    entry_gamma: float = 1.0,
    weighted: bool = True,
    progress: bool = False,
) -> Array:
    """``pack(tepn(moment(features), gamma))``, fused.

    It never holds more than a chunk of dense tensors, and forms them in float64, so on float32
    features it is also more accurate than the three calls.

    Parameters
    ----------
    features : (..., n, d)
    gamma, order, function, entry_gamma
        As for `tepn`.
    weights : (..., n), optional
        As for `moment`.
    method
        "tepn"; "sepn", symmetrised before packing; or "sepn-cut", which keeps the upper simplex
        of the slices as the paper does.
    weighted
        As for `pack`.
    progress
        Show a progress bar.

    Returns
    -------
    (..., packed_size(d, order=order))

    Examples
    --------
    >>> import numpy as np
    >>> pool(np.random.default_rng(0).normal(size=(8, 49, 16)), 0.5).shape
    (8, 816)
    """
    pooling = Pooling.checked(gamma, order, method, function, entry_gamma, weighted)
    call, batch, arrays, largest = validate_features(features, weights, spectral=True)
    count, side = arrays[0].shape[-2:]

    def compute(vectors: Array, shares: Array = None) -> Array:
        if shares is not None:  # a vector that is masked out must not set the scale
            kept = ops.detach(shares)[:, :, None] > 0
            scale = safe_divisor(max_abs(vectors * kept, 2))
            vectors = tl.where(kept | (tl.abs(vectors) <= 1e6 * scale), vectors, 0.0)
        else:
            scale = safe_divisor(max_abs(vectors, 2))
        columns = ops.contiguous((vectors / scale).swapaxes(1, 2))
        return pooling(columns, unit_weights(shares, count), scale[:, :, 0], may_wait=call.may_wait)

    shape, cost = (pooling.size(side),), pooling.cost(call, side, count)
    with np.errstate(over="ignore"):
        (result,) = map_batch(call, compute, arrays, batch, [shape], cost, progress=progress)
    pooling.rule.check_overflow(result, "features", largest, side**order, order)
    return result


@dataclass(frozen=True)
class Pooling:
    """Checked pooling options; call it on a chunk."""

    rule: Normalization
    method: str
    weighted: bool

    @classmethod
    def checked(
        cls,
        gamma: float,
        order: int,
        method: str,
        function: str,
        entry_gamma: float,
        weighted: bool,
    ) -> "Pooling":
        rule = Normalization.checked(function, gamma, entry_gamma, order)
        if check_choice("method", method, ("tepn", "sepn", "sepn-cut")) != "tepn" and order < 2:
            raise ValueError(f"method={method!r} needs matrix slices: order must be at least 2")
        return cls(rule, method, weighted)

    def size(self, side: int) -> int:
        """The length of one result."""
        return _simplex.simplex_size(side, self.rule.order)

    def compiled_cost(self, call: Call, side: int, count: int) -> int | None:
        """As `cost`, if compiled kernels do the work: they hold no unfoldings and no monomials."""
        suits = self.method == "tepn" and self.rule.order == 3 and side <= LARGEST_SIDE
        if not (suits and may_compile(call.work, call.device, call.tracked)):
            return None
        inner = 2 * count**2 if 4 * count <= side**2 else 0
        cost = 3 * side * count + 8 * side**2 + max(inner, 4 * self.size(side))
        allowed = budget(call, cost)
        fills_lanes = allowed.numbers >= 16 * cost
        declined = allowed.threads * MOST_DECLINED * self._portable_cost(side, count)
        return cost if fills_lanes and declined <= working_numbers(call) else None

    def cost(self, call: Call, side: int, count: int) -> int:
        """The numbers held for `count` vectors of length `side`."""
        return self.compiled_cost(call, side, count) or self._portable_cost(side, count)

    def _portable_cost(self, side: int, count: int) -> int:
        dense = side**self.rule.order
        by_slices = self.method != "tepn" or self.rule.order == 2
        after = sepn_cost(dense) if by_slices else 3 * dense + 8 * side**2
        return 3 * side * count + max(moment_cost(side, self.rule.order, count), after)

    def __call__(
        self,
        columns: Array,
        weights: Any,
        scale: Array = None,
        *,
        positive: bool = False,
        may_wait: bool = False,
    ) -> Array:
        """Pool the columns of a (n, d, count) chunk, which were divided by any (n, 1) `scale`.

        `weights` is as for `simplex_moment`. `positive` promises that no entry is negative, and
        `may_wait` is the call's.
        """
        rule, side, order = self.rule, columns.shape[1], self.rule.order
        if (rule.function, rule.gamma) == ("power", 1):
            simplex = simplex_moment(columns, order, weights)
        elif self.method == "tepn" and order != 2:
            simplex = self._through_core(columns, weights, scale, positive, may_wait)
        else:
            simplex = self._through_slices(columns, weights, scale)
        return self.packed(simplex, side, scale, order)

    def packed(self, simplex: Array, side: int, scale: Array, degree: int = 1) -> Array:
        """Normalised simplices as results: at the input's scale, and weighted if asked."""
        simplex = self.rule.rescaled(simplex, scale, degree)
        return _simplex.weigh(simplex, side, self.rule.order) if self.weighted else simplex

    def simplex_of_slices(self, slices: Array) -> Array:
        """The simplex of sEPN's result, symmetrised first unless the method is the plain cut."""
        return _simplex.cut(slices if self.method == "sepn-cut" else _simplex.average(slices))

    def _through_core(
        self, columns: Array, weights: Any, scale: Array, positive: bool, may_wait: bool
    ) -> Array:
        order = self.rule.order
        positive = positive or (may_wait and bool(columns.min() >= 0))
        basis = _moment_axes(columns, weights, order, positive, may_wait)
        if ops.tracks(columns, weights):
            rotated = basis.swapaxes(1, 2) @ columns
            basis = track_eigenvectors(basis, _unfolding_gram(rotated, weights, order))
        else:
            basis = basis[:, :, : columns.shape[2]]  # so few vectors span no more
        basis = basis[:, :, :1] if order == 1 else basis  # a vector's core is its length
        rotated, rank = basis.swapaxes(1, 2) @ columns, basis.shape[2]
        core = simplex_moment(rotated, order, weights)
        floor = _core_floor(core, rotated, weights, order, positive)
        counts = _simplex.multiplicities(core, rank, order, 1.0)
        core = self.rule.of_core(core, floor, scale, order, counts)
        return transform_simplex(core, basis, order)

    def _through_slices(self, columns: Array, weights: Any, scale: Array) -> Array:
        side, order = columns.shape[1], self.rule.order
        dense = _simplex.expand(simplex_moment(columns, order, weights), side, order)
        eps, count = EPS[ops.dtype(columns)], columns.shape[2]
        # Equal terms all round the same way, so the error of a sum can grow with its length.
        slack = max(8, (min(count, 512) + count // 512) / 2)
        floor = slack * eps * ops.max(_uncancelled(columns, weights, order), 1)
        result = normalize_slices(self.rule, dense, max(slack, side) * eps, scale, order, floor)
        return self.simplex_of_slices(result)


def _moment_axes(columns: Array, weights: Any, order: int, positive: bool, may_wait: bool) -> Array:
    """The one HOSVD factor of the moments, without gradient.

    A first basis gives the moment's unfolding rows of falling size, which is what
    `graded_eigenvectors` needs. The features' own principal basis does so unless they cancel.
    """
    columns = ops.detach(columns)
    if weights is not None and not isinstance(weights, float):
        columns = columns * ops.detach(weights) ** (1 / order)
    if not positive:
        squares, basis = eigh(_unfolding_gram(columns, None, order))
        if may_wait and well_conditioned(squares, squares.shape[1]):
            return basis
        graded = _unfolding_gram(basis.swapaxes(1, 2) @ columns, None, order)
        return basis @ graded_eigenvectors(graded, TWO_SHIFTS)

    side, count = columns.shape[1:]
    _, basis = eigh(gram(columns))
    rotated = basis.swapaxes(1, 2) @ columns
    if order > 1 and 4 * count <= side ** (order - 1):  # cheaper through the vectors' Gram matrix
        graded = moment_gram(rotated, order)
    else:
        graded = _unfolding_gram(rotated, None, order)
    return basis @ graded_eigenvectors(graded, ONE_SHIFT)


def _unfolding_gram(columns: Array, weights: Any, order: int) -> Array:
    return simplex_gram(simplex_moment(columns, order, weights), columns.shape[1], order)


def _core_floor(core: Array, rotated: Array, weights: Any, order: int, positive: bool) -> Array:
    """The size up to which each entry of the core is rounding."""
    if ops.dtype(core) == "float32":  # a common floor would erase too much
        return _rounding_by_entry(rotated, weights, order)
    common = 8 * EPS["float64"] * max_abs(core, 1)
    return common if positive else ops.maximum(common, _rounding_by_entry(rotated, weights, order))


def _rounding_by_entry(rotated: Array, weights: Any, order: int) -> Array:
    """The rounding in each entry of the core, which remains where its terms cancel.

    Rotating errs by eps times the largest row, and in a core entry that error is multiplied
    only by the entry's other, larger rows.
    """
    rows = _uncancelled(rotated, weights, order) ** (1 / order)
    floor = 8 * EPS[ops.dtype(rotated)] * ops.max(rows, 1)
    for index in _simplex.index_table(rows, rows.shape[1], order)[:-1]:
        floor = floor * ops.take(rows, index, 1)
    return floor


def _uncancelled(columns: Array, weights: Any, order: int) -> Array:
    """The (n, d) diagonal of the moment of the features' magnitudes."""
    sizes = tl.abs(ops.detach(columns)) ** order
    if weights is not None:
        sizes = sizes * (weights if isinstance(weights, float) else ops.detach(weights))
    return tl.sum(sizes, axis=2)
