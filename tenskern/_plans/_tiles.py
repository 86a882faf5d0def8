"""Contractions whose result is a matrix of pairs of items, a tile at a time."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from tenskern._arrays import Array, matmul, ops
from tenskern._engine import (
    Call,
    at_once,
    cached_reader,
    logger,
    map_tiles,
    may_compile,
    policy,
    working_numbers,
)
from tenskern._plans._blocks import BlockMeasure, measured_blocks
from tenskern._plans._plan import ContractionPlan, Layout, held_numbers, steps_behind
from tenskern._plans._planner import Strategy, plan_for
from tenskern._plans._products import half_gram
from tenskern._plans._run import execute, laid_out, run_step
from tenskern._simd import runs_compiled

# A cost that gives compiled work tiles of about 190 x 190: few calls, and enough for all threads.
_COMPILED_TILES = 112
# A cost that keeps the tiles of a plain product in a core's cache, where mirroring them is cheap.
_SMALL_TILES = 15
# Up to this many pairs, one plain product is faster than tiles of it.
_AT_ONCE = 2**21


class ContractionTiles:
    """The `Tiles` of a contraction, whose last two indices number the items of its operands.

    If the plan's last step is the first to join the two sides, the steps before it run once for
    each item, as long as their results fit the working memory. Otherwise each tile is a
    contraction of its own.

    Parameters
    ----------
    prepare
        What to do first with each chunk of items.
    shares
        How many of these share the working memory.
    measure, further
        A measure that takes the place of two more indices of the result, and its own arguments.
    """

    def __init__(
        self,
        call: Call,
        subscripts: str,
        *operands: Array,
        prepare: Callable[[Array], Array] | None = None,
        shares: int = 1,
        measure: BlockMeasure | None = None,
        further: tuple[object, ...] = (),
        optimize: Strategy = "auto",
    ) -> None:
        self.call, self.operands, self.prepare, self.further = call, operands, prepare, further
        traced = policy(*operands).traced
        self.room = working_numbers(call) // (2 * shares)
        self.planned = partial(
            plan_for, subscripts, optimize=optimize, room=self.room, measure=measure, traced=traced
        )
        self.plan = plan = self.planned(operands)
        self.indices = plan._equation.output[len(plan.shape) - 2 : len(plan.shape)]
        self.cuts = item_axes(plan, self.indices)
        self.sides: list[Callable[[slice], Array]] = []
        self.pair_cost = self.item_cost = 0
        if at_once(held_numbers(plan)) or not all(plan.shape):
            return
        if _joins_last(plan, self.cuts):
            self._prepare_sides(shares)
            return
        held = [(x.entries + x.scratch, x.indices) for x in plan._steps]
        pairs = sum(size for size, indices in held if set(self.indices) <= set(indices))
        rest = sum(size for size, _ in held) - pairs + self._loaded()
        self.pair_cost = 2 * pairs // math.prod(plan.shape) + 1
        self.item_cost = rest // (math.prod(plan.shape[:-2]) * min(plan.shape[-2:]))

    def __call__(self, rows: slice, columns: slice) -> Array:
        if not self.sides:
            pieces = self._pieces(rows, columns)
            return execute(self.planned(pieces), pieces, *self.further)
        last, inputs = self.plan._steps[-1], {}
        keys = []
        for i, side in enumerate(self.sides):
            part = (rows, columns)[self.indices.index(last.indices[i % 2])]
            keys.append(key := (side, part == rows))
            if key not in inputs:
                inputs[key] = side(part).swapaxes(0, _item_axis(self.plan, i))
        arrays = [inputs[key] for key in keys]
        if last.routine is half_gram and arrays[0] is not arrays[1]:
            tile = matmul(arrays[0], arrays[1].swapaxes(1, 2))[0]
        else:
            tile = last.routine(*last.options, *arrays, *self.further)[0]
        return tile if last.indices == self.indices else tile.T

    def matrix(self, *, symmetric: bool, progress: bool = False) -> Array:
        """The whole result, in the call's dtype. If `symmetric`, half of it is computed."""
        lengths: dict[str, int] = {}  # which a trace may leave symbolic
        for term, x in zip(self.plan._equation.terms, self.operands, strict=True):
            lengths |= {i: n for i, n in zip(term, x.shape, strict=True) if type(n) is not int}
        named = zip(self.plan._equation.output, self.plan.shape, strict=False)
        *batch, n, m = (lengths.get(index, length) for index, length in named)
        # NumPy's own product mirrors one half of a symmetric result, exactly.
        plain = (
            ops.name == "numpy"
            and self.sides
            and self.plan._steps[-1].routine is not measured_blocks
        )
        if plain and not (self.item_cost or progress) and n * m <= min(_AT_ONCE, self.room // 3):
            return self.call.finish(self(slice(0, n), slice(0, m)))
        counts = (n,) if symmetric else (n, m)
        return map_tiles(
            self.call, self, *counts, batch=tuple(batch), progress=progress, inputs=self.operands
        )

    def _loaded(self) -> int:
        """The numbers in the copies that loading and preparing the operands may make."""
        return 3 * max(math.prod(x.shape) for x in self.operands)

    def _pieces(self, rows: slice, columns: slice) -> list[Array]:
        """The operands of one tile. Those that were one array are so again, where they can be."""
        uses = [(slot, *cut) for slot, cut in zip(self.plan._slots, self.cuts, strict=True)]
        if any(side and (slot, 0, axis) in uses for slot, side, axis in uses) and rows == columns:
            uses = [(slot, 0, axis) for slot, _, axis in uses]
        pieces = {
            (slot, side, axis): self._piece(self.operands[slot], axis, (rows, columns)[side])
            for slot, side, axis in dict.fromkeys(uses)
        }
        return [pieces[use] for use in uses]

    def _piece(self, x: Array, axis: int, part: slice) -> Array:
        if axis < 0:
            return self.call.load(x)
        piece = self.call.load(x[(*[slice(None)] * axis, part)])
        return self.prepare(piece) if self.prepare else piece

    def _prepare_sides(self, shares: int) -> None:
        plan, call, last = self.plan, self.call, self.plan._steps[-1]
        logger.debug("plan %r", plan)
        compiled, self.pair_cost = False, 1 if call.gpu else _SMALL_TILES
        if last.routine is measured_blocks:
            (measure,), p, q = last.options, last.shapes[0][2], last.shapes[1][2]
            plain = call.work == "float64" and not ops.tracks(*self.operands)
            compiled = plain and measure.compiles(p, q) and may_compile(policy())
            held = measure.cost(p, q, *self.further) if call.gpu or call.tracked else 1
            self.pair_cost = _COMPILED_TILES if compiled else p * q + held
        found: dict[tuple[Layout, int], Callable[[slice], Array]] = {}
        for i, (layout, shape) in enumerate(zip(last.inputs, last.shapes, strict=True)):
            axis = _item_axis(plan, i)
            if (layout, axis) not in found:
                read = found[layout, axis] = partial(self._side, layout, axis)
                if not self._readable_in_place(layout, compiled=compiled):
                    count, item = shape[axis], (1, *shape[1:axis], *shape[axis + 1 :])
                    item = item if axis == 1 else item[::-1]
                    steps = steps_behind(plan._steps, {layout.slot})
                    held = max((x.entries + x.scratch for x in steps), default=0) // count
                    cost = max(3 * math.prod(item), held)
                    stores = shares * len(set(last.inputs[:2]))
                    found[layout, axis] = cached_reader(
                        call, read, count, item, cost, shares=stores
                    )
                    if found[layout, axis] is read:
                        self.item_cost = max(self.item_cost, cost)
            self.sides.append(found[layout, axis])

    def _side(self, layout: Layout, item_axis: int, part: slice) -> Array:
        """Some items of an input of the last step, with their axis swapped to the front."""
        steps = steps_behind(self.plan._steps, {layout.slot})
        used = {layout.slot, *(x.slot for step in steps for x in step.inputs)}
        values = {
            slot: self._piece(x, self.cuts[slot][1], part)
            for slot, x in enumerate(self.operands)
            if slot in used
        }
        for step in steps:
            values[step.slot] = run_step(step, values)
        return laid_out(values[layout.slot], layout).swapaxes(0, item_axis)

    def _readable_in_place(self, layout: Layout, *, compiled: bool) -> bool:
        """Whether an input is an operand of which the last step needs no copy."""
        if self.prepare or layout.slot >= len(self.operands):
            return False
        x = self.operands[layout.slot]
        if x.ndim <= 2:
            return ops.dtype(x) == self.call.work
        view = ops.host_view(x) if compiled and x.ndim == 3 and runs_compiled(x) else None
        if view is None or self.cuts[layout.slot][1]:
            return False
        return bool(view.flags.c_contiguous or view.swapaxes(1, 2).flags.c_contiguous)


@lru_cache(maxsize=256)
def item_axes(plan: ContractionPlan, indices: str) -> tuple[tuple[int, int], ...]:
    """For each operand, which of the two `indices` it has and at what axis, or else (0, -1).

    It is empty if some operand has both, or one twice, or broadcasts along one.
    """
    equation, cuts = plan._equation, []
    for term, shape in zip(equation.terms, equation.shapes, strict=True):
        own = [(indices.index(x), axis) for axis, x in enumerate(term) if x in indices]
        if len(own) > 1 or any(shape[at] == 1 != equation.sizes[term[at]] for _, at in own):
            return ()
        cuts.append(own[0] if own else (0, -1))
    return tuple(cuts)


def _joins_last(plan: ContractionPlan, cuts: Sequence[tuple[int, int]]) -> bool:
    """Whether the last step is one product of rows and columns, each array's items on one axis."""
    if len(plan.shape) != 2 or not plan._steps:
        return False
    last = plan._steps[-1]
    if last.routine not in (matmul, half_gram, measured_blocks):
        return False
    batch, rows, *_ = last.inputs[0].groups or ((0,), ())
    return not batch and len(rows) == 1 and has_one_item_axis(plan, cuts)


def has_one_item_axis(plan: ContractionPlan, cuts: Sequence[tuple[int, int]]) -> bool:
    """Whether each array has its items on the same axis in all its uses."""
    axes = {(slot, axis) for slot, (_, axis) in zip(plan._slots, cuts, strict=False)}
    return len(axes) == len(set(plan._slots))


def _item_axis(plan: ContractionPlan, number: int) -> int:
    """Where the items lie in an input of the last step."""
    return 2 if number == 1 and plan._steps[-1].routine is matmul else 1
