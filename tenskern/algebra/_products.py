"""Mode products."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from opt_einsum import get_symbol

from tenskern._arrays import Array, ArrayLike
from tenskern._engine import broadcast_batches, check_mode, entry_point, split_axes, validate
from tenskern._plans import contract_chunk, map_contraction


@entry_point(overflow="none", native=True)
def mode_product(
    x: ArrayLike, matrix: ArrayLike, mode: int, *, order: int | None = None, transpose: bool = False
) -> Array:
    r"""The mode product: every fibre along one mode is multiplied by a matrix.

    .. math:: (\mathcal{X} \times_m M)_{(m)} = M X_{(m)}

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors, whose unfolding along mode m is :math:`X_{(m)}`.
    matrix : (..., k, d_mode)
        :math:`M`. Its batch axes broadcast against those of `x`.
    mode : int
        :math:`m`, counted from 0 within the tensor's own axes.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    transpose : bool
        Multiply by the transpose of a (..., d_mode, k) matrix, as in projecting on a basis.

    Returns
    -------
    (..., d_0, ..., k, ..., d_r-1), with k at `mode`.

    See Also
    --------
    multi_mode_product : Several modes at once.

    Examples
    --------
    >>> mode_product(np.ones((9, 2, 3, 4)), np.ones((5, 3)), 1, order=3).shape
    (9, 2, 5, 4)
    """
    return _product(x, {"matrix": matrix}, [mode], order, transpose)


@entry_point(overflow="none", native=True)
def multi_mode_product(
    x: ArrayLike,
    matrices: Sequence[Any],
    modes: Sequence[int] | None = None,
    *,
    order: int | None = None,
    transpose: bool = False,
) -> Array:
    r"""Mode products along several modes, taken in the cheapest order.

    .. math:: \mathcal{X} \times_0 M_0 \times_1 M_1 \cdots \times_{r-1} M_{r-1}

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors.
    matrices : list of (..., k_m, d_m)
        :math:`M_m`. Their batch axes broadcast against those of `x`.
    modes : sequence of int, optional
        The modes that the matrices act on; by default there is one matrix for each.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    transpose : bool
        Multiply by the transposes of (..., d_m, k_m) matrices, as in projecting on bases.

    Returns
    -------
    (..., k_0, ..., k_r-1); a mode that no matrix acts on keeps its size.

    See Also
    --------
    mode_product, hosvd

    Examples
    --------
    >>> from tenskern.algebra import hosvd
    >>> x = np.random.default_rng(0).normal(size=(3, 4, 5))
    >>> np.allclose(multi_mode_product(*hosvd(x)), x)
    True
    """
    named = {f"matrices[{i}]": matrix for i, matrix in enumerate(matrices)}
    return _product(x, named, modes, order, transpose)


def _product(
    x: ArrayLike,
    named: dict[str, Any],
    modes: Sequence[int] | None,
    order: int | None,
    transpose: bool,
) -> Array:
    call, (x, *matrices) = validate(x=x, spectral=False, **named)
    batch, shape = split_axes("x", x, order)
    modes = [check_mode(m, len(shape)) for m in (range(len(shape)) if modes is None else modes)]
    if len(modes) != len(matrices) or len(set(modes)) != len(modes):
        raise ValueError(
            f"got {len(matrices)} matrices for the modes {modes} of tensors of shape {shape}; "
            "give one for each of distinct modes, and set order= if x has batch axes"
        )
    batches = {"x": batch}
    for name, matrix, mode in zip(named, matrices, modes, strict=True):
        batches[name], sides = split_axes(name, matrix, 2)
        if sides[0 if transpose else 1] != shape[mode]:
            raise ValueError(
                f"{name} has shape {tuple(matrix.shape)}, but needs {shape[mode]} "
                f"{'rows' if transpose else 'columns'} to act on mode {mode} of shape {shape}"
            )
    broadcast_batches(**batches)
    equation = _equation(len(shape), tuple(modes), bool(transpose))
    return map_contraction(call, equation, [x, *matrices])


def project(x: Array, bases: Sequence[Array], modes: Sequence[int]) -> Array:
    """A chunk in the coordinates of its (n, d_m, k_m) `bases`, along these `modes` alone."""
    if not modes:
        return x
    equation = _equation(len(bases), tuple(modes), transpose=True)
    return contract_chunk(equation, x, *(bases[mode] for mode in modes))


@cache
def _equation(order: int, modes: tuple[int, ...], transpose: bool) -> str:
    old = [get_symbol(m) for m in range(order)]
    new = [get_symbol(order + m) if m in modes else old[m] for m in range(order)]
    terms = ["".join(old), *(old[m] + new[m] if transpose else new[m] + old[m] for m in modes)]
    return f"{','.join('...' + term for term in terms)}->...{''.join(new)}"
