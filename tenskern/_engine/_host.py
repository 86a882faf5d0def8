"""Calls on PyTorch's and JAX's CPU arrays, made on NumPy views of them.

Only NumPy's chunks run side by side and take every route, and JAX would compile each step anew for
each shape. Under a transform, the whole call is one step, which NumPy runs once values exist.
"""

import math
import sys
from ast import literal_eval
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import asdict, dataclass, replace
from functools import partial
from inspect import Signature, isfunction, signature
from itertools import compress, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenskern._arrays import (
    IN_GRAPH,
    ON_HOST,
    Array,
    Config,
    Device,
    HostArray,
    Layouts,
    Shape,
    config_context,
    get_config,
    ops,
    pinned_backend,
    primitives,
)
from tenskern._engine._policy import RECOMPUTING, TINY, Policy, may_compile
from tenskern._engine._trees import filled, leaves, mapped, packed, unpacked, without
from tenskern._engine._values import fixing_shapes

ItemAxes: TypeAlias = Mapping[str, int | str]
Native: TypeAlias = bool | Callable[..., bool]

_LITERALS = (int, float, str, range, type(None), np.number, np.bool_)
_NARROW = ("float16", "float32")


class Lent(NamedTuple):
    """An operator that NumPy may run for another backend. `entry_point` explains the fields."""

    key: str
    signature: Signature
    run: Callable[[Any, Any], Any]
    native: Native
    item_axes: ItemAxes

    @classmethod
    def registered(
        cls, key: str, function: Any, run: Any, native: Native, item_axes: ItemAxes
    ) -> "Lent":
        _lent[key] = cls(key, signature(function), run, native, item_axes)
        return _lent[key]


_lent: dict[str, Lent] = {}


