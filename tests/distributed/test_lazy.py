"""Chunk by chunk gives what one call gives, within the working memory."""

from functools import partial

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import Normalizer

from tenskern import config_context, descriptors, kernels, learn
from tenskern.backend import TooLargeError
from tenskern.datasets import make_actions
from tenskern.distributed import lazy_descriptors, lazy_gram, lazy_nystroem_features
from tenskern.grassmann import mode_subspaces, subspace
from tests.support.jobs import SMALL, ragged, witness
from tests.support.memory import traced

sck = partial(descriptors.sck, **SMALL)


@pytest.fixture
def stored(tmp_path):
    names = (tmp_path / f"{i}.zarr" for i in range(99))
    return lambda matrix: matrix.store(next(names))


class OnDemand:
    def __init__(self, items):
        self.items, self.asked = items, []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.asked.append(index)
        return self.items[index]


@pytest.mark.parametrize("name", ["sck", "sck_plus", "dck", "dck_plus"])
def test_descriptors(stored, name):
    function, sequences = partial(getattr(descriptors, name), **SMALL), ragged(7)
    rows = stored(lazy_descriptors(sequences, function, chunk_size=3, names=list("abcdefg")))
    assert_allclose(rows.read(), function(sequences), atol=1e-9)
    assert (rows.chunks[0], rows.names[-1], rows.settings["descriptor"]) == (3, "g", name)
    assert rows.settings["parameters"]["n_pivots"] == 2
    assert rows.settings["parameters"]["pivot_range"] == [-1, 1]
    assert "lexicographic" in rows.settings["entries"]


def test_every_backend(be, stored, rng):
    sequences, bases = ragged(5), np.linalg.qr(rng.normal(size=(5, 6, 2)))[0]
    rows = stored(lazy_descriptors(be.arrays(sequences), sck, chunk_size=2))
    assert_allclose(rows.read(), be.numpy(sck(be.arrays(sequences))), atol=1e-9)
    assert rows.settings["backend"] == be.name
    assert (rows.settings["device"] or "cpu").startswith(be.device)
    gram = stored(lazy_gram(rows, chunk_size=2, device=be.device))
    assert_allclose(gram.read(), rows.read() @ rows.read().T)
    options = {"kernel": kernels.grassmann_kernel, "chunk_size": 2}
    expected = (np.einsum("idp,jdq->ijpq", bases, bases) ** 2).sum(axis=(2, 3))
    assert_allclose(stored(lazy_gram(be.array(bases), **options)).read(), expected)
    features = stored(lazy_nystroem_features(be.array(bases), 5, **options)).read()
    assert_allclose(features @ features.T, expected)


def test_the_backend_and_the_settings_are_those_of_the_call(be, stored):
    with config_context(precision="single", threads=3):
        matrix = lazy_descriptors(np.ones((3, 2)), witness, chunk_size=2, device=be.device)
    tl.set_backend("numpy")
    facts = stored(matrix).read()[:, :4]
    assert tl.get_backend() == "numpy"
    tl.set_backend(be.name)
    assert facts.tolist() == 3 * [[["numpy", "pytorch", "cupy", "jax"].index(be.name), 1, 1, 3]]


def test_an_unfitted_transformer_takes_one_vertical_for_all_chunks():
    data = make_actions(n_subjects=1, n_repeats=1, frames=(5, 9))
    sequences = [x[..., [0, 2, 1]] for x in data.sequences]
    sequences[2] = data.sequences[2]  # somebody who lies down
    build = partial(learn.SCK, data.layout, align="frame", **SMALL)
    rows = lazy_descriptors(sequences, build(), chunk_size=1)
    upright = build(vertical=2)
    assert_allclose(np.asarray(rows), [upright.transform([x])[0] for x in sequences], atol=1e-12)
    # Where y is up, it is the job that was begun when y was always taken to be up.
    told, stated = (lazy_descriptors(data.sequences, x) for x in (build(), build(vertical=1)))
    assert told._fingerprint == stated._fingerprint


def test_transformers(stored):
    data = make_actions(n_subjects=1, n_repeats=1, frames=(5, 9))
    transformer = learn.SCK(data.layout, **SMALL)
    rows = stored(lazy_descriptors(data.sequences, transformer, chunk_size=3, dtype=np.float32))
    assert rows.dtype == np.float32
    assert_allclose(rows.read(), transformer.transform(data.sequences), atol=1e-6)
    assert rows.settings["parameters"]["layout"]["centre"] == data.layout.centre
    assert "entries" in rows.settings
    unit = stored(lazy_descriptors(rows, Normalizer(), chunk_size=5)).read()
    assert_allclose(np.linalg.norm(unit, axis=1), 1, rtol=1e-5)


