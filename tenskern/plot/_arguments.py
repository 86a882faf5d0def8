"""What the plots take in common: arrays of any backend, Axes, labels and names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import ArrayLike, LabelsLike, using_backend
from tenskern._engine import library_of, objects_as_list
from tenskern.backend import to_numpy


def on_host(x: ArrayLike) -> Any:
    """`x` with NumPy arrays for those of the other backends, also within containers."""
    if isinstance(x, CPTensor | TuckerTensor):
        with using_backend("numpy"):
            return type(x)((on_host(x[0]), on_host(x[1])))
    if isinstance(x := objects_as_list(x), list | tuple):
        return [on_host(item) for item in x]
    return x if library_of(x) in (None, "numpy") else to_numpy(x)


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """`ax`, or the Axes of a new figure. Call it last, so that an error leaves no empty figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, or None for a new figure; got {ax!r}")
    if ax.name == "3d":
        raise TypeError("ax is 3-D, but the pictures are flat; leave projection='3d' out")
    return ax


def by_class(labels: LabelsLike, class_names: Any, count: int) -> list[tuple[str, Any]]:
    """Each class's name and the indices of its items, in the labels' order if they have one."""
    if hasattr(labels := on_host(labels), "tolist"):
        labels = labels.tolist()
    if isinstance(labels, str) or not isinstance(labels, Sequence) or len(labels) != count:
        got = f"{len(labels)}" if isinstance(labels, list) else repr(labels)
        raise ValueError(f"labels must list one label for each of the {count} items, got {got}")
    members: dict[Any, list[int]] = {}
    for i, label in enumerate(labels):
        label = label.tolist() if hasattr(label, "tolist") else label
        if isinstance(label, list):
            label = label[0] if len(label) == 1 else tuple(label)
        if isinstance(label, float) and math.isnan(label):
            raise ValueError(f"labels[{i}] is NaN; give unlabelled items a label, such as -1")
        members.setdefault(label, []).append(i)
    try:
        order = sorted(members)
    except TypeError:
        order = list(members)
    if class_names is None:
        class_names = {label: label for label in order}
    elif not isinstance(class_names, Mapping):
        class_names = dict(enumerate(class_names))
    for label in order:
        if label not in class_names:
            raise ValueError(
                f"class_names has no name for the label {label!r}; give each label one"
            )
    return [(str(class_names[label]), np.array(members[label])) for label in order]


def evenly(indices: Any, most: int) -> Any:
    """At most `most` of the indices, evenly spaced from the first to the last."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)]


def mode_names(names: Sequence[str] | None, count: int) -> list[str]:
    """One name for each of `count` modes."""
    if names is None:
        return [f"mode {mode}" for mode in range(count)]
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"names must list one name for each of the {count} modes, got {names!r}")
    return [str(name) for name in names]
