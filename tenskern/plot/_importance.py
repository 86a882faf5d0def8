"""What a model of tensors relies on: its views, and the indices along each mode."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tenskern._arrays import Array, ItemsLike
from tenskern.plot._arguments import axes, on_host
from tenskern.plot._text import LITERAL

if TYPE_CHECKING:
    from tenskern.learn import TensorClassifier, TensorRegressor

_MOST_VIEWS, _MOST_BARS, _LONGEST_LINE = 8, 64, 36


def importance(
    model: "TensorClassifier | TensorRegressor",
    X: ItemsLike,
    *,
    index_names: Mapping[int | str, Sequence[str]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what mattered to a model: each view's share, and each index's weight along each mode.

    Parameters
    ----------
    model
        A fitted `tenskern.learn.TensorClassifier` or `tenskern.learn.TensorRegressor`.
    X
        Tensors to measure ``model.index_weights`` on, such as the test set.
    index_names
        For any mode, by its number or its name, a name for each of its indices.
    ax
        The Axes whose area the panels fill. By default those of a new figure.

    Returns
    -------
    The Axes. The panels are its `child_axes`: the views, and then each mode of over one index.

    Examples
    --------
    >>> from tenskern.learn import TensorRegressor
    >>> X = np.random.default_rng(0).normal(size=(80, 3, 4))
    >>> model = TensorRegressor(mode_names=["sensor", "dose"]).fit(X, X[:, 1, 2])
    >>> ax = importance(model, X, index_names={"sensor": ["left", "middle", "right"]})

    See Also
    --------
    mode_factors : The strongest patterns of one tensor, whatever the targets.
    """
    if not hasattr(model, "index_weights"):
        raise TypeError(f"model must be a TensorClassifier or a TensorRegressor, got {model!r}")
    weights = model.index_weights(on_host(X))
    labels = _labels(index_names or {}, model.mode_names_, model.shape_)
    modes = [mode for mode, side in enumerate(model.shape_) if side > 1] or [0]

    ax = axes(ax, (11, max(3.5, 2.1 * len(modes))))
    ax.set_axis_off()
    _shares(ax.inset_axes((0.22, 0.1, 0.25, 0.82)), model.view_shares_)
    height = 1 / len(modes)
    for row, mode in enumerate(modes):
        panel = ax.inset_axes((0.56, 1 - (row + 0.75) * height, 0.44, 0.6 * height))
        _weights(panel, weights[mode], labels.get(mode), ordered=mode in model.ordered_)
        panel.set_title(f"Weight along {model.mode_names_[mode]}", **LITERAL)
    return ax


def _labels(
    given: Mapping[int | str, Sequence[str]], names: Sequence[str], shape: Sequence[int]
) -> dict[int, list[str]]:
    labels = {}
    for key, values in given.items():
        mode = names.index(key) if isinstance(key, str) and key in names else key
        if isinstance(mode, str) or mode not in range(len(shape)) or len(values) != shape[mode]:
            raise ValueError(
                f"index_names[{key!r}] must name each index of one of the modes {tuple(names)}, "
                f"whose lengths are {tuple(shape)}"
            )
        labels[mode] = [str(value) for value in values]
    return labels


def _shares(panel: Axes, shares: Mapping[str, float]) -> None:
    ranked = [(name, share) for name, share in shares.items() if share > 0]
    if len(ranked) > _MOST_VIEWS:
        rest = ranked[_MOST_VIEWS - 1 :]
        ranked[_MOST_VIEWS - 1 :] = [(f"{len(rest)} other views", sum(x for _, x in rest))]
    names, values = zip(*ranked, strict=True)
    panel.bar_label(panel.barh(range(len(names)), values), [f"{x:.0%}" for x in values], padding=3)
    lines = [textwrap.fill(name, _LONGEST_LINE) for name in names]
    panel.set_yticks(range(len(names)), lines, **LITERAL)
    panel.set(title="Share of each view", xticks=[], xlim=(0, 1.2 * max(values)))
    panel.set_ylim(max(len(names), 4) - 0.5, -0.5)
    panel.tick_params(left=False)
    panel.spines[:].set_visible(False)


def _weights(panel: Axes, weights: Array, labels: list[str] | None, *, ordered: bool) -> None:
    places = np.arange(len(weights))
    if ordered:
        panel.fill_between(places, weights, color="C1")
    elif len(weights) > _MOST_BARS:
        panel.vlines(places, 0, weights, color="C1")
    else:
        panel.bar(places, weights, color="C1")
    if labels is None:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        step = -(-len(labels) // 16)
        panel.set_xticks(places[::step], labels[::step], rotation=30, ha="right", **LITERAL)
    panel.set_ylim(bottom=0)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.spines[["top", "right"]].set_visible(False)
