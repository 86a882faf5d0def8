"""The entry of every public operator: its policy, its device, and its way into a compiler."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
import tensorly as tl

from tenskern._arrays import IN_GRAPH, get_config, ops, primitives
from tenskern._engine._budget import working_bytes
from tenskern._engine._deferred import COMPILED, collecting_flags, deferring, nan_if, without_checks
from tenskern._engine._host import HostCall, ItemAxes, Lent, Native, from_host
from tenskern._engine._policy import Policy, decide, following, logger
from tenskern._engine._trees import mapped, packed, unpacked
from tenskern._engine._values import check_result

Operator = TypeVar("Operator", bound=Callable[..., Any])

# What a warning's `stacklevel` must add to pass over this module's frames.
ENTRY_FRAMES = 3
# Up to this many samples of a `vmap` share each chunk. JAX takes more of them in groups.
_FEW_SAMPLES = 4


def entry_point(
    *,
    overflow: str = "half",
    always_compiled: bool = False,
    native: Native = False,
    item_axes: ItemAxes | None = None,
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
    native
        It only rearranges, multiplies or maps entries, which PyTorch and the compilers do as well
        themselves. Any other operator runs on NumPy views of their CPU arrays, where it can. A
        function says which holds for an eager call's positional arguments.
    item_axes
        The arguments whose leading axes broadcast as a batch of independent items, each with the
        count of an item's axes or the option that gives it. The axis of a `vmap` joins that batch,
        where otherwise its samples take a call each.
    """

    def decorate(function: Any) -> Any:
        key = f"{function.__module__}.{function.__qualname__}"
        nested = "<locals>" in key  # many functions then share the key, so no graph can name one
        size = [0] if always_compiled else []

        def policy_of(arguments: Any, options: Any) -> Policy:
            return decide((*arguments, *options.values()), function.__name__, *size)

        def run(arguments: Any, options: Any, policy: Policy | None = None) -> Any:
            policy = policy or policy_of(arguments, options)
            if policy.samples > _FEW_SAMPLES and not ops.mutable:
                alone = partial(run, arguments, options, policy._replace(samples=1))
                return ops.in_groups(alone, policy.samples, working_bytes(policy.device))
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

        def in_graph(tree: Any) -> Any:
            arguments, options, unchecked = unpacked(tree)
            with without_checks() if unchecked else nullcontext():
                return operator(*arguments, **options)

        # A user's formula may call its backend's own functions, so NumPy cannot run it.
        lent = None if nested else Lent.registered(key, function, run, native, item_axes or {})

        @wraps(function)
        def operator(*arguments: Any, **options: Any) -> Any:
            library = primitives(tl.get_backend())
            if library.compiling():
                if nested:
                    return library.outside_graph(run, arguments, options)
                tree = packed((arguments, options, COMPILED.unchecked_blocks))
                tree = mapped(tree, library.as_option)  # which may end a graph, so it comes first
                return library.in_graph(key, mapped(tree, library.fixed))
            policy = policy_of(arguments, options)
            host = HostCall.of(lent, policy, arguments, options)
            if host and policy.traced:
                if (results := library.under_transform(*host)) is not None:
                    return host[0].result(results)
            elif host and (views := library.host_views(host[1])) is not None:
                with host[0].on_numpy():
                    result = run(*(given := host[0].arguments(views)))
                return from_host(result, given, policy.device)
            return run(arguments, options, policy)

        if not nested:
            IN_GRAPH[key] = in_graph
        return with_own_code(operator)

    return cast(Callable[[Operator], Operator], decorate)


def with_own_code(wrapper: Operator) -> Operator:
    """Wrappers that share one code object would share a compiler's limit of eight variants.

    Those that share its name would share the compiler's guesses at which arguments vary.
    """
    wrapper.__code__ = wrapper.__code__.replace(co_name=wrapper.__name__)
    return wrapper


def _check_overflow(name: str, result: Any, wide_too: bool) -> None:
    if isinstance(result, list | tuple):
        for x in result:
            _check_overflow(name, x, wide_too)
    elif ops.owns(result) and (wide_too or ops.dtype(result) == "float16"):
        check_result(name, result)
