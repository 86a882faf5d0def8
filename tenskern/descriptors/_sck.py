"""The sequence compatibility kernel's descriptor."""

from tenskern._arrays import Array, Parameter, Sequences
from tenskern._engine import Collection, check_parameter, entry_point, formula
from tenskern.descriptors._cuda import cuda_joint_descriptors
from tenskern.descriptors._each_joint import pool_each_joint
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sequences import check_range, validate_sequences
from tenskern.epn._internal import RIDGE, Pooling


@entry_point(always_compiled=True)
def sck(
    sequences: Sequences,
    *,
    gamma: Parameter = 0.36,
    n_pivots: int = 5,
    bandwidth: Parameter = 0.6,
    n_time_pivots: int = 6,
    time_bandwidth: Parameter = 0.5,
    time_weight: Parameter = 0.5,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    order: int = 3,
    method: str = "tepn",
    function: str = "power",
    entry_gamma: Parameter = 1.0,
    weighted: bool = True,
    progress: bool = False,
    ridge: Parameter = RIDGE,
    centre: bool = False,
) -> Array:
    r"""Sequence compatibility kernel (SCK) descriptors: where each joint is, and when.

    With :math:`\phi` the `pivot_map`, and times :math:`t` from 0 to 1, joint i gives the moment

    .. math:: \frac{1}{N} \sum_{s=1}^N
        \big[\sqrt{1 - \beta} \, \phi(x_{is}); \sqrt{\beta} \, \phi(t_s)\big]^{\otimes r}

    over the frames, normalised and packed by `tenskern.epn.pool`. The descriptor lists them joint
    after joint. At gamma = 1 its dot products approximate `sck_kernel`.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        In 2-D or 3-D, centred and scaled into `pivot_range`: see `tenskern.skeleton.preprocess`.
    n_pivots, bandwidth, pivot_range
        The number, width (differentiable) and span of the pivots of each coordinate.
    n_time_pivots, time_bandwidth, time_pivot_range
        The number, width (differentiable) and span of the pivots of time.
    time_weight : float or differentiable 0-d array
        :math:`\beta`, from 0 to 1.
    order : int
        :math:`r`, the order of the moment.
    method : str
        How the spectrum is flattened: "tepn", "whiten", "sepn", "sepn-cut" or, at order 2, "log".
    function : str
        "power", or for tEPN and sEPN one of "maxexp", "maxexp-kappa", "sigme" and "asinhe".
    gamma, entry_gamma : float or differentiable 0-d array
        The exponents of the spectrum and of a closing entrywise signed power; 1 turns either off.
    ridge : float or differentiable 0-d array
        For "whiten" and "log", the share of the second moment's trace added to its diagonal.
    centre : bool
        Subtract each joint's mean vector before pooling.
    weighted : bool
        Scale the packed entries so that dot products are inner products of tensors.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (n, joints * packed_size(coordinates * n_pivots + n_time_pivots, order=order))

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 7-18.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sck([rng.uniform(-1, 1, (frames, 15, 3)) for frames in (30, 45)]).shape
    (2, 26565)
    """
    pooling = Pooling.checked(gamma, order, method, function, entry_gamma, weighted, ridge, centre)
    space = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    time = Pivots.checked("time_", n_time_pivots, time_bandwidth, time_pivot_range)
    time_weight = check_parameter("time_weight", time_weight, least=0, most=1)
    collection = validate_sequences(sequences)
    descriptors = joint_descriptors(collection, space, time, time_weight, pooling, progress)
    check_range(collection, space)
    return descriptors


@formula(cuda_joint_descriptors)
def joint_descriptors(
    sequences: Collection,
    space: Pivots,
    time: Pivots,
    time_weight: Parameter,
    pooling: Pooling,
    progress: bool,
) -> Array:
    """For each sequence, the pooled pivot maps of its joints, one joint after another."""
    side = sequences.rest[1] * space.count + time.count

    def feature_map(x: Array, t: Array) -> list[Array]:
        return [space.features(x, 1 - time_weight), time.features(t, time_weight)]

    return pool_each_joint(sequences, feature_map, side, pooling, progress=progress)
