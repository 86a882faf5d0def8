"""Errors for optional dependencies that are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ModuleNotFoundError):
    """An optional dependency is absent; the message gives the command that installs it."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports that `feature` makes from the packages of `extra`."""
    try:
        yield
    except MissingExtraError:
        raise
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {error.name or extra}, which is not installed; in tenskern's "
            f'folder, run pip install ".[{extra}]"',
            name=error.name,
        ) from None
