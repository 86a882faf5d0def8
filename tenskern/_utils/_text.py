"""Users' text in messages."""

from collections.abc import Iterator
from contextlib import contextmanager


def printable(text: object) -> str:
    """Users' text for one line of a log, with line breaks and terminal codes spelt out."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in str(text))


@contextmanager
def printable_errors() -> Iterator[None]:
    """Make the message of an error in the block `printable`, since it may quote a file."""
    try:
        yield
    except (OSError, ValueError) as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (printable(error.args[0]),)
        raise
