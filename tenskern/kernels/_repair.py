"""Checking a Gram matrix for definiteness, and repairing one that lacks it."""

from dataclasses import dataclass

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Shape, identity, ops
from tenskern._engine import (
    Call,
    check_finite,
    ensure_fits,
    entry_point,
    map_batch,
    rank_floor,
    require_values,
    split_cubic,
    validate,
)
from tenskern._linalg import (
    eigenvalues,
    eigh,
    matrix_function,
    repair_slopes,
    safe_divisor,
    symmetric_part,
    unit_scaled,
)
from tenskern._utils import check_choice
from tenskern.algebra._internal import check_symmetric


@dataclass(frozen=True)
class GramReport:
    """The definiteness and the extreme eigenvalues of one Gram matrix.

    Attributes
    ----------
    definiteness
        "definite" (positive semi-definite), "conditional" (so once centred) or "indefinite".
    smallest, largest
        The extreme eigenvalues.
    smallest_centred
        The smallest eigenvalue once the items are centred in feature space.
    negative_share
        The negative eigenvalues' share of the sum of all their magnitudes.
    rank
        How many eigenvalues, of either sign, stand above rounding.

    See Also
    --------
    check_gram : Makes one.

    Examples
    --------
    >>> report = check_gram([[1, 1], [1, 1]])
    >>> report.definiteness, report.rank
    ('definite', 1)
    """

    definiteness: str
    smallest: float
    largest: float
    smallest_centred: float
    negative_share: float
    rank: int


@entry_point()
def check_gram(gram: ArrayLike) -> GramReport:
    """A `GramReport` on whether one Gram matrix is definite, conditionally definite or neither.

    A negative eigenvalue counts once it passes sqrt(eps) times the largest magnitude, eps being
    that of the matrix's dtype. A pass speaks for this matrix alone: an indefinite kernel often
    gives definite matrices on few or scattered items.

    Parameters
    ----------
    gram : (n, n)
        Symmetric.

    See Also
    --------
    definiteness, repair_gram

    Examples
    --------
    >>> report = check_gram([[1, 2], [2, 1]])
    >>> report.definiteness, round(report.smallest, 6), round(report.negative_share, 6)
    ('indefinite', -1.0, 0.25)
    """
    call, gram, batch, side = validate_gram("gram", gram)
    if batch:
        raise ValueError(f"gram has shape {tuple(gram.shape)}; check one (n, n) matrix at a time")
    require_values("the report of check_gram", "call it on gram outside")
    ensure_fits(call, [], 6 * side**2)
    matrix, scale = _scaled(ops.detach(call.load(gram))[None])
    plain, centred = (
        ops.to_numpy(ops.xp.linalg.eigvalsh(x[0])).astype(float) for x in (matrix, centered(matrix))
    )
    unit, sizes = float(scale[0, 0, 0]), np.abs(plain)
    rounding = rank_floor(call, side) * sizes.max()
    return GramReport(
        definiteness=definiteness_of(call, plain, centred),
        smallest=float(plain[0]) * unit,
        largest=float(plain[-1]) * unit,
        smallest_centred=float(centred[0]) * unit,
        negative_share=float(sizes[plain < -rounding].sum() / safe_divisor(sizes.sum())),
        rank=int((sizes > rounding).sum()),
    )


@entry_point(overflow="any")
def repair_gram(gram: ArrayLike, *, method: str = "clip") -> Array:
    r"""A positive semi-definite stand-in for an indefinite Gram matrix.

    .. math:: U \operatorname{diag}(\lambda) U^\top \mapsto U \operatorname{diag}(f(\lambda)) U^\top

    The gradient is finite at repeated eigenvalues. The estimators repair their own matrices, and
    the rows of new items in the same way.

    Parameters
    ----------
    gram : (..., n, n)
        Symmetric.
    method : str
        :math:`f`. "clip" zeroes negative eigenvalues, which gives the nearest definite matrix.
        "flip" takes their magnitudes. "shift" raises the diagonal until none is left.

    Returns
    -------
    (..., n, n)

    See Also
    --------
    check_gram : Tells whether a matrix needs it.

    Examples
    --------
    >>> repair_gram([[1, 2], [2, 1]])
    array([[1.5, 1.5],
           [1.5, 1.5]])
    >>> repair_gram([[1, 2], [2, 1]], method="shift")
    array([[2., 2.],
           [2., 2.]])
    """
    check_choice("method", method, ("clip", "flip", "shift"))
    call, gram, batch, side = validate_gram("gram", gram)

    def compute(chunk: Array) -> Array:
        matrix, scale = _scaled(chunk)
        values, vectors = eigh(matrix)
        if method == "shift":
            lowest = eigenvalues(matrix, values, vectors)[:, -1:, None]
            return (matrix - tl.clip(lowest, None, 0.0) * identity(matrix, side)) * scale
        slopes = repair_slopes(values, method)
        return matrix_function(matrix, values, vectors, lambda x: x * slopes, slopes) * scale

    return map_batch(call, compute, [gram], batch, [(side, side)], 8 * side**2)[0]


def definiteness_of(call: Call, plain: Array, centred: Array) -> str:
    """What a Gram matrix is, from its ascending eigenvalues before and after centring."""
    size = np.abs(plain).max()
    if plain[0] >= -slack(call) * size:
        return "definite"
    allowed = max(slack(call) * np.abs(centred).max(), rank_floor(call, len(plain)) * size)
    return "conditional" if centred[0] >= -allowed else "indefinite"


def centered(gram: Array) -> Array:
    """The Gram matrices of the same items, less their mean in feature space."""
    side = gram.shape[-1]
    gram = gram - ops.sum(gram, -1) / side
    return gram - ops.sum(gram, -2) / side


def slack(call: Call) -> float:
    """How negative an eigenvalue may be, relative to the largest, in a definite Gram matrix."""
    return call.eps**0.5


def validate_gram(name: str, gram: ArrayLike) -> tuple[Call, Array, Shape, int]:
    """The call, the checked Gram matrices, their batch shape and their side."""
    call, (gram,) = validate(spectral=True, **{name: gram})
    batch, side = split_cubic(name, gram, 2)
    check_finite(name, gram)
    check_symmetric(call, name, gram, 2, "it must be k(X, X), of one collection with itself")
    return call, gram, batch, side


def _scaled(chunk: Array) -> tuple[Array, Array]:
    chunk, scale = unit_scaled(chunk, 2)
    return symmetric_part(chunk), scale
