"""The estimators."""

import numpy as np
from sklearn.svm import SVC

from tenskern import learn

from .common import Comparison, scaled


def clustered_bases(count, side, rank, classes=10, noise=1.0):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    centres = rng.normal(size=(classes, side, rank))
    return np.linalg.qr(centres[labels] + noise * rng.normal(size=(count, side, rank)))[0], labels


def plain_gram(X, Y):
    (n, side, rank), m = X.shape, len(Y)
    left, right = (x.transpose(0, 2, 1).reshape(-1, side) for x in (X, Y))
    cross = (left @ right.T).reshape(n, rank, m, rank)
    return np.einsum("iajb,iajb->ij", cross, cross)


class Estimators(Comparison):
    """Fitting on 1,000 bases of 20 x 8 and labelling 1,000 more, with the projection kernel."""

    params = [["svm", "nystroem", "k-means"]]
    param_names = ["estimator"]

    def prepare(self, name):
        count = scaled(1000, 200)
        bases, labels = clustered_bases(2 * count, 20, 8)
        X, y, test = bases[:count], labels[:count], bases[count:]

        def svm():
            return SVC(kernel="precomputed").fit(plain_gram(X, X), y).predict(plain_gram(test, X))

        def nystroem():
            values, vectors = np.linalg.eigh(plain_gram(X[:200], X[:200]))
            return plain_gram(test, X[:200]) @ (vectors / np.sqrt(values) @ vectors.T)

        def kmeans():
            gram, rng = plain_gram(X, X), np.random.default_rng(0)
            runs = [lloyd(gram, rng.choice(count, 10, replace=False)) for _ in range(10)]
            _, weights, norms = min(runs, key=lambda run: run[0])
            return (norms - 2 * plain_gram(test, X) @ weights).argmin(1)

        return {
            "svm": (svm, lambda: learn.KernelSVC().fit(X, y).predict(test)),
            "nystroem": (nystroem, lambda: learn.Nystroem(pivots=X[:200]).fit(X).transform(test)),
            "k-means": (
                kmeans,
                lambda: learn.KernelKMeans(10, random_state=0).fit(X).predict(test),
            ),
        }[name]


def lloyd(gram, seeds):
    labels, before = gram[:, seeds].argmax(1), None
    while not np.array_equal(labels, before):
        members = labels[:, None] == np.arange(len(seeds))
        weights = members / members.sum(0).clip(1)
        products = gram @ weights
        norms = (weights * products).sum(0)
        before, labels = labels, (norms - 2 * products).argmin(1)
    return (norms - 2 * products).min(1).sum(), weights, norms
