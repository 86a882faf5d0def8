"""What a sample of tensors says about each mode: its principal axes, and whether it is ordered."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from tenskern._arrays import Array

_WIDEST_EXACT, _AXES_OF_WIDE, _MOST_FIBRES = 320, 96, 2048
_ABOVE_BULK = 5
_SHORTEST_ORDERED, _SHORTEST_PERIODIC, _WINDOW = 8, 32, 128


def fibres(x: Array, axis: int) -> Array:
    """Fibres along one axis, as rows. Of very many, a draw that is always the same."""
    x = np.moveaxis(x, axis, -1)
    count = x.size // x.shape[-1]
    if count <= _MOST_FIBRES:
        return x.reshape(count, -1)
    drawn = np.sort(np.random.default_rng(0).choice(count, _MOST_FIBRES, replace=False))
    return x[np.unravel_index(drawn, x.shape[:-1])]


def principal_axes(x: Array, axis: int, most: int | None = None) -> tuple[Array, Array]:
    """The second moments of the fibres along their leading axes, and those axes as rows.

    The moments are in units of their mean over all axes. A wide mode gives only some of its axes.
    """
    rows = fibres(x, axis)
    side, total = rows.shape[1], float(np.vdot(rows, rows))
    if side <= _WIDEST_EXACT:
        rows = rows.astype(float)
        values, vectors = np.linalg.eigh(rows.T @ rows)
        values, axes = values[::-1].clip(0), vectors.T[::-1]
    else:
        count = min(most or _AXES_OF_WIDE, len(rows))
        _, singular, axes = randomized_svd(rows, count, n_iter=2, random_state=0)
        values = singular.astype(float) ** 2
    if 2 * side > len(rows):
        values, axes = _without_chance_axes(rows, values, axes, total)
    axes = axes[:most]
    signs = np.sign(axes @ np.cos(np.arange(side)))  # the solver's own signs depend on rounding
    return values[:most] * side / (total or 1), axes * np.where(signs, signs, 1)[:, None]


def _without_chance_axes(
    rows: Array, values: Array, axes: Array, total: float
) -> tuple[Array, Array]:
    """Random directions in place of the axes that do not stand out from the bulk.

    With few fibres for a mode's width, such axes fit these very fibres. New tensors would have
    next to nothing along them, and so would look unlike every training tensor.
    """
    bulk = min(float(np.median(values[: len(rows)])), total / len(rows))
    kept = int(np.sum(values > max(_ABOVE_BULK * bulk, 1e-6 * total)))
    random = np.random.default_rng(0).normal(size=(len(axes) - kept, axes.shape[1]))
    axes = np.linalg.qr(np.vstack([axes[:kept], random]).T)[0].T
    return np.sum((rows @ axes.T.astype(rows.dtype)) ** 2, axis=0, dtype=float), axes


def whitener(x: Array, axis: int, power: float, ridge: float, most: int | None = None) -> Array:
    """The principal axes, each divided by a power of its second moment."""
    values, axes = principal_axes(x, axis, most)
    return axes * (values[:, None] + ridge) ** -power


def ordered_modes(x: Array) -> tuple[int, ...]:
    """The modes of (n, ...) tensors along which neighbours are alike, as in time or space."""
    x = x - x.mean(0)
    spread = x.std(0)
    x = x / np.where(spread > 0, spread, 1)
    return tuple(mode for mode in range(x.ndim - 1) if _is_ordered(x, mode + 1))


def _is_ordered(x: Array, axis: int) -> bool:
    length = x.shape[axis]
    if length < _SHORTEST_ORDERED:
        return False
    rows, side = fibres(x, axis), min(length, _WINDOW)
    rows = fibres(rows[:, : length // side * side].reshape(-1, side), 1)
    alike = _correlations(rows)
    live = np.diag(alike) > 0
    alike = alike[live][:, live]
    if len(alike) < _SHORTEST_ORDERED - 2:
        return False
    others = np.median(alike[np.triu_indices(len(alike), 2)])
    if np.mean(np.diag(alike, 1) > others + 1e-4) > 0.85:
        return True
    # Oscillations and bursts of noise leave neighbours unalike, but their lags still matter.
    return length >= _SHORTEST_PERIODIC and (
        _depends_on_lag(alike) or _depends_on_lag(_correlations(np.abs(rows)))
    )


def _correlations(rows: Array) -> Array:
    rows = rows - rows.mean(0)
    rows = rows / np.linalg.norm(rows, axis=0).clip(1e-6)
    return rows.T @ rows


def _depends_on_lag(alike: Array) -> bool:
    """Whether at some lag the mean correlation is five standard errors from that of all pairs."""
    first, second = np.triu_indices(len(alike), 1)
    values = alike[first, second] - alike[first, second].mean()
    sums, counts = np.bincount(second - first - 1, values), np.bincount(second - first - 1)
    return bool((np.abs(sums) > (5 * values.std() + 1e-4) * np.sqrt(counts)).any())
