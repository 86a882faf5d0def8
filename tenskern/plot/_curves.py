"""Pictures of one number for each direction of a subspace, over a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tenskern import grassmann
from tenskern._arrays import ArrayLike, using_backend
from tenskern._engine import check_finite, validate
from tenskern.plot._arguments import axes, mode_names, on_host
from tenskern.plot._text import legend


def principal_angles(
    X: ArrayLike, Y: ArrayLike, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    r"""Draw the principal angles between subspaces in degrees, the smallest first.

    The angles' cosines are the singular values of the bases' product:

    .. math:: \cos \theta_i = \sigma_i(X^\top Y) .

    Of many pairs, the line is the median and the band runs from the 10th to the 90th percentile.
    Call it again on the same Axes to compare, say, pairs within and between classes.

    Parameters
    ----------
    X : (..., d, p)
        Orthonormal bases.
    Y : (..., d, q)
        Their partners. The leading axes broadcast, so ``X[:, None]`` gives all pairs.
    label
        The line's name in the legend.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from tenskern.grassmann import geodesic, random_subspaces
    >>> X, Y = random_subspaces((2, 50, 12, 5), seed=0)
    >>> ax = principal_angles(X, Y, label="random pairs")
    >>> ax = principal_angles(X, geodesic(X, Y, 0.3), label="30% of the way", ax=ax)

    See Also
    --------
    tenskern.grassmann.principal_angles : The angles as numbers.
    """
    with using_backend("numpy"):
        angles = grassmann.principal_angles(on_host(X), on_host(Y))
    if not angles.size:
        raise ValueError(f"X and Y make a batch of shape {angles.shape[:-1]}; pass at least a pair")
    ax = axes(ax)
    _draw(ax, np.degrees(angles), label)
    ax.set(xlabel="principal angle, smallest first", ylabel="degrees", ylim=(-2, 92))
    ax.set_yticks(range(0, 91, 15))
    return ax


def uncertainty(
    sigma: ArrayLike, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    r"""Draw the uncertainty of each direction of each mode's subspace.

    The UKTL network divides each direction by :math:`\sqrt\sigma`, so those above the dashed line
    at 1 count for less than in the plain kernel. A mode's line is the median over the batch, and
    its band runs from the 10th to the 90th percentile.

    Parameters
    ----------
    sigma : a list of (n, rank_m)
        One positive array for each mode, as ``UKTL.uncertainty`` returns them and the tensor
        kernels take them. The batch axis may be left out.
    names
        One for each mode.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sigma = [rng.normal(np.linspace(0.6, top, 6), 0.05, (40, 6)) for top in (0.9, 1.3, 1.8)]
    >>> ax = uncertainty(sigma, names=["channels", "triplets", "blocks"])

    See Also
    --------
    tenskern.nn.UKTL : The network that learns these uncertainties.
    """
    if not isinstance(sigma, list | tuple) or not sigma:
        got = type(sigma).__name__ if np.shape(on_host(sigma)) != (0,) else "none"
        raise TypeError(f"sigma must be a list of one (n, rank) array for each mode, got {got}")
    modes = [_weights(f"sigma[{mode}]", x) for mode, x in enumerate(on_host(sigma))]
    titles = mode_names(names, len(modes))
    ax = axes(ax)
    ax.axhline(1, color="0.5", linestyle="--", linewidth=0.8)
    for title, values in zip(titles, modes, strict=True):
        _draw(ax, values, title)
    ax.set(xlabel="direction, strongest first", ylabel=r"uncertainty $\sigma$")
    return ax


def _weights(name: str, x: ArrayLike) -> Any:
    with using_backend("numpy"):
        _, (values,) = validate(spectral=False, **{name: x})
        if values.ndim == 0 or values.size == 0:
            raise ValueError(f"{name} has shape {values.shape}, but a mode needs (n, rank) numbers")
        check_finite(name, values)
    if values.min() <= 0:
        raise ValueError(f"{name} holds {values.min():g}; uncertainties must be positive")
    return values


def _draw(ax: Axes, values: Any, label: str | None) -> None:
    rows = values.reshape(-1, values.shape[-1]).astype(np.float64)
    places = np.arange(1, rows.shape[1] + 1)
    low, middle, high = np.percentile(rows, [10, 50, 90], axis=0)
    (line,) = ax.plot(places, middle, marker="o", markersize=4)
    if len(rows) > 1:
        if len(places) == 1:
            ax.vlines(places, low, high, color=line.get_color(), alpha=0.2, linewidth=12)
        else:
            ax.fill_between(places, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.3)
    if label is not None:
        legend(ax, [(line, label)])
