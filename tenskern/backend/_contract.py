"""Planned contractions."""

from collections.abc import Sequence

from tenskern._arrays import Array
from tenskern._engine import Call, as_array, entry_point, policy, validate_types
from tenskern._plans import ContractionPlan, Strategy, cached_plan, map_contraction, route_room


def _all_distinct(*arguments: object) -> bool:
    """Repeated operands take the tuned steps, which run sooner on NumPy's views of them."""
    return len(set(map(id, arguments))) == len(arguments)


@entry_point(overflow="none", native=_all_distinct)
def contract(
    subscripts: str, *operands: Array, optimize: str | bool | Sequence[Sequence[int]] = "auto"
) -> Array:
    """Einstein summation, by the cheapest plan that the planner finds.

    Where one array is passed several times, a shared intermediate is computed once, and only the
    distinct part of a symmetric one. All else is batched matrix products in opt_einsum's order.
    Large work is cut into chunks or tiles, so that intermediate arrays stay within the working
    memory. As with ``einsum``, values are not checked, and one operand that is only rearranged
    comes back as a view.

    Parameters
    ----------
    subscripts : str
        The equation, in the notation of ``numpy.einsum``, with ellipses and repeated indices.
    *operands
        One array for each term. Axes of length 1 broadcast. An operand counts as repeated if it
        is the same object; a copy or a view of it does not.
    optimize : str or list of tuples
        An opt_einsum strategy such as "greedy" or "optimal", or an explicit path to follow.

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
    named: dict[int, tuple[str, Array]] = {}
    for i, x in enumerate(operands):
        named.setdefault(id(x), (f"operands[{i}]", x))
    call = validate_types(named.values())
    arrays = {key: as_array(name, x, call) for key, (name, x) in named.items()}
    given = [arrays[id(x)] for x in operands]
    return map_contraction(call, _checked(subscripts), given, _strategy(optimize))


def plan_contraction(
    subscripts: str, *operands: Array, optimize: str | bool | Sequence[Sequence[int]] = "auto"
) -> ContractionPlan:
    """The cached `ContractionPlan` that `contract` follows for these operands.

    Parameters
    ----------
    subscripts : str
        The equation, in the notation of ``numpy.einsum``.
    *operands
        One array, or just its shape, for each term. Shapes stand for different arrays.
    optimize : str or list of tuples
        An opt_einsum strategy such as "greedy" or "optimal", or an explicit path to follow.

    See Also
    --------
    contract : Runs the plan.

    Examples
    --------
    >>> plan_contraction("bijk,bia,bjc->back", (8, 5, 5, 5), (8, 5, 2), (8, 5, 3))
    bijk,bia,bjc->back: 6,400 flops, largest array 400
      1. bijk,bia->bjka  as 8 x (25 x 5) @ (5 x 2)
      2. bjka,bjc->bkac  as 8 x (10 x 5) @ (5 x 3)
    >>> v = np.ones((8, 100, 5))
    >>> plan_contraction("bni,bnj,bnk->bijk", v, v, v)
    bni,bnj,bnk->bijk: 120,000 flops, largest array 1,000
      1. bni,bnj,bnk->b(ijk)  as 8 x packed moment of 100 vectors of 5
      2. b(ijk)->bijk  as copies of the distinct entries
    """
    shapes = tuple(tuple(map(int, x.shape if hasattr(x, "shape") else x)) for x in operands)
    names = [id(x) if hasattr(x, "shape") else object() for x in operands]
    single = any(str(getattr(x, "dtype", "")).endswith(("float32", "float16")) for x in operands)
    work = "float32" if single else "float64"
    room = route_room(Call(work, work, policy(*operands).device, tracked=False))
    slots = tuple(map(names.index, names))
    return cached_plan(_checked(subscripts), shapes, slots, _strategy(optimize), room, None)


def _checked(subscripts: str) -> str:
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts must be a string such as 'ij,jk->ik', got {subscripts!r}")
    if "(" in subscripts or ")" in subscripts or ";" in subscripts:
        raise ValueError(f"subscripts {subscripts!r} may hold only letters, ',', '...' and '->'")
    return subscripts


def _strategy(optimize: str | bool | Sequence[Sequence[int]]) -> Strategy:
    if isinstance(optimize, bool):  # as the callers of numpy.einsum pass
        return "auto"
    return optimize if isinstance(optimize, str) else tuple(map(tuple, optimize))
