"""Planned contractions, run as batched matrix products."""

from typing import Any

from tenskern._arrays import Array
from tenskern._engine import as_array, entry_point, map_contraction, validate_types


@entry_point(overflow="none")
def contract(subscripts: str, *operands: Any, optimize: Any = "auto") -> Array:
    """Einstein summation, with every step a batched matrix product.

    opt_einsum chooses the order of the steps, once for each set of shapes; `plan_contraction`
    shows it. Large work is cut along the result's leading indices, so that intermediate arrays
    stay within the working memory. As with ``einsum``, values are not checked, and one operand
    that is only rearranged comes back as a view.

    Parameters
    ----------
    subscripts : str
        The equation, in the notation of ``numpy.einsum``, with ellipses and repeated indices.
    *operands
        One array for each term. Axes of length 1 broadcast.
    optimize : str or list of tuples
        An opt_einsum strategy such as "greedy" or "optimal", or an explicit path.

    Returns
    -------
    An array with an axis for each index of the result.

    See Also
    --------
    plan_contraction : The steps, their shapes and their cost.

    Examples
    --------
    >>> v = np.ones((64, 100, 8))
    >>> contract("bni,bnj,bnk->bijk", v, v, v).shape
    (64, 8, 8, 8)
    """
    named = [(f"operands[{i}]", x) for i, x in enumerate(operands)]
    call = validate_types(named)
    return map_contraction(
        call, subscripts, [as_array(name, x, call) for name, x in named], optimize
    )
