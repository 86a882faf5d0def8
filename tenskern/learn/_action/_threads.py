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
    numbered, results = list(enumerate(tasks)), dict[int, Result]()
    run_tasks(lambda task: results.update({task[0]: work(task[1])}), numbered, thread_count())
    return [results[i] for i, _ in numbered]
