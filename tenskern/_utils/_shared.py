"""Changes to process-wide state that calls on several threads need at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


class Shared:
    """A context that the first of its holders enters and the last one leaves."""

    def __init__(self, context: Callable[..., AbstractContextManager[Any]]) -> None:
        self.context, self.lock, self.stack = context, threading.Lock(), ExitStack()
        self.holders: set[object] = set()

    @contextmanager
    def entered(self, *arguments: Any) -> Iterator[None]:
        """The first holder's `arguments` go to the context. An interrupt leaves nothing behind."""
        holder = object()
        try:
            with self.lock:
                self.holders.add(holder)
                if len(self.holders) == 1:
                    self.stack.enter_context(self.context(*arguments))
            yield
        finally:
            with self.lock:
                self.holders.discard(holder)
                if not self.holders:
                    self.stack.close()
