"""Calls on a few small arrays, where a formula's steps cost more in Python than in arithmetic."""

import math
from typing import Any

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import Call, Policy, fast_path
from tenskern.grassmann._internal import project, sines_and_cosines

_NUMBERS = 2**14


def _is_small(policy: Policy, call: Call, x: Array, *rest: Any) -> bool:
    return policy.backend == "numpy" and len(x) <= 4 and x.size <= _NUMBERS


@fast_path(sines_and_cosines, _is_small)
def by_lapack(call: Call, left: Array, right: Array) -> tuple[Array, Array]:
    cross, residual = project(left, right)
    if not math.isfinite(cross.sum()):
        return NotImplemented
    return np.linalg.svdvals(residual)[:, ::-1], np.linalg.svdvals(cross)
