"""Operators and kernels from a formula on chunks."""

import inspect
import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Shape, ops
from tenskern._engine import (
    DEFINITENESS,
    EPS,
    Call,
    Options,
    TileFunction,
    at_once,
    broadcast_batches,
    check_finite,
    check_tiles_agree,
    checking,
    describe,
    entry_point,
    map_batch,
    map_tiles,
    nan_if,
    objects_as_list,
    promoted,
    registered,
    validate,
    with_own_code,
)
from tenskern._utils import check_choice, check_int

# A formula is taken to hold this many copies of its input and result, and of an item a pair.
_COPIES = 6
_PAIR_COPIES = 4
_PROBED = 4  # items on each side, on which a kernel in several tiles is tried


def operator(
    *, item_axes: int, cost: int | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an operator from a function of one chunk of items.

    ``f(chunk, **options)`` takes (n, *item) and returns (n, ...), or a tuple of such arrays. The
    operator ``g(x, **options)`` takes any batch axes, checks `x`, and calls `f` on chunks that fit
    the working memory, in float32 or float64. Its floating-point results take the dtype of `x`,
    and integers and booleans keep their own. Written in `tensorly`'s functions and `ops`, it runs
    on every backend, with derivatives, under transforms.

    Parameters
    ----------
    item_axes : int
        How many trailing axes of `x` make one item.
    cost : int, optional
        The numbers that `f` holds for one item at its peak. By default, six times those of the
        item and its result, whose shape is found by calling `f` on the first item.

    Returns
    -------
    A decorator.

    See Also
    --------
    kernel : The same for functions of pairs.

    Examples
    --------
    >>> @operator(item_axes=2)
    ... def energy(chunk, power=2):
    ...     return (abs(chunk) ** power).sum((1, 2))
    >>> energy(np.ones((5, 4, 3, 2))).shape
    (5, 4)
    """
    item_axes = check_int("item_axes", item_axes, least=0)
    cost = None if cost is None else check_int("cost", cost)

    def decorate(formula: Callable[..., Any]) -> Callable[..., Any]:
        def on_chunk(chunk: Array, options: Options, known: list[Shape] | None = None) -> Any:
            result = formula(chunk, **options)
            for i, y in enumerate(parts := _parts(formula, result)):
                rest = tuple(y.shape[1:]) if known is None or len(known) != len(parts) else known[i]
                _check_shape(formula, y, (chunk.shape[0], *rest), chunk)
            return result

        def whole(x: Array, options: Options) -> Any:
            batch, item = _split("x", x, item_axes, 0)
            result = on_chunk(_widened(x.reshape(math.prod(batch), *item)), options)
            parts = [
                _narrowed(y, ops.dtype(x)).reshape((*batch, *y.shape[1:]))
                for y in _parts(formula, result)
            ]
            return tuple(parts) if isinstance(result, tuple) else parts[0]

        @entry_point()
        def run(x: ArrayLike, options: Options) -> Any:
            call, (x,) = validate(x=x)
            batch, item = _split("x", x, item_axes, 0)
            check_finite("x", x)
            if at_once(math.prod(x.shape) * 16) and cost is None:
                return whole(call.finish(x), options)
            first = x[(0,) * len(batch)][None] if math.prod(batch) else x.reshape(0, *item)
            probe = on_chunk(call.load(first), options)
            shapes = [tuple(y.shape[1:]) for y in _parts(formula, probe)]
            held = cost or _COPIES * sum(map(math.prod, [item, *shapes]))
            dtypes = [ops.dtype(_narrowed(y, call.dtype)) for y in _parts(formula, probe)]
            compute = partial(on_chunk, options=options, known=shapes)
            parts = map_batch(call, compute, [x], batch, shapes, held, dtypes=dtypes)
            return tuple(parts) if isinstance(probe, tuple) else parts[0]

        names = tuple(inspect.signature(formula).parameters)[1:]

        @with_own_code
        @wraps(formula)
        def operator(x: ArrayLike, *values: Any, **options: Any) -> Any:
            if values:
                options = dict(**dict(zip(names[: len(values)], values, strict=True)), **options)
            if not _compiler_reads(x):
                return run(x, options)
            with ops.scope(ops.device(x)):
                return nan_if([~ops.xp.isfinite(x).all()], whole(x, options))

        return operator

    return decorate


def kernel(
    *, item_axes: int, definiteness: str = "unknown", cost: int | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a kernel from a function of two chunks of items.

    ``f(x, y, **options)`` takes (n, *item) and (m, *item) and returns the (n, m) values, which must
    be symmetric and depend on nothing but the pair. The kernel ``k(X, Y=None, **options)`` checks
    its input, calls `f` on tiles that fit the working memory, and computes half of them without
    `Y`. It takes leading batch axes, and works in the estimators and in `lazy_gram`. Where it needs
    several tiles, it refuses an `f` whose values are seen to depend on the other items of a tile.

    Parameters
    ----------
    item_axes : int
        How many trailing axes of `X` make one item.
    definiteness : str
        What the kernel guarantees: "definite", "conditional", "indefinite" or "unknown".
    cost : int, optional
        The numbers that `f` holds for one pair at its peak. The default, four times the entries of
        an item, allows for broadcasting one chunk against the other. A formula that is one matrix
        product is faster with a cost such as 4.

    Returns
    -------
    A decorator.

    See Also
    --------
    operator : The same for functions of single items.
    tenskern.kernels.definiteness : What the words mean.

    Examples
    --------
    >>> from tenskern.extend import ops
    >>> @kernel(item_axes=1, definiteness="definite")
    ... def intersection(x, y):
    ...     return ops.minimum(x[:, None], y[None]).sum(2)
    >>> intersection([[1, 2], [3, 0]])
    array([[3., 1.],
           [1., 3.]])
    """
    item_axes = check_int("item_axes", item_axes, least=0)
    check_choice("definiteness", definiteness, DEFINITENESS)
    cost = None if cost is None else check_int("cost", cost)

    def decorate(formula: Callable[..., Any]) -> Callable[..., Any]:
        def on_chunks(x: Array, y: Array, options: Options) -> Array:
            if x.ndim > item_axes + 1:  # the formula knows nothing of batch axes
                return tl.stack([on_chunks(x[i], y[i], options) for i in range(len(x))], axis=0)
            result = formula(x, y, **options)
            _check_array(formula, result)
            _check_shape(formula, result, (x.shape[0], y.shape[0]), x, y)
            return result

        @entry_point()
        def run(X: ArrayLike, Y: ArrayLike, options: Options) -> Array:
            call, sides = validate(X=objects_as_list(X), Y=objects_as_list(Y), optional="Y")
            named = {name: x for name, x in zip("XY", sides, strict=True) if x is not None}
            for name, x in named.items():
                check_finite(name, x)
            batch, left, right = _broadcast(named, item_axes)
            every = (slice(None),) * len(batch)

            n, m = left.shape[len(batch)], right.shape[len(batch)]

            def values(rows: slice, columns: slice) -> Array:
                return on_chunks(
                    call.load(left[(*every, rows)]), call.load(right[(*every, columns)]), options
                )

            def tile(rows: slice, columns: slice) -> Array:
                block = values(rows, columns)
                corner = checking() and (rows.start, columns.stop) == (0, m)
                if corner and block.shape[-2:] != (n, m):
                    _check_corner(call, values, block, m)
                return block

            size = max(math.prod(x.shape[len(batch) + 1 :]) for x in (left, right))
            tiles = TileFunction(tile, cost or _PAIR_COPIES * size, _COPIES * size)
            columns = None if Y is None else m
            return map_tiles(call, tiles, n, columns, batch=batch, inputs=(left, right))

        @with_own_code
        @wraps(formula)
        def kernel(X: ArrayLike, Y: ArrayLike = None, **options: Any) -> Array:
            if not _compiler_reads(X, X if Y is None else Y):
                return run(X, Y, options)
            _, left, right = _broadcast({"X": X, "Y": X if Y is None else Y}, item_axes)
            dtype = promoted({ops.dtype(left), ops.dtype(right)})
            left, right = (_widened(ops.astype(x, dtype)) for x in (left, right))
            with ops.scope(ops.device(X)):
                flags = [~ops.xp.isfinite(x).all() for x in (left, right)]
                return nan_if(flags, ops.astype(on_chunks(left, right, options), dtype))

        kernel.__signature__ = _signature(kernel, formula)  # type: ignore[attr-defined]
        return registered("arrays", definiteness, item_axes=item_axes)(kernel)

    return decorate


def _compiler_reads(*arrays: Any) -> bool:
    """Whether to hand a compiler the formula itself, so that it sees the arrays closed over.

    Input that must be converted first, such as a list, takes the eager route between two graphs.
    """
    return ops.compiling() and all(ops.owns(x) and ops.dtype(x) in EPS for x in arrays)


def _check_corner(
    call: Call, values: Callable[[slice, slice], Array], block: Array, m: int
) -> None:
    """Compute a part of the top right tile again, alone. The matrix has `m` columns."""
    rows, columns = (max(1, min(side // 2, _PROBED)) for side in block.shape[-2:])
    apart = values(slice(0, rows), slice(m - columns, m))
    corner = block[..., :rows, -columns:]
    check_tiles_agree(*(ops.to_numpy(ops.astype(x, call.work)) for x in (corner, apart)))


def _signature(kernel: Callable[..., Any], formula: Callable[..., Any]) -> inspect.Signature:
    """(X, Y=None), then the formula's options, as keywords."""
    sides = list(inspect.signature(kernel, follow_wrapped=False).parameters.values())[:2]
    options = list(inspect.signature(formula).parameters.values())[2:]
    keywords = [x if x.kind is x.VAR_KEYWORD else x.replace(kind=x.KEYWORD_ONLY) for x in options]
    return inspect.Signature([*sides, *keywords])


def _split(name: str, x: Array, item_axes: int, least: int) -> tuple[Shape, Shape]:
    """The leading axes, of which there must be `least`, and the shape of an item."""
    lead = x.ndim - item_axes
    if lead < least:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but needs at least {item_axes + least} axes, the "
            f"last {item_axes} for one item"
        )
    return tuple(x.shape[:lead]), tuple(x.shape[lead:])


def _broadcast(named: dict[str, Array], item_axes: int) -> tuple[Shape, Array, Array]:
    """The batch axes of a kernel's sides, and both sides with them."""
    leads = {name: _split(name, x, item_axes, 1)[0][:-1] for name, x in named.items()}
    batch = broadcast_batches(**leads)
    sides = [
        ops.broadcast_to(x, (*batch, *x.shape[len(leads[name]) :])) for name, x in named.items()
    ]
    return batch, sides[0], sides[-1]


def _widened(x: Array) -> Array:
    return x if ops.dtype(x) == "float64" else ops.astype(x, "float32")


def _narrowed(result: Array, dtype: str) -> Array:
    """A floating-point result in `dtype`, which could not hold an index or a count exactly."""
    return ops.astype(result, dtype) if ops.dtype(result) in EPS else result


def _parts(formula: Callable[..., Any], result: Any) -> tuple[Array, ...]:
    parts = result if isinstance(result, tuple) else (result,)
    for y in parts:
        _check_array(formula, y)
    return parts


def _check_array(formula: Callable[..., Any], y: ArrayLike) -> None:
    if not (ops.owns(y) or isinstance(y, np.generic)):
        raise TypeError(f"{describe(formula)} returned {type(y).__name__}, not a {ops.name} array")


def _check_shape(
    formula: Callable[..., Any], result: Array, expected: Shape, *chunks: Array
) -> None:
    if tuple(result.shape) != expected:
        given = " and ".join(str(tuple(x.shape)) for x in chunks)
        raise ValueError(
            f"{describe(formula)} returned shape {tuple(result.shape)} for input of shape {given}, "
            f"but must return {expected}"
        )
