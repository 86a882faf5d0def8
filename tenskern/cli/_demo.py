"""``tenskern demo``: three small classifications that need no download."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenskern._arrays import HostArray, LabelsLike, using_backend
from tenskern.backend import config_context, to_backend, to_numpy
from tenskern.cli._figures import Figures, add_figures_option
from tenskern.cli._svm import descriptor_gram, svm_accuracy
from tenskern.cli._timing import describe_backend, timed
from tenskern.datasets import make_actions
from tenskern.grassmann import subspace
from tenskern.kernels import grassmann_kernel, product_kernel, sum_kernel, sum_product_kernel

_SET_SIZE, _PATCH = 5, 5
_RANKS = (2, 3, 4)
_PICTURES = (
    "pines-importance", "digits-gram", "digits-embedding",
    "actions-gram", "actions-embedding", "actions-skeletons",
)  # fmt: skip


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = (
        "classify patches of a hyperspectral image, sets of digits and generated skeleton sequences"
    )
    parser = commands.add_parser("demo", parents=[common], help=summary, description=summary)
    parser.set_defaults(run=_run)
    add_figures_option(
        parser, "what mattered, two Gram matrices, their embeddings and the skeletons"
    )


def _run(options: argparse.Namespace) -> None:
    figures = Figures(options, _PICTURES)
    print(f"tenskern demo: {describe_backend(options.device)}\n")
    with config_context(compiled=False):  # so little work would never repay compiling kernels
        _pines(options.device, figures)
        print()
        _digits(options.device, figures)
        print()
        _skeletons(options.device, figures)
    figures.report()


def _pines(device: str | None, figures: Figures) -> None:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    from tenskern.learn import TensorClassifier

    patches, crops = _pine_patches()
    train, test = slice(0, None, 2), slice(1, None, 2)
    print(
        f"Real data: TensorLy's Indian Pines, in patches of {_PATCH} x {_PATCH} pixels x 200 bands"
    )
    print(f"{len(crops[train])} train; {len(crops[test])} others, from the same fields, test")
    model = TensorClassifier(mode_names=["rows", "columns", "bands"], device=device)
    svm, flat = make_pipeline(StandardScaler(), SVC(C=10)), patches.reshape(len(patches), -1)
    for name, learner, x in (
        ("SVM on flattened patches", svm, flat),
        ("TensorClassifier", model, patches),
    ):
        seconds = timed(learner.fit, x[train], crops[train])[1]
        accuracy = learner.score(x[test], crops[test])
        print(f"  {name:<28} accuracy {accuracy:6.1%}   fitted in {seconds * 1e3:.0f} ms")
    view, share = next(iter(model.view_shares_.items()))
    print(f"  what mattered most: {view} ({share:.0%})")
    figures.importance("pines", model, patches[test])


def _pine_patches() -> tuple[HostArray, HostArray]:
    """Patches that do not overlap, and the crop at the centre of each, in order of crop."""
    from tensorly.datasets import load_indian_pines

    with using_backend("numpy"):
        data = load_indian_pines()
    side, centre = len(data.tensor) // _PATCH, slice(_PATCH // 2, None, _PATCH)
    patches = data.tensor.reshape(side, _PATCH, side, _PATCH, -1).swapaxes(1, 2)
    crops = np.asarray(data.ticks[0])[centre, centre].ravel()
    order = np.argsort(crops, kind="stable")[np.sum(crops == 0) :]  # 0 is unlabelled
    return patches.reshape(-1, *patches.shape[2:])[order], crops[order]


def _digits(device: str | None, figures: Figures) -> None:
    sets, labels, train, test = _digit_sets()
    print(f"Real data: scikit-learn's handwritten digits, in sets of {_SET_SIZE} images")
    print(f"{len(train)} sets train and choose the rank; {len(test)} sets of other images test")
    x = to_backend(sets, device=device)
    kernels: dict[str, Callable[[int], Any]] = {
        "projection": lambda rank: grassmann_kernel(subspace(x.reshape(len(x), 64, -1), rank)),
        "sum": partial(_on_image_modes, sum_kernel, x),
        "product": partial(_on_image_modes, product_kernel, x),
        "sum-product": partial(_on_image_modes, sum_product_kernel, x),
    }
    for name, kernel in kernels.items():
        runs = {rank: timed(_on_host, kernel, rank) for rank in _RANKS}
        scores = {rank: _validated(gram, labels, train) for rank, (gram, _) in runs.items()}
        rank = max(scores, key=scores.__getitem__)
        gram, seconds = runs[rank]
        title = f"{name} kernel, rank {rank}"
        _report(title, svm_accuracy([gram], labels, train, test), seconds)
    figures.kernel("digits", f"Sets of digits, {title}", [gram], labels)


def _skeletons(device: str | None, figures: Figures) -> None:
    data = make_actions()
    train, test = np.flatnonzero(data.subjects % 2), np.flatnonzero(data.subjects % 2 == 0)
    print(f"Generated data: {len(data)} skeleton sequences of {len(data.class_names)} actions")
    print(f"{len(train)} train; {len(test)} of other generated subjects test")
    gram, seconds = timed(descriptor_gram, data, "sck", device)
    _report("SCK", svm_accuracy([gram], data.labels, train, test), seconds)
    figures.kernel("actions", "Generated actions, SCK", [gram], data.labels, data.class_names)
    figures.skeletons("actions", data)


def _digit_sets() -> tuple[Any, Any, Any, Any]:
    """(sets, 8, 8, images), their labels, and which train and test. No image is in two sets."""
    from sklearn.datasets import load_digits

    digits, rng = load_digits(), np.random.default_rng(0)
    members = []
    for digit in range(10):
        images = rng.permutation(np.flatnonzero(digits.target == digit))
        members.append(images[: len(images) // _SET_SIZE * _SET_SIZE].reshape(-1, _SET_SIZE))
    index = np.concatenate(members)
    sets, everyone = digits.images[index].transpose(0, 2, 3, 1), np.arange(len(index))
    return sets, digits.target[index[:, 0]], everyone[::2], everyone[1::2]


def _on_image_modes(kernel: Callable[..., Any], x: Any, rank: int) -> Any:
    """A set has no order, so its last mode is kept whole, which makes it count for nothing."""
    return kernel(x, rank=(rank, rank, _SET_SIZE), deficient="zero")


def _on_host(kernel: Callable[[int], Any], rank: int) -> Any:
    return to_numpy(kernel(rank))


def _validated(gram: HostArray, labels: LabelsLike, train: HostArray) -> float:
    """Three-fold accuracy within the training sets."""
    folds = [train[start::3] for start in range(3)]
    return sum(svm_accuracy([gram], labels, np.setdiff1d(train, fold), fold) for fold in folds) / 3


def _report(name: str, accuracy: float, seconds: float) -> None:
    print(f"  {name:<28} accuracy {accuracy:6.1%}   Gram matrix in {seconds * 1e3:.0f} ms")
