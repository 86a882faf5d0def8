"""Functions of symmetric matrices ``U diag(l) U'``, given their decomposition.

The `values` l that callers pass may be shifted, or have their rounding set to zero: derivatives
are those of a matrix with exactly these eigenvalues. First and second derivatives are right even
where eigenvalues repeat. Higher ones are right where they do not, and finite where they do.
"""

from collections.abc import Callable, Sequence

import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import EPS, LARGEST, Parameter, formula, is_fixed, route, tracked, untracked
from tenskern._linalg._eigenvectors import rotation
from tenskern._linalg._scaling import bounded, safe_divisor
from tenskern._linalg._solvers import symmetric_part
from tenskern._simd import simd_route

_TIE_POWER = 1 / 3  # eigenvalues tie if they agree to this power of eps


def matrix_function(
    matrix: Array, values: Array, vectors: Array, function: Callable[[Array], Array], slopes: Array
) -> Array:
    """``U diag(function(l)) U'``, where `slopes` holds the derivatives of `function` at l."""
    spectrum = eigenvalues(matrix, values, vectors)
    return map_spectrum(matrix, values, vectors, spectrum, function, slopes)


def map_spectrum(
    matrix: Array,
    values: Array,
    vectors: Array,
    spectrum: Array,
    function: Callable[[Array], Array],
    slopes: Array,
) -> Array:
    """`matrix_function`, for a caller that already has the `spectrum` from `eigenvalues`."""
    mapped = above = below = function(spectrum)
    if ops.tracks(matrix):
        step = _probe_steps(values)
        above, below = function(spectrum + step), function(spectrum - step)
    return recompose(matrix, values, vectors, mapped, ops.detach(slopes), above, below)


def _eigenvalues_backward(
    gradient: Array, matrix: Array, values: Array, vectors: Array
) -> Sequence[Array]:
    return (vectors * gradient[:, None, :]) @ vectors.swapaxes(1, 2), None, None


@route(tracked, backward=_eigenvalues_backward)
def given_eigenvalues(matrix: Array, values: Array, vectors: Array) -> tuple[Array]:
    return (values,)


@formula(given_eigenvalues)
def eigenvalues(matrix: Array, values: Array, vectors: Array) -> Array:
    """`values`, as a differentiable function of `matrix`."""
    if not ops.tracks(matrix):
        return values
    return ops.diagonal(_diagonalized(matrix, values, vectors)[1])


def _recompose_backward(
    gradient: Array,
    matrix: Array,
    values: Array,
    vectors: Array,
    mapped: Array,
    slopes: Array,
    *probes: Array,
) -> Sequence[Array]:
    inner = vectors.swapaxes(1, 2) @ symmetric_part(gradient) @ vectors
    across = tl.where(
        ops.off_diagonal(inner), divided_differences(values, mapped, slopes) * inner, 0.0
    )
    by_matrix = vectors @ across @ vectors.swapaxes(1, 2)
    return by_matrix, None, None, ops.diagonal(inner), None, None, None


@route(tracked, backward=_recompose_backward)
def daleckii_krein(*arguments: Array) -> tuple[Array]:
    return (recompose.definition(*arguments),)


@formula(daleckii_krein)
def recompose(
    matrix: Array,
    values: Array,
    vectors: Array,
    mapped: Array,
    slopes: Array,
    above: Array,
    below: Array,
) -> Array:
    """``U diag(mapped) U'``, for `mapped` computed from `eigenvalues`.

    U does not follow a change between eigenvalues that tie. Such a change stays off the diagonal
    instead, where the `divided_differences` act on it. Its second-order terms come from the
    function's values a small step `above` and `below` each eigenvalue.
    """
    if not ops.tracks(matrix):
        return symmetric_part((vectors * mapped[:, None, :]) @ vectors.swapaxes(1, 2))
    turn, inner = _diagonalized(matrix, values, vectors)
    eye, vectors = identity(matrix, matrix.shape[1]), vectors @ turn
    differences = divided_differences(values, ops.detach(mapped), slopes)
    steps = _tied_entries(inner, values) / safe_divisor(_probe_steps(values))[:, :, None]
    rise, bend = above - below, ops.detach(above + below - 2 * mapped)
    drift = 0.25 * (rise - ops.detach(rise))  # how half of each slope changes, times its step
    second = (drift[:, :, None] + drift[:, None, :]) * steps + 0.5 * bend[
        :, :, None
    ] * steps @ steps
    inner = eye * mapped[:, None, :] + (1 - eye) * differences * inner + second
    return symmetric_part(vectors @ inner @ vectors.swapaxes(1, 2))


@route(tracked, backward=lambda gradient, *arguments: [None] * len(arguments))
def without_gradient(
    matrix: Array, values: Array, vectors: Array, curvature: Array
) -> tuple[Array]:
    return (0 * values[:, 0],)


@formula(without_gradient)
def tie_terms(matrix: Array, values: Array, vectors: Array, curvature: Array) -> Array:
    """What a sum of f over the `eigenvalues` lacks where they tie, given ``curvature = l^2 f''``.

    It is zero and has no gradient, but it completes the second derivative.
    """
    tied = _tied_entries(_diagonalized(matrix, values, vectors)[1], values)
    relative = tied / safe_divisor(values)[:, :, None]
    return 0.5 * tl.sum(curvature[:, :, None] * relative * relative.swapaxes(1, 2), axis=(1, 2))


