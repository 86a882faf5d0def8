"""Moving between subspaces: exp, log, geodesics and parallel transport.

A tangent at the basis X is a (d, p) matrix T with ``X'T = 0``. It belongs to that basis: at
``X Q`` the same tangent is ``T Q``.
"""

from collections.abc import Callable
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Parameter, identity, ops
from tenskern._engine import (
    EPS,
    Call,
    check_finite,
    defer,
    deferring,
    entry_point,
    map_broadcast,
    validate,
)
from tenskern._linalg import eigh, gram, matrix_function, polar, polish, square_svd
from tenskern.grassmann._angles import paired_cost
from tenskern.grassmann._bases import check_bases, check_pair


@entry_point(item_axes={"X": 2, "tangent": 2})
def exp(X: ArrayLike, tangent: ArrayLike) -> Array:
    r"""The exponential map: where the geodesic from `X` with a given velocity is after unit time.

    .. math:: \exp_X(W \Theta V^\top) = (X V \cos \Theta + W \sin \Theta) V^\top

    Parameters
    ----------
    X : (..., d, p)
        Orthonormal bases.
    tangent : (..., d, p)
        The velocity, with the SVD :math:`W \Theta V^\top`. Its part within the span of `X` moves no
        subspace, and is dropped. The leading axes broadcast.

    Returns
    -------
    (..., d, p)

    See Also
    --------
    log : The inverse.

    Examples
    --------
    >>> exp([[1], [0]], [[0], [np.pi / 6]]).round(3)
    array([[0.866],
           [0.5  ]])
    """
    call, (X, tangent) = validate(X=X, tangent=tangent, spectral=True)
    check_bases(call, "X", X)
    _check_tangent(X, tangent)
    _check_reach(call, "tangent", tangent)

    def compute(start: Array, velocity: Array) -> Array:
        start = polish(start)
        return follow(start, horizontal(start, velocity))

    return _map(call, compute, X=X, tangent=tangent)


@entry_point(item_axes={"X": 2, "Y": 2})
def log(X: ArrayLike, Y: ArrayLike) -> Array:
    r"""The logarithmic map: the shortest tangent at `X` whose `exp` spans `Y`.

    .. math:: \log_X(Y) = W \operatorname{diag}(\theta) V^\top

    Here :math:`\theta` are the principal angles, :math:`X V` the principal vectors in `X`, and
    :math:`W` the unit directions in which they turn. Its norm is the geodesic distance. Where an
    angle is pi/2 several tangents are shortest, and every backend picks the same one.

    Parameters
    ----------
    X, Y : (..., d, p)
        Orthonormal bases of one rank. The leading axes broadcast.

    Returns
    -------
    (..., d, p)

    See Also
    --------
    exp : The inverse.

    Examples
    --------
    >>> log([[1], [0]], [[0.6], [0.8]]).round(3) + 0
    array([[0.   ],
           [0.927]])
    """
    call, (X, Y) = validate(X=X, Y=Y, spectral=True)
    _check_ends(call, X, Y)
    return _map(call, lambda start, end: _log(call, polish(start), polish(end)), X=X, Y=Y)


@entry_point(item_axes={"X": 2, "Y": 2})
def geodesic(X: ArrayLike, Y: ArrayLike, t: Parameter) -> Array:
    r"""Points :math:`\exp_X(t \log_X Y)` on the shortest path between two subspaces.

    Parameters
    ----------
    X, Y : (..., d, p)
        Orthonormal bases of one rank. At t = 0 the result is `X`, and at t = 1 it spans `Y`.
    t : float or (...)
        Any real times. They broadcast with the leading axes of `X` and `Y`.

    Returns
    -------
    (..., d, p)

    See Also
    --------
    exp, log

    Examples
    --------
    >>> geodesic([[1], [0]], [[0.6], [0.8]], [0, 0.5, 1]).shape
    (3, 2, 1)
    """
    call, (X, Y, t) = validate(X=X, Y=Y, t=t, spectral=True)
    _check_ends(call, X, Y)
    _check_reach(call, "t", t)

    def compute(start: Array, end: Array, time: Array) -> Array:
        start = polish(start)
        return follow(start, time * _log(call, start, polish(end)))

    return _map(call, compute, X=X, Y=Y, t=t[..., None, None])


@entry_point(item_axes={"X": 2, "Y": 2, "tangent": 2})
def parallel_transport(X: ArrayLike, Y: ArrayLike, tangent: ArrayLike) -> Array:
    r"""Parallel transport: a tangent at `X`, carried along the shortest geodesic to `Y`.

    Inner products are kept, and :math:`\log_X Y` arrives as :math:`-\log_Y X`.

    Parameters
    ----------
    X, Y : (..., d, p)
        Orthonormal bases of one rank. The leading axes of all three arguments broadcast.
    tangent : (..., d, p)
        A tangent at the basis `X`. Its part within the span of `X` is dropped.

    Returns
    -------
    (..., d, p)

    See Also
    --------
    geodesic : The path that it follows.

    Examples
    --------
    >>> parallel_transport([[1], [0]], [[0.6], [0.8]], [[0], [1]]).round(3)
    array([[-0.8],
           [ 0.6]])
    """
    call, (X, Y, tangent) = validate(X=X, Y=Y, tangent=tangent, spectral=True)
    _check_ends(call, X, Y)
    _check_tangent(X, tangent)
    check_finite("tangent", tangent)

    def compute(start: Array, end: Array, vector: Array) -> Array:
        start, end = polish(start), polish(end)
        vector, cross = horizontal(start, vector), start.swapaxes(1, 2) @ end
        turn = polar(cross, *square_svd(call, cross))
        facing = end @ turn.swapaxes(1, 2)  # the basis of Y in which the geodesic ends
        damping = ops.inv(identity(cross, cross.shape[1]) + cross @ turn.swapaxes(1, 2))
        return (vector - (start + facing) @ (damping @ (facing.swapaxes(1, 2) @ vector))) @ turn

    return _map(call, compute, X=X, Y=Y, tangent=tangent)


