import os
import shutil
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_predict

from tenskern import config_context
from tenskern._store import TiledCholesky
from tenskern.datasets import load_msr_action3d
from tenskern.distributed import lazy_descriptors, lazy_gram
from tenskern.learn import SCK, OutOfCoreRidgeClassifier
from tests.support.memory import traced

TILES_OF_12 = 48 * 12**2


def problem(count, size, classes=4):
    """A large mean and a spectrum that falls over four decades, as descriptors have."""
    rng = np.random.default_rng(0)
    y = np.arange(count) % classes
    x = (rng.normal(size=(count, size)) + rng.normal(size=(classes, size))[y]) * np.geomspace(
        1, 1e-2, size
    )
    return x + 3, np.array(list("wxyz"))[y]


def oracle(x, y, ridge):
    x = x.astype(float)
    return RidgeClassifier(ridge * x.var(axis=0).sum(), solver="svd").fit(x, y)


def stored(x, path):
    return lazy_descriptors(x, lambda x: x, chunk_size=16).store(path)


@pytest.mark.parametrize("shape", [(50, 70), (70, 31)])
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-9), ("float32", 1e-3)])
@pytest.mark.parametrize("classes", [2, 4])
def test_tiles_give_the_solution_in_memory(tmp_path, shape, dtype, error, classes):
    x, y = problem(*shape, classes)
    x, train = x.astype(dtype), np.arange(len(y)) % 5 > 0
    rows, expected = stored(x, tmp_path / "x"), oracle(x[train], y[train], 1e-3)
    gram = lazy_gram(rows, chunk_size=16, dtype="float64").store(tmp_path / "k")
    with config_context(working_memory=TILES_OF_12):
        model = OutOfCoreRidgeClassifier(ridge=1e-3).fit(rows[train], y[train])
        dual = OutOfCoreRidgeClassifier(ridge=1e-3, kernel="precomputed")
        dual.fit(gram[np.ix_(train, train)], y[train])
        scores = model.decision_function(rows), dual.decision_function(gram[:, train])
        assert_array_equal(model.predict(rows[~train]), expected.predict(x[~train]))
    assert_allclose(model.coef_.ravel(), expected.coef_.ravel(), atol=error)
    assert_allclose(scores[0], expected.decision_function(x.astype(float)), atol=error)
    assert_allclose(scores[1], expected.decision_function(x.astype(float)), atol=1e-7)


def test_every_backend(be):
    x, y = problem(30, 40)
    with config_context(working_memory=TILES_OF_12):
        model = OutOfCoreRidgeClassifier(device=be.device).fit(be.array(x), y)
    assert_allclose(model.coef_, oracle(x, y, 0.01).coef_, atol=1e-9)


@pytest.mark.thorough
def test_neither_fitting_nor_splitting_loads_the_matrix(tmp_path):
    x, y = problem(600, 600)
    rows, limit = stored(x, tmp_path / "x"), 2**20
    gram = lazy_gram(rows, chunk_size=128).store(tmp_path / "k")
    for X, kernel in ((rows, "linear"), (gram, "precomputed")):
        with config_context(working_memory=limit):
            model = OutOfCoreRidgeClassifier(kernel=kernel)
            predicted, peak = traced(partial(cross_val_predict, model, X, y, cv=2))
        assert peak < 1.25 * limit < gram.read().nbytes / 2
        assert_array_equal(predicted, cross_val_predict(OutOfCoreRidgeClassifier(), x, y, cv=2))


def test_an_interrupted_fit_resumes_and_another_problem_does_not(tmp_path, monkeypatch):
    (x, y), scratch, left = problem(48, 60), tmp_path, [None] * 6
    with monkeypatch.context() as patch, config_context(working_memory=TILES_OF_12):
        patch.setattr(os, "fsync", lambda file: left.pop())
        with pytest.raises(IndexError):
            OutOfCoreRidgeClassifier(scratch=scratch).fit(x, y)
    written, put = [], TiledCholesky._put
    monkeypatch.setattr(TiledCholesky, "_put", lambda *a: written.append(put(*a)))
    other = x.copy()
    other[-1, -1] += 1
    for data, ridge, tiles in ((other, 0.01, 10), (x, 0.02, 10), (x, 0.01, 4)):
        written.clear()
        with config_context(working_memory=TILES_OF_12):
            model = OutOfCoreRidgeClassifier(ridge=ridge, scratch=scratch).fit(data, y)
        assert len(written) == tiles
        assert_allclose(model.coef_, oracle(data, y, ridge).coef_, atol=1e-9)
    assert not list(scratch.iterdir())


