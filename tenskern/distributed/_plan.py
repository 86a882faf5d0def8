"""Which parts of the inputs each chunk takes, and the loop that computes chunks in this process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenskern._store import Grid, Index, working_bytes
from tenskern.distributed._items import Items, n_bytes
from tenskern.distributed._task import Recipe, Sink


@dataclass(frozen=True)
class Plan:
    """A recipe and its inputs. `columns` is None for whole rows, and `rows` if symmetric."""

    recipe: Recipe
    rows: Items
    columns: Items | None
    grid: Grid

    @property
    def symmetric(self) -> bool:
        return self.columns is self.rows

    @property
    def delayed(self) -> bool:
        """Whether only Dask can read an input."""
        return self.rows.delayed or self.items(1).delayed

    def mirrors(self, index: Index) -> bool:
        """Whether computing this chunk gives another one too."""
        return self.symmetric and index[0] != index[1]

    def needed(self, chunks: Any) -> list[Index]:
        """The chunks to compute in order to have these."""
        return sorted({(min(x), max(x)) if self.symmetric else x for x in chunks})

    def parts(self, index: Index) -> tuple[Index, Index | None]:
        """The (axis, place) of the parts that a chunk takes."""
        if self.columns is None or (self.symmetric and index[0] == index[1]):
            return (0, index[0]), None
        return (0, index[0]), (0 if self.symmetric else 1, index[1])

    def items(self, axis: int) -> Items:
        return self.columns if axis and self.columns else self.rows


def run_here(plan: Plan, sink: Sink, todo: list[Index], advance: Callable[[int], None]) -> None:
    """Compute these chunks in this process.

    Tiles share their parts, so prepared ones are kept while they take little room.
    """
    kept: dict[Index, Any] = {}
    room = 0 if plan.columns is None else working_bytes() // 8

    def prepared(key: Index) -> Any:
        nonlocal room
        if key in kept:
            return kept[key]
        span = plan.grid.span(*key)
        part = plan.recipe.prepared(plan.items(key[0]).part(span), span)
        if n_bytes(part) <= room:
            kept[key], room = part, room - n_bytes(part)
        return part

    current, rows = None, None
    for index in todo:
        left, right = plan.parts(index)
        if left != current:
            rows = None  # frees the old part before the new one is read
            current, rows = left, prepared(left)
        plan.recipe.write(sink, index, plan.mirrors(index), rows, right and prepared(right))
        advance(1)