@dataclass(eq=False)
class HostCall:
    """One call without the backend's arrays: the `HostJob` that its transforms are given."""

    operator: Lent
    tree: Any  # the arguments and options, `without` those arrays
    config: Config
    backend: str
    _results: Any = None  # likewise, once the call has run

    @classmethod
    def of(
        cls, operator: Lent | None, policy: Policy, arguments: Any, options: Any
    ) -> tuple["HostCall", list[Array]] | None:
        """The call and its distinct arrays of the backend, unless NumPy cannot or need not help."""
        if operator is None or policy.backend == "numpy" or not _gains(operator, policy, arguments):
            return None
        tree = mapped(packed((arguments, options)), _objects_listed)
        owns, found = ops.owns, leaves(tree)
        arrays = [*{id(x): x for x in found if owns(x) or isinstance(x, np.ndarray)}.values()]
        known = _LITERALS if policy.traced else (*_LITERALS, np.random.Generator)
        others = [x for x in found if not (owns(x) or isinstance(x, (np.ndarray, *known)))]
        if not all(map(is_library_function, others)):
            return None
        if policy.traced and options.get("seed", 0) is None:  # its gradient would draw anew
            return None
        own = [*filter(owns, arrays)]
        if any(ops.dtype(x) == "bfloat16" or _is_boxed_number(x) for x in own):
            return None
        if (hosts := _in_the_calls_dtype(arrays, copy=policy.traced)) is None:
            return None
        tree = mapped(without(tree, own), lambda x: hosts.get(id(x), x))
        config = replace(get_config(), threads=get_config().threads or ops.own_threads())
        return cls(operator, tree, config, policy.backend), own

    def arguments(self, arrays: Sequence[Array]) -> tuple[Any, Any]:
        """The call's arguments and options, with these arrays."""
        return filled(self.tree, arrays)

    def result(self, arrays: Sequence[Array]) -> Any:
        """What the operator returns, from the arrays that `formula` or `run` gave."""
        return filled(self._results, arrays)

    @contextmanager
    def on_numpy(self) -> Iterator[None]:
        with pinned_backend("numpy"), config_context(**vars(self.config)):
            yield

    def formula(self, *arrays: Array, whole: bool = False) -> list[Array]:
        def trace() -> list[Array]:
            settings = vars(self.config) | {"compiled": False}
            settings |= {"working_memory": sys.maxsize} if whole else {}
            with pinned_backend(self.backend), config_context(**settings):
                return self._call(*arrays)

        return Context().run(trace)

    def repays(self, shapes: Sequence[Shape], depth: int) -> bool:
        if not all(type(length) is int for shape in shapes for length in shape):
            return True  # a compiler leaves lengths open only once they have varied
        if not math.prod(_samples(shapes, depth)):
            return False
        whole = self._batch_axes(shapes, depth) is not None
        return sum(math.prod(shape[0 if whole else depth :]) for shape in shapes) >= TINY

    def run(
        self,
        views: Sequence[HostArray],
        depth: int,
        layouts: Callable[[], Layouts],
        wanted: Sequence[bool] = (),
    ) -> list[HostArray]:
        def compute() -> list[HostArray] | None:
            with self.on_numpy(), fixing_shapes():
                return self._together(views, depth) or self._each(views, depth)

        def differentiate() -> list[HostArray]:
            RECOMPUTING.set(True)
            with pinned_backend(self.backend), config_context(**vars(self.config)), fixing_shapes():
                return self._gradients(views, depth, wanted)

        # A compiled graph may run in any thread, and within any other call.
        if wanted:
            return primitives(self.backend).outside_transforms(lambda: Context().run(differentiate))
        return Context().run(compute) or [_refused(*layout) for layout in layouts()]

    def text(self) -> str | None:
        text = repr((self.operator.key, self.tree, asdict(self.config), self.backend))
        with suppress(ValueError, SyntaxError):  # it holds a NumPy array, or an infinity
            literal_eval(text)
            return text
        return None

    def _call(self, *given: Array) -> list[Array]:
        """The arrays in the operator's result, one for each place that holds one."""
        arrays: list[Array] = []

        def take(x: Any) -> Any:
            if not (ops.owns(x) or isinstance(x, np.ndarray | np.generic)):
                return x
            arrays.append(x)
            return {len(arrays) - 1}

        self._results = mapped(packed(self.operator.run(*self.arguments(given))), take)
        return arrays

    def _attempt(
        self, views: Sequence[HostArray], wanted: Sequence[bool] = ()
    ) -> list[HostArray] | None:
        """The eager call's arrays, or the `wanted` gradients. None if it refuses its input."""
        taken = [*views, *(x for x in leaves(self.tree) if isinstance(x, np.ndarray))]
        try:
            if not wanted:
                return [_unshared(x, taken) for x in self._call(*views)]
            arrays, count = [ops.from_numpy(x, "cpu") for x in views], len(wanted)
            found = ops.gradients(self._call, arrays[:count], wanted, arrays[count:])
            return [_unshared(ops.to_numpy(x), taken) for x in found]
        except MemoryError:
            raise
        except ValueError:
            return None

    def _batch_axes(self, shapes: Sequence[Shape], depth: int) -> dict[int, int] | None:
        """For each array that a `vmap` maps, the axes that it lacks of the operator's own batch.

        It is None unless the mapped axes can join that batch.
        """
        arguments, options = self.tree
        bound = self.operator.signature.bind(*arguments, **options["items"])
        bound.apply_defaults()
        varying = {i for i, shape in enumerate(shapes) if math.prod(shape[:depth]) > 1}
        batches: dict[int, int] = {}
        most, known = 0, True  # the longest batch, unless a list hides one
        for name, x in bound.arguments.items():
            axes = self.operator.item_axes.get(name)
            axes = bound.arguments[axes] if isinstance(axes, str) else axes
            if isinstance(axes, int) and isinstance(x, set | np.ndarray):
                count = (len(shapes[min(x)]) - depth if isinstance(x, set) else x.ndim) - axes
                if count < 0 or (isinstance(x, set) and batches.setdefault(min(x), count) != count):
                    return None
                most = max(most, count)
            elif any(isinstance(y, set) and y <= varying for y in leaves(x)):
                return None
            elif axes is not None:
                known = known and x is None
        return {i: most - batches[i] for i in varying} if varying and known else None

    def _together(
        self, views: Sequence[HostArray], depth: int, wanted: Sequence[bool] = ()
    ) -> list[HostArray] | None:
        """All samples in one call, if the operator takes them as a batch and refuses none."""
        inputs = views[: len(wanted) or None]
        if (lacking := self._batch_axes([x.shape for x in inputs], depth)) is None:
            return None
        joined = [
            np.expand_dims(x, [*range(depth, depth + lacking[i])])
            if i in lacking
            else x.reshape(x.shape[depth:])
            for i, x in enumerate(inputs)
        ]
        return self._attempt([*joined, *views[len(inputs) :]], wanted)

    def _each(self, views: Sequence[HostArray], depth: int) -> list[HostArray] | None:
        """A call for each sample, and NaN for those that are refused. None if all are."""
        samples = _samples([x.shape for x in views], depth)
        results = None
        for index in np.ndindex(samples):
            if (found := self._attempt([_sample(x, index) for x in views])) is None:
                continue
            if math.prod(samples) == 1:
                return [x.reshape(samples + x.shape) for x in found]
            results = results or [_refused(samples + x.shape, x.dtype) for x in found]
            for result, x in zip(results, found, strict=True):
                result[index] = x
        return results

    def _gradients(
        self, views: Sequence[HostArray], depth: int, wanted: Sequence[bool]
    ) -> list[HostArray]:
        """An input that samples share gets the sum of their gradients; NaN, if one is refused."""
        inputs = [*compress(views, wanted)]
        if found := self._together(views, depth, wanted):
            return [y.reshape(x.shape) for x, y in zip(inputs, found, strict=True)]
        samples = _samples([x.shape for x in views], depth)
        totals = [np.zeros(x.shape, x.dtype) for x in inputs]
        for index in np.ndindex(samples):
            found = self._attempt([_sample(x, index) for x in views], wanted)
            for total, x in zip(totals, found or repeat(np.nan), strict=False):
                _sample(total, index)[...] += x
        return totals


