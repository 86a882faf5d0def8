"""Higher-order pooling: moment, normalisation and packing in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Shape, Weights, get_config, ops
from tenskern._engine import (
    Call,
    Parameter,
    Policy,
    TooLargeError,
    budget,
    check_parameter,
    entry_point,
    formula,
    is_fixed,
    map_batch,
    may_compile,
    route,
    working_numbers,
)
from tenskern._linalg import logarithm, max_abs, safe_divisor, simplices
from tenskern._plans import moment_cost
from tenskern._simd import LARGEST_SIDE, MOST_DECLINED, runs_compiled, widens
from tenskern._utils import check_choice, check_flag
from tenskern.algebra._internal import centred, simplex_moment, unit_weights, validate_features
from tenskern.epn._core import compiles_whole, multiplied_out, sparing_compilation
from tenskern.epn._cuda import cuda_pooled, cuda_pooled_vectors
from tenskern.epn._moment_tepn import sepn_of_moment, tepn_of_moment
from tenskern.epn._normalization import Normalization
from tenskern.epn._one_tensor import is_one_small_item, simplex_of_one_set
from tenskern.epn._sepn import sepn_cost
from tenskern.epn._whiten import second_moment, whitened_moment

METHODS = ("tepn", "sepn", "sepn-cut", "whiten", "log")
RIDGE = 1e-4
_MOST_IN_LANES = 2**14  # numbers in one set of vectors


@entry_point(overflow="any", item_axes={"features": 2, "weights": 1})
def pool(
    features: ArrayLike,
    gamma: Parameter,
    *,
    order: int = 3,
    weights: ArrayLike = None,
    method: str = "tepn",
    function: str = "power",
    entry_gamma: Parameter = 1.0,
    weighted: bool = True,
    progress: bool = False,
    ridge: Parameter = RIDGE,
    centre: bool = False,
) -> Array:
    r"""Higher-order pooling: the moment of feature vectors, with its spectrum flattened, packed.

    With ``method="tepn"`` this is ``pack(tepn(moment(features), gamma))``. It never holds more
    than a chunk of dense tensors, and forms them in float64, so on float32 features it is also
    more accurate than the three calls.

    ``method="whiten"`` is this library's own, and the one to train through. With :math:`M` the
    second moment of the vectors :math:`v`, it is the moment of :math:`W v`:

    .. math:: W = (M + \epsilon \operatorname{tr}(M) I)^{-(1 - \gamma) / 2}, \qquad
        \mathcal{Y} = \sum_i w_i (W v_i)^{\otimes r}

    It is continuous where singular values tie, has a well-behaved gradient, and works in float32.

    Parameters
    ----------
    features : (..., n, d)
        Sets of n vectors.
    gamma : float or differentiable 0-d array
        :math:`\gamma`, the exponent of the spectrum; 1 leaves it as it is. For another `function`,
        that function's parameter.
    order : int
        :math:`r`, the order of the moment.
    weights : (..., n), optional
        :math:`w`: not negative, and scaled to sum to 1. A zero drops its vector, as a mask does.
    method : str
        "tepn" or "whiten", as above; "sepn", which normalises matrix slices and symmetrises the
        result; "sepn-cut", which keeps the upper simplex of the slices, as the paper does; or, at
        order 2, "log", for :math:`\gamma \log(M + \epsilon \operatorname{tr}(M) I)`.
    function : str
        "power", or for tEPN and sEPN one of "maxexp", "maxexp-kappa", "sigme" and "asinhe".
    entry_gamma : float or differentiable 0-d array
        The exponent of a closing entrywise signed power.
    weighted : bool
        Multiply each entry by the square root of its multiplicity, so that dot products of
        results are inner products of tensors.
    progress : bool
        Show a progress bar.
    ridge : float or differentiable 0-d array
        :math:`\epsilon`, for "whiten" and "log". Under 1e-5, whitening works in float64.
    centre : bool
        Subtract the weighted mean from the vectors first. At order 2 that pools the covariance.

    Returns
    -------
    (..., packed_size(d, order=order))

    See Also
    --------
    tepn, sepn : The normalisations of tensors that are already formed.
    tenskern.kernels.pooling_kernel : Inner products of whitened tensors at any width.

    Examples
    --------
    >>> features = np.random.default_rng(0).normal(size=(8, 49, 16))
    >>> pool(features, 0.5).shape, pool(features, 0.5, order=2, method="whiten").shape
    ((8, 816), (8, 136))
    """
    pooling = Pooling.checked(gamma, order, method, function, entry_gamma, weighted, ridge, centre)
    call, batch, arrays, _ = validate_features(features, weights, spectral=pooling.needs_float64)
    return pool_batch(call, pooling, batch, progress, *arrays)


def _is_one_small_set(
    policy: Policy, call: Call, pooling: "Pooling", batch: Shape, progress: bool, *arrays: Array
) -> bool:
    plain = pooling.method == "tepn" and not (batch or progress or pooling.centre or arrays[1:])
    return plain and is_one_small_item(policy, pooling.rule, arrays[0]) and call.dtype == "float64"


@route(_is_one_small_set)
def of_one_set(call: Call, pooling: "Pooling", batch: Shape, progress: bool, x: Array) -> Array:
    simplex = simplex_of_one_set(x, pooling.rule.gamma)
    return NotImplemented if simplex is None else pooling.packed(simplex, x.shape[1], None)[0]


@formula(of_one_set, splits=True)
def pool_batch(
    call: Call, pooling: "Pooling", batch: Shape, progress: bool, *arrays: Array
) -> Array:
    """Pool sets of vectors behind the axes `batch`. The arrays are the features and any weights."""
    count, side = arrays[0].shape[-2], ops.concrete(arrays[0].shape[-1])

    def compute(vectors: Array, shares: Array = None) -> Array:
        kept = None if shares is None else ops.detach(shares)[:, :, None] > 0
        scale = safe_divisor(max_abs(vectors if kept is None else vectors * kept, 2))
        if kept is not None:  # a vector that is masked out must neither set the scale nor overflow
            vectors = tl.where(kept | (tl.abs(vectors) <= 1e6 * scale), vectors, 0.0)
        return pooled_vectors(pooling, vectors, unit_weights(shares, count), scale)

    shape, cost = (pooling.size(side),), pooled.cost(call, pooling, side, count)
    return map_batch(call, compute, arrays, batch, [shape], cost, progress=progress)[0]


@dataclass(frozen=True)
class Pooling:
    """Checked pooling options."""

    rule: Normalization
    method: str
    weighted: bool
    ridge: Parameter
    centre: bool

    @classmethod
    def checked(
        cls,
        gamma: Parameter,
        order: int,
        method: str,
        function: str,
        entry_gamma: Parameter,
        weighted: bool,
        ridge: Parameter = RIDGE,
        centre: bool = False,
    ) -> "Pooling":
        rule = Normalization.checked(function, gamma, entry_gamma, order)
        if check_choice("method", method, METHODS).startswith("sepn") and order < 2:
            raise ValueError(f"method={method!r} needs matrix slices: order must be at least 2")
        if method in ("whiten", "log") and function != "power":
            raise ValueError(f'method={method!r} takes function="power" only, got {function!r}')
        if method == "log" and order != 2:
            raise ValueError(f'method="log" is a matrix logarithm: order must be 2, got {order}')
        if order > simplices.LARGEST_ORDER and method != "whiten" and not rule.is_identity:
            raise TooLargeError(
                f"method={method!r} forms dense tensors, here of order {order}, and the limit is "
                f'order {simplices.LARGEST_ORDER}; method="whiten" forms none'
            )
        bounds: dict[str, Any] = {"positive": True} if method == "log" else {"least": 0}
        ridge = check_parameter("ridge", ridge, **bounds)
        return cls(rule, method, weighted, ridge, check_flag("centre", centre))

    @property
    def needs_float64(self) -> bool:
        return self.method != "whiten" or not is_fixed(self.ridge) or self.ridge < 1e-5

    @property
    def by_core(self) -> bool:
        """Whether the HOSVD's core is needed. At order 2, tEPN is sEPN."""
        return self.method == "tepn" and self.rule.order != 2

    def size(self, side: int) -> int:
        """The length of one result."""
        return simplices.simplex_size(side, self.rule.order)

    def packed(self, simplex: Array, side: int, scale: Array, degree: int = 1) -> Array:
        """Normalised simplices as results: at the input's scale, and weighted if asked."""
        simplex = self.rule.rescaled(simplex, None if self.method == "log" else scale, degree)
        return simplices.weigh(simplex, side, self.rule.order) if self.weighted else simplex

    def simplex_of_slices(self, slices: Array) -> Array:
        """The simplex of sEPN's result, symmetrised first unless the method is the plain cut."""
        return simplices.cut(slices if self.method == "sepn-cut" else simplices.average(slices))

    def simplex_of_log(self, second: Array, scale: Array, degree: int) -> Array:
        """The simplex of the logarithm of second moments that were divided by ``scale**degree``."""
        offset = 0.0 if scale is None else degree * tl.log(scale)[:, :, None]
        return self.rule.gamma * simplices.cut(logarithm(second, self.ridge, offset)[0])


