"""Wall-clock timing of the commands' steps."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import tensorly as tl

from tenskern._arrays import ops

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    """The function's result and its seconds. It must end by copying its result to the host."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def describe_backend(device: str | None) -> str:
    """Such as "pytorch on cuda:0"."""
    found = ops.find_device(device)
    return f"{tl.get_backend()} on {f'cuda:{found}' if isinstance(found, int) else found}"
