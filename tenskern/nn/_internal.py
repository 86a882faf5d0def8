"""What the packages above this one use of it, beyond its public names."""

from tenskern.nn import _processes
from tenskern.nn._training._presets import PRESETS
from tenskern.nn._training._resuming import planned

__all__ = ["PRESETS", "_processes", "planned"]
