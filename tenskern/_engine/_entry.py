"""The entry of every public operator: its policy, its device, and its way into a compiler."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import CONTAINERS, IN_GRAPH, ops, primitives
from tenskern._engine._policy import decide, following, logger
from tenskern._engine._values import extent

Operator = TypeVar("Operator", bound=Callable[..., Any])

# What a warning's `stacklevel` must add to pass over this module's frames.
ENTRY_FRAMES = 2


def entry_point(
    *, overflow: str = "half", always_compiled: bool = False
) -> Callable[[Operator], Operator]:
    """Make a function a public operator.

    Parameters
    ----------
    overflow
        Which results are refused if they are not finite: "any", those in "half" precision, or
        "none", for an operator that does not check its input or may rightly give infinity.
    always_compiled
        Use Numba's kernels even on tiny input, so that an ill-conditioned item rounds alike
        alone and in a batch.
    """

    def decorate(function: Any) -> Any:
        key = f"{function.__module__}.{function.__qualname__}"
        size = {"least": 0} if always_compiled else {}

        def run(arguments: Any, options: Any) -> Any:
            policy = decide((*arguments, *options.values()), **size)
            logger.debug("%s: %s", function.__name__, policy)
            invalid: Any = "ignore" if overflow == "any" else None
            with following(policy), ops.scope(policy.device):
                with np.errstate(over="ignore", invalid=invalid):
                    result = function(*arguments, **options)
                if policy.checks and overflow != "none":
                    _check_overflow(function.__name__, result, overflow == "any")
            return result

        @wraps(function)
        def operator(*arguments: Any, **options: Any) -> Any:
            library = primitives(tl.get_backend())
            if library.compiling():
                return library.in_graph(key, _plain((arguments, options)))
            return run(arguments, options)

        IN_GRAPH[key] = lambda plain: run(*_restored(plain))
        return operator

    return cast(Callable[[Operator], Operator], decorate)


def _check_overflow(name: str, result: Any, wide_too: bool) -> None:
    if isinstance(result, list | tuple):
        for x in result:
            _check_overflow(name, x, wide_too)
    elif ops.owns(result) and (wide_too or ops.dtype(result) == "float16"):  # noqa: SIM102
        if not all(map(math.isfinite, extent(result))):
            raise ValueError(
                f"the result of {name} overflows {ops.dtype(result)}; rescale the input, lower "
                "any exponent, or use a wider dtype"
            )


def _plain(x: Any) -> Any:
    """`x` in the tuples, lists and dicts that a compiler's graph can hold."""
    if isinstance(x, CPTensor | TuckerTensor):
        return {"class": type(x).__name__, "parts": [_plain((x[0], list(x[1])))]}
    if type(x) in CONTAINERS:
        return {
            "class": type(x).__name__,
            "parts": [_plain(getattr(x, name)) for name in x.__match_args__],
        }
    if isinstance(x, dict):
        return {"items": {name: _plain(item) for name, item in x.items()}}
    if isinstance(x, list | tuple | range):
        return (
            [_plain(item) for item in x]
            if isinstance(x, list)
            else tuple(_plain(item) for item in x)
        )
    return x


def _restored(x: Any) -> Any:
    """The inverse of `_plain`."""
    if isinstance(x, dict) and "class" in x:
        classes = {cls.__name__: cls for cls in (CPTensor, TuckerTensor, *CONTAINERS)}
        return classes[x["class"]](*_restored(x["parts"]))
    if isinstance(x, dict):
        return {name: _restored(item) for name, item in x["items"].items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(_restored, x))
    return x
