"""Mode products."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from opt_einsum import get_symbol

from tenskern._arrays import Array
from tenskern._engine import (
    broadcast_batches,
    contract_chunk,
    entry_point,
    formula,
    map_contraction,
    validate,
)
from tenskern.algebra._shapes import check_mode, split_axes


@entry_point(overflow="none")
def mode_product(
    x: Any, matrix: Any, mode: int, *, order: int | None = None, transpose: bool = False
) -> Array:
    """The mode product ``x x_mode matrix``: every fibre along `mode` is multiplied by `matrix`.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
    matrix : (..., k, d_mode)
        Its batch axes broadcast against those of `x`.
    mode
        Counted from 0 within the tensor's own axes.
    order
        How many trailing axes make one tensor; by default all of them.
    transpose
        Multiply by the transpose of a (..., d_mode, k) matrix, as in projecting on a basis.

    Returns
    -------
    (..., d_0, ..., k, ..., d_r-1), with k at `mode`.

    Examples
    --------
    >>> import numpy as np
    >>> mode_product(np.ones((9, 2, 3, 4)), np.ones((5, 3)), 1, order=3).shape
    (9, 2, 5, 4)
    """
    return _product(x, {"matrix": matrix}, [mode], order, transpose)


@entry_point(overflow="none")
def multi_mode_product(
    x: Any,
    matrices: Sequence[Any],
    modes: Sequence[int] | None = None,
    *,
    order: int | None = None,
    transpose: bool = False,
) -> Array:
    """``x x_0 matrices[0] x_1 matrices[1] ...``, in the cheapest order.

    `modes` lists the modes that the matrices act on: by default one matrix for each. The other
    arguments are those of `mode_product`.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
    matrices : list of (..., k_m, d_m)

    Returns
    -------
    (..., k_0, ..., k_r-1); a mode that no matrix acts on keeps its size.

    Examples
    --------
    >>> import numpy as np
    >>> from tenskern.algebra import hosvd
    >>> x = np.random.default_rng(0).normal(size=(3, 4, 5))
    >>> np.allclose(multi_mode_product(*hosvd(x)), x)
    True
    """
    named = {f"matrices[{i}]": matrix for i, matrix in enumerate(matrices)}
    return _product(x, named, modes, order, transpose)


def _product(
    x: Any, named: dict[str, Any], modes: Sequence[int] | None, order: int | None, transpose: bool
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
    return map_contraction(call, equation, [x, *matrices], "auto")


def transform(x: Array, matrices: Sequence[Array], *, transpose: bool = False) -> Array:
    """`multi_mode_product` on every mode of a chunk."""
    return on_every_mode(x, *(m.swapaxes(-1, -2) if transpose else m for m in matrices))


@formula()
def on_every_mode(x: Array, *matrices: Array) -> Array:
    """Taking the modes in turn moves each from first to last place, so nothing is transposed."""
    order = len(matrices)
    path = ((0, 1), *((0, left) for left in range(order - 1, 0, -1)))
    equation = _equation(order, tuple(range(order)), False)
    return contract_chunk(equation, x, *matrices, optimize=path)


@cache
def _equation(order: int, modes: tuple[int, ...], transpose: bool) -> str:
    old = [get_symbol(m) for m in range(order)]
    new = [get_symbol(order + m) if m in modes else old[m] for m in range(order)]
    terms = ["".join(old), *(old[m] + new[m] if transpose else new[m] + old[m] for m in modes)]
    return f"{','.join('...' + term for term in terms)}->...{''.join(new)}"
