"""Steps of host code, spread over the engine's threads."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from tenskern._engine import run_tasks, thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")


def on_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], *, worthwhile: bool = True
) -> list[Result]:
    """What `work` returns for each task, in their order. Tiny tasks are not `worthwhile`."""
    if not worthwhile:
        return [work(task) for task in tasks]
    return run_tasks(work, list(tasks), thread_count())
