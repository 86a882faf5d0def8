"""Sparse coding's `predict`, against scikit-learn's lasso on one item at a time."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path_gram, lasso_path

from tenskern import learn
from tenskern.kernels import grassmann_kernel

from .common import activate, best_seconds, scaled, seconds
from .learn import clustered_bases

ALPHA = 0.01
# The side and rank of the bases, and the kernel's options. The codes use about 35, 200, 500 and
# 850 of the 1,000 atoms.
PROBLEMS = {
    "8x2": (8, 2, {}),
    "20x8": (20, 8, {}),
    "20x8 rbf": (20, 8, {"kind": "rbf", "bandwidth": "median"}),
    "50x3": (50, 3, {}),
}


def plain_coder(gram):
    """Codes rows of kernel values by least-angle regression, then by coordinate descent."""
    size, scale = len(gram), gram.max()
    values, vectors = np.linalg.eigh(gram / scale)
    kept = values > size * np.finfo(float).eps * values[-1]
    whitener = vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T
    design = np.asfortranarray(gram / scale @ whitener)
    products = np.ascontiguousarray(design.T @ design)
    path = {"n_samples": 1, "alpha_min": 1.0, "method": "lasso", "max_iter": 10 * size}
    descent = {"alphas": np.array([1 / size]), "tol": 1e-8, "max_iter": 10000, "check_input": False}

    def code(target):
        pull = target @ design
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            start = lars_path_gram(pull, products, return_path=False, **path)[2]
        found = lasso_path(design, target, coef_init=start, precompute=products, Xy=pull, **descent)
        return found[1][:, 0] * ALPHA / 2 / scale

    return lambda rows: np.array([code(target) for target in rows @ whitener / (ALPHA / 2)])


class SparseCoding:
    """Labelling 200 items by 1,000 atoms. The plain route is timed on three of them."""

    params = [list(PROBLEMS)]
    param_names = ["problem"]
    timeout = 600
    number, repeat, rounds, warmup_time = 1, 3, 1, 0

    def setup(self, name):
        activate("numpy-cpu")
        (side, rank, options), count = PROBLEMS[name], scaled(1000, 40)
        bases, labels = clustered_bases(count + scaled(200, 3), side, rank)
        self.atoms, self.items = bases[:count], bases[count:]
        self.options = {"alpha": ALPHA, "kernel_params": options}
        self.model = learn.SparseCodingClassifier(**self.options).fit(self.atoms, labels[:count])
        self.plain = plain_coder(grassmann_kernel(self.atoms, **options))
        self.rows = grassmann_kernel(self.items[:3], self.atoms, **options)

    def time_predict(self, name):
        self.model.predict(self.items)

    def track_speedup(self, name):
        ours = seconds(lambda: self.model.predict(self.items), 2) / len(self.items)
        return best_seconds(lambda: self.plain(self.rows)) / len(self.rows) / ours

    track_speedup.unit = "times"

    def track_difference(self, name):
        """The largest difference between the two routes' coefficients."""
        codes = learn.KernelSparseCoder(**self.options).fit(self.atoms).transform(self.items[:3])
        return float(np.abs(codes - self.plain(self.rows)).max())

    track_difference.unit = "coefficient"
