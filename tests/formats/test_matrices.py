"""Stored descriptors and Gram matrices of every release open, and mean what they meant."""

import json
import shutil

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context, descriptors
from tenskern._store import FORMAT_VERSION
from tenskern.distributed import StoredMatrix, lazy_gram
from tenskern.skeleton import Layout, preprocess
from tests.formats import write_jobs
from tests.formats.write_matrices import FOLDER, describe, sequences
from tests.support.jobs import stamps

VERSIONS = [FOLDER / f"v{n + 1}" for n in range(FORMAT_VERSION)]
JOBS = write_jobs.jobs()


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_released_files_open_and_their_settings_reproduce_them(folder):
    rows, gram = StoredMatrix(folder / "sck.zarr"), StoredMatrix(folder / "gram.zarr")
    assert rows.names == gram.names == ["clips.npz:a", "clips.npz:b", "clips.npz:c"]
    assert (rows.shape, rows.chunks, rows.dtype) == ((3, 728), (2, 728), "float32")
    assert (gram.shape, gram.chunks, gram.dtype) == ((3, 3), (2, 2), "float64")
    settings = rows.settings
    assert gram.settings["X"] == settings
    assert settings["entries"].startswith("joint after joint")
    ready = preprocess(sequences(), Layout(**settings["layout"]), **settings["preprocess"])
    again = getattr(descriptors, settings["descriptor"])(ready, **settings["parameters"])
    assert_allclose(rows.read(), again, atol=1e-4)
    assert_allclose(gram.read(), again @ again.T, rtol=1e-4)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_released_job_is_still_the_same_job(folder, tmp_path):
    before = stamps(path := shutil.copytree(folder / "gram.zarr", tmp_path / "gram.zarr"))
    lazy_gram(StoredMatrix(folder / "sck.zarr"), dtype="float64").store(path)
    assert stamps(path) == before


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_released_command_is_still_the_same_job(folder, tmp_path, monkeypatch):
    before = stamps(path := shutil.copytree(folder / "sck.zarr", tmp_path / "sck.zarr"))
    monkeypatch.chdir(tmp_path)
    assert describe(path) == 0
    assert stamps(path) == before


@pytest.mark.parametrize("file", sorted(FOLDER.glob("v*/*.zarr")), ids=lambda file: file.name)
def test_zarr_reads_the_same(file):
    zarr = pytest.importorskip("zarr")
    assert_array_equal(zarr.open_array(file, mode="r")[:], StoredMatrix(file).read())


@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_a_release_began_would_resume(name):
    with config_context(compiled=False):
        found = JOBS[name]()._fingerprint
    released = json.loads(write_jobs.FILE.read_text())[name]
    assert found == released, "list any new option in NEWER_JOB_OPTIONS, among the migrations"
