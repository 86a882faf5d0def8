"""The tools of Numba routines. Importing this imports Numba."""

from tenskern._simd._blocks import (
    PAD,
    in_order,
    mirror,
    products,
    suits_simplices,
    take_upper,
    transpose_lanes,
)
from tenskern._simd._lanes import (
    LANES,
    address,
    any_lane,
    bits_and,
    copysign,
    lane_numbers,
    load,
    maximum,
    pointer,
    prefetch,
    registers,
    scalars,
    splat,
    sqrt,
    store,
    where,
)
from tenskern._simd._launch import (
    deinterleave,
    inlined_step,
    interleave,
    into_lanes,
    kernel,
    launch,
    read_only,
    step,
    transpose,
)
from tenskern._simd._math import (
    EXPONENT_BITS,
    LN2,
    exp,
    inverse_root_scale,
    nearest,
    small_exp,
    split_log,
    two_to,
)
