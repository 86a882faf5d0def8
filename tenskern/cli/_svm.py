"""Support vector machines on Gram matrices."""

from typing import Any

import numpy as np

from tenskern.backend import to_backend, to_numpy
from tenskern.datasets import ActionDataset
from tenskern.descriptors import sck
from tenskern.skeleton import preprocess

_C = 100.0


def sck_gram(data: ActionDataset, device: str | None, progress: bool = False) -> Any:
    """The host Gram matrix of the preprocessed sequences' SCK descriptors."""
    sequences = [to_backend(x, device=device) for x in preprocess(data.sequences, data.layout)]
    descriptors = sck(sequences, progress=progress)
    return to_numpy(descriptors @ descriptors.T)


def svm_accuracy(gram: Any, labels: Any, train: Any, test: Any) -> float:
    """The accuracy on `test` of a one-against-rest SVM fitted on `train` (index arrays).

    In the kernel's feature space the points get unit norm, and are then centred and scaled to
    unit mean square norm, by the training points alone.
    """
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import KernelCenterer
    from sklearn.svm import SVC

    norms = np.sqrt(gram.diagonal())
    norms = np.where(norms > 0, norms, 1)
    cosines = gram[:, train] / norms[:, None] / norms[train]
    centred = KernelCenterer().fit(cosines[train]).transform(cosines)
    centred /= centred[train].diagonal().mean() or 1
    svm = OneVsRestClassifier(SVC(kernel="precomputed", C=_C)).fit(centred[train], labels[train])
    return float(np.mean(svm.predict(centred[test]) == labels[test]))
