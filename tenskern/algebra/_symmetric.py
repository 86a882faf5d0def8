"""Packed storage of super-symmetric tensors."""

import math

from tenskern._arrays import Array, ArrayLike, flattened, ops
from tenskern._engine import (
    Call,
    check_finite,
    check_items,
    checking,
    deferring,
    entry_point,
    formula,
    map_batch,
    split_cubic,
    split_filled,
    tolerance,
    validate,
)
from tenskern._linalg import max_abs, safe_divisor, simplices
from tenskern._simd import simd_route
from tenskern._utils import check_choice, check_int


def packed_size(side: int, *, order: int = 3) -> int:
    r"""The number of distinct entries of a super-symmetric tensor, :math:`\binom{d + r - 1}{r}`.

    Parameters
    ----------
    side, order : int
        :math:`d`, the length of every mode, and :math:`r`, the number of modes.

    See Also
    --------
    pack

    Examples
    --------
    >>> packed_size(21)
    1771
    """
    return simplices.simplex_size(check_int("side", side), simplices.checked_order(order))


@entry_point(overflow="any", item_axes={"x": "order"})
def pack(
    x: ArrayLike, *, order: int = 3, weighted: bool = True, asymmetric: str = "raise"
) -> Array:
    r"""The distinct entries of super-symmetric tensors, as vectors.

    .. math:: \sqrt{c_{i_1 \dots i_r}} \, \mathcal{X}_{i_1 \dots i_r}, \quad i_1 \le \dots \le i_r

    The indices run in lexicographic order, and :math:`c` counts their distinct permutations.

    Parameters
    ----------
    x : (..., d, ..., d)
        The tensors.
    order : int
        :math:`r`, how many trailing axes make one tensor.
    weighted : bool
        Keep the factor :math:`\sqrt{c}`, so that packed dot products equal tensor inner products.
        False gives the entries as they are.
    asymmetric : str
        What to do with a tensor that is not super-symmetric: "raise", "average" it over the
        permutations of its modes, or "cut" those entries out as they stand.

    Returns
    -------
    (..., packed_size(d, order=order))

    See Also
    --------
    unpack, packed_moment

    Examples
    --------
    >>> pack([[1, 2], [2, 3]], order=2).round(3)
    array([1.   , 2.828, 3.   ])
    """
    check_choice("asymmetric", asymmetric, ("raise", "average", "cut"))
    call, (x,) = validate(x=x)
    batch, side = split_cubic("x", x, order)
    check_finite("x", x)
    if asymmetric == "raise":
        check_symmetric(call, "x", x, order, 'pass asymmetric="average" to symmetrize it first')

    def compute(chunk: Array) -> Array:
        simplex = simplices.cut(simplices.average(chunk) if asymmetric == "average" else chunk)
        return simplices.weigh(simplex, side, order) if weighted else simplex

    size = simplices.simplex_size(side, order)
    return map_batch(call, compute, [x], batch, [(size,)], 4 * side**order)[0]


@entry_point(item_axes={"packed": 1})
def unpack(packed: ArrayLike, *, order: int = 3, weighted: bool = True) -> Array:
    """The dense super-symmetric tensors, (..., d, ..., d), that packed vectors stand for.

    Parameters
    ----------
    packed : (..., packed_size(d, order=order))
        The distinct entries.
    order : int
        The order of the tensors.
    weighted : bool
        Whether the entries carry the square roots of their multiplicities.

    See Also
    --------
    pack : The inverse.

    Examples
    --------
    >>> unpack([1, 2, 3], order=2, weighted=False)
    array([[1., 2.],
           [2., 3.]])
    """
    call, (packed,) = validate(packed=packed)
    side = packed_side(packed, order)

    def compute(chunk: Array) -> Array:
        simplex = simplices.unweigh(chunk, side, order) if weighted else chunk
        return simplices.expand(simplex, side, order)

    batch = tuple(packed.shape[:-1])
    return map_batch(call, compute, [packed], batch, [(side,) * order], 3 * side**order)[0]


def packed_side(packed: Array, order: int) -> int:
    """The side of the tensors of this order that `packed` holds, once it is checked."""
    order, (size,) = simplices.checked_order(order), split_filled("packed", packed, 1)[1]
    side = simplices.simplex_side(ops.concrete(size), order)
    if (above := simplices.simplex_size(side, order)) != size:
        raise ValueError(
            f"packed has {size} entries, but tensors of order {order} pack into "
            f"{simplices.simplex_size(side - 1, order)} or {above}; check order="
        )
    check_finite("packed", packed)
    return side


@entry_point(item_axes={"x": "order"})
def symmetrize(x: ArrayLike, *, order: int = 3) -> Array:
    r"""The nearest super-symmetric tensor: the mean over all permutations of the modes.

    .. math:: \frac{1}{r!} \sum_\pi \mathcal{X}_{i_{\pi(1)} \dots i_{\pi(r)}}

    Parameters
    ----------
    x : (..., d, ..., d)
        The tensors.
    order : int
        :math:`r`, how many trailing axes make one tensor.

    Returns
    -------
    An array of the same shape.

    See Also
    --------
    pack

    Examples
    --------
    >>> symmetrize([[1, 0], [4, 3]], order=2)
    array([[1., 2.],
           [2., 3.]])
    """
    call, (x,) = validate(x=x)
    batch, side = split_cubic("x", x, order)
    check_finite("x", x)

    def compute(chunk: Array) -> Array:
        return simplices.expand(simplices.cut(simplices.average(chunk)), side, order)

    return map_batch(call, compute, [x], batch, [(side,) * order], 4 * side**order)[0]


def asymmetry(chunk: Array) -> Array:
    """How far each tensor's entries differ from those of its simplex, relative to the largest."""
    order = chunk.ndim - 1
    rows = flattened(ops.detach(chunk))
    gaps = half_gaps(rows, simplices.sorted_positions(chunk, chunk.shape[1], order))
    largest = ops.maximum(max_abs(simplices.cut(ops.detach(chunk)), 1), gaps)  # to a factor of 3
    return (gaps / safe_divisor(largest) * 2).reshape(-1, *(1,) * order)


@simd_route()
def compiled_half_gaps(rows: Array, partners: Array) -> Array:
    from tenskern.algebra._numba import _entrywise

    return _entrywise.half_gaps(rows, partners)


@formula(compiled_half_gaps)
def half_gaps(rows: Array, partners: Array) -> Array:
    """Half of each row's largest difference from ``row[partners]``; the whole could overflow."""
    rows = 0.5 * rows
    return max_abs(rows - ops.take(rows, partners, 1), 1)


@simd_route()
def compiled_cut_and_compare(rows: Array, distinct: Array, places: Array) -> Array:
    from tenskern.algebra._numba import _entrywise

    return _entrywise.cut_and_compare(rows, distinct, places)


@formula(compiled_cut_and_compare)
def cut_and_compare(rows: Array, distinct: Array, places: Array) -> tuple[Array, Array]:
    """Each row's `distinct` entries, and its largest distance from those at their `places`."""
    simplex = ops.take(rows, distinct, 1)
    return simplex, max_abs(rows - ops.take(simplex, places, 1), 1)


def check_symmetric(call: Call, name: str, x: Array, order: int, cure: str) -> None:
    """Refuse tensors that are not symmetric in their last `order` axes."""
    if checking() or deferring():
        batch, shape = split_filled(name, x, order)
        (errors,) = map_batch(call, asymmetry, [x], batch, [()], 4 * math.prod(shape))
        kind = "symmetric" if order == 2 else "super-symmetric"
        check_items(errors > tolerance(call), batch, name, f"is not {kind}; {cure}")
