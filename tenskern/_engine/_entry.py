"""The entry of every public operator: its policy, its device, and its way into a compiler."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import (
    CONTAINERS,
    IN_GRAPH,
    config_context,
    get_config,
    ops,
    primitives,
    using_backend,
)
from tenskern._engine._deferred import COMPILED, collecting_flags, deferring, nan_if, without_checks
from tenskern._engine._policy import Policy, decide, following, logger, may_compile
from tenskern._engine._values import check_result

Operator = TypeVar("Operator", bound=Callable[..., Any])

# What a warning's `stacklevel` must add to pass over this module's frames.
ENTRY_FRAMES = 3


def entry_point(
    *, overflow: str = "half", always_compiled: bool = False, threaded: bool = False
) -> Callable[[Operator], Operator]:
    """Make a function a public operator.

    Parameters
    ----------
    overflow
        Which results are refused if they are not finite: "any", those in "half" precision, or
        "none", for an operator that does not check its input or may rightly give infinity.
    always_compiled
        Use Numba's routines even on tiny input, so that an ill-conditioned item rounds alike
        alone and in a batch.
    threaded
        Run on NumPy views of PyTorch's CPU tensors, if they need no gradient. Only NumPy's chunks
        run side by side, which an operator of many short steps needs to fill the cores.
    """

    def decorate(function: Any) -> Any:
        key = f"{function.__module__}.{function.__qualname__}"
        nested = "<locals>" in key  # many functions then share the key, so no graph can name one
        size = [0] if always_compiled else []

        def policy_of(arguments: Any, options: Any) -> Policy:
            return decide((*arguments, *options.values()), function.__name__, *size)

        def run(arguments: Any, options: Any, policy: Policy | None = None) -> Any:
            policy = policy or policy_of(arguments, options)
            logger.debug("%s", policy)
            with following(policy), primitives(policy.backend).scope(policy.device):
                if not (policy.traced or deferring()):
                    return checked(arguments, options, policy)
                with collecting_flags(enabled=policy.traced and get_config().check_values) as flags:
                    return nan_if(flags, checked(arguments, options, policy))

        def checked(arguments: Any, options: Any, policy: Policy) -> Any:
            with np.errstate(over="ignore", invalid="ignore"):
                result = function(*arguments, **options)
            if overflow != "none" and (policy.checks or deferring()):
                _check_overflow(function.__name__, result, overflow == "any")
            return result

        def in_graph(packed: Any) -> Any:
            arguments, options, unchecked = _from_graph(packed)
            with without_checks() if unchecked else nullcontext():
                return run(arguments, options)

        @wraps(function)
        def operator(*arguments: Any, **options: Any) -> Any:
            library = primitives(tl.get_backend())
            if library.compiling():
                if nested:
                    return library.outside_graph(run, arguments, options)
                return library.in_graph(
                    key, _for_graph((arguments, options, COMPILED.unchecked_blocks))
                )
            policy = policy_of(arguments, options)
            if threaded and (views := _host_views(policy, arguments, options)) is not None:
                with using_backend("numpy"), config_context(threads=views[0]):
                    result = run(*views[1:])
                return ops.from_numpy(result, "cpu")
            return run(arguments, options, policy)

        if not nested:
            IN_GRAPH[key] = in_graph
        return with_own_code(operator)

    return cast(Callable[[Operator], Operator], decorate)


def with_own_code(wrapper: Operator) -> Operator:
    """Wrappers that share one code object would share a compiler's limit of eight variants."""
    wrapper.__code__ = wrapper.__code__.replace()
    return wrapper


def _host_views(policy: Policy, arguments: Any, options: Any) -> tuple[int, Any, Any] | None:
    """The backend's threads and the arguments on NumPy, if all but the first are literals."""
    threads = ops.own_threads()
    if threads is None or policy.tracked or not arguments or not may_compile(policy):
        return None
    if not all(_is_literal(x) for x in (*arguments[1:], *options.values())):
        return None
    items = arguments[0] if isinstance(arguments[0], list | tuple) else [arguments[0]]
    if not items or not all(ops.owns(x) and ops.dtype(x) in ("float32", "float64") for x in items):
        return None
    views = [ops.host_view(x) for x in items]
    if any(x is None for x in views):
        return None
    return threads, (views if items is arguments[0] else views[0], *arguments[1:]), options


def _is_literal(x: Any) -> bool:
    if isinstance(x, list | tuple | range):
        return all(map(_is_literal, x))
    return isinstance(x, int | float | str | None)


def _check_overflow(name: str, result: Any, wide_too: bool) -> None:
    if isinstance(result, list | tuple):
        for x in result:
            _check_overflow(name, x, wide_too)
    elif ops.owns(result) and (wide_too or ops.dtype(result) == "float16"):
        check_result(name, result)


def _for_graph(x: Any) -> Any:
    """`x` in the tuples, lists and dicts that a compiler's graph can hold."""
    if isinstance(x, CPTensor | TuckerTensor):
        return {"class": type(x).__name__, "parts": [_for_graph((x[0], list(x[1])))]}
    if type(x) in CONTAINERS:
        return {
            "class": type(x).__name__,
            "parts": [_for_graph(getattr(x, name)) for name in x.__match_args__],
        }
    if isinstance(x, dict):
        return {"items": {name: _for_graph(item) for name, item in x.items()}}
    if isinstance(x, list | tuple | range):
        return (
            [_for_graph(item) for item in x]
            if isinstance(x, list)
            else tuple(_for_graph(item) for item in x)
        )
    return x


def _from_graph(x: Any) -> Any:
    """The inverse of `_for_graph`."""
    if isinstance(x, dict) and "class" in x:
        classes = {cls.__name__: cls for cls in (CPTensor, TuckerTensor, *CONTAINERS)}
        return classes[x["class"]](*_from_graph(x["parts"]))
    if isinstance(x, dict):
        return {name: _from_graph(item) for name, item in x["items"].items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(_from_graph, x))
    return x
