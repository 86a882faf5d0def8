"""Support vector machines on Gram matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenskern._arrays import HostArray, LabelsLike, using_backend
from tenskern._engine import TooLargeError, ensure_fits, validate_types
from tenskern.backend import to_backend, to_numpy
from tenskern.datasets import ActionDataset
from tenskern.descriptors import dck, dck_plus, sck, sck_plus
from tenskern.skeleton import preprocess
from tenskern.skeleton._internal import limb_joints

DESCRIPTORS: dict[str, Any] = {"sck": sck, "dck": dck, "sck+": sck_plus, "dck+": dck_plus}

_C = 100.0


def descriptor_name(word: str) -> str:
    """The key in `DESCRIPTORS` of a name such as SCK+, sck_plus or sck-plus."""
    return word.strip().lower().replace("_", "-").replace("-plus", "+")


def descriptor_gram(
    data: ActionDataset,
    name: str,
    device: str | None = None,
    *,
    align: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Any:
    """The host Gram matrix of one of `DESCRIPTORS`, prepared as in the paper.

    SCK takes centred skeletons with reference bones, turned by `align`. DCK takes the limbs' joints
    as they are, in the metres that the benchmarks' readers give.
    """
    _ensure_room(len(data))
    if name.startswith("dck"):
        sequences = preprocess(data.sequences, data.layout, centre=None, bones=False)
        options["joints"] = limb_joints(data.layout)
    else:
        sequences = preprocess(data.sequences, data.layout, align=align)
    placed = [to_backend(x, device=device) for x in sequences]
    descriptors = DESCRIPTORS[name](placed, progress=progress, **options)
    return to_numpy(descriptors @ descriptors.T)


def _ensure_room(count: int) -> None:
    """Refuse, before any work, a Gram matrix whose copies for the SVM the host cannot hold."""
    try:
        with using_backend("numpy"):
            ensure_fits(validate_types([]), [(3, count, count)])
    except TooLargeError:
        raise TooLargeError(
            f"an SVM on {count} sequences needs {24e-9 * count**2:.0f} GB, more than this machine "
            "has; use --classifier action, whose memory is bounded"
        ) from None


def svm_accuracy(
    grams: Sequence[Any], labels: LabelsLike, train: HostArray, test: HostArray
) -> float:
    """The share of `svm_guesses` that are right."""
    return float(np.mean(svm_guesses(grams, labels, train, test) == labels[test]))


def svm_guesses(grams: Sequence[Any], labels: LabelsLike, train: HostArray, test: HostArray) -> Any:
    """The predictions for `test` of a one-against-rest SVM fitted on `train` (index arrays).

    In each kernel's feature space the points get unit norm, and are then centred and scaled to
    unit mean square norm, by the training points alone. The SVM takes the mean of the kernels.
    """
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import SVC

    kernel: Any = sum(_standardized(gram, train) for gram in grams) / len(grams)
    svm = OneVsRestClassifier(SVC(kernel="precomputed", C=_C)).fit(kernel[train], labels[train])
    return svm.predict(kernel[test])


def _standardized(gram: HostArray, train: HostArray) -> Any:
    from sklearn.preprocessing import KernelCenterer

    norms = np.sqrt(gram.diagonal(), dtype=np.float64)
    norms = np.where(norms > 0, norms, 1)
    cosines = gram[:, train] / norms[:, None] / norms[train]
    centred = KernelCenterer().fit(cosines[train]).transform(cosines, copy=False)
    centred /= centred[train, np.arange(len(train))].mean() or 1
    return centred