def horizontal(start: Array, vector: Array) -> Array:
    """The part of each `vector` that is a tangent at `start`."""
    return vector - start @ (start.swapaxes(1, 2) @ vector)


def follow(start: Array, velocity: Array) -> Array:
    """`exp` for chunks: both factors are smooth functions of ``velocity' velocity``."""
    products = gram(velocity.swapaxes(1, 2))
    squares, vectors = eigh(products)
    cosine, sinc = _cosine(squares), _sinc(squares)
    slope = _near_zero(squares, (-1 / 6, 1 / 60, -1 / 1680), lambda x: (cosine - sinc) / (2 * x))
    # The shift makes the derivatives judge ties on the functions' own scale.
    stay = matrix_function(products, squares + 1, vectors, lambda x: _cosine(x - 1), -0.5 * sinc)
    leave = matrix_function(products, squares + 1, vectors, lambda x: _sinc(x - 1), slope)
    return polish(start @ stay + velocity @ leave)


def log_factor(call: Call, cross: Array) -> tuple[Array, Array]:
    """K in ``log(X, Y) = (Y - X X'Y) K``, from ``cross = X'Y``; and the angles, to sqrt(eps).

    With ``cross = U cos(t) V'``, K is ``V (t / sin t) U'``. The ratio is smooth in the cosine,
    so small angles lose nothing by it.
    """
    left, cosines, right = square_svd(call, cross)
    turn = polar(cross, left, cosines, right).swapaxes(1, 2)
    ratio = _arc_over_sine(1 - cosines)
    series = -1 / 3, -4 / 15, -6 / 35
    slope = _near_zero(1 - cosines, series, lambda x: (cosines * ratio - 1) / (x * (2 - x)))
    factor = matrix_function(
        cross @ turn, cosines + 1, left, lambda x: _arc_over_sine(2 - x), slope
    )
    return turn @ factor, tl.arccos(tl.clip(cosines, 0.0, 1.0))


def _log(call: Call, start: Array, end: Array) -> Array:
    cross = start.swapaxes(1, 2) @ end
    return (end - start @ cross) @ log_factor(call, cross)[0]


def _near_zero(x: Array, series: tuple[float, ...], exact: Callable[[Array], Array]) -> Array:
    """A smooth function, by its Taylor `series` where its `exact` form has no derivative."""
    total: Array = series[-1]
    for coefficient in series[-2::-1]:
        total = total * x + coefficient
    return tl.where(x < 1e-3, total, exact(tl.where(x < 1e-3, 0.5, x)))


def _cosine(squares: Array) -> Array:
    return _near_zero(squares, (1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320), lambda x: tl.cos(x**0.5))


def _sinc(squares: Array) -> Array:
    return _near_zero(squares, (1, -1 / 6, 1 / 120, -1 / 5040), lambda x: tl.sin(x**0.5) / x**0.5)


def _arc_over_sine(versines: Array) -> Array:
    """``t / sin t``, from ``1 - cos t``."""
    series = 1, 1 / 3, 2 / 15, 2 / 35, 8 / 315
    return _near_zero(versines, series, lambda x: tl.arccos(1 - x) / tl.sqrt(x * (2 - x)))


def _map(call: Call, function: Any, **arrays: Array) -> Array:
    X, matrices = arrays["X"], {name: (x, 2) for name, x in arrays.items()}
    return map_broadcast(call, function, tuple(X.shape[-2:]), 2 * paired_cost(X, X), **matrices)


def _check_ends(call: Call, X: Array, Y: Array) -> None:
    check_pair(call, X, Y)
    if X.shape[-1] != Y.shape[-1]:
        raise ValueError(
            f"X has rank {X.shape[-1]} and Y rank {Y.shape[-1]}, but geodesics join subspaces of "
            "one rank; principal_angles and distance take any two"
        )


def _check_tangent(X: Array, tangent: Array) -> None:
    if tuple(tangent.shape[-2:]) != tuple(X.shape[-2:]):
        raise ValueError(
            f"tangent has shape {tuple(tangent.shape)}, but a tangent at X ends in the basis's "
            f"own shape {tuple(X.shape[-2:])}, as log(X, Y) does"
        )


def _check_reach(call: Call, name: str, x: Array) -> None:
    """Refuse so many turns that the squared angles no longer place the end."""
    largest, limit = check_finite(name, x), EPS[call.work] ** -0.35
    if deferring():
        defer(tl.abs(x) > limit)
    if largest > limit:
        raise ValueError(
            f"{name} has an entry of {largest:.1e}, but {call.work} cannot follow a geodesic "
            f"beyond about {limit:.0e} radians; scale it down"
        )
