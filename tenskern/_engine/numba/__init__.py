"""Numba kernels, for the formulas that array operations cannot make fast on a CPU.

This module imports without Numba; the others here need it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tenskern._arrays import ops
from tenskern._engine._policy import Policy, may_compile, policy
from tenskern._engine._registry import FastPath, Formula

# Beyond this side, lanes of matrices and tensors outgrow the cache, and BLAS and LAPACK win.
LARGEST_SIDE = 64
# The kernels on simplices may leave so many large items to the portable route: half the lanes.
MOST_DECLINED = 4
# Likewise, the kernels on pairs of bases leave larger ranks than this to BLAS and LAPACK.
LARGEST_RANK = 32


def compiled_path(
    target: Formula[..., Any], module: str, cost: Callable[..., int | None] | None = None
) -> None:
    """Register the function of `target`'s name in this package's `module` as a fast path.

    It applies when the arrays are float64 or indices, lie in host memory and need no gradient.
    It gets them as NumPy arrays, and returns an array, a tuple of arrays, or NotImplemented.
    """

    def run(*arguments: Any) -> Any:
        views = [ops.host_view(x) if ops.owns(x) else x for x in arguments]
        result = getattr(import_module(f"{__name__}.{module}"), target.name)(*views)
        if isinstance(result, tuple):
            return tuple(ops.from_numpy(x, "cpu") for x in result)
        return result if result is NotImplemented else ops.from_numpy(result, "cpu")

    target.paths.append(FastPath(f"numba.{module}", run, _suits, cost=cost))


def runs_compiled(*arrays: Any) -> bool:
    """Whether compiled paths take these arrays."""
    return _suits(policy(*arrays), *arrays)


def _suits(chosen: Policy, *arguments: Any) -> bool:
    if not chosen.compiled:
        return False
    arrays = filter(ops.owns, arguments)
    plain = all(
        ops.dtype(x) in ("float64", "int64") and ops.host_view(x) is not None for x in arrays
    )
    return plain and may_compile(chosen)
