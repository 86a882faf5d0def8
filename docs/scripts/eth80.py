"""ETH-80: every Grassmann kernel under five learners, printed as a Markdown table.

    python docs/scripts/eth80.py gray32.npz

The file holds `images`, (80 objects, 41 views, height, width), and `labels`. A folder laid out
as class/object/images will do too. Each of ten splits trains on five objects a class and tests
on the rest. Rank and kernel are chosen by leaving out one training object at a time.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.metrics import normalized_mutual_info_score
from tqdm import tqdm

from tenskern import learn
from tenskern.datasets import load_image_sets
from tenskern.kernels import grassmann_kernel, median_bandwidth

EMBEDDINGS = ("projection", "binet-cauchy", "plucker", "geometric-mean")
KINDS = ("linear", "polynomial", "rbf", "laplace", "binomial", "log")
KERNELS = list(product(EMBEDDINGS, KINDS))
RANKS = (20, 15, 10, 7, 5, 3, 2)  # like the kernels, in order of preference
LEARNERS = {
    "SVM": learn.KernelSVC("precomputed"),
    "GGDA": learn.GGDA("precomputed"),
    "sparse coding": learn.SparseCodingClassifier("precomputed"),
    "LSH": learn.KernelLSH("precomputed", 256, random_state=0),
    "k-means": learn.KernelKMeans(kernel="precomputed", random_state=0),
}


def load(path):
    if path.is_dir():
        data = load_image_sets(path, size=(32, 32))
        return data.sets, data.labels
    with np.load(path) as data:
        return data["images"], data["labels"]


def splits(labels, count, seed):
    """Half of each class for training, and half for testing."""
    rng, classes = np.random.default_rng(seed), np.unique(labels)
    for _ in range(count):
        members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
        train = np.sort(np.concatenate([each[: len(each) // 2] for each in members]))
        yield train, np.setdiff1d(np.arange(len(labels)), train)


def mistakes(gram, labels, ridge=0.01):
    """How many items kernel ridge regression mislabels when each is left out in turn."""
    classes = np.unique(labels)
    targets = labels[:, None] == classes
    system = np.pad(gram + ridge * np.eye(len(gram)), (0, 1), constant_values=1)  # an intercept
    system[-1, -1] = 0
    inverse = np.linalg.inv(system)[:-1, :-1]
    predictions = targets - inverse @ targets / inverse.diagonal()[:, None]
    return np.sum(classes[predictions.argmax(axis=1)] != labels)


def preferred(counts):
    """The first candidate within one mistake of the best: among 40 objects, one is noise."""
    return np.argmax(counts <= counts.min() + 1)


def gram_matrices(bases, train):
    """For each kernel, all pairs: at the training median bandwidth and unit training variance."""
    widths = {name: median_bandwidth(bases[train], embedding=name) for name in EMBEDDINGS}
    for name, kind in KERNELS:
        gram = grassmann_kernel(bases, embedding=name, kind=kind, bandwidth=widths[name])
        seen = gram[np.ix_(train, train)]
        yield gram / (seen.diagonal().mean() - seen.mean())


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


def evaluate(bases, labels, train, test, names):
    """For one split, the (kernels + 1, learners) test scores, and the choice behind the last row.

    Each kernel has its own best rank, and the last row the best kernel and rank.
    """
    grams = np.stack([list(gram_matrices(each, train)) for each in bases], axis=1)
    counts = np.array(
        [[mistakes(x[np.ix_(train, train)], labels[train]) for x in row] for row in grams]
    )
    choices = [(kernel, preferred(row)) for kernel, row in enumerate(counts)]
    choices.append(divmod(preferred(counts), len(bases)))
    scores = [[score(LEARNERS[n], grams[c], labels, train, test) for n in names] for c in choices]
    return np.array(scores), choices[-1]


def run(sets, labels, names, count=10, seed=0):
    """`evaluate`'s scores for every split."""
    bases = [learn.ImageSetSubspaces(rank).fit_transform(sets) for rank in RANKS]
    cases = tqdm(splits(labels, count, seed), total=count, unit="split", disable=None)
    return np.array([evaluate(bases, labels, *split, names)[0] for split in cases])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="an .npz file, or a folder of image sets")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--splits", type=int, default=10, help="how many")
    parser.add_argument("--seed", type=int, default=0, help="of the splits")
    parser.add_argument("--edges", action="store_true", help="use gradient magnitudes, not pixels")
    options = parser.parse_args()
    if not options.path.exists():
        parser.error(f"{options.path} does not exist")
    if options.splits < 1:
        parser.error("--splits must be at least 1")
    sets, labels = load(options.path)
    if options.edges:
        sets = [np.hypot(*np.gradient(images.astype(float), axis=(1, 2))) for images in sets]
    scores = 100 * run(sets, labels, options.learners, options.splits, options.seed)
    print("| embedding | kind |", " | ".join(options.learners), "|")
    print("|---|---|" + "--:|" * len(options.learners))
    for kernel, row in zip(KERNELS, scores[:, :-1].mean(axis=0), strict=True):
        print("|", " | ".join([*kernel, *(f"{value:.1f}" for value in row)]), "|")
    cells = [f"**{column.mean():.2f}** ± {column.std():.1f}" for column in scores[:, -1].T]
    print("| chosen in training | |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
