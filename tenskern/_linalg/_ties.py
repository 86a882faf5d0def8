"""Which singular vectors to take where singular values tie.

Any basis of a tied cluster's span is a basis of singular vectors, and each solver, batch size and
backend finds another. So the choice is part of the definition. With the cluster's columns A and
``D = diag(sqrt(1), ..., sqrt(d))``, the vectors are A times the eigenvectors of ``A' D A``, largest
first. Where those tie again, a second diagonal matrix decides among them in the same way.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS, formula, may_wait, route
from tenskern._linalg._scaling import safe_divisor
from tenskern._linalg._solvers import eigh

# Values this many times eps apart, relative to the largest, cannot be told apart.
TIE_ROUNDINGS = 32


def find_ties(squares: Array, *, rough: bool = False, least: float | None = None) -> Array:
    """Whether each of (n, d) descending squared singular values ties with the next: (n, d - 1).

    Singular values tie if they agree to sqrt(eps) of their size, or to their own rounding.
    `rough` ones are a Gram matrix's eigenvalues, whose squares carry that rounding. Those up to
    `least` times the largest never tie, for a caller to whom their vectors do not matter.
    """
    eps, values = EPS[ops.dtype(squares)], tl.sqrt(tl.clip(squares, 0.0))
    sizes = squares if rough else values
    width = (1 + rough) * eps**0.5 * tl.abs(sizes[:, 1:]) + TIE_ROUNDINGS * eps * sizes[:, :1]
    ties = tl.abs(sizes[:, :-1] - sizes[:, 1:]) <= width
    return ties if least is None else ties & (values[:, 1:] > least * values[:, :1])


@route(may_wait, eager_jax=True)
def tied_items_only(basis: Array, ties: Array, rank: int, matrix: Array = None) -> Array:
    tied = ties[:, :rank].any(1)
    if not bool(tied.any()):
        return basis
    if not ops.mutable:
        return NotImplemented
    result = 1 * basis
    result[tied] = _turned(ties[tied], None if matrix is None else matrix[tied], basis[tied])
    return result


@formula(tied_items_only)
def settle_ties(basis: Array, ties: Array, rank: int, matrix: Array = None) -> Array:
    """A (n, d, d) `basis` without a derivative, with its first `rank` columns chosen by the rule.

    `ties` comes from `find_ties`. If the columns are right singular vectors of a `matrix`, the
    rule is applied to the left ones that go with them.
    """
    if basis.shape[2] < 2:
        return basis
    return ops.only_if(ties[:, :rank].any(), partial(_turned, ties, matrix), basis)


def _turned(ties: Array, matrix: Array, basis: Array) -> Array:
    basis, ties = _turned_by(0, ties, matrix, basis)
    return ops.only_if(ties.any(), lambda x: _turned_by(1, ties, matrix, x)[0], basis)


def _turned_by(choice: int, ties: Array, matrix: Array, basis: Array) -> tuple[Array, Array]:
    """The basis after one diagonal matrix has had its say, and the ties that remain."""
    left, dtype = basis, ops.dtype(basis)
    if matrix is not None:
        left = matrix @ basis
        left = left / safe_divisor(tl.sqrt(ops.sum(left * left, 1)))
    form = left.swapaxes(1, 2) @ (_diagonals(left, left.shape[1])[choice] * left)
    clusters = ops.astype(~ties, dtype) @ _running_sums(basis, basis.shape[2])
    together, eye = clusters[:, :, None] == clusters[:, None, :], identity(basis, basis.shape[2])
    # The form's eigenvalues lie in (0, 1], so this offset keeps the clusters apart and in order.
    values, turn = eigh(tl.where(together, form, 0.0) - eye * clusters[:, None, :] * 1.5)
    alone = ops.sum(ops.astype(together, dtype), 1) == 1
    turn = tl.where(together & ~alone, turn, eye * ops.astype(alone, dtype))
    return basis @ turn, ties & (values[:, :-1] - values[:, 1:] <= EPS[dtype] ** 0.5)


@constant_table
def _diagonals(size: int) -> Array:
    """Both matrices' diagonals, as (2, size, 1), each scaled to end at 1."""
    both = np.stack([np.sqrt(np.arange(size) + 1), np.log(np.arange(size) + np.pi)])
    return (both / both[:, -1:])[:, :, None]


@constant_table
def _running_sums(size: int) -> Array:
    return np.triu(np.ones((size - 1, size)), 1)


def stand_apart(descending: Array, rank: int) -> bool:
    """Whether the first `rank` values of one NumPy spectrum are far from any tie, and from zero."""
    values = [*descending.tolist(), 0.0][: rank + 1]
    return all(a - b > 1e-4 * values[0] for a, b in pairwise(values))
