"""Python functions on PyTorch's own OpenMP threads.

Those threads keep spinning for milliseconds after each of PyTorch's operations. A thread of any
other pool must then share a core with one, and gains nothing over running alone.
"""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def team() -> Any:
    """The runtime's function that runs a `_Body` on each thread; None if it has another ABI."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def on_team(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    """``function(task)`` for each task. Each thread takes the next task that is left."""
    outcomes: list[Future[Any]] = [Future() for _ in tasks]
    queue = iter([*zip(tasks, outcomes, strict=True)])

    def drain(_: object) -> None:
        for task, outcome in queue:
            try:
                outcome.set_result(function(task))
            except BaseException as error:  # it cannot pass through the runtime
                outcome.set_exception(error)

    team()(_Body(drain), None, 0, 0)  # a team of another size would start its threads anew
    return [outcome.result(timeout=0) for outcome in outcomes]
