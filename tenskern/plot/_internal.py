"""What the packages above this one use of it, beyond its public names."""

from tenskern.plot._arguments import evenly

__all__ = ["evenly"]
