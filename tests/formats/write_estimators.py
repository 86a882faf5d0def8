"""Saves every estimator in the current format: ``python -m tests.formats.write_estimators``.

A file holds a fitted estimator, some input and what each method gave for it. Existing files are
left alone, since they stand for what users have on disk.
"""

import gzip
import pickle
from functools import partial
from pathlib import Path

import numpy as np

from tenskern import learn
from tenskern._store import VERSIONS
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels import dusk_kernel, grassmann_kernel, pooling_kernel, sum_kernel
from tenskern.skeleton import Layout
from tests.support.clusters import clustered_bases, clustered_tensors, embedded

FOLDER = Path(__file__).parent / "estimators"
METHODS = ("transform", "predict", "predict_proba", "decision_function", "kneighbors")


def cases():
    """For each file's name: the estimator, its items and their labels."""
    rng, (bases, y) = np.random.default_rng(0), clustered_bases(12, side=4, noise=0.4)
    tensors = clustered_tensors(12, (3, 3, 2), noise=0.3)[0]
    modes = learn.TensorSubspaces(1).transform(tensors)
    layout = Layout(["neck", "left_shoulder", "right_shoulder"], [(0, 1), (0, 2)], 0)
    pose = np.array([[0, 0, 0], [-0.5, -0.1, 0], [0.5, -0.1, 0]])
    moves = [pose + 0.1 * rng.normal(size=(n, 3, 3)).cumsum(axis=0) for n in (7, 9, 8, 6)]
    clips = [{"joints": x, "rgb": rng.random((len(x), 4))} for x in moves]
    small, seeded = {"n_pivots": 2, "n_time_pivots": 2}, {"random_state": 0}
    median = {"kind": "rbf", "bandwidth": "median"}
    on_bases = {
        "ggda": learn.GGDA(n_neighbors=2),
        "intrinsic-kmeans": learn.IntrinsicKMeans(3, **seeded),
        "kernel-kmeans": learn.KernelKMeans(3, kernel="binet-cauchy", **seeded),
        "kernel-lsh": learn.KernelLSH(n_bits=16, **seeded),
        "kernel-pca": learn.KernelPCA("plucker", 2, repair="clip"),
        "kernel-ridge": learn.KernelRidge(kernel_params={"kind": "rbf"}),
        "kernel-sparse-coder": learn.KernelSparseCoder(alpha=0.1),
        "kernel-svc": learn.KernelSVC(kernel_params=median),
        "kernel-svc-default": learn.KernelSVC(),
        "kernel-svc-rbf": learn.KernelSVC(partial(grassmann_kernel, kind="rbf")),
        "nearest-mean": learn.NearestMean(),
        "nearest-mean-kernel": learn.NearestMean(kernel=grassmann_kernel),
        "neighbors": learn.NeighborsClassifier(3),
        "nystroem": learn.Nystroem(n_components=4, pivots="soft-kmeans", centre=True, **seeded),
        "sparse-coding-classifier": learn.SparseCodingClassifier(alpha=0.1),
        "tangent-space": learn.TangentSpace(),
    }
    on_tensors = {
        "kernel-svc-dusk": learn.KernelSVC("dusk", kernel_params={"rank": 1, "bandwidth": 3}),
        "kernel-svc-dusk-function": learn.KernelSVC(dusk_kernel, kernel_params={"rank": 1}),
        "kernel-svc-sum-product": learn.KernelSVC("sum-product", kernel_params={"rank": 1}),
        "kernel-pca-product": learn.KernelPCA("product", 2, kernel_params={"rank": 1}),
        "multilinear-pca": learn.MultilinearPCA(2),
        "neighbors-kernel": learn.NeighborsClassifier(kernel=partial(sum_kernel, rank=1)),
        "image-set-subspaces": learn.ImageSetSubspaces(2, normalize=True),
        "tensor-classifier": learn.TensorClassifier(),
        "tensor-subspaces": learn.TensorSubspaces(1),
    }
    on_moves = {
        "action-classifier": learn.ActionClassifier(layout, max_pivots=2),
        "sck-default": learn.SCK(**small),
        "dck": learn.DCK(layout, **small),
        "dck-plus": learn.DCKPlus(layout, n_start_pivots=2, **small),
        "sck": learn.SCK(layout, align="frame", **small),
    }
    walks = [np.random.default_rng(n).normal(size=(2, n)).cumsum(axis=1) for n in range(10, 22)]
    walks[0][1, 3] = np.nan
    rows, by_rank = embedded(bases), partial(sum_kernel, rank=1)
    return {
        **{name: (x, bases, y) for name, x in on_bases.items()},
        **{name: (x, tensors, y) for name, x in on_tensors.items()},
        **{name: (x, moves, ["wave", "bow"] * 2) for name, x in on_moves.items()},
        "tensor-classifier-signals": (learn.TensorClassifier(), walks, y),
        "tensor-regressor": (learn.TensorRegressor(max_pivots=8), walks, y / 2),
        "descriptor-scaler": (learn.DescriptorScaler(), rows, None),
        "higher-order-pooling": (learn.HigherOrderPooling(n_components=2), tensors[..., 0], None),
        "kernel-svc-precomputed": (learn.KernelSVC("precomputed"), rows @ rows.T, y > 0),
        "kernel-svc-pooling": (learn.KernelSVC(pooling_kernel), tensors[..., 0], y),
        "nystroem-modes": (learn.Nystroem(by_rank, pivots=modes[:3]), tensors, None),
        "out-of-core-ridge-classifier": (learn.OutOfCoreRidgeClassifier(), rows, y),
        "sck-plus": (learn.SCKPlus(layout, n_components=2, order=2, **small), clips, None),
    }


def results(estimator, X):
    """What each of its methods gives, as a list of arrays."""
    found = {}
    for method in filter(partial(hasattr, estimator), METHODS):
        x = getattr(estimator, method)(X)
        x = x.bases if isinstance(x, ModeSubspaces) else x
        found[method] = list(x) if isinstance(x, tuple | list) else [x]
    return found


def main():
    folder = FOLDER / f"v{VERSIONS['estimator']}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, (estimator, X, y) in cases().items():
        if not (file := folder / f"{name}.pkl.gz").exists():
            content = {"estimator": estimator.fit(X, y), "X": X, "results": results(estimator, X)}
            file.write_bytes(gzip.compress(pickle.dumps(content, protocol=4), mtime=0))
            print(f"wrote {file}")


if __name__ == "__main__":
    main()
