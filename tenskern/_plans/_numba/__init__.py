"""The Numba routines of the plans' steps. This module imports without Numba."""

# The measures of blocks that `_crosses` fuses with their product.
NORM, VOLUME, RATIOS = range(3)
