"""``tenskern fit --targets`` and ``predict`` with its model: tensors of any order."""

import argparse
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tenskern._arrays import HostArray, ItemsLike
from tenskern._utils import printable
from tenskern.cli._reading import parsed
from tenskern.cli._serving import save_fitted
from tenskern.cli._tensor_files import FORMATS, Targets, read_tensors

if TYPE_CHECKING:
    from tenskern.learn._internal import TensorEstimator

TENSOR_OPTIONS = ("target", "groups", "task", "ordered")
AMOUNT_HEADINGS = ("name", "target", "value", "std", "low", "high")
_OF_SKELETONS = ("dataset", "vertical", "protocol", "test", "labels", "layout", "axes", "columns")
_VIEWS_SHOWN = 3
_REACH = 1.6449  # standard deviations, for a 90% interval


def add_tensor_options(parser: argparse.ArgumentParser) -> None:
    """Give ``fit`` the options for tensors."""
    about = f"With --targets, the path is an (n, ...) array ({FORMATS}) or a folder of .npy files."
    add = parser.add_argument_group("tensors", about).add_argument
    add(
        "--targets",
        type=Path,
        metavar="TABLE",
        help="a table or an array file, with a row for each tensor: in their order, or by the "
        "names of a folder's files",
    )
    add(
        "--target", metavar="COLUMN", help="the one to predict (default: label, class, target or y)"
    )
    add("--groups", metavar="COLUMN", help="each tensor's group (default: subject, if it is there)")
    add(
        "--task",
        choices=["classify", "regress"],
        help="by default, regress on numbers that have fractions, or over 20 values that are rare",
    )
    add("--ordered", metavar="MODES", help="such as 0,1 or none (default: the tensors tell)")


def fit_tensors(options: argparse.Namespace) -> None:
    """Fit a classifier or a regressor, save it and report on it."""
    from tenskern.learn import TensorClassifier, TensorRegressor

    for name in (name for name in _OF_SKELETONS if getattr(options, name) is not None):
        raise ValueError(f"{name} is an option for skeletons, and does not go with --targets")
    X, names = read_tensors(options.path, options.key)
    count = X.shape[0] if names is None else len(names)
    targets = Targets.read(options.targets, count, names, options.target, options.groups)
    regress = options.task == "regress" or (options.task is None and targets.are_amounts())
    groups = targets.groups if len(set(targets.groups or ())) > 1 else None
    modes = options.ordered and [parsed(x) for x in options.ordered.split(",") if x != "none"]
    model: TensorEstimator = (TensorRegressor if regress else TensorClassifier)(
        ordered=modes,
        max_pivots=options.max_pivots,
        progress=not options.no_progress,
        device=options.device,
    )
    model.fit(X, targets.amounts() if regress else targets.classes(), groups)
    wrote = save_fitted(model, options, reading={"key": options.key}, target=options.target)

    kind = "a regressor" if regress else f"a classifier of {len(model.classes_)} classes"
    print(f"fitted {kind} to {count} tensors of shape {model.shape_}")
    how, score = "groups" if groups else "tensors", model.validation_score_
    measure = f"R^2: {score:.3f}" if regress else f"accuracy: {score:.2%}"
    print("validation: unknown" if np.isnan(score) else f"validation {measure}, on held-out {how}")
    shares = islice(model.view_shares_.items(), _VIEWS_SHOWN)
    print("views:", "; ".join(f"{name} {share:.0%}" for name, share in shares if share))
    print(printable(wrote))


def tensors_for(
    model: "TensorEstimator", options: argparse.Namespace
) -> list[tuple[list[str], ItemsLike]]:
    """For each path that ``predict`` was given, its tensors' names and the tensors."""
    key = options.key or model.notes_.get("reading", {}).get("key")
    found = []
    for path in options.files:
        X, names = read_tensors(path, key)
        if names is None and X.ndim == len(model.shape_):
            X, names = [np.asarray(X)], [str(path)]
        found.append((names or [f"{path}:{i}" for i in range(X.shape[0])], X))
    return found


def amount_rows(
    model: "TensorEstimator", names: list[str], said: dict[str, HostArray]
) -> list[list[object]]:
    """A regressor's rows, under `AMOUNT_HEADINGS`: low and high bound the 90% interval."""
    values, deviations = (said[key].reshape(len(names), -1) for key in ("value", "std"))
    numbers = np.stack(
        [values, deviations, values - _REACH * deviations, values + _REACH * deviations], axis=-1
    )
    return [
        [name, model.notes_.get("target") or column, *(f"{x:.15g}" for x in row)]
        for name, rows in zip(names, numbers, strict=True)
        for column, row in enumerate(rows)
    ]
