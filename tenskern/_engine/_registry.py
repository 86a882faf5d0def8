"""Formulas, and the fast paths that give their results sooner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from tenskern._arrays import Array, ops
from tenskern._engine._policy import Policy, following, logger, policy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class FastPath:
    """One way to a formula's result.

    Attributes
    ----------
    run
        Takes the formula's arguments. It may return NotImplemented, for the next path to try.
    when
        ``when(policy, *arguments)`` tells whether to try it.
    backward
        None if autograd can follow `run`, or if `when` refuses arguments that need a gradient.
        Otherwise `run` gets arrays without their graph and returns ``(result, *saved)``, and
        ``backward(gradient, *arguments, *saved)`` returns one gradient for each array argument.
        Every other derivative is the formula's.
    cost
        Takes the arguments of the formula's `cost`; returns None where the path does not apply.
    eager_jax
        Whether JAX, which takes no other paths, takes this one when it is not tracing.
    """

    name: str
    run: Callable[..., Any]
    when: Callable[..., bool]
    backward: Callable[..., Sequence[Array]] | None = None
    cost: Callable[..., int | None] | None = None
    eager_jax: bool = False

    def __call__(self, formula: "Formula[..., Any]", *arguments: Any) -> Any:
        if self.backward is None:
            return self.run(*arguments)
        backward, owns = self.backward, ops.owns
        places = [i for i, x in enumerate(arguments) if owns(x)]
        inputs, others = [arguments[i] for i in places], [None if owns(x) else x for x in arguments]

        def filled(arrays: Sequence[Array]) -> list[Any]:
            given = dict(zip(places, arrays, strict=False))
            return [given.get(i, x) for i, x in enumerate(others)]

        found = self.run(*filled([ops.detach(x) for x in inputs]))
        if found is NotImplemented:
            return found
        return with_backward(
            found[0],
            inputs,
            lambda gradient, *kept: backward(gradient, *filled(kept), *kept[len(places) :]),
            lambda *arrays: formula.plain(*filled(arrays)),
            *inputs,
            *found[1:],
        )


class Formula(Generic[Arguments, Result]):
    """A function of chunks that any backend can trace. Calling it takes the first path that fits.

    Its arguments are positional. `plain` is the formula itself.
    """

    def __init__(self, plain: Callable[Arguments, Result], cost: Callable[..., int] | None) -> None:
        self.plain, self.plain_cost, self.name = plain, cost, plain.__name__
        self.paths: list[FastPath] = []
        update_wrapper(self, plain)

    def __call__(self, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        chosen = policy(*arguments)
        eager_jax = chosen.backend == "jax" and not chosen.traced
        for path in self.paths if chosen.fast or eager_jax else ():
            if (chosen.fast or path.eager_jax) and path.when(chosen, *arguments):
                result = path(self, *arguments, **options)
                if result is not NotImplemented:
                    logger.debug("%s: fast path %s", self.name, path.name)
                    return result
        logger.debug("%s: formula", self.name)
        return self.plain(*arguments, **options)

    def cost(self, *sizes: Any) -> int:
        """The numbers that one item of these sizes holds at its peak, on the route it will take."""
        chosen = policy()
        for path in self.paths if chosen.fast else ():
            if path.cost and (own := path.cost(chosen, *sizes)):
                return own
        assert self.plain_cost is not None
        return self.plain_cost(*sizes)


FORMULAS: dict[str, Formula[..., Any]] = {}


def formula(
    cost: Callable[..., int] | None = None,
) -> Callable[[Callable[Arguments, Result]], Formula[Arguments, Result]]:
    """Let fast paths be registered against a function; `cost` is for `Formula.cost`."""

    def decorate(plain: Callable[Arguments, Result]) -> Formula[Arguments, Result]:
        FORMULAS[plain.__name__] = made = Formula(plain, cost)
        return made

    return decorate


def fast_path(
    target: Formula[..., Any],
    when: Callable[..., bool] = lambda *arguments: True,
    *,
    backward: Callable[..., Sequence[Array]] | None = None,
    cost: Callable[..., int | None] | None = None,
    eager_jax: bool = False,
) -> Callable[[Function], Function]:
    """Register a function as a `FastPath` of `target`. Earlier paths are tried first."""

    def decorate(run: Function) -> Function:
        target.paths.append(FastPath(run.__name__, run, when, backward, cost, eager_jax))
        return run

    return decorate


def untracked(chosen: Policy, *arguments: Any) -> bool:
    """A `when` for paths that have no derivative."""
    return not ops.tracks(*arguments)


def may_wait(chosen: Policy, *arguments: Any) -> bool:
    """A `when` for paths that look at values."""
    return chosen.may_wait


def with_backward(
    value: Array,
    inputs: Sequence[Array],
    backward: Callable[..., Sequence[Array]] | None,
    plain: Callable[..., Array] | None,
    *saved: Array,
) -> Array:
    """`value` with ``backward(gradient, *saved)`` as its gradient with respect to `inputs`.

    Other derivatives, and the gradient if `backward` is None, come from ``plain(*inputs)``. Both
    run later under the policy of this call.
    """
    chosen = policy(*inputs)

    def under(function: Any, **changes: bool) -> Any:
        def run(*arguments: Array) -> Any:
            batched = {"traced": True, "checks": False} if ops.traces(*arguments) else {}
            with following(chosen, **changes | batched):
                return function(*arguments)

        return function and run

    formula = under(plain, fast=False, compiled=False, checks=False)
    return ops.with_backward(value, inputs, under(backward), *saved, formula=formula)