def from_host(result: Any, given: Any, device: Device) -> Any:
    """NumPy's result for the arguments `given`, with arrays of the active backend."""
    taken = [x for x in leaves(packed(given)) if isinstance(x, np.ndarray)]

    def moved(x: Any) -> Any:
        is_array = isinstance(x, np.ndarray | np.generic)
        return ops.adopted(_unshared(x, taken), device) if is_array else x

    return unpacked(mapped(packed(result), moved))


def _unshared(result: Array, taken: list[HostArray]) -> HostArray:
    """`result` in memory that none of `taken` has, which it then joins.

    The backend would not know that two of its arrays share memory, if NumPy had made them do so.
    """
    x = np.asarray(result)
    shared = not x.flags.writeable or any(np.may_share_memory(x, y) for y in taken)
    taken.append(x := x.copy() if shared else x)
    return x


def is_library_function(x: object) -> bool:
    """Whether `x` is a function of this library, perhaps with options, and so suits any backend."""
    if isinstance(x, partial):
        options = leaves(packed((x.args, x.keywords)))
        return is_library_function(x.func) and all(isinstance(y, _LITERALS) for y in options)
    # A layer or a closure of the library's may hold a backend's arrays.
    return isfunction(x) and x.__module__.startswith("tenskern.") and "<" not in x.__qualname__


def _gains(operator: Lent, policy: Policy, arguments: Any) -> bool:
    if policy.gpu or not get_config().compiled:
        return False
    if policy.traced:
        return not operator.native
    native = operator.native(*arguments) if callable(operator.native) else operator.native
    return not ops.mutable or (not native and not policy.tracked and may_compile(policy))


def _objects_listed(x: Any) -> Any:
    is_listed = isinstance(x, np.ndarray) and x.dtype.kind == "O" and x.ndim == 1
    return packed(list(x)) if is_listed and any(map(ops.owns, x)) else x


def _is_boxed_number(x: Array) -> bool:
    """A learnt option may have axes of length 1, but not as a NumPy array."""
    return bool(x.ndim) and all(type(length) is int and length == 1 for length in x.shape)


def _in_the_calls_dtype(arrays: Sequence[Array], *, copy: bool) -> dict[int, HostArray] | None:
    """The NumPy arrays among `arrays`, by their ids, as narrow as the backend's arrays make them.

    It is None where only the operator can tell which arrays have a say in the dtype.
    """
    dtypes = {ops.dtype(x) for x in arrays if ops.owns(x)}
    hosts = {id(x): x.copy() if copy else x for x in arrays if not ops.owns(x)}
    if dtypes.isdisjoint(_NARROW) or not any(x.ndim for x in hosts.values()):
        return hosts
    if len(dtypes) > 1 or not ops.owns(arrays[0]) or not arrays[0].ndim:
        return None
    if any(x.dtype.kind != "f" for x in hosts.values()):
        return None
    with np.errstate(over="ignore"):
        return {key: x.astype(*dtypes, copy=False) if x.ndim else x for key, x in hosts.items()}


def _samples(shapes: Sequence[Shape], depth: int) -> Shape:
    return np.broadcast_shapes(*(shape[:depth] for shape in shapes))


def _sample(x: HostArray, index: Shape) -> HostArray:
    return x[*(i % length for i, length in zip(index, x.shape, strict=False)), ...]


def _refused(shape: Shape, dtype: np.dtype) -> HostArray:
    return np.full(shape, np.nan if dtype.kind == "f" else 0, dtype)


def _from_text(text: str) -> HostCall:
    key, tree, config, backend = literal_eval(text)
    return HostCall(_lent[key], tree, Config(**config), backend)


IN_GRAPH[ON_HOST] = _from_text
