"""The contractions of chunks that operators are built from, at any order.

Each docstring gives the equation at order 3. Brackets mark a simplex, and `columns` is (n, d, t).
"""

from collections.abc import Sequence
from functools import cache

from opt_einsum import get_symbol

from tenskern._arrays import Array, ops
from tenskern._plans import contract_chunk


@cache
def _modes(order: int) -> tuple[str, str]:
    """Two runs of indices, one for each mode. None of them is n, s or t."""
    symbols = [*"ijklmpqr"[:order], *map(get_symbol, range(52, 44 + order))]
    others = [*"abcdefgh"[:order], *map(get_symbol, range(44 + order, 36 + 2 * order))]
    return "".join(symbols), "".join(others)


def _each(term: str, *runs: str) -> str:
    """`term` once for each mode, filled in with its indices."""
    return ",".join(map(term.format, *runs))


def simplex_moment(columns: Array, order: int, weights: Array = None) -> Array:
    """``nit,njt,nkt,nt->n(ijk)``. `weights` is (n, 1, t), a number, or None for ones."""
    i, _ = _modes(order)
    vectors, terms = [columns] * order, _each("n{}t", i)
    if weights is None:
        return contract_chunk(f"{terms}->n({i})", *vectors)
    if ops.owns(weights) and weights.ndim:
        return contract_chunk(f"{terms},nt->n({i})", *vectors, weights[:, 0])
    return contract_chunk(f"{terms},->n({i})", *vectors, weights)


def transform_simplex(simplex: Array, matrix: Array, order: int) -> Array:
    """``n(ijk),nai,nbj,nck->n(abc)``, with one matrix."""
    i, a = _modes(order)
    return contract_chunk(f"n({i}),{_each('n{}{}', a, i)}->n({a})", simplex, *[matrix] * order)


def simplex_gram(simplex: Array, order: int, basis: Array = None) -> Array:
    """``n(ijk),n(tjk)->nit``, which is ``U U'`` for the unfolding U; or that of ``basis' U``."""
    i, _ = _modes(order)
    terms = f"n({i}),n(t{i[1:]})"
    if basis is None:
        return contract_chunk(f"{terms}->nit", simplex, simplex)
    return contract_chunk(f"{terms},nia,ntb->nab", simplex, simplex, basis, basis)


def moment_gram(columns: Array, order: int) -> Array:
    """``nit,njt,nkt,nas,njs,nks->nia``, for columns whose terms do not cancel."""
    i, _ = _modes(order)
    terms = f"{_each('n{}t', i)},{_each('n{}s', 'a' + i[1:])}"
    return contract_chunk(f"{terms}->nia", *[columns] * (2 * order))


def mode_grams(x: Array) -> Sequence[Array]:
    """``nijk,ntjk->nit``, ``nijk,nitk->njt`` and ``nijk,nijt->nkt``: each unfolding's ``U U'``."""
    i, _ = _modes(x.ndim - 1)
    grams = contract_chunk(";".join(f"n{i},n{i.replace(m, 't')}->n{m}t" for m in i), x, x)
    return grams if len(i) > 1 else [grams]


def transform(x: Array, matrices: Sequence[Array], *, transpose: bool = False) -> Array:
    """``nijk,nai,nbj,nck->nabc``, or the same with the matrices transposed."""
    i, a = _modes(len(matrices))
    terms = _each("n{}{}", *((i, a) if transpose else (a, i)))
    return contract_chunk(f"n{i},{terms}->n{a}", x, *matrices)
