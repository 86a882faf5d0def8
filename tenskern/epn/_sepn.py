"""Slice-wise eigenvalue power normalisation."""

import math

from tenskern._arrays import Array, ArrayLike, Parameter, flattened, ops
from tenskern._engine import (
    check_finite,
    check_items,
    entry_point,
    map_batch,
    noise_floor,
    split_filled,
    tolerance,
    validate,
)
from tenskern._linalg import max_abs, symmetric_part, unit_scaled
from tenskern._utils import check_int
from tenskern.epn._normalization import Normalization


@entry_point(overflow="any", item_axes={"x": "order"})
def sepn(
    x: ArrayLike,
    gamma: Parameter,
    *,
    order: int = 3,
    function: str = "power",
    entry_gamma: Parameter = 1.0,
) -> Array:
    r"""Slice-wise eigenvalue power normalisation (sEPN): a signed power of each slice's spectrum.

    .. math:: U_k \operatorname{diag}(\lambda_k) U_k^\top \mapsto
        U_k \operatorname{diag}(\operatorname{sign}(\lambda_k) |\lambda_k|^\gamma) U_k^\top

    At order 2 it is the signed power of a symmetric matrix. Above, the result is not
    super-symmetric even when `x` is: pack it with ``asymmetric="average"``. The gradient is right
    at repeated eigenvalues.

    Parameters
    ----------
    x : (..., d, d, *rest)
        Tensors whose slices ``x[..., :, :, k]`` are symmetric. They may be indefinite.
    gamma : float or differentiable 0-d array
        :math:`\gamma`, or the parameter of another `function`.
    order : int
        How many trailing axes make one tensor.
    function : str
        "power"; "maxexp", "sigme" or "asinhe", on each slice's eigenvalues divided by the sum of
        their magnitudes; or "maxexp-kappa", on them divided by :math:`r^{-r/2}` at order r.
    entry_gamma : float or differentiable 0-d array
        The exponent of a closing entrywise signed power.

    Returns
    -------
    An array of the shape of `x`.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 14.

    Examples
    --------
    >>> sepn([[4, 0], [0, -9]], 0.5, order=2)
    array([[ 2.,  0.],
           [ 0., -3.]])
    """
    rule = Normalization.checked(function, gamma, entry_gamma, check_int("order", order, least=2))
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    if shape[0] != shape[1]:
        raise ValueError(f"x holds tensors of shape {shape}, whose slices [:, :, k] are not square")
    check_finite("x", x)

    def compute(chunk: Array) -> tuple[Array, Array]:
        chunk, scale = unit_scaled(chunk, order)
        result = normalize_slices(rule, chunk, noise_floor(call, shape[0]), flattened(scale))
        skew = max_abs(chunk - chunk.swapaxes(1, 2), order)
        return rule.rescaled(flattened(result), flattened(scale)), skew

    result, skew = map_batch(call, compute, [x], batch, [shape, ()], sepn_cost(math.prod(shape)))
    complaint = "has slices [:, :, k] that are not symmetric; tepn takes any tensor"
    check_items(skew > tolerance(call), batch, "x", complaint)
    return result


def sepn_cost(size: int) -> int:
    """The numbers that sEPN holds for one tensor of `size` entries."""
    return 9 * size


def normalize_slices(
    rule: Normalization,
    x: Array,
    relative: float,
    scale: Array,
    degree: int = 1,
    floor: Array = 0.0,
) -> Array:
    """sEPN of a chunk, before rescaling; the arguments are those of `rule.of_matrices`."""
    count, side = x.shape[:2]
    slices = x.reshape(count, side * side, -1).swapaxes(1, 2).reshape(-1, side, side)
    scale, floor = (
        ops.broadcast_to(y, (count, math.prod(x.shape[3:]))).reshape(-1, 1) if ops.owns(y) else y
        for y in (scale, floor)
    )
    result = rule.of_matrices(symmetric_part(slices), relative, scale, degree, floor=floor)
    return result.reshape(count, -1, side * side).swapaxes(1, 2).reshape(x.shape)
