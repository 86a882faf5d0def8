"""Value checks under a trace or a transform, where nothing can be read and so nothing refused.

Each check leaves a flag in the graph instead, and a call with any flag set returns NaN throughout.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import reduce
from operator import or_
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, config_context, ops
from tenskern._engine._call import EPS

_flags: ContextVar[list[Array] | None] = ContextVar("tenskern_flags", default=None)


class _CompiledState:
    """A compiler cannot follow a change of settings, but it follows this object's attribute."""

    def __init__(self) -> None:
        self.unchecked_blocks = 0  # how many `without_checks` are open


COMPILED = _CompiledState()


def deferring() -> bool:
    """Whether the running call leaves flags in place of its checks."""
    return _flags.get() is not None


def defer(bad: Array) -> None:
    """Make the running call's result NaN if any entry of `bad` is set, if it is `deferring`."""
    if (flags := _flags.get()) is not None:
        flags.append(bad.any())


def defer_finite(x: Array) -> None:
    """`defer` the check that `x` is finite."""
    if deferring() and ops.owns(x) and ops.dtype(x) in EPS:
        defer(~ops.xp.isfinite(ops.detach(x)))


@contextmanager
def collecting_flags(*, enabled: bool) -> Iterator[list[Array]]:
    """The flags that one call leaves. A call within it has its own."""
    flags: list[Array] = []
    token = _flags.set(flags if enabled else None)
    try:
        yield flags
    finally:
        _flags.reset(token)


def nan_if(flags: list[Array], result: Any) -> Any:
    """`result`, with its floating-point arrays and their gradients NaN if any flag is set."""
    if isinstance(result, list | tuple):
        return type(result)([nan_if(flags, x) for x in result])
    if not (flags and ops.owns(result) and ops.dtype(result) in EPS):
        return result
    return result * ops.astype(tl.where(any_flag(flags), math.nan, 1.0), ops.dtype(result))


def any_flag(flags: list[Array]) -> Array:
    """Whether any of the flags is set."""
    return reduce(or_, flags) if flags else False


def without_checks() -> AbstractContextManager[None]:
    """A context with ``check_values=False``, which a compiler can follow too."""
    return _counted() if ops.compiling() else config_context(check_values=False)


@contextmanager
def _counted() -> Iterator[None]:
    COMPILED.unchecked_blocks += 1
    try:
        yield
    finally:
        COMPILED.unchecked_blocks -= 1