def _cost(call: Call, pooling: Pooling, side: int, count: int) -> int:
    dense = side**pooling.rule.order
    if pooling.method == "whiten" or pooling.rule.is_identity:
        after = 12 * side**2
    else:
        after = 3 * dense + 8 * side**2 if pooling.by_core else sepn_cost(dense)
    return 3 * side * count + max(moment_cost(side, pooling.rule.order, count), after)


def lanes_cost(policy: Policy, call: Call, pooling: Pooling, side: int, count: int) -> int | None:
    """The cost of `pooled` in Numba's routines, which hold no unfoldings and no monomials."""
    suits = (
        pooling.method in ("tepn", "whiten") and pooling.rule.order == 3 and side <= LARGEST_SIDE
    )
    double = call.work == "float64" or get_config().precision == "double"
    if not (suits and double and may_compile(policy)):
        return None
    inner = 2 * count**2 if 4 * count <= side**2 else 0
    cost = 3 * side * count + 8 * side**2 + max(inner, 4 * pooling.size(side))
    if call.tracked:  # the backward pass's own arrays are not bounded by the working memory
        return cost
    allowed = budget(call, cost)
    declined = allowed.threads * MOST_DECLINED * _cost(call, pooling, side, count)
    return cost if allowed.numbers >= 16 * cost and declined <= working_numbers(call) else None


