"""The loop over chunks or tiles for JAX, which compiles a step for each shape that it meets.

All runs along an axis have one length, so the last overlaps the one before it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine._deferred import any_flag, collecting_flags, defer, deferring
from tenskern._engine._policy import policy


def overlapping_starts(parts: Sequence[slice]) -> list[int]:
    """Where runs as long as the first of `parts` start, if they are to cover the same items."""
    return [min(part.start, parts[-1].stop - parts[0].stop) for part in parts]


def filled_in_turn(
    outputs: list[Array],
    compute: Callable[..., list[Array]],
    store: Callable[..., Array],
    starts: Sequence[Sequence[int]],
    sizes: Sequence[int],
) -> list[Array]:
    """For each row of `starts`: ``store(output, block, *row)`` with the blocks of those runs.

    `compute` takes a run for each of the `sizes`, and returns a block for each output.
    """
    enabled = deferring()

    def step(*runs: Any) -> tuple[list[Array], Array]:
        with collecting_flags(enabled=enabled) as flags:  # they cannot leave a loop by themselves
            return compute(*runs), any_flag(flags)

    def store_all(state: Any, found: Any, *row: Any) -> tuple[list[Array], Array]:
        pairs = zip(state[0], found[0], strict=True)
        return [store(output, block, *row) for output, block in pairs], state[1] | found[1]

    state, traced = (outputs, np.False_), policy().traced
    outputs, bad = ops.in_turn(step, store_all, state, np.array(starts), sizes, traced=traced)
    defer(bad)
    return outputs
