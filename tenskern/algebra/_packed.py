"""Products of super-symmetric tensors that stay packed."""

from tenskern._arrays import Array, ArrayLike
from tenskern._engine import check_finite, entry_point, map_broadcast, split_filled, validate
from tenskern._linalg import simplices
from tenskern._plans import contract_chunk
from tenskern._utils import check_int
from tenskern.algebra._contractions import transform_simplex
from tenskern.algebra._symmetric import packed_side


@entry_point(overflow="any")
def packed_transform(
    packed: ArrayLike, matrix: ArrayLike, *, order: int = 3, weighted: bool = True
) -> Array:
    r"""Multiply packed super-symmetric tensors by one matrix along every mode.

    .. math:: \operatorname{pack}(\mathcal{X} \times_0 M \times_1 M \cdots \times_{r-1} M)

    If :math:`\mathcal{X}` is the moment of vectors :math:`v`, this is the moment of :math:`M v`.
    The batch is taken a chunk at a time, so it is never dense at once.

    Parameters
    ----------
    packed : (..., packed_size(d, order=order))
        The tensors, as `pack` gives them.
    matrix : (..., e, d)
        Its batch axes broadcast against those of `packed`.
    order : int
        :math:`r`, the order of the tensors.
    weighted : bool
        Whether the entries carry the square roots of their multiplicities, as from `pack`.

    Returns
    -------
    (..., packed_size(e, order=order))

    See Also
    --------
    packed_contract : The product with a vector.
    multi_mode_product : The same on dense tensors.

    Examples
    --------
    >>> packed_transform(np.ones((8, 1771)), np.ones((5, 21))).shape
    (8, 35)
    """
    call, (packed, matrix) = validate(packed=packed, matrix=matrix)
    side = packed_side(packed, order)
    new, old = split_filled("matrix", matrix, 2)[1]
    _check_operand("matrix", matrix, old, side)

    def compute(chunk: Array, factor: Array) -> Array:
        simplex = simplices.unweigh(chunk, side, order) if weighted else chunk
        simplex = transform_simplex(simplex, factor, order)
        return simplices.weigh(simplex, new, order) if weighted else simplex

    size, cost = simplices.simplex_size(new, order), 4 * max(side, new) ** order + side * new
    return map_broadcast(call, compute, (size,), cost, packed=(packed, 1), matrix=(matrix, 2))


@entry_point(overflow="any")
def packed_contract(
    packed: ArrayLike, vector: ArrayLike, times: int = 1, *, order: int = 3, weighted: bool = True
) -> Array:
    r"""Contract packed super-symmetric tensors with one vector along some of their modes.

    .. math:: \operatorname{pack}(\mathcal{X} \times_0 u^\top \cdots \times_{t-1} u^\top)

    No dense tensor is formed.

    Parameters
    ----------
    packed : (..., packed_size(d, order=order))
        The tensors, as `pack` gives them.
    vector : (..., d)
        :math:`u`. Its batch axes broadcast against those of `packed`.
    times : int
        :math:`t`, the number of modes to contract, from 0 to `order`.
    order : int
        The order of the tensors.
    weighted : bool
        Whether the entries carry the square roots of their multiplicities, as from `pack`.

    Returns
    -------
    (..., packed_size(d, order=order - times))
        Packed tensors of order ``order - times``. One of order 0 is a single entry, (..., 1).

    See Also
    --------
    packed_transform : The product with a matrix along every mode.

    Examples
    --------
    >>> from tenskern.algebra import packed_moment
    >>> packed_contract(packed_moment([[1, 2]]), [1, 1], times=2).round(6)
    array([ 9., 18.])
    """
    call, (packed, vector) = validate(packed=packed, vector=vector)
    side = packed_side(packed, order)
    if (rest := order - check_int("times", times, least=0)) < 0:
        raise ValueError(f"times must be at most the order, {order}; got {times}")
    _check_operand("vector", vector, split_filled("vector", vector, 1)[1][0], side)

    def compute(chunk: Array, factor: Array) -> Array:
        simplex = simplices.unweigh(chunk, side, order) if weighted else 1 * chunk
        for left in range(order, rest, -1):
            columns = simplices.distinct_columns(simplex, side, left)
            simplex = contract_chunk("nip,ni->np", columns, factor)
        return simplices.weigh(simplex, side, rest) if weighted and rest else simplex

    size, cost = simplices.simplex_size(side, rest), (2 * order + 3) * packed.shape[-1]
    return map_broadcast(call, compute, (size,), cost, packed=(packed, 1), vector=(vector, 1))


def _check_operand(name: str, x: Array, length: int, side: int) -> None:
    if length != side:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but packed holds tensors of side {side}, so its "
            f"last axis must have length {side}; check order="
        )
    check_finite(name, x)
