"""Dask arrays, Zarr's view of the stored format, and a cluster of two processes."""

import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context, descriptors, kernels
from tenskern.distributed import (
    StoredMatrix,
    fit_stored,
    lazy_descriptors,
    lazy_gram,
    lazy_nystroem_features,
)
from tenskern.learn import TensorRegressor
from tests.support import backends, emulated_cupy
from tests.support.jobs import SMALL, fatal_sck, ragged, stamps, witness
from tests.support.kernels import gaussian

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
zarr = pytest.importorskip("zarr")

sck = partial(descriptors.sck, **SMALL)
PATIENCE = "1800s"


@pytest.fixture(autouse=True)
def portable():
    """Tasks carry this setting, which spares every worker the loading of Numba."""
    with config_context(compiled=False):
        yield


def test_arrays_are_lazy_and_equal_the_operators(rng):
    sequences, tensors = ragged(7), rng.normal(size=(7, 3, 4, 5))
    rows, expected = lazy_descriptors(sequences, sck, chunk_size=3), sck(sequences)
    assert rows.to_dask().chunks == ((3, 3, 1), (360,))
    assert rows.to_dask().name != lazy_descriptors(sequences, sck).to_dask().name
    assert_allclose(rows.to_dask().compute(), expected, atol=1e-9)
    for source in (rows, rows.to_dask()):
        gram = lazy_gram(source, chunk_size=2).to_dask()
        assert_allclose(gram.compute(), expected @ expected.T)
    kernel = partial(kernels.sum_product_kernel, rank=2, bandwidth="median")
    X, options = da.from_array(tensors, 2), {"kernel": kernel, "chunk_size": 3}
    assert_allclose(lazy_gram(X, tensors[:4], **options).to_dask(), kernel(tensors, tensors[:4]))
    features = lazy_nystroem_features(X, 4, **options).to_dask()
    assert_allclose(features, kernels.nystroem_features(tensors, 4, kernel=kernel), atol=1e-9)

    sequences[5][0, 0, 0] = np.inf
    array = lazy_descriptors(sequences, sck, chunk_size=3).to_dask()
    assert_allclose(array[:3].compute(), expected[:3], atol=1e-9)
    with pytest.raises(ValueError, match=r"sequences\[5\]"):
        array.compute()


def test_zarr_reads_a_finished_matrix_and_no_other(tmp_path, rng):
    x, path = rng.normal(size=(7, 4)).astype("float32"), tmp_path / "gram.zarr"
    source = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(2, 3))
    stored = lazy_gram(source, x[:5], chunk_size=3).store(path)
    assert_allclose(stored.read(), x @ x[:5].T, atol=1e-5)
    array = zarr.open_array(path, mode="r")
    assert array.attrs["tenskern"]["settings"] == stored.settings
    for other in (array[:], da.from_zarr(path), stored.to_dask()):
        assert_array_equal(other, stored.read())
    assert_array_equal(stored[[6, 1]].to_dask(), stored.read()[[6, 1]])
    with pytest.raises(ValueError, match="not written by tenskern"):
        StoredMatrix(tmp_path / "x.zarr")

    x[5] = np.nan
    with pytest.raises(ValueError, match="row 5"):
        lazy_descriptors(x, abs, chunk_size=2).store(tmp_path / "bad.zarr")
    (draft,) = (tmp_path / "bad.zarr.partial").glob("*/")
    for place in (tmp_path / "bad.zarr", draft.parent, draft):
        with pytest.raises(FileNotFoundError):
            zarr.open(place, mode="r")


