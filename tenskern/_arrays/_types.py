"""Names for the kinds of argument that recur throughout the library.

The arrays of four optional libraries share no static type, so a name that admits them is `Array`
to a type checker, and tells only the reader more.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tenskern._arrays._ops import Array

# An array of the backend or of NumPy, nested lists of numbers, or a TensorLy decomposition.
ArrayLike: TypeAlias = Array
# What a kernel or an estimator compares: one array, a list of arrays, or `ModeSubspaces`.
ItemsLike: TypeAlias = Array
# Skeleton sequences: a list of (frames, joints, coordinates) arrays, or one array of them.
Sequences: TypeAlias = Array
# One label for each item, as a list, an array or a pandas Series.
LabelsLike: TypeAlias = Array
# A number that may be learnt: a float, or an array of no axes.
Parameter: TypeAlias = Array
# The weights of a chunk's vectors: an (n, 1, count) array, one number for all, or None for ones.
Weights: TypeAlias = Array

HostArray: TypeAlias = NDArray[Any]
# A width, or "median" for one that the data sets.
Bandwidth: TypeAlias = Parameter | str
# One rank for all modes or one for each. A float is a share of the variance, and None keeps all.
Rank: TypeAlias = int | float | Sequence[int | float | None] | None
# A kernel's name, or a function ``k(X, Y)``.
KernelLike: TypeAlias = str | Callable[..., Array]
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
RandomStateLike: TypeAlias = int | np.random.RandomState | None
