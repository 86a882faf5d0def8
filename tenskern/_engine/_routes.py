"""Formulas, and the routes that reach their results sooner."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import update_wrapper
from inspect import signature
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine._call import FLOAT64
from tenskern._engine._policy import Policy, following, logger, policy
from tenskern._engine._staging import staged

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_FEW = 2**12
# While `routes_taken` runs, the names of the routes that each formula has taken.
_taken: ContextVar[dict[str, set[str]] | None] = ContextVar("tenskern_routes", default=None)


@dataclass(frozen=True)
class Route:
    """One way to a formula's result.

    Attributes
    ----------
    run
        Takes the formula's arguments. It may return NotImplemented, for the next route to try.
    when
        ``when(policy, *arguments)`` tells whether to try it.
    backward
        None if autograd can follow `run`, or if `when` refuses arguments that need a gradient.
        Otherwise `run` gets arrays without their graph and returns ``(result, *saved)``, and
        ``backward(gradient, *arguments, *saved)`` returns one gradient for each array argument.
        Every other derivative is the formula's.
    cost
        Takes the policy and the arguments of the formula's `cost`. It returns None where the
        route does not apply.
    eager_jax
        Whether JAX, which takes no other routes, takes this one when it is not tracing.
    """

    name: str
    run: Callable[..., Any]
    when: Callable[..., bool]
    backward: Callable[..., Sequence[Array]] | None = None
    cost: Callable[..., int | None] | None = None
    eager_jax: bool = False

    def take(self, formula: "Formula[..., Any]", *arguments: Any) -> Any:
        """The result of `formula` by this route, or NotImplemented."""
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
            lambda *arrays: formula.definition(*filled(arrays)),
            *inputs,
            *found[1:],
        )


def route(
    when: Callable[..., bool],
    *,
    backward: Callable[..., Sequence[Array]] | None = None,
    cost: Callable[..., int | None] | None = None,
    eager_jax: bool = False,
) -> Callable[[Callable[..., Any]], Route]:
    """Make a function a `Route`. It runs only for a `formula` that names it."""
    return lambda run: Route(run.__name__, run, when, backward, cost, eager_jax)


class Formula(Generic[Arguments, Result]):
    """A function of chunks that any backend can trace, with the routes that may stand in for it.

    A call takes the first of `routes` that applies, and failing those runs `definition`. Routes
    get all arguments by position, however the caller passed them.
    """

    def __init__(
        self,
        definition: Callable[Arguments, Result],
        routes: Sequence[Route],
        cost: Callable[..., int] | None,
        splits: bool,
    ) -> None:
        self.definition, self.routes, self._cost, self._splits = definition, routes, cost, splits
        self.name, self._parameters = (
            definition.__name__,
            [*signature(definition).parameters.values()],
        )
        update_wrapper(self, definition)

    def __call__(self, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        given: Sequence[Any] = arguments
        if options:
            rest = self._parameters[len(arguments) :]
            given = (*arguments, *(options.get(x.name, x.default) for x in rest))
        chosen = policy(*given)
        eager_jax = chosen.backend == "jax" and not chosen.traced
        for each in self.routes if chosen.fast or eager_jax else ():
            if (chosen.fast or each.eager_jax) and each.when(chosen, *given):
                result = each.take(self, *given)
                if result is not NotImplemented:
                    self._note(each.name)
                    return result
        self._note("formula")
        stages = eager_jax and not self._splits
        if stages and (result := staged(self.definition, given)) is not NotImplemented:
            return result
        return self.definition(*arguments, **options)

    def cost(self, *sizes: Any) -> int:
        """The numbers that one item of these sizes holds at its peak, on the route it will take."""
        chosen = policy()
        for each in self.routes if chosen.fast else ():
            if each.cost and (own := each.cost(chosen, *sizes)):
                return own
        assert self._cost is not None
        return self._cost(*sizes)

    def _note(self, name: str) -> None:
        logger.debug("%s: %s", self.name, name)
        if (taken := _taken.get()) is not None:
            taken.setdefault(self.name, set()).add(name)


def formula(
    *routes: Route, cost: Callable[..., int] | None = None, splits: bool = False
) -> Callable[[Callable[Arguments, Result]], Formula[Arguments, Result]]:
    """Make a function a `Formula` that tries these `routes` in order.

    One that `splits` a batch into chunks is not compiled whole by eager JAX, which would have to
    compile it again for each size of batch.
    """
    return lambda definition: Formula(definition, routes, cost, splits)


def routes_taken(
    function: Callable[..., object], /, *arguments: object, **options: object
) -> dict[str, list[str]]:
    """Make a call, and tell which route each of its steps took.

    A step is a formula that every backend can trace. Its routes are quicker ways to the same
    result, which apply to some devices, dtypes, sizes and values. Their names are for reading,
    and may change from release to release.

    Parameters
    ----------
    function : callable
        An operator, or any function that calls operators in this thread.
    *arguments, **options
        What to call it with.

    Returns
    -------
    dict
        For each step's name, the names of the routes that it took, or "formula" for none.

    See Also
    --------
    Config : ``compiled=False`` rules out the routes that Numba compiles.

    Examples
    --------
    >>> from tenskern.grassmann import distance
    >>> routes_taken(distance, [[1], [0]], [[0], [1]])
    {'paired_distances': ['of_one_pair']}
    """
    taken: dict[str, set[str]] = {}
    token = _taken.set(taken)
    try:
        function(*arguments, **options)
    finally:
        _taken.reset(token)
    return {name: sorted(routes) for name, routes in taken.items()}


def are_small(*arrays: Array) -> bool:
    """Whether these are float64 NumPy arrays so small that each operation costs more than its work.

    A route for them takes the usual case in few operations. It declines whatever is doubtful or
    invalid, so that the formula raises every error.
    """
    return all(type(x) is np.ndarray and x.dtype is FLOAT64 and 0 < x.size <= _FEW for x in arrays)


def tracked(chosen: Policy, *arguments: object) -> bool:
    """A `when` for routes that gain only through their backward pass."""
    return ops.tracks(*arguments)


def untracked(chosen: Policy, *arguments: object) -> bool:
    """A `when` for routes that have no derivative."""
    return not ops.tracks(*arguments)


def may_wait(chosen: Policy, *arguments: object) -> bool:
    """A `when` for routes that look at values."""
    return chosen.may_wait


def with_backward(
    value: Array,
    inputs: Sequence[Array],
    backward: Callable[..., Sequence[Array]] | None,
    definition: Callable[..., Array] | None,
    *saved: Array,
) -> Array:
    """`value` with ``backward(gradient, *saved)`` as its gradient with respect to `inputs`.

    Other derivatives, and the gradient if `backward` is None, come from ``definition(*inputs)``.
    Both run later under the policy of this call.
    """
    chosen = policy(*inputs)

    def under(function: Any, **changes: bool) -> Any:
        def run(*arguments: Array) -> Any:
            batched = {"traced": True, "checks": False} if ops.traces(*arguments) else {}
            with following(chosen, **changes | batched):
                return function(*arguments)

        return function and run

    formula = under(definition, fast=False, compiled=False, checks=False)
    return ops.with_backward(value, inputs, under(backward), *saved, formula=formula)
