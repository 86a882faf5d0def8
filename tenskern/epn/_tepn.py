"""Eigenvalue power normalisation through the HOSVD."""

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Parameter, flattened, ops, with_value
from tenskern._engine import (
    Call,
    Policy,
    check_finite,
    entry_point,
    formula,
    map_batch,
    noise_floor,
    route,
    split_cubic,
    split_filled,
    validate,
)
from tenskern._linalg import (
    matrix_gram,
    max_abs,
    settled_axes,
    simplices,
    singular_pairs,
    symmetric_block,
    track_axes,
    unit_scaled,
)
from tenskern.algebra._internal import (
    asymmetry,
    check_symmetric,
    mode_factors,
    transform,
    unfolding,
)
from tenskern.epn._core import by_eigenvalues, tepn_cost, thin_ranks
from tenskern.epn._normalization import Normalization
from tenskern.epn._one_tensor import of_one_tensor
from tenskern.epn._tepn_routes import as_simplices, by_one_decomposition, in_one_read_and_one_write


@entry_point(item_axes={"x": "order"})
def tepn(
    x: ArrayLike,
    gamma: Parameter,
    *,
    order: int = 3,
    function: str = "power",
    entry_gamma: Parameter = 1.0,
    symmetric: bool | None = None,
) -> Array:
    r"""Tensor eigenvalue power normalisation (tEPN): a signed power of the `hosvd` core.

    .. math:: \mathcal{E} \times_0 A_0 \times_1 A_1 \cdots \mapsto
        (\operatorname{sign}(\mathcal{E}) |\mathcal{E}|^\gamma) \times_0 A_0 \times_1 A_1 \cdots

    Core entries under 8 eps times the largest are rounding, which the power would amplify; they
    become zero. Half precision has float32's floor. Where singular values tie, a fixed rule chooses
    the factors; there, and at rank deficiency, the gradient is a finite surrogate. So it is
    for a root, whose slope is huge near zero: core entries under 1e-9 of the largest count as
    constants and, if over a hundredth of them are that small, so do those under 1e-6.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors.
    gamma : float or differentiable 0-d array
        :math:`\gamma`, or the parameter of another `function`.
    order : int
        :math:`r`, how many trailing axes make one tensor.
    function : str
        "power"; "maxexp", "sigme" or "asinhe", on the core divided by the sum of its magnitudes;
        or "maxexp-kappa", on the core divided by :math:`r^{-r/2}`, for moments of unit vectors.
    entry_gamma : float or differentiable 0-d array
        The exponent of a closing entrywise signed power.
    symmetric : bool, optional
        Whether the tensors are super-symmetric, so that one factor serves every mode and the
        result is exactly super-symmetric. By default it is detected, where values may be read.

    Returns
    -------
    An array of the shape of `x`.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 15-18.

    Examples
    --------
    >>> x = np.zeros((2, 2, 2))
    >>> x[0, 0, 0], x[1, 1, 1] = 9, -4
    >>> y = tepn(x, 0.5)
    >>> print(y[0, 0, 0].round(6), y[1, 1, 1].round(6))
    3.0 -2.0
    """
    rule = Normalization.checked(function, gamma, entry_gamma, order)
    call, (x,) = validate(x=x, spectral=True)
    if symmetric:
        check_finite("x", x)
        split_cubic("x", x, order)
        check_symmetric(call, "x", x, order, "leave symmetric= out")
    return normalize_batch(call, rule, x, symmetric)


@formula(of_one_tensor, in_one_read_and_one_write, splits=True)
def normalize_batch(call: Call, rule: Normalization, x: Array, symmetric: bool | None) -> Array:
    """tEPN of tensors behind any batch axes, whose values are yet to be checked."""
    batch, shape = split_filled("x", x, rule.order)

    def compute(chunk: Array) -> Array:
        return normalize_tensors(call, rule, chunk, symmetric)

    return map_batch(call, compute, [x], batch, [shape], tepn_cost(shape), finite="x")[0]


def _may_be_symmetric(
    policy: Policy, call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> bool:
    return symmetric is None and policy.may_wait and x.ndim > 2 and len(set(x.shape[1:])) == 1


@route(_may_be_symmetric, eager_jax=True)
def detecting_symmetry(call: Call, rule: Normalization, x: Array, symmetric: None) -> Array:
    found = asymmetry(x) <= noise_floor(call)
    if (every := bool(found.all())) or not bool(found.any()):
        return normalize_tensors(call, rule, x, symmetric=every)
    # An item's result must not depend on its batch.
    both = [normalize_tensors(call, rule, x, symmetric=each) for each in (True, False)]
    return tl.where(found, *both)


@formula(detecting_symmetry, as_simplices)
def normalize_tensors(call: Call, rule: Normalization, x: Array, symmetric: bool | None) -> Array:
    """tEPN of a chunk. If `symmetric`, one factor serves all modes; None means that it may."""
    x, scale = unit_scaled(x, x.ndim - 1)
    normalize = _as_matrix_function if by_eigenvalues(tuple(x.shape[1:])) else _through_hosvd
    result = normalize(call, rule, x, flattened(scale), symmetric=bool(symmetric))
    result = _mirrored(result) if symmetric else result
    return rule.rescaled(flattened(result), flattened(scale)).reshape(x.shape)


def _through_hosvd(
    call: Call, rule: Normalization, x: Array, scale: Array, *, symmetric: bool
) -> Array:
    """Take the tensors apart, apply the rule to their cores, and put them together again."""
    factors = _factors(call, x, rule.gradient_floor, symmetric=symmetric)
    core = transform(x, factors, transpose=True)
    # Rounding could put an entry of a symmetric core above the floor and its mirror image below.
    entries = flattened(_mirrored(core) if symmetric else core)
    entries = rule.of_core(entries, noise_floor(call) * max_abs(entries, 1), scale, 1)
    return transform(entries.reshape(core.shape), factors)


def _as_matrix_function(
    call: Call, rule: Normalization, x: Array, scale: Array, *, symmetric: bool
) -> Array:
    """At order 2 tEPN is a function of ``[[0, X], [X', 0]]``, which ties do not disturb."""
    rows, columns = x.shape[1:]
    block = rule.of_matrices(symmetric_block(x), noise_floor(call, rows + columns), scale, copies=2)
    return block[:, :rows, rows:]


@formula(by_one_decomposition)
def normalize_formed(call: Call, rule: Normalization, x: Array) -> Array:
    """tEPN of a chunk without symmetry that a descriptor has formed in the working precision."""
    if rule.is_identity:
        return rule.rescaled(flattened(x), None).reshape(x.shape)
    return normalize_tensors(call.wide, rule, x, symmetric=False)


def _factors(call: Call, x: Array, floor: float, *, symmetric: bool) -> list[Array]:
    """The HOSVD's factors, whose gradients leave out singular values under `floor`."""
    if x.ndim == 3:
        return singular_pairs(call, x, floor)
    if not symmetric:
        return mode_factors(call, x, thin_ranks(tuple(x.shape[1:])), floor)
    # All modes share one factor, but it follows each unfolding: a change need not be symmetric.
    basis, _ = settled_axes(call, unfolding(x, 0), x.shape[1])
    unfoldings = [unfolding(x, mode) for mode in range(x.ndim - 1)]
    return [track_axes(matrix_gram, [matrix], basis, floor=floor) for matrix in unfoldings]


def _mirrored(x: Array) -> Array:
    """Nearly super-symmetric tensors made exactly so, with their derivatives left as they are."""
    return with_value(x, simplices.expand(simplices.cut(ops.detach(x)), x.shape[1], x.ndim - 1))
