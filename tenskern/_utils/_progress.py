"""Progress bars."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """A function that advances a bar on standard error, from any thread."""
    if not shown:
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=unit) as bar:

        def advance(count: int) -> None:
            with lock:
                bar.update(count)

        yield advance
