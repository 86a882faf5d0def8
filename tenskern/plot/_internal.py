"""What the packages above this one use of it, beyond its public names."""

from tenskern.plot._arguments import evenly
from tenskern.plot._text import LITERAL

__all__ = ["LITERAL", "evenly"]
