"""Numba kernels behind the primitives that array operations cannot make fast on a CPU.

This module imports without Numba; the others here need it.
"""

import warnings
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

from tenskern._arrays import get_config, ops

Primitive = TypeVar("Primitive", bound=Callable[..., Any])

# Beyond this side, lanes of matrices and tensors outgrow the cache, and BLAS and LAPACK win.
LARGEST_SIDE = 64
# The kernels on simplices may leave so many large items to the portable route: half the lanes.
MOST_DECLINED = 4
# Likewise, the kernels on pairs of bases leave larger ranks than this to BLAS and LAPACK.
LARGEST_RANK = 32


def accelerated(module: str) -> Callable[[Primitive], Primitive]:
    """Route a portable primitive to the function of the same name in this package's `module`.

    That happens when the arrays are float64 or indices, lie in host memory and need no gradient.
    The twin gets them as NumPy arrays, and returns an array, a tuple of arrays, or
    NotImplemented for a case that it leaves to the portable route. Arguments are positional.
    """

    def decorate(portable: Callable[..., Any]) -> Any:
        @wraps(portable)
        def primitive(*arguments: Any) -> Any:
            views = _host_arguments(arguments)
            if views is not None:
                result = ops.untraced(_call_twin)(module, portable.__name__, views)
                if isinstance(result, tuple):
                    return tuple(ops.from_numpy(x, "cpu") for x in result)
                if result is not NotImplemented:
                    return ops.from_numpy(result, "cpu")
            return portable(*arguments)

        return primitive

    return cast(Callable[[Primitive], Primitive], decorate)


def runs_compiled(*arrays: Any) -> bool:
    """Whether `accelerated` primitives hand these arrays to their kernels."""
    return _host_arguments(arrays) is not None


def may_compile(work: str, device: Any, tracked: bool) -> bool:
    """As `runs_compiled`, before the arrays exist: for sizing chunks."""
    plain = work == "float64" and not tracked and not ops.is_gpu(device)
    return plain and get_config().compiled and _numba_works()


def _call_twin(module: str, name: str, views: list[Any]) -> Any:
    return getattr(import_module(f"{__name__}.{module}"), name)(*views)


def _host_arguments(arguments: tuple[Any, ...]) -> list[Any] | None:
    if not get_config().compiled:
        return None
    views = []
    for x in arguments:
        if ops.owns(x):
            x = ops.host_view(x) if ops.dtype(x) in ("float64", "int64") else None
            if x is None:
                return None
        views.append(x)
    return views if _numba_works() else None


@cache
def _numba_works() -> bool:
    if find_spec("numba") is None:
        return False
    try:
        return not import_module("numba").config.DISABLE_JIT
    except (ImportError, OSError) as error:  # such as a NumPy that is too new for it
        warnings.warn(f"Numba fails to import, so tenskern runs without it: {error}", stacklevel=2)
        return False
