"""Pictures of a Gram matrix."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.linalg import eigh

from tenskern._arrays import ArrayLike, LabelsLike, using_backend
from tenskern._linalg import safe_divisor
from tenskern.kernels._internal import centered, validate_gram
from tenskern.plot._arguments import axes, by_class, evenly, on_host
from tenskern.plot._text import LITERAL, legend

_MOST_ROWS = 2000  # more than a figure has pixels
_MOST_NAMES = 30
_MARKERS = "os^Dv<>PX*"


def gram_matrix(
    gram: ArrayLike, labels: LabelsLike = None, *, class_names: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw a Gram matrix as a heat map, with each class's items together.

    A good kernel shows bright blocks on the diagonal. The colours span the 1st to the 99th
    percentile of the entries off the diagonal, which would otherwise drown them. Of over 2,000
    items, that many are drawn, evenly spaced in this order.

    Parameters
    ----------
    gram : (n, n)
        Symmetric: a kernel's or a distance's values between all pairs.
    labels : (n,), optional
        Without them the items keep their order.
    class_names
        The name of each label, as a dict or a list that the labels index.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.metrics.pairwise import rbf_kernel
    >>> iris = load_iris()
    >>> ax = gram_matrix(rbf_kernel(iris.data), iris.target, class_names=iris.target_names)

    See Also
    --------
    kernel_embedding : The same items as points.
    """
    matrix = _validated(gram)
    count = len(matrix)
    groups = [] if labels is None else by_class(labels, class_names, count)
    order = np.concatenate([members for _, members in groups]) if groups else np.arange(count)
    order = evenly(order, _MOST_ROWS)
    shown = matrix[np.ix_(order, order)].astype(np.float64)
    low, high = np.percentile(shown[np.triu_indices(len(order), int(count > 1))], [1, 99])
    if low == high:
        low, high = shown.min(), shown.max()

    ax = axes(ax, (6.8, 5.6))
    span = (-0.5, count - 0.5)
    image = ax.imshow(shown, vmin=low, vmax=high, extent=(*span, *span[::-1]))
    ends = {(True, True): "both", (True, False): "min", (False, True): "max"}
    clipped = ends.get((bool(shown.min() < low), bool(shown.max() > high)), "neither")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend=clipped)
    if not groups:
        ax.set(xlabel="item", ylabel="item")
        ax.locator_params(integer=True)
        return ax
    edges = np.cumsum([0, *(len(members) for _, members in groups)]) - 0.5
    step = math.ceil(len(groups) / _MOST_NAMES)
    if step <= 2:
        for draw in (ax.hlines, ax.vlines):
            draw(edges[1:-1], *span, color="white", linewidth=0.6 / step)
    middles, names = ((edges[:-1] + edges[1:]) / 2)[::step], [name for name, _ in groups][::step]
    slanted: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(names) * max(map(len, names)) > 36
    ax.set_xticks(middles, names, **LITERAL, **(slanted if crowded else {}))
    ax.set_yticks(middles, names, **LITERAL)
    ax.tick_params(length=0, labelsize="small")
    return ax


def kernel_embedding(
    gram: ArrayLike, labels: LabelsLike = None, *, class_names: Any = None, ax: Axes | None = None
) -> Axes:
    r"""Scatter the items by their first two kernel principal components.

    With :math:`U \Lambda U^\top` the centred Gram matrix, largest eigenvalues first, item i lies at

    .. math:: (\sqrt{\lambda_1}\, U_{i1},\ \sqrt{\lambda_2}\, U_{i2}) .

    Both axes have one scale, so distances on the page are those of the kernel's feature space,
    seen flat. The negative eigenvalues of an indefinite kernel are left out.

    Parameters
    ----------
    gram : (n, n)
        Symmetric. For distances D, pass ``-D**2 / 2``.
    labels : (n,), optional
        They choose the colours. Up to 30 classes get a legend.
    class_names : dict or list, optional
        The name of each label, as a dict or a list that the labels index.
    ax : Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.metrics.pairwise import rbf_kernel
    >>> iris = load_iris()
    >>> ax = kernel_embedding(rbf_kernel(iris.data), iris.target, class_names=iris.target_names)

    See Also
    --------
    tenskern.learn.KernelPCA : The coordinates as numbers, for new items too.
    """
    matrix = _validated(gram).astype(np.float64)
    count = len(matrix)
    if count < 2:
        raise ValueError("gram has shape (1, 1); an embedding needs two items or more")
    groups = [("", np.arange(count))] if labels is None else by_class(labels, class_names, count)
    scale = safe_divisor(np.abs(matrix).max())
    with using_backend("numpy"):
        matrix = centered(matrix / scale)
    values, vectors = eigh(matrix, subset_by_index=(count - 2, count - 1))
    values, vectors = values[::-1].clip(0), vectors[:, ::-1]
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), [0, 1]])
    points = vectors * signs * np.sqrt(values) * np.sqrt(scale)

    ax = axes(ax, (6.8, 4.8))
    area = float(np.clip(6000 / count, 4, 30))
    entries = []
    for i, (name, members) in enumerate(groups):
        look: Any = {"color": f"C{i % 10}", "marker": _MARKERS[i // 10 % len(_MARKERS)]}
        x, y = points[members].T
        entries.append((ax.scatter(x, y, s=area, alpha=0.8, linewidths=0, **look), name))
    for k, axis in enumerate((ax.xaxis, ax.yaxis)):
        share = f" ({values[k] / matrix.trace():.0%} of the trace)" if matrix.trace() > 0 else ""
        axis.set_label_text(f"component {k + 1}{share}")
    ax.set_aspect("equal", adjustable="datalim")
    if labels is not None and len(groups) <= _MOST_NAMES:
        legend(
            ax,
            entries,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            ncols=math.ceil(len(groups) / 20),
            markerscale=math.sqrt(30 / area),
            fontsize="small",
        )
    return ax


def _validated(gram: ArrayLike) -> Any:
    with using_backend("numpy"):
        _, matrix, batch, _ = validate_gram("gram", on_host(gram))
    if batch:
        raise ValueError(f"gram has shape {matrix.shape}; draw one (n, n) matrix at a time")
    return matrix