def test_a_matrix_of_lazy_rows_is_stored_without_a_cluster(tmp_path):
    def gram(sequences):
        return lazy_gram(lazy_descriptors(sequences, sck, chunk_size=2), chunk_size=3)

    expected, path = sck(ragged(5)), tmp_path / "gram.zarr"
    assert_allclose(np.asarray(gram(ragged(5))), expected @ expected.T)
    for _ in range(2):
        assert_allclose(gram(ragged(5)).store(path).read(), expected @ expected.T)
    with pytest.raises(FileExistsError, match="other inputs"):
        gram(ragged(5, seed=1)).store(path)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """No step of these tests waits for a time, and none of the cluster's own limits is near."""
    patient = {
        "comm.timeouts.connect": PATIENCE,
        "comm.timeouts.tcp": PATIENCE,
        "scheduler.worker-ttl": None,
        "worker.profile.enabled": False,
        "worker.http.routes": [],
        "scheduler.http.routes": [],
    }
    with (
        dask.config.set({f"distributed.{name}": value for name, value in patient.items()}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            local_directory=tmp_path_factory.mktemp("workers"),
        ) as cluster,
        distributed.Client(cluster, timeout=PATIENCE, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        yield client


@pytest.mark.thorough
def test_a_cluster_fits_the_tensor_model_of_one_process(client, rng, tmp_path):
    X = rng.normal(size=(150, 1, 3))
    y, groups = X[:, 0].sum(1) + rng.normal(size=150), np.arange(150) % 7
    np.save(tmp_path / "X.npy", X)
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(40, 1, 3))
    expected = TensorRegressor(max_pivots=30).fit(X, y, groups).predict(X, return_std=True)
    for source in (tmp_path / "X.npy", tmp_path / "X.zarr", stored, da.from_zarr(stored), X):
        model = fit_stored(TensorRegressor(max_pivots=30), source, y, groups, client=client)
        assert_allclose(model.predict(X, return_std=True), expected, atol=1e-6)


def test_tasks_carry_their_backend_and_settings(client):
    if backends.EMULATED:
        client.run(emulated_cupy.install)
    with config_context(precision="single", threads=3):
        options = {"chunk_size": 1, "backend": "cupy", "device": "cuda:0"}
        array = lazy_descriptors(np.ones((4, 2)), witness, **options).to_dask()
    facts = client.compute(array).result()
    assert facts[:, :4].tolist() == 4 * [[2, 1, 1, 3]]
    assert set(facts[:, 4]) <= set(client.run(os.getpid).values())
    array = lazy_descriptors(np.ones((4, 2)), witness, backend="cupy", device="cuda:77")
    with pytest.raises(ValueError, match="cuda:77"):
        client.compute(array.to_dask()).result()


def test_a_cluster_resumes_what_one_machine_began(client, tmp_path, monkeypatch):
    x, path = np.arange(77.0).reshape(7, 11), tmp_path / "gram.zarr"
    left = iter(range(4))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: next(left))
        with pytest.raises((RuntimeError, StopIteration)):
            lazy_gram(x, chunk_size=2).store(path)
    before = stamps(tmp_path)
    assert_array_equal(lazy_gram(x).store(path, client=client).read(), x @ x.T)
    assert len(before) == 3
    assert before.items() < stamps(path).items()


def test_workers_run_a_users_kernel(client, tmp_path, rng):
    x, kernel = rng.normal(size=(4, 3, 2)), partial(gaussian, width=2.0)
    gram = lazy_gram(x, kernel=kernel, chunk_size=2).store(tmp_path / "gram.zarr", client=client)
    assert_allclose(gram, kernel(x))


def test_a_worker_s_error_leaves_the_matrix_unfinished(client, tmp_path):
    sequences = ragged(6)
    sequences[4][0, 0, 0] = np.nan
    with pytest.raises(ValueError, match=r"sequences\[4\]"):
        lazy_descriptors(sequences, sck, chunk_size=2).store(tmp_path / "a.zarr", client=client)
    with pytest.raises(ValueError, match="unfinished"):
        StoredMatrix(tmp_path / "a.zarr")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.thorough
def test_a_worker_killed_midway_changes_nothing(client, tmp_path):
    sequences, tomb = ragged(24), tmp_path / "tomb"
    sequences[13] = np.resize(sequences[13], (20, 3, 3))
    workers = set(client.run(os.getpid).values())
    assert len(workers - {os.getpid()}) == 2

    def results(folder, descriptor, client):
        folder.mkdir()
        options = {"chunk_size": 2}
        rows = lazy_descriptors(sequences, descriptor, **options).store(folder / "x", client=client)
        gram = lazy_gram(rows, chunk_size=7).store(folder / "k", client=client)
        features = lazy_nystroem_features(rows, 6, **options).store(folder / "z", client=client)
        return rows, gram, features

    remote = results(tmp_path / "remote", partial(fatal_sck, frames=20, tomb=tomb), client)
    assert int(tomb.read_text()) in workers
    for far, near in zip(remote, results(tmp_path / "local", sck, None), strict=True):
        assert_allclose(far.read(), near.read(), rtol=0, atol=1e-11)
    assert_allclose(remote[0].read(), sck(sequences), atol=1e-9)
    client.wait_for_workers(2)  # its replacement, lest the cluster close while that starts
