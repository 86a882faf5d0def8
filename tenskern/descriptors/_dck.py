"""The dynamics compatibility kernel's descriptor."""

from collections.abc import Sequence

from tenskern._arrays import Array, HostArray, Parameter, Sequences
from tenskern._engine import entry_point
from tenskern.descriptors._displacements import pair_moments
from tenskern.descriptors._joint_pairs import Lags, chosen_joints, describe_pairs
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sequences import validate_sequences
from tenskern.epn._internal import Normalization


@entry_point(always_compiled=True)
def dck(
    sequences: Sequences,
    *,
    joints: Sequence[int] | None = None,
    gamma: Parameter = 0.85,
    n_pivots: int = 5,
    bandwidth: Parameter = 0.3,
    n_time_pivots: int = 6,
    time_bandwidth: Parameter = 0.3,
    lag_bandwidth: float = 0.25,
    past_only: bool = False,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    function: str = "power",
    entry_gamma: Parameter = 1.0,
    progress: bool = False,
) -> Array:
    r"""Dynamics compatibility kernel (DCK) descriptors: how joints move against each other.

    With :math:`\phi` the `pivot_map`, and times :math:`t` from 0 to 1, joints :math:`i \le k` give

    .. math:: \sqrt{2} \operatorname{tEPN}\Big(\sum_{s \ne u} w_{su} \,
        \phi(x_{is} - x_{ku}) \otimes \phi(t_s) \otimes \phi(t_u)\Big)

    where :math:`w` is a Gaussian of :math:`t_s - t_u` that sums to 1 over the pairs of frames. A
    joint with itself keeps the strict lower triangle of the two time modes. At gamma = 1 dot
    products approximate `dck_kernel`. A sequence of one frame gives zeros.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        In 2-D or 3-D, in metres or a like unit. They need no centring.
    joints : sequence of int, optional
        The joints to use; all by default. Time and size grow with the square of their number.
    n_pivots, bandwidth, pivot_range
        The number, width (differentiable) and span of the pivots of each coordinate.
    n_time_pivots, time_bandwidth, time_pivot_range
        The number, width (differentiable) and span of the pivots of time.
    lag_bandwidth : float
        The width of :math:`w`, as a fraction of the sequence.
    past_only : bool
        Sum over u < s only.
    function : str
        What is applied to the core: "power", "maxexp", "maxexp-kappa", "sigme" or "asinhe".
    gamma, entry_gamma : float or differentiable 0-d array
        The exponents of the core and of a closing entrywise signed power; 1 turns either off.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (n, coordinates * n_pivots * C(n_time_pivots * len(joints), 2))

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 19-21.

    Examples
    --------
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

    def moments(tracks: Array, lengths: HostArray) -> Array:
        return pair_moments(call, tracks, lengths, space, time, lags)

    modes = time.count, time.count
    return describe_pairs(collection, chosen, space, modes, rule, moments, cost, progress)
