"""What the packages above this one use of it, beyond its public names."""

from tenskern.nn import _processes
from tenskern.nn._resuming import planned

__all__ = ["_processes", "planned"]
