"""ETH-80: every Grassmann kernel under five learners, printed as a Markdown table.

    python docs/scripts/eth80.py gray32.npz

The file holds `images`, (80 objects, 41 views, height, width), and `labels`. A folder laid out
as class/object/images will do too. Each of ten splits trains on five objects a class and tests
on the rest. Every choice is made by cross-validation within the split's training objects.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from joblib import Memory, Parallel, delayed
from sklearn.base import clone
from sklearn.metrics import normalized_mutual_info_score
from sklearn.model_selection import StratifiedKFold
from tqdm import tqdm

from tenskern import learn
from tenskern.datasets import load_image_sets
from tenskern.kernels import grassmann_kernel, median_bandwidth

EMBEDDINGS = ("projection", "binet-cauchy", "plucker", "geometric-mean")
KINDS = ("linear", "polynomial", "rbf", "laplace", "binomial", "log")
KERNELS = list(product(EMBEDDINGS, KINDS))
RANKS = (2, 3, 5, 7, 10)
# Each learner's candidates. Ties go to the earlier kernel, rank and candidate.
LEARNERS = {
    "SVM": [learn.KernelSVC("precomputed", C=C) for C in (100, 10, 1)],
    "GGDA": [learn.GGDA("precomputed", ridge=ridge) for ridge in (0.01, 1)],
    "sparse coding": [learn.SparseCodingClassifier("precomputed", alpha=0.1, repair="clip")],
    "LSH": [learn.KernelLSH("precomputed", 256, repair="clip", random_state=0)],
    "k-means": [learn.KernelKMeans(kernel="precomputed", random_state=0)],
}


def load(path):
    if path.is_dir():
        data = load_image_sets(path, size=(32, 32))
        return data.sets, data.labels
    with np.load(path) as data:
        return data["images"], data["labels"]


def splits(labels, count=10, seed=0):
    """Half of each class for training, and half for testing."""
    rng, classes = np.random.default_rng(seed), np.unique(labels)
    for _ in range(count):
        members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
        train = np.sort(np.concatenate([each[: len(each) // 2] for each in members]))
        yield train, np.setdiff1d(np.arange(len(labels)), train)


def gram_matrix(bases, train, embedding, kind):
    """All pairs, at the training objects' median bandwidth and scaled to their unit variance."""
    width = median_bandwidth(bases[train], embedding=embedding)
    gram = grassmann_kernel(bases, embedding=embedding, kind=kind, bandwidth=width)
    seen = gram[np.ix_(train, train)]
    return gram / (seen.diagonal().mean() - seen.mean())


def score(learner, gram, labels, train, test):
    """Accuracy on `test`; for k-means, how well its clusters of `test` match the classes."""
    if isinstance(learner, learn.KernelKMeans):
        learner = clone(learner).set_params(n_clusters=len(set(labels)))
        clusters = learner.fit_predict(gram[np.ix_(test, test)])
        return normalized_mutual_info_score(labels[test], clusters)
    fitted = clone(learner).fit(gram[np.ix_(train, train)], labels[train])
    rows = gram[np.ix_(test, train)]
    if isinstance(learner, learn.KernelLSH):
        return np.mean(labels[train][fitted.kneighbors(rows, 1)[1][:, 0]] == labels[test])
    return np.mean(fitted.predict(rows) == labels[test])


def validate(learner, gram, labels):
    """The cross-validated score. It is given the training objects alone."""
    if isinstance(learner, learn.KernelKMeans):
        return score(learner, gram, labels, None, np.arange(len(labels)))
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(gram, labels)
    return round(np.mean([score(learner, gram, labels, *fold) for fold in folds]), 9)


def evaluate(candidates, kernel, bases, labels, train, test):
    """For one kernel and split: the best rank and candidate's validation and test scores."""
    grams = [gram_matrix(each, train, *kernel) for each in bases]
    choices = list(product(grams, candidates))
    with warnings.catch_warnings():  # the indefinite kernels are here on purpose
        warnings.filterwarnings("ignore", ".* needs a definite")
        scores = [validate(c, gram[np.ix_(train, train)], labels[train]) for gram, c in choices]
        gram, learner = choices[np.argmax(scores)]
        return max(scores), score(learner, gram, labels, train, test)


def run(sets, labels, name, *, seed=0, jobs=1, cache=None):
    """One learner's (kernels, splits) test scores, and those with the kernel chosen too."""
    bases = [learn.ImageSetSubspaces(rank).fit_transform(sets) for rank in RANKS]
    task = delayed(Memory(cache, verbose=0).cache(evaluate))
    cases = tqdm(list(product(KERNELS, splits(labels, seed=seed))), desc=name, disable=None)
    results = Parallel(jobs)(task(LEARNERS[name], k, bases, labels, *split) for k, split in cases)
    inner, outer = np.reshape(results, (len(KERNELS), -1, 2)).transpose(2, 0, 1)
    return outer, np.take_along_axis(outer, inner.argmax(axis=0)[None], axis=0)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="an .npz file, or a folder of image sets")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--seed", type=int, default=0, help="of the splits")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--cache", help="a folder that lets an interrupted run resume")
    options = vars(parser.parse_args())
    path, names = options.pop("path"), options.pop("learners")
    if not path.exists():
        parser.error(f"{path} does not exist")
    results = [run(*load(path), name, **options) for name in names]
    print("| embedding | kind |", " | ".join(names), "|")
    print("|---|---|" + "--:|" * len(names))
    for i, kernel in enumerate(KERNELS):
        cells = [f"{100 * each[i].mean():.1f}" for each, _ in results]
        print("|", " | ".join([*kernel, *cells]), "|")
    cells = [f"**{100 * chosen.mean():.2f}** ± {100 * chosen.std():.1f}" for _, chosen in results]
    print("| chosen in training | |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
