"""MaxExp of a matrix by repeated squaring."""

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, ops
from tenskern._engine import check_items, entry_point, map_batch, tolerance
from tenskern._linalg import max_abs, safe_divisor, symmetric_part, unit_scaled
from tenskern._utils import check_int
from tenskern.algebra._internal import validate_symmetric


@entry_point(item_axes={"x": 2})
def matrix_maxexp(x: ArrayLike, eta: int) -> Array:
    r"""MaxExp of a matrix's eigenvalues, from matrix products alone.

    .. math:: I - (I - X / \operatorname{tr} X)^\eta

    It takes about :math:`\log_2 \eta` products and no eigendecomposition, so a negative
    eigenvalue is caught only where it shows in the diagonal or in the size of the result.

    Parameters
    ----------
    x : (..., d, d)
        Symmetric positive semi-definite matrices.
    eta : int
        :math:`\eta \ge 1`.

    Returns
    -------
    (..., d, d)

    See Also
    --------
    sepn : The same for any :math:`\eta`, with ``order=2, function="maxexp"``.

    Examples
    --------
    >>> matrix_maxexp([[3, 0], [0, 1]], 2)
    array([[0.9375, 0.    ],
           [0.    , 0.4375]])
    """
    eta = check_int("eta", eta)
    call, x, batch, side = validate_symmetric(x, spectral=False)

    def compute(chunk: Array) -> tuple[Array, Array]:
        chunk = unit_scaled(chunk, 2)[0]
        unit = symmetric_part(chunk)
        unit = unit / safe_divisor(ops.sum(ops.diagonal(unit), 1))[:, :, None]
        result = unit
        # Carrying F = I - (I - M)^k rather than the power keeps small eigenvalues exact.
        for bit in f"{eta:b}"[1:]:
            # Entries leave [-1, 1] only for indefinite input, and would then soon overflow.
            result = tl.clip(2 * result - result @ result, -4.0, 4.0)
            if bit == "1":
                result = result + unit - result @ unit
        lowest = ops.maximum(-ops.min(ops.diagonal(chunk), 1), -ops.min(ops.diagonal(result), 1))
        excess = ops.maximum(ops.detach(lowest), max_abs(result, 2)[:, :, 0] - 1)
        return symmetric_part(result), excess

    result, excess = map_batch(call, compute, [x], batch, [(side, side), ()], 6 * side**2)
    complaint = 'is not positive semi-definite; use sepn(x, eta, order=2, function="maxexp")'
    check_items(~(excess <= tolerance(call)), batch, "x", complaint)
    return result
