"""Pictures of one tensor: its spectrum and its factors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tenskern._arrays import ArrayLike, Rank, using_backend
from tenskern._engine import check_finite, noise_floor, split_filled, validate
from tenskern._linalg import safe_divisor
from tenskern.algebra import hosvd
from tenskern.epn._internal import Normalization, thin_ranks
from tenskern.grassmann import ModeSubspaces, mode_subspaces
from tenskern.plot._arguments import axes, mode_names, on_host
from tenskern.plot._text import LITERAL

_RANK = 4
_GAP = 0.12  # between the modes' panels, each of width 1


def spectrum(
    x: ArrayLike, gamma: float, *, function: str = "power", ax: Axes | None = None
) -> Axes:
    r"""Draw the spectrum of a tensor before and after eigenvalue power normalisation (EPN).

    The spectrum is the magnitudes of the entries of the core of the higher-order SVD, largest
    first: of a matrix, the singular values. By default EPN flattens it by

    .. math:: \lambda \mapsto \lambda^\gamma .

    Each line is divided by its own largest value. Entries that are only rounding are left out.

    Parameters
    ----------
    x : (d_0, ..., d_r-1)
        One tensor, without batch axes.
    gamma : float
        The function's parameter: for "power", the exponent.
    function : str
        "power", or another function that `tenskern.epn.tepn` names.
    ax : Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np
    >>> from tenskern.algebra import moment
    >>> features = np.random.default_rng(0).normal(size=(50, 8)) * 0.5 ** np.arange(8)
    >>> ax = spectrum(moment(features), 0.36)

    See Also
    --------
    tenskern.epn.tepn : The normalisation itself.
    """
    with using_backend("numpy"):
        call, (x,) = validate(x=on_host(x), spectral=True)
        _, shape = split_filled("x", x, None)
        rule = Normalization.checked(function, gamma, 1.0, len(shape))
        check_finite("x", x)
        if not x.any():
            raise ValueError("x is all zeros, so it has no spectrum to draw")
        x = x.astype(np.float64)
        core = np.linalg.svdvals(x) if x.ndim == 2 else hosvd(x, thin_ranks(shape))[0]
        before = np.sort(np.abs(core), axis=None)[::-1]
        before = before[before > noise_floor(call, max(shape)) * before[0]]
        (after,) = rule.of_core(before[None], np.zeros((1, 1)), None)

    ax = axes(ax)
    places, marker = np.arange(1, len(before) + 1), "o" if len(before) <= 40 else None
    setting = f"gamma = {gamma:g}" if function == "power" else f"{function}, {gamma:g}"
    for values, label in ((before, "before EPN"), (after, f"after EPN ({setting})")):
        ax.semilogy(
            places, values / safe_divisor(values[0]), marker=marker, markersize=4, label=label
        )
    ax.set(
        xlabel=f"{'singular value' if x.ndim == 2 else 'core entry'}, largest first",
        ylabel="magnitude over the largest",
    )
    ax.locator_params(axis="x", integer=True)
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def mode_factors(
    x: ArrayLike, rank: Rank = None, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the strongest patterns along each axis, or mode, of a tensor.

    They are the leading left singular vectors of the tensor's unfolding along that mode.

    A mode is a column of the picture, and its vectors are the rows, the strongest on top. Red
    entries are positive and blue ones negative, on one scale within a mode. A vector that the
    tensor does not determine is flat.

    Parameters
    ----------
    x : (d_0, ..., d_r-1), or its `ModeSubspaces`
        One tensor, without batch axes.
    rank
        How many vectors to draw: one number for all modes, or one for each. By default up to
        four. `ModeSubspaces` bring their own.
    names
        One for each mode.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> wave = make_actions(n_subjects=1, n_repeats=1, noise=0.005).sequences[0]
    >>> ax = mode_factors(wave - wave.mean(axis=0), names=["frame", "joint", "coordinate"])

    See Also
    --------
    tenskern.grassmann.mode_subspaces : The vectors as numbers.
    """
    factors = _factors(x, rank)
    titles, rows = mode_names(names, len(factors)), max(basis.shape[1] for basis in factors)

    ax = axes(ax, (min(1 + 2.4 * len(factors), 12), min(1.2 + 0.7 * rows, 9)))
    lefts, ticks = (1 + _GAP) * np.arange(len(factors)), dict[float, str]()
    for left, basis in zip(lefts, factors, strict=True):
        size = len(basis)
        edges, heights = (
            left + np.linspace(0, 1, size + 1),
            basis / safe_divisor(np.abs(basis).max()),
        )
        for row, vector in enumerate(0.46 * heights.T):
            for part, colour in ((vector.clip(0), "tab:red"), (vector.clip(None, 0), "tab:blue")):
                ax.stairs(part - row, edges, baseline=-row, fill=True, color=colour, alpha=0.8)
        ax.hlines(-np.arange(basis.shape[1]), left, left + 1, color="0.3", linewidth=0.6)
        marked = range(size) if size <= 5 else (0, size // 2, size - 1)
        ticks |= {left + (index + 0.5) / size: str(index) for index in marked}
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    ax.set_yticks(-np.arange(rows), [str(row + 1) for row in range(rows)])
    ax.set(xlim=(-_GAP / 2, lefts[-1] + 1 + _GAP / 2), ylim=(0.45 - rows, 0.55))
    ax.set(xlabel="index within the mode", ylabel="singular vector")
    top = ax.secondary_xaxis("top")
    top.set_xticks(lefts + 0.5, titles, **LITERAL)
    top.tick_params(length=0)
    for edge in lefts[1:]:
        ax.axvline(edge - _GAP / 2, color="0.8", linewidth=0.8)
    return ax


def _factors(x: ArrayLike, rank: Rank) -> list[Any]:
    with using_backend("numpy"):
        if not isinstance(x, ModeSubspaces):
            _, (x,) = validate(x=on_host(x))
            if rank is None:
                rank = [min(_RANK, most) for most in thin_ranks(split_filled("x", x, None)[1])]
            return list(mode_subspaces(x, rank, deficient="zero").bases)
        if rank is not None:
            raise ValueError(f"ModeSubspaces bring their own rank; leave rank={rank!r} out")
        bases = [validate(x=basis)[1][0] for basis in on_host(x.bases)]
        for mode, basis in enumerate(bases):
            if basis.ndim != 2:
                raise ValueError(
                    f"x.bases[{mode}] has shape {basis.shape}, not (size, rank); pass the "
                    "subspaces of one tensor, such as x[0]"
                )
            check_finite(f"x.bases[{mode}]", basis)
        return bases
