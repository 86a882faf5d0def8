"""The dynamics compatibility kernel's descriptor."""

from collections.abc import Sequence
from typing import Any

from tenskern._arrays import Array
from tenskern._engine import entry_point
from tenskern.descriptors._displacements import pair_moments
from tenskern.descriptors._joint_pairs import Lags, chosen_joints, describe_pairs
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sequences import validate_sequences
from tenskern.epn._internal import Normalization


@entry_point(always_compiled=True)
def dck(
    sequences: Any,
    *,
    joints: Sequence[int] | None = None,
    gamma: Any = 0.85,
    n_pivots: int = 5,
    bandwidth: Any = 0.3,
    n_time_pivots: int = 6,
    time_bandwidth: Any = 0.3,
    lag_bandwidth: float = 0.25,
    past_only: bool = False,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    function: str = "power",
    entry_gamma: Any = 1.0,
    progress: bool = False,
) -> Array:
    """DCK descriptors (Eq. 19-21 of Koniusz, Wang and Cherian): how joints move against each other.

    Joints i <= k give the tensor ``sum over frames s != u of w(s, u) phi(x_is - x_ku) o
    phi(time_s) o phi(time_u)`` of `pivot_map` features, where w is a Gaussian of
    ``time_s - time_u`` that sums to 1. The descriptor is ``sqrt(2) tepn`` of each, pair after
    pair; a joint with itself keeps the strict lower triangle of the two time modes. At gamma = 1
    its dot products approximate `dck_kernel`. A sequence of one frame gives zeros.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        In 2-D or 3-D, in metres or a like unit. They need no centring.
    joints
        The indices of the joints to use; all by default. The paper takes elbows, hands, knees
        and feet. Time and size grow with the square of their number.
    gamma
        The EPN exponent; 1 turns EPN off.
    n_pivots, bandwidth, pivot_range
        The pivots of each coordinate of a displacement: Z2 and sigma2'.
    n_time_pivots, time_bandwidth, time_pivot_range
        The pivots of time, which runs from 0 to 1: Z3 and sigma3'.
    lag_bandwidth
        sigma4', the width of w, as a fraction of the sequence.
    past_only
        Sum over u < s only, as the paper's Appendix A does.
    function, entry_gamma
        As for `tenskern.epn.tepn`.
    progress
        Show a progress bar.

    Returns
    -------
    (n, coordinates * n_pivots * C(n_time_pivots * len(joints), 2))

    Examples
    --------
    >>> import numpy as np
    >>> sequence = np.random.default_rng(0).uniform(-1, 1, (30, 15, 3))
    >>> dck([sequence], joints=[4, 5, 7, 8, 10, 11, 13, 14]).shape
    (1, 16920)
    """
    rule = Normalization.checked(function, gamma, entry_gamma, 3)
    space = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    time = Pivots.checked("time_", n_time_pivots, time_bandwidth, time_pivot_range)
    lags = Lags.checked(lag_bandwidth, past_only)
    collection = validate_sequences(sequences)
    call, chosen = collection.call, chosen_joints(joints, collection)
    channels = collection.rest[1] * len(chosen)

    def cost(frames: int) -> int:
        return channels * pair_moments.cost(space, time, frames)

    def moments(tracks: Array, lengths: Any) -> Array:
        return pair_moments(call, tracks, lengths, space, time, lags)

    modes = time.count, time.count
    return describe_pairs(collection, chosen, space, modes, rule, moments, cost, progress)
