"""Plans as Dask graphs. Only this module imports Dask when it is loaded."""

import uuid
from collections.abc import Callable
from functools import cache
from typing import Any

import dask
import dask.array
import numpy as np
from dask.callbacks import Callback

from tenskern._arrays import ItemsLike
from tenskern._store import Folder, Index, fingerprint
from tenskern.distributed._plan import Plan
from tenskern.distributed._task import Recipe


def array(plan: Plan, token: str) -> Any:
    """The plan's matrix. Chunks below the diagonal of a symmetric one are transposes."""
    grid, nodes = plan.grid, _Nodes(plan, token)
    chunks = {}
    for index in plan.needed(grid.indices()):
        spans = grid.span(0, index[0]), grid.span(1, index[1])
        arguments = nodes.recipe, *nodes.parts(index), spans, grid.dtype
        chunks[index] = nodes.task("chunk", index, Recipe.chunk, *arguments)
        if plan.mirrors(index):
            chunks[index[::-1]] = nodes.task("mirror", index, np.transpose, chunks[index])

    def piece(i: int, j: int) -> Any:
        shape = [span.stop - span.start for span in (grid.span(0, i), grid.span(1, j))]
        return dask.array.from_delayed(chunks[i, j], shape, meta=np.empty((0, 0), grid.dtype))

    down, across = map(range, grid.counts)
    return dask.array.block([[piece(i, j) for j in across] for i in down])


def write(
    plan: Plan,
    token: str,
    folder: Folder,
    todo: list[Index],
    client: Any,
    advance: Callable[[int], None],
) -> None:
    """Each worker stores the chunks that it computes; only their completion travels back."""
    # A scheduler may remember tasks of these names as done, though their files are gone.
    nodes = _Nodes(plan, fingerprint(token, uuid.uuid4().hex))
    tasks = [
        nodes.task(
            "write", x, Recipe.write, nodes.recipe, folder, x, plan.mirrors(x), *nodes.parts(x)
        )
        for x in todo
    ]
    if client is None:
        keys = {task.key for task in tasks}
        with Callback(posttask=lambda key, *state: advance(key in keys)):
            dask.compute(*tasks, scheduler="synchronous", optimize_graph=False)
        return
    from distributed import as_completed

    futures = client.compute(tasks, optimize_graph=False)
    try:
        for future in as_completed(futures, loop=client.loop):
            future.result()
            advance(1)
    finally:
        client.cancel(futures)


class _Nodes:
    """The recipe and each prepared part stand in the graph once, however many chunks use them."""

    def __init__(self, plan: Plan, token: str) -> None:
        self.plan, self.token = plan, fingerprint(token, plan.grid)
        self.recipe = self._data("recipe", (0, 0), plan.recipe)
        self.prepared, self.blocks = cache(self._prepared), cache(self._blocks)

    def task(self, kind: str, index: Index, function: Any, *arguments: Any) -> Any:
        call = dask.delayed(function, name=f"{kind}-{self.token}")
        return call(*arguments, dask_key_name=(f"{kind}-{self.token}", *index))

    def parts(self, index: Index) -> list[Any]:
        return [key and self.prepared(key) for key in self.plan.parts(index)]

    def _data(self, kind: str, index: Index, value: Any) -> Any:
        return dask.delayed(value, name=(f"{kind}-{self.token}", *index), traverse=False)

    def _prepared(self, key: Index) -> Any:
        items, span = self.plan.items(key[0]), self.plan.grid.span(*key)
        if items.delayed:
            part = self.blocks(key[0])[key[1]]
        else:
            part = self._data("part", key, _Held(items.part(span)))
        return self.task("prepare", key, _prepare, self.recipe, part, span)

    def _blocks(self, axis: int) -> Any:
        source = self.plan.items(axis).source
        chunks = (self.plan.grid.chunks[axis], *source.shape[1:])
        return source.rechunk(chunks).to_delayed(optimize_graph=False).ravel()


class _Held:
    """Keeps Dask from searching a list of items for tasks."""

    def __init__(self, part: ItemsLike) -> None:
        self.part = part


def _prepare(recipe: Recipe, part: ItemsLike, span: slice) -> Any:
    return recipe.prepared(part.part if isinstance(part, _Held) else part, span)
