"""The engine, for your own operators and kernels: write the formula, and get the rest."""

from tenskern.extend._decorators import kernel, operator
from tenskern.extend._ops import ops

__all__ = ["kernel", "operator", "ops"]
