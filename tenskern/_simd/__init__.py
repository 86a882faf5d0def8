"""How to compile and launch a Numba routine, where array operations are slow on a CPU.

This module imports without Numba. The routines live in their operators' packages, in ``_numba``
folders, and take their tools from `_internal`, which needs it.
"""

from collections.abc import Callable
from typing import Any

from tenskern._arrays import Array, get_config, ops
from tenskern._engine import Policy, Route, may_compile, policy

# Beyond this side, lanes of matrices and tensors outgrow the cache, and BLAS and LAPACK win.
LARGEST_SIDE = 64
# The routines on simplices decline a batch of large items that fills half the lanes or fewer.
MOST_DECLINED = 4
# The routines on pairs of bases leave larger ranks than this to BLAS and LAPACK.
LARGEST_RANK = 32


def simd_route(
    cost: Callable[..., int | None] | None = None,
) -> Callable[[Callable[..., Any]], Route]:
    """Make a `Route` of a function that imports a Numba routine and calls it.

    It applies when the arrays are float64 or indices, lie in host memory and need no gradient.
    It gets them as NumPy arrays, and returns an array, a tuple of arrays, or NotImplemented.
    """

    def decorate(routine: Callable[..., Any]) -> Route:
        def run(*arguments: Any) -> Any:
            result = routine(*(ops.host_view(x) if ops.owns(x) else x for x in arguments))
            if isinstance(result, tuple):
                return tuple(ops.from_numpy(x, "cpu") for x in result)
            return result if result is NotImplemented else ops.from_numpy(result, "cpu")

        return Route(routine.__name__, run, _suits, cost=cost)

    return decorate


def runs_compiled(*arrays: Any) -> bool:
    """Whether compiled routes take these arrays."""
    return _suits(policy(*arrays), *arrays)


def _suits(chosen: Policy, *arguments: Any) -> bool:
    if not chosen.compiled:
        return False
    arrays = filter(ops.owns, arguments)
    plain = all(
        ops.dtype(x) in ("float64", "int64") and ops.host_view(x) is not None for x in arrays
    )
    return plain and may_compile(chosen)


def widens(policy: Policy, x: Array) -> bool:
    """Whether a float32 chunk is faster in Numba's routines, although they take float64."""
    narrow = ops.dtype(x) == "float32" and get_config().precision == "double"
    return narrow and x.shape[1] <= LARGEST_SIDE and may_compile(policy)
