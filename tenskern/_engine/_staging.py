"""Formulas that eager JAX compiles whole, in place of each of their operations by itself."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from inspect import isfunction
from typing import Any

from tenskern._arrays import Array, Config, get_config, ops
from tenskern._engine._call import Call
from tenskern._engine._policy import following, policy


class _Varies(Exception):
    """An argument holds arrays or a closure, so no other call could share the compiled code."""


class _Signature:
    """A formula's arguments, with a set that holds its index in place of each array."""

    def __init__(self, arguments: Sequence[Any], arrays: Sequence[Array]) -> None:
        places = {id(x): i for i, x in enumerate(arrays)}
        self.arguments = [{places[id(x)]} if id(x) in places else x for x in arguments]
        self.key = _key(self.arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def staged(definition: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """``definition(*arguments)`` by a compiled function, or NotImplemented if there can be none."""
    arrays = [*{id(x): x for x in arguments if ops.owns(x)}.values()]
    if not arrays or ops.traces(*arrays):
        return NotImplemented
    try:
        signature = _Signature(arguments, arrays)
    except _Varies:
        return NotImplemented
    return _compiled(definition, signature, get_config(), policy().gpu)(*arrays)


@lru_cache(maxsize=256)
def _compiled(
    definition: Callable[..., Any], signature: _Signature, config: Config, gpu: bool
) -> Any:
    def of_arrays(*arrays: Array) -> Any:
        # With checks on, a formula that would raise an error or stop early asks for a value.
        with following(policy(), traced=True, whole=True, checks=True):
            return definition(
                *(arrays[min(x)] if isinstance(x, set) else x for x in signature.arguments)
            )

    of_arrays.__name__ = definition.__name__
    return ops.jitted(of_arrays)


def _key(x: Any) -> object:
    if isinstance(x, dict):
        return dict, _key([*x.items()])
    if isinstance(x, list | tuple | set):
        return type(x), tuple(map(_key, x))
    if isinstance(x, int | float | str | Call | None):
        return type(x), x
    if is_dataclass(x):
        return type(x), _key([getattr(x, field.name) for field in fields(x)])
    if isfunction(x) and "<locals>" not in x.__qualname__:
        return x
    raise _Varies