def _may_be_positive(
    policy: Policy, pooling: Pooling, columns: Array, weights: Weights, scale: Array, positive: bool
) -> bool:
    return policy.may_wait and pooling.by_core and not (positive or pooling.centre)


@route(_may_be_positive, cost=lanes_cost)
def detecting_positive(
    pooling: Pooling, columns: Array, weights: Weights, scale: Array, positive: bool
) -> Array:
    return (
        pooled(pooling, columns, weights, scale, positive=True)
        if bool(columns.min() >= 0)
        else NotImplemented
    )


def _is_usual(
    policy: Policy, pooling: Pooling, columns: Array, weights: Weights, scale: Array, positive: bool
) -> bool:
    if not compiles_whole(policy, pooling.rule) or pooling.centre:
        return False
    side, count = columns.shape[1:]
    whitens = pooling.method == "whiten" and is_fixed(pooling.ridge) and pooling.ridge > 1e-10
    sized = side <= 2 * count and side * count <= _MOST_IN_LANES
    if whitens and widens(policy, columns):
        return sized
    return sized and (whitens or pooling.method == "tepn") and runs_compiled(columns)


@route(_is_usual)
def compiled_pooling(
    pooling: Pooling, columns: Array, weights: Weights, scale: Array, positive: bool
) -> Array:
    from tenskern.epn._numba import _pooling

    rule, (items, side, count) = pooling.rule, columns.shape
    by_item = rule.rescaled(np.ones((items, 1)), scale, 3)
    if not (_pooling.suits(items, side, count) and np.isfinite(by_item).all()):
        return NotImplemented
    by_entry = pooling.packed(np.ones(pooling.size(side)), side, None)
    arguments = columns, weights, by_item, rule.gamma
    if pooling.method == "whiten":
        result, left = _pooling.whitened_moments(*arguments, pooling.ridge, by_entry)
    else:
        core, factor, left = _pooling.flat_cores(*arguments, positive)
        result = multiplied_out(core, factor, left)
        result *= by_entry
    if left.any():
        weights, scale = (x[left] if np.ndim(x) else x for x in (weights, scale))
        with sparing_compilation(left):
            result[left] = pooled.definition(pooling, columns[left], weights, scale, positive)
    return ops.astype(result, ops.dtype(columns))


@formula(cuda_pooled, detecting_positive, compiled_pooling, cost=_cost)
def pooled(
    pooling: Pooling, columns: Array, weights: Weights, scale: Array, positive: bool
) -> Array:
    """Pool the columns of a (n, d, count) chunk, which were divided by any (n, 1) `scale`.

    `weights` comes from `unit_weights`, and `positive` promises that no entry is negative.
    """
    rule, side, order = pooling.rule, columns.shape[1], pooling.rule.order
    if pooling.centre:
        columns, positive = centred(columns, weights), False
    if pooling.method == "log":
        simplex = pooling.simplex_of_log(second_moment(columns, weights), scale, order)
    elif rule.is_identity:
        simplex = simplex_moment(columns, order, weights)
    elif pooling.method == "whiten":
        simplex = whitened_moment(columns, weights, rule.gamma, pooling.ridge, order)
    elif pooling.by_core:
        simplex = tepn_of_moment(rule, columns, weights, scale, positive)
    else:
        simplex = pooling.simplex_of_slices(sepn_of_moment(rule, columns, weights, scale))
    return pooling.packed(simplex, side, scale, order)


def _trains_whitening(policy: Policy, pooling: Pooling, vectors: Array, *_: object) -> bool:
    rule = pooling.rule
    whitens = pooling.method == "whiten" and rule.order <= 3 and is_fixed(rule.gamma)
    return whitens and 0 < rule.gamma < 1 and not policy.gpu and ops.tracks(vectors)


@route(_trains_whitening)
def unscaled(pooling: Pooling, vectors: Array, weights: Weights, scale: Array) -> Array:
    """Whitening divides by the trace itself, so vectors of a moderate size need no scaled copy."""
    if ops.owns(weights) or not bool(((scale > 1e-3) & (scale < 1e3)).all()):
        return NotImplemented
    return pooled(pooling, vectors.swapaxes(1, 2), weights, scale=None, positive=False)


@formula(cuda_pooled_vectors, unscaled)
def pooled_vectors(pooling: Pooling, vectors: Array, weights: Weights, scale: Array) -> Array:
    """Pool a (n, count, d) chunk, whose largest magnitudes are the (n, 1, 1) `scale`."""
    columns = ops.contiguous((vectors / scale).swapaxes(1, 2))
    return pooled(pooling, columns, weights, scale[:, :, 0], positive=False)
