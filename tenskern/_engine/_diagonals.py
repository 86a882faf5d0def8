"""Any kernel's diagonal alone, and its Gram matrices scaled to a unit diagonal.

Both need nothing of a kernel but its record. A diagonal is read from small blocks along it, so its
time is linear in the number of items, and its values are those of the whole matrix.
"""

from typing import TYPE_CHECKING

import tensorly as tl

from tenskern._arrays import CONTAINERS, Array, ops
from tenskern._engine._call import Call, validate
from tenskern._engine._entry import entry_point
from tenskern._engine._tiles import TileFunction, map_tiles
from tenskern._engine._values import checking

if TYPE_CHECKING:
    from tenskern._engine._kernels import KernelSpec, Options

# A GPU, a trace and JAX pay for each call more than for each pair, and so take wider blocks.
_WIDER = 8


def derived(
    spec: "KernelSpec", X: Array, Y: Array | None, options: "Options", diag: bool, normalize: bool
) -> Array:
    """The kernel's result under the options `diag` and `normalize`, of which one is set."""
    if Y is None and not diag:
        matrix = spec.function(X, **options)
        return _normalized_matrix(matrix, ops.diagonal(matrix), None)
    own = spec.side_options(options, 0), spec.side_options(options, 1)
    if spec.median is not None and asks_median(options):  # every block needs the same bandwidth
        items, theirs = (X, own[0]) if Y is None else (Y, own[1])
        fixed = {"bandwidth": spec.median(items, spec.with_defaults(theirs))}
        options, own = options | fixed, (own[0] | fixed, own[1] | fixed)
    values = _diagonal(spec, X, Y, options) if diag else spec.function(X, Y, **options)
    if not normalize:
        return values
    if Y is None:
        return _normalized_pairs(values, values, values)
    left, right = _diagonal(spec, X, None, own[0]), _diagonal(spec, Y, None, own[1])
    return (_normalized_pairs if diag else _normalized_matrix)(values, left, right)


def asks_median(options: "Options") -> bool:
    """Whether a bandwidth is "median"."""
    widths = options.get("bandwidth")
    each = widths if isinstance(widths, list | tuple) else [widths]
    return any(isinstance(x, str) for x in each)


def _diagonal(spec: "KernelSpec", X: Array, Y: Array | None, options: "Options") -> Array:
    """``k(X[i], Y[i])`` for every i, as (..., n)."""
    sides = [X] if Y is None else [X, Y]
    axes = [_item_axis(spec, x, options) for x in sides]
    counts = [_count(x, axis) for x, axis in zip(sides, axes, strict=True)]
    if all(counts) and counts[0] != counts[-1]:
        raise ValueError(
            f"diag=True pairs the items of X and Y in order, but X has {counts[0]} and Y has "
            f"{counts[-1]}"
        )
    first = _first_array(X)
    quick_calls = ops.mutable and not ops.traces(first)
    on_gpu = ops.owns(first) and ops.is_gpu(ops.device(first))
    size = spec.block * (1 if quick_calls and not on_gpu else _WIDER)
    if min(counts) <= size:  # which also leaves input that has no items to the kernel's errors
        return ops.diagonal(spec.function(*sides, **options)) * 1
    pieces = []
    for start in range(0, counts[0], size):
        part = slice(start, start + size)
        block = [_cut(x, axis, part) for x, axis in zip(sides, axes, strict=True)]
        own = {x: _cut_option(options[x], part) for x in spec.item_options if x in options}
        quiet = {"progress": False} if "progress" in options else {}
        try:
            pieces.append(ops.diagonal(spec.function(*block, **options | own | quiet)) * 1)
        except ValueError as error:
            if not start:
                raise
            raise ValueError(f"counting from item {start}: {error}") from error
    return tl.concatenate(pieces, axis=-1)


def _item_axis(spec: "KernelSpec", x: Array, options: "Options") -> int:
    """The axis that counts the items; any before it are batch axes."""
    depth, bases = 0, spec.items in ("bases", "sets")
    while isinstance(x, list | tuple) and x:
        x, depth = x[0], depth + 1
    axes = spec.item_axes
    if bases or type(x) in CONTAINERS:
        axes = 2
    elif spec.items == "tensors":
        axes = options.get("order")
    if not isinstance(axes, int) or not hasattr(x := _first_array(x), "ndim"):
        return max(0, depth - 1 - axes) if isinstance(axes, int) else 0
    return max(0, depth + x.ndim - 1 - axes)


def _first_array(x: Array) -> Array:
    while (isinstance(x, list | tuple) and x) or type(x) in CONTAINERS:
        x = x.bases if type(x) in CONTAINERS else x[0]
    return x


def _count(x: Array, axis: int) -> int:
    """The length of `axis`, or 0 if there is none."""
    if type(x) in CONTAINERS:
        return _count(x.bases[0], axis) if x.bases[0].ndim > 2 else 0
    if isinstance(x, list | tuple):
        return _count(x[0], axis - 1) if axis else len(x)
    return int(x.shape[axis]) if getattr(x, "ndim", 0) > axis else 0


def _cut(x: Array, axis: int, part: slice) -> Array:
    if type(x) in CONTAINERS:
        return type(x)(tuple(_cut(each, axis, part) for each in x.bases))
    if axis and isinstance(x, list | tuple):
        return [_cut(each, axis - 1, part) for each in x]
    return x[(*(slice(None),) * axis, part)] if axis else x[part]


def _cut_option(arrays: Array, part: slice) -> Array:
    """An option that lists (..., n, values) arrays; one of a single axis serves every item."""
    if arrays is None:
        return None
    depths = [_depth(x) for x in arrays]
    return [_cut(x, n - 2, part) if n > 1 else x for x, n in zip(arrays, depths, strict=True)]


def _depth(x: Array) -> int:
    return 1 + _depth(x[0]) if isinstance(x, list | tuple) and x else getattr(x, "ndim", 0)


@entry_point(native=True)
def _normalized_pairs(values: Array, left: Array, right: Array) -> Array:
    call, (values, left, right) = validate(values=values, left=left, right=right)
    scales = _inverse_root(call, left) * _inverse_root(call, right)
    return call.finish(_scaled(call.load(values), scales))


@entry_point(native=True)
def _normalized_matrix(matrix: Array, left: Array, right: Array | None) -> Array:
    call, (matrix,) = validate(matrix=matrix)
    a, b = (_inverse_root(call, left if x is None else x) for x in (left, right))

    def tile(rows: slice, columns: slice) -> Array:
        scales = a[..., rows, None] * b[..., None, columns]
        return _scaled(call.load(matrix[..., rows, columns]), scales)

    *batch, n, m = matrix.shape
    tiles, counts = TileFunction(tile, 4), [n] if right is None else [n, m]
    return map_tiles(call, tiles, *counts, batch=tuple(batch), inputs=[matrix])


def _inverse_root(call: Call, diagonal: Array) -> Array:
    """``diagonal^(-1/2)``, and 0 where that is not positive."""
    diagonal = call.load(diagonal)
    return tl.where(diagonal > 0, diagonal, 1.0) ** -0.5 * (diagonal > 0)


def _scaled(values: Array, scales: Array) -> Array:
    """An item whose own value is 0 keeps its row of zeros, and may have no other values."""
    if checking() and bool(((scales == 0) & (values != 0)).any()):
        raise ValueError(
            "normalize=True divides by the root of k(x, x), which is not positive for some item; "
            "use a definite kernel"
        )
    return values * scales