def test_fits_that_overlap_may_share_their_scratch(tmp_path, monkeypatch):
    (x, y), models = problem(30, 40), []
    labels = [y[::-1], y]

    def fit(file=None):  # the second starts as the first writes a tile
        if labels:
            models.append(OutOfCoreRidgeClassifier(scratch=tmp_path).fit(x, labels.pop()))

    monkeypatch.setattr(os, "fsync", fit)
    with config_context(working_memory=TILES_OF_12):
        fit()
    for model, truth in zip(models, (y[::-1], y), strict=True):
        assert_allclose(model.coef_, oracle(x, truth, 0.01).coef_, atol=1e-9)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_memory_map_is_not_loaded(tmp_path, dtype):
    (x, y), limit = problem(2400, 200), 2**20
    np.save(tmp_path / "x.npy", x := (20 * abs(x)).astype(dtype))
    X = np.load(tmp_path / "x.npy", mmap_mode="r")
    with config_context(working_memory=limit):
        scores, peak = traced(lambda: OutOfCoreRidgeClassifier().fit(X, y).decision_function(X))
    assert peak < 1.25 * limit < 4 * x.size
    assert_allclose(scores, oracle(x, y, 0.01).decision_function(x.astype(float)), atol=1e-3)


def test_a_constant_matrix_gives_the_commonest_class():
    model = OutOfCoreRidgeClassifier().fit(np.ones((3, 5)), list("abb"))
    assert model.predict(np.zeros((1, 5))).tolist() == ["b"]


def test_bad_input(tmp_path, monkeypatch):
    x, y = problem(30, 40)
    gram, rows = x @ x.T, stored(x, tmp_path / "x")
    for options, X, message in [
        ({"ridge": 0}, x, "ridge must be positive"),
        ({"kernel": "rbf"}, x, "kernel must be one of"),
        ({"scratch": tmp_path / "absent"}, x, "scratch must be a folder"),
        ({}, rows[1:], "29 items but y 30"),
        ({}, lazy_gram(x), "yet to be computed"),
        ({}, np.ones((30, 4, 2)), "a row for each item"),
        ({}, (1e30 * x).astype("float32"), "overflow float32"),
        ({"kernel": "precomputed"}, rows, "square Gram matrix"),
        ({"kernel": "precomputed"}, gram[::-1], "not symmetric"),
        ({"kernel": "precomputed", "scratch": tmp_path}, -gram, "indefinite"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            OutOfCoreRidgeClassifier(**options).fit(X, y)
    assert list(tmp_path.iterdir()) == [tmp_path / "x"]
    with pytest.raises(ValueError, match="39 columns, but fit saw 40"):
        OutOfCoreRidgeClassifier().fit(rows, y).predict(rows[:, 1:])
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: type("Usage", (), {"free": 99}))
    with config_context(working_memory=TILES_OF_12), pytest.raises(OSError, match="scratch="):
        OutOfCoreRidgeClassifier().fit(x, y)


@pytest.mark.slow
def test_msr_action3d_in_float32_tiles(real_data, tmp_path):
    data = load_msr_action3d(real_data("msr_action3d"))
    train, y = data.subjects % 2 == 1, data.labels
    x = SCK(data.layout).transform(data.sequences)
    expected = oracle(x[train], y[train], 0.01)
    with config_context(working_memory=48 * 250**2):
        rows = stored(x.astype("float32"), tmp_path / "x")
        gram = lazy_gram(rows, rows[train]).store(tmp_path / "k")
        for kernel, X in (("linear", rows), ("precomputed", gram)):
            model = OutOfCoreRidgeClassifier(kernel=kernel).fit(X[train], y[train])
            scores = model.decision_function(X[~train])
            error = np.abs(scores - expected.decision_function(x[~train])).max()
            assert error < 1e-3
            assert_array_equal(model.predict(X[~train]), expected.predict(x[~train]))