@simd_route()
def compiled_divided_differences(values: Array, mapped: Array, slopes: Array) -> Array:
    from tenskern._linalg._numba import _differences

    return _differences.divided_differences(values, mapped, slopes, EPS["float64"] ** _TIE_POWER)


@formula(compiled_divided_differences)
def divided_differences(values: Array, mapped: Array, slopes: Array) -> Array:
    """``(f(l_i) - f(l_j)) / (l_i - l_j)``, and the mean slope where that would be rounding."""
    (gap, tied), halves = _gaps(values), 0.5 * slopes
    quotients = (mapped[:, :, None] - mapped[:, None, :]) / tl.where(tied, 1.0, gap)
    return tl.where(tied, halves[:, :, None] + halves[:, None, :], quotients)


def _gaps(values: Array) -> tuple[Array, Array]:
    """``l_i - l_j``, and whether that pair ties."""
    gap, sizes = values[:, :, None] - values[:, None, :], _tie(values) * tl.abs(values)
    return gap, tl.abs(gap) <= ops.maximum(sizes[:, :, None], sizes[:, None, :])


def _tied_entries(inner: Array, values: Array) -> Array:
    """The entries of a `_diagonalized` matrix between distinct eigenvectors that tie, not at 0."""
    return tl.where(_gaps(values)[1] & ops.off_diagonal(inner) & (values != 0)[:, None], inner, 0.0)


def _probe_steps(values: Array) -> Array:
    """The steps at which second differences are most exact."""
    return EPS[ops.dtype(values)] ** 0.25 * tl.abs(values)


def _tie(values: Array) -> float:
    return EPS[ops.dtype(values)] ** _TIE_POWER


def _diagonalized(matrix: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    """The `rotation` of `vectors` that follows a change of `matrix`, and the matrix after it."""
    change = vectors.swapaxes(1, 2) @ symmetric_part(matrix - ops.detach(matrix)) @ vectors
    diagonal = identity(matrix, matrix.shape[1]) * values[:, None, :] + change
    turn = rotation(diagonal, _tie(values))
    return turn, turn.swapaxes(1, 2) @ diagonal @ turn


def signs(x: Array) -> Array:
    """-1 below zero and 1 elsewhere, as a constant."""
    return 1 - 2 * ops.astype(x < 0, ops.dtype(x))


@simd_route()
def compiled_floored_power(x: Array, exponent: float, floor: Array) -> Array:
    from tenskern._linalg._numba import _power

    return _power.floored_power(x, exponent, floor)


def _power_backward(gradient: Array, x: Array, exponent: float, floor: Array) -> Sequence[Array]:
    return bounded(gradient * power_slopes(x, exponent, floor)), *[None] * ops.owns(floor)


@route(
    lambda policy, x, exponent, floor: is_fixed(exponent) and ops.tracks(x),
    backward=_power_backward,
)
def power_with_slopes(x: Array, exponent: float, floor: Array) -> tuple[Array]:
    return (floored_power(x, exponent, floor),)


@route(untracked)
def power_in_fewer_passes(x: Array, exponent: Parameter, floor: Array) -> Array:
    size = tl.abs(x)
    kept = size > floor
    if not is_fixed(exponent) or exponent < 0:
        size = tl.where(size <= floor, 1.0, size)
    return ops.copysign(size**exponent, x) * kept


@formula(compiled_floored_power, power_with_slopes, power_in_fewer_passes)
def floored_power(x: Array, exponent: Parameter, floor: Array) -> Array:
    """``sign(x) |x|^exponent``, and zero where ``|x| <= floor``, with slope 0 unless it is 1."""
    sign = signs(x)
    dropped = sign * x <= floor
    within = (x - ops.detach(x)) * (exponent == 1)
    return tl.where(dropped, within, sign * tl.where(dropped, 1.0, sign * x) ** exponent)


def power_slopes(x: Array, exponent: Parameter, floor: Array = 0.0) -> Array:
    """The derivative of `floored_power`, short of overflow."""
    dropped = tl.abs(x) <= floor
    slopes = exponent * tl.where(dropped, 1.0, tl.abs(x)) ** (exponent - 1)
    limit = LARGEST[ops.dtype(x)]
    return tl.clip(slopes, -limit, limit) * (~dropped | (exponent == 1))


def not_negative(x: Array) -> Array:
    """`x`, which only rounding takes below zero, clipped there but with all its derivatives."""
    return x - tl.clip(ops.detach(x), None, 0.0) if ops.tracks(x) else tl.clip(x, 0.0)


def root(x: Array, floor: float = 0.0) -> Array:
    """``sqrt(max(x, 0))``. A root of at most `floor` stands at the cusp, and has derivative 0."""
    value = ops.clipped_sqrt(x)
    if not ops.tracks(x):
        return value
    return tl.where(value > floor, tl.sqrt(tl.where(value > floor, x, 1.0)), value)


def unit_trace(matrix: Array, ridge: Parameter) -> tuple[Array, Array]:
    """``(M + ridge tr(M) I) / t``, and t: the trace as a constant, or 1 for a matrix of zeros."""
    trace = ops.sum(ops.diagonal(matrix), 1)[:, :, None]
    size = safe_divisor(ops.detach(trace))
    return matrix / size + (ridge * safe_divisor(trace) / size) * identity(
        matrix, matrix.shape[1]
    ), size


def constant_where(x: Array, mask: Callable[[Array], Array]) -> Array:
    """`x`, without a derivative wherever `mask` of its values is set."""
    return tl.where(mask(ops.detach(x)), ops.detach(x), x) if ops.tracks(x) else x
