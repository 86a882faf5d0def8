"""A call's arguments or results as nested tuples, lists and dicts, and the arrays within them."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import CONTAINERS, Array, ops


def packed(x: Any) -> Any:
    """`x` in the tuples, lists and dicts that a compiler's graph can hold."""
    if isinstance(x, CPTensor | TuckerTensor):
        return {"class": type(x).__name__, "parts": [packed((x[0], list(x[1])))]}
    if type(x) in CONTAINERS:
        return {
            "class": type(x).__name__,
            "parts": [packed(getattr(x, name)) for name in x.__match_args__],
        }
    if isinstance(x, dict):
        return {"items": {name: packed(item) for name, item in x.items()}}
    if isinstance(x, list | tuple) or (isinstance(x, range) and ops.compiling()):
        return (
            [packed(item) for item in x]
            if isinstance(x, list)
            else tuple(packed(item) for item in x)
        )
    return x


def unpacked(x: Any) -> Any:
    """The inverse of `packed`."""
    if isinstance(x, dict) and "class" in x:
        classes = {cls.__name__: cls for cls in (CPTensor, TuckerTensor, *CONTAINERS)}
        return classes[x["class"]](*unpacked(x["parts"]))
    if isinstance(x, dict):
        return {name: unpacked(item) for name, item in x["items"].items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(unpacked, x))
    return x


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    """A `packed` tree with `function` of each of its leaves."""
    if isinstance(tree, dict):
        return {name: mapped(item, function) for name, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(mapped(item, function) for item in tree)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """The leaves of a `packed` tree, in order."""
    found: list[Any] = []
    mapped(tree, found.append)
    return found


def without(tree: Any, arrays: Sequence[Array]) -> Any:
    """A `packed` tree with a set in place of each of `arrays`, which holds that array's index."""
    places = {id(x): i for i, x in enumerate(arrays)}
    return mapped(tree, lambda x: {places[id(x)]} if id(x) in places else x)


def filled(tree: Any, arrays: Sequence[Array]) -> Any:
    """The inverse of `without` and `packed`."""
    return unpacked(mapped(tree, lambda x: arrays[min(x)] if isinstance(x, set) else x))