def test_scores_travel_with_their_sequences(stored, rng):
    sequences = ragged(4)
    scores = [rng.uniform(size=(len(x), 2)) for x in sequences]
    items = [{"joints": x, "scores": s} for x, s in zip(sequences, scores, strict=True)]
    rows = stored(lazy_descriptors(items, learn.SCKPlus(**SMALL), chunk_size=3))
    assert_allclose(rows.read(), descriptors.sck_plus(sequences, scores=scores, **SMALL), atol=1e-9)
    with pytest.raises(ValueError, match="scores cannot be bound"):
        lazy_descriptors(sequences, partial(descriptors.sck_plus, scores=scores))


def test_items_on_demand_are_not_read_before_they_are_needed(stored):
    source = OnDemand(ragged(5))
    matrix = lazy_descriptors(source, sck, chunk_size=2)
    assert source.asked == [0]
    assert_allclose(stored(matrix).read(), sck(source.items), atol=1e-9)


def test_a_pytorch_data_set(pt, stored):
    import torch

    class Clips(OnDemand, torch.utils.data.Dataset):
        pass

    sequences = pt.arrays(ragged(3))
    rows = stored(lazy_descriptors(Clips(sequences), sck, chunk_size=2))
    assert_allclose(rows.read(), pt.numpy(sck(sequences)), atol=1e-9)


