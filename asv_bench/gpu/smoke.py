"""In a worker: one call of each operator family against NumPy, and then the main job."""

from functools import cache

import numpy as np
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import KernelCenterer
from sklearn.svm import SVC

from tenskern.backend import to_backend, to_numpy
from tenskern.datasets import load_msr_action3d, make_actions, protocol_splits
from tenskern.descriptors import sck
from tenskern.skeleton import preprocess

from ..benchmarks import inputs, memory
from ..benchmarks.cases import CASES
from ..benchmarks.common import KERNELS, REHEARSING
from .targets import activate_portably, relative_error, with_kernels_taken

FAMILIES = [
    *("backend.contract", "algebra.packed_moment", "algebra.hosvd", "algebra.matrix_power"),
    *("epn.tepn", "epn.pool", "grassmann.subspace", "grassmann.geodesic"),
    *("grassmann.geodesic_distances/20x8", "kernels.projection/20x8", "kernels.binet_cauchy/20x8"),
    *("kernels.sum_product_kernel", "kernels.nystroem_features"),
    *("descriptors.sck", "descriptors.dck"),
]
# With the CUDA kernels on: the calls, and the route that each must take.
BY_KERNEL = {
    "algebra.matrix_power": "cuda_descending_eigh",
    "epn.tepn": "cuda_descending_eigh",
    "epn.pool": "cuda_pooled_vectors",
    "grassmann.principal_angles": "cuda_sines_and_cosines",
    "grassmann.geodesic_distances/20x8": "cuda_angle_measures",
    "kernels.binet_cauchy/20x8": "cuda_log_abs_det",
    "descriptors.sck": "cuda_joint_descriptors",
}
TRAINING, ACTIONS = "nn.train", "SCK and a linear SVM"
MSR_RIGHT = 246  # of 273 test sequences: 90.1%


def names(target):
    """The checks for a target. A CPU only does the main job."""
    families = BY_KERNEL if target in KERNELS else FAMILIES if "cuda" in target else []
    return {"names": [*families, *[TRAINING] * (target == "pytorch-cuda"), ACTIONS]}


def check(target, name):
    """Run one check, which raises an error if it fails."""
    note = {TRAINING: _train, ACTIONS: _classify}.get(name, lambda x: _operator(x, name))(target)
    return {"note": note}


def _operator(target, name):
    case = CASES[name]
    host = case.make(4, *case.shape)
    activate_portably("numpy-cpu")
    expected = case.view(case.call(host))
    device = activate_portably(target)
    placed = [to_backend(x, device=device) for x in (host if isinstance(host, list) else [host])]
    given = placed if isinstance(host, list) else placed[0]
    result, kernels = with_kernels_taken(lambda: case.call(given))
    assert BY_KERNEL[name] in kernels if target in KERNELS else not kernels, f"it took {kernels}"
    for array in memory.arrays_in(result):
        assert array.device == placed[0].device, f"the result is on {array.device}"
    error = relative_error(case.view(result), expected)
    # Power normalisation raises the rounding of a descriptor's smallest entries to about 1e-5.
    assert error < (1e-3 if "descriptors" in name else 1e-7), f"it is {error:.1e} from NumPy's"
    return f"{error:.1e} from NumPy"


def _train(target):
    from tenskern.nn import train

    data = make_actions(n_subjects=2, n_repeats=1)
    model = {"n_frames": 12, "block_length": 4, "stride": 2, "n_triplets": 20, "n_pivots": 6}
    options = {"epochs": 1, "autocast": "float16", "validation": 0, "model": model}
    trained = train(
        data.sequences, data.labels, data.layout, device=activate_portably(target), **options
    )
    assert np.allclose(trained.predict_proba(data.sequences[:2]).sum(axis=1), 1, atol=1e-3)
    return f"one epoch in float16, loss {trained.history[-1]['loss']:.2f}"


def _classify(target):
    # On a CPU, eager JAX and the kernels take up to a minute over the real sequences.
    slow = REHEARSING and ("jax" in target or target in KERNELS)
    real = inputs.msr_folder() is not None and not slow
    right, count = _right_answers(target, real)
    expected = MSR_RIGHT if real else _right_answers("numpy-cpu", real)[0]
    note = f"{right} of {count} right ({right / count:.1%})"
    assert abs(right - expected) <= 1, f"{note}, where NumPy has {expected}"
    assert right / count > 0.5, note  # should NumPy be broken too; guessing gets an eighth right
    return f"{note} on {'MSR-Action3D' if real else 'generated sequences'}"


@cache
def _right_answers(target, real):
    return right_answers(activate_portably(target), real=real)


def right_answers(device, *, real):
    """As ``tenskern evaluate`` counts them: odd subjects train, and even ones test."""
    data = load_msr_action3d(inputs.msr_folder()) if real else make_actions(n_repeats=1)
    ((train, test),) = protocol_splits(data, "odd-even")
    sequences = preprocess(data.sequences, data.layout)
    rows = sck([to_backend(x, device=device) for x in sequences])
    gram = to_numpy(rows @ rows.T)
    cosines = (gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())))[:, train]
    kernel = KernelCenterer().fit(cosines[train]).transform(cosines)
    kernel /= kernel[train].diagonal().mean()
    svm = OneVsRestClassifier(SVC(kernel="precomputed", C=100))
    guesses = svm.fit(kernel[train], data.labels[train]).predict(kernel[test])
    return int(np.sum(guesses == data.labels[test])), len(test)
