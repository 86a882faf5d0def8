"""Labels and groups of any hashable type."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from tenskern._arrays import LabelsLike
from tenskern._engine import library_of
from tenskern.learn._base import to_host


def encoded(name: str, values: Any, count: int) -> tuple[Any, Any]:
    """The distinct values, sorted if they can be, and each of the `count` values' index there.

    They come as a plain array if they are all numbers or all strings, and as objects otherwise.
    """
    if not isinstance(values, list | tuple):
        values = to_host(values)
    if isinstance(values, str | bytes | set | dict) or not hasattr(values, "__len__"):
        raise TypeError(f"{name} must be a list with one value for each sequence, got {values!r}")
    if len(values) != count or getattr(values, "ndim", 1) != 1:
        found = f"shape {values.shape}" if hasattr(values, "shape") else f"{len(values)} values"
        raise ValueError(f"{name} has {found}, but there are {count} sequences; give one for each")
    items = [_by_value(item) for item in values]
    try:
        distinct = list(dict.fromkeys(items))
    except TypeError as error:
        raise TypeError(f"{name} must hold hashable values, such as strings: {error}") from None
    for i, item in enumerate(items):
        if isinstance(item, float | np.floating) and np.isnan(item):
            raise ValueError(f"{name}[{i}] is nan; leave that sequence out, or give it a value")
    with suppress(TypeError):
        distinct = sorted(distinct)
    index = {item: i for i, item in enumerate(distinct)}
    plain = [item.item() if isinstance(item, np.generic) else item for item in distinct]
    kinds = set(map(type, plain))
    alike = kinds <= {int, float} or kinds in ({str}, {bytes}, {bool})
    if alike and np.array(distinct).tolist() == plain:  # NumPy may round a huge integer
        classes = np.array(distinct)
    else:
        classes = np.fromiter(distinct, dtype=object, count=len(distinct))
    return classes, np.array([index[item] for item in items])


def encoded_classes(name: str, values: Any, count: int) -> tuple[Any, Any]:
    """`encoded`, with scikit-learn's error for a continuous target."""
    classes, labels = encoded(name, values, count)
    if classes.dtype.kind == "f":
        check_classification_targets(classes[labels])
    return classes, labels


def _by_value(item: Any) -> Any:
    """`item` with plain values for 0-d arrays: a tensor's hash is its identity, not its value."""
    if type(item) is tuple:
        return tuple(map(_by_value, item))
    if library_of(item) is None or isinstance(item, np.generic):
        return item
    return to_host(item)[()]


def spread_over_classes(labels: LabelsLike, random_state: Any) -> Any:
    """A random order of the items that takes one of each class in turn."""
    legacy = isinstance(random_state, np.random.RandomState)
    generator = random_state if legacy else np.random.default_rng(random_state)
    order = generator.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(turn, kind="stable")]
