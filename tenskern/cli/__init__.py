"""The ``tenskern`` command."""

from tenskern.cli._main import main

__all__ = ["main"]