KERNELS = {
    "grassmann": partial(kernels.grassmann_kernel, kind="rbf", bandwidth="median"),
    "sum-product": partial(kernels.sum_product_kernel, rank=2, bandwidth="median"),
    "subspaces": partial(kernels.product_kernel, kind="laplace", bandwidth="median"),
    "dusk": partial(kernels.dusk_kernel, rank=1, bandwidth="median", max_iter=3),
    "sequences": descriptors.sck_kernel,
    "plain": lambda X, Y: np.exp(-((X[:, None] - Y) ** 2).sum(axis=(2, 3, 4)) / 99),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_in_tiles_and_their_features(stored, rng, name):
    X, kernel = rng.normal(size=(7, 3, 4, 5)), KERNELS[name]
    if name == "grassmann":
        X = subspace(X.reshape(7, 12, 5), 2)
    X = {"subspaces": lambda: mode_subspaces(X, 2, order=3), "sequences": lambda: ragged(7)}.get(
        name, lambda: X
    )()
    Y, options = X[2:], {"kernel": kernel, "chunk_size": 3}
    gram = stored(lazy_gram(X, **options)).read()
    assert_array_equal(gram, gram.T)
    assert_allclose(gram, kernel(X, X), atol=1e-7)
    assert_allclose(stored(lazy_gram(X, Y, **options)).read(), kernel(X, Y), atol=1e-7)
    for pivots in (Y, 4):
        expected = kernels.nystroem_features(X, pivots, kernel=kernel, seed=3)
        features = stored(lazy_nystroem_features(X, pivots, seed=3, **options))
        assert_allclose(features.read(), expected, atol=1e-6)


def test_a_median_of_many_items_is_the_kernel_s_own(rng):
    X = subspace(rng.normal(size=(600, 4, 1)), 1)
    settings = lazy_gram(X, kernel=KERNELS["grassmann"], chunk_size=50).settings
    assert settings["parameters"]["bandwidth"] == pytest.approx(kernels.median_bandwidth(X), 1e-12)


def test_half_of_the_tiles_are_computed(stored):
    pairs = []

    def kernel(X, Y):
        pairs.append(len(X) * len(Y))
        return X @ Y.T

    matrix = lazy_gram(np.ones((8, 1)), kernel=kernel, chunk_size=2)
    pairs.clear()
    stored(matrix)
    assert sum(pairs) == 10 * 4


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_hidden_median_is_refused_wherever_tiles_would_differ(rng, dtype):
    def hidden(X, Y=None):
        return kernels.sum_kernel(X, Y, rank=2, bandwidth="median")

    def centred(X, Y):
        return (X - X.mean(axis=0)).reshape(len(X), -1) @ Y.reshape(len(Y), -1).T + 99

    X = rng.normal(size=(9, 3, 4, 5)).astype(dtype)
    for refused in (
        lambda: lazy_gram(X, kernel=hidden, chunk_size=4),
        lambda: lazy_gram(X[:2], X, kernel=hidden, chunk_size=8),
        lambda: lazy_nystroem_features(X, 1, kernel=centred, chunk_size=4),
    ):
        with pytest.raises(ValueError, match="tiles would not fit together.*median_bandwidth"):
            refused()
    assert_allclose(lazy_gram(X, kernel=hidden), hidden(X), atol=1e-5)
    assert_allclose(lazy_gram(X, X[:4], kernel=hidden, chunk_size=4), hidden(X, X[:4]), atol=1e-5)


def test_numpy_computes_a_lazy_matrix(rng):
    x = rng.normal(size=(7, 3))
    assert_allclose(np.asarray(lazy_gram(x, chunk_size=3)), x @ x.T)
    assert_allclose(np.array(lazy_gram(x, x[:5], chunk_size=2)), x @ x[:5].T)
    rows = np.asarray(lazy_descriptors(x, abs, chunk_size=2), dtype="float32")
    assert_array_equal(rows, abs(x).astype("float32"), strict=True)
    with pytest.raises(ValueError, match="without being computed"):
        np.asarray(lazy_gram(x), copy=False)
    with pytest.raises(TooLargeError, match=r"GB.*\.store\(path\)"):
        np.asarray(lazy_gram(np.broadcast_to(x[0], (10**7, 3))))


def test_dot_products_of_selections_and_their_features(stored, rng):
    x = rng.normal(size=(11, 9000)).astype("float32")
    rows = stored(lazy_descriptors(x, lambda x: x, chunk_size=4, names=list("abcdefghijk")))
    exact, some = x.astype(float) @ x.astype(float).T, [9, 0, 4, 5]
    gram = stored(lazy_gram(rows[some], rows[1:], chunk_size=3))
    assert (gram.dtype, gram.names) == (np.float32, list("jaef"))
    assert gram.settings["X"] == rows.settings
    assert_allclose(gram.read(), exact[some, 1:], atol=1e-6 * exact.max())
    assert_allclose(stored(lazy_gram(rows, dtype="float64")).read(), exact, atol=1e-10)
    features = stored(lazy_nystroem_features(rows, 11, chunk_size=3)).read()
    assert_allclose(features @ features.T, exact, atol=1e-5 * exact.max())


def test_the_working_memory_holds(stored, rng):
    x, limit = rng.normal(size=(520, 6)), 2**20
    with config_context(working_memory=limit):
        wide = lazy_descriptors(x, lambda x: np.tile(x, 50))
        gram, peak = traced(lambda: stored(lazy_gram(stored(wide))))
    assert peak < limit < gram.read().nbytes / 2
    assert_allclose(gram.read(), 50 * x @ x.T, atol=1e-9)


def test_a_bad_item_is_named_by_its_place_in_the_whole(stored, rng):
    sequences = ragged(7)
    sequences[5][1, 2, 0] = np.nan
    with pytest.raises(ValueError, match=r"sequences\[5\]\[1, 2, 0\] is nan"):
        stored(lazy_descriptors(sequences, sck, chunk_size=2))
    with pytest.raises(ValueError, match=r"gave shape \(2, 480\) for the 2 items from 2"):
        stored(lazy_descriptors(ragged(2) + ragged(2, joints=4), sck, chunk_size=2))
    with pytest.raises(ValueError, match="row 3 that is no finite float32"):
        stored(lazy_descriptors(np.c_[[1, 1, 1, 1e99]], abs, dtype="float32", chunk_size=2))


ROWS = np.ones((4, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lazy_descriptors([]), "sequences is empty"),
        (lambda: lazy_descriptors("clips"), "must be an array, a list"),
        (lambda: lazy_descriptors(iter(ragged(2))), "must be an array, a list"),
        (lambda: lazy_descriptors(ragged(2), "sck"), "must be a function"),
        (lambda: lazy_descriptors(ragged(2), learn.SCK), "must be a function"),
        (lambda: lazy_descriptors(ragged(2), partial(sck, gamma="a")), "gamma must be a number"),
        (lambda: lazy_descriptors(ROWS, np.sum), r"gave shape \(\)"),
        (lambda: lazy_descriptors(ROWS, lambda x: 1j * x), "real numbers"),
        (lambda: lazy_descriptors(ROWS, abs, names=["a"]), "must list 4 names"),
        (lambda: lazy_descriptors(ROWS, abs, dtype=int), "dtype must be one of"),
        (lambda: lazy_descriptors(ROWS, abs, chunk_size=0), "chunk_size must be at least 1"),
        (lambda: lazy_descriptors(ROWS, abs, backend="torch"), "backend must be one of"),
        (lambda: lazy_descriptors(ROWS, abs, device="cuda"), "has no device"),
        (lambda: lazy_gram(np.ones((4, 3, 2))), "pass kernel="),
        (lambda: lazy_gram(ROWS, ROWS[:, 1:]), "rows of one length"),
        (lambda: lazy_gram(1j * ROWS), "real numbers"),
        (lambda: lazy_gram(ROWS, kernel="rbf"), "must be a callable"),
        (lambda: lazy_gram(ROWS, kernel=np.add), r"gave shape \(1, 3\) for one pair"),
        (lambda: lazy_gram(ROWS, kernel=partial(kernels.sum_kernel, uncertainty=[1])), "belongs"),
        (lambda: lazy_nystroem_features(ROWS, 5), "5"),
    ],
)
def test_bad_input_fails_at_once(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
