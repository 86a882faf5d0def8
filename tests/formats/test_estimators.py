"""Saved estimators: those of every release open, and new ones hold only what will stay."""

import gzip
import io
import pickle
from functools import partial

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tenskern import learn
from tenskern._store import VERSIONS, _migrations
from tenskern.kernels import definiteness, grassmann_kernel
from tests.formats.write_estimators import FOLDER, cases, results
from tests.support.clusters import clustered_bases

FILES = sorted(FOLDER.glob("v*/*.pkl.gz"))
CURRENT = FOLDER / f"v{VERSIONS['estimator']}"
RELEASED = pytest.mark.skipif(not CURRENT.exists(), reason="this version has no files yet")
CASES = cases()
X, Y = clustered_bases(9)


class OnlyStableNames(pickle.Unpickler):
    def find_class(self, module, name):
        public = module in ("tenskern.learn", "tenskern.skeleton") and name[0] != "_"
        assert public or module in ("numpy", "numpy._core.multiarray"), f"{module}.{name}"
        return super().find_class(module, name)


def opened(file):
    return OnlyStableNames(io.BytesIO(gzip.decompress(file.read_bytes()))).load()


def assert_gives(estimator, X, expected, tolerance):
    actual = results(estimator, X)
    for method, arrays in expected.items():
        for new, old in zip(actual[method], arrays, strict=True):
            assert (new.shape, new.dtype) == (old.shape, old.dtype)
            if old.dtype.kind == "f":
                assert np.linalg.norm(new - old) <= tolerance * np.linalg.norm(old), method
            else:
                assert_array_equal(new, old)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.name}")
@pytest.mark.every_case
def test_a_released_file_opens_and_gives_what_it_gave(file):
    saved = opened(file)
    assert_gives(saved["estimator"], saved["X"], saved["results"], 2e-4)
    assert type(clone(saved["estimator"])) is type(saved["estimator"])


@RELEASED
def test_every_estimator_and_version_has_files():
    classes = {x for x in map(vars(learn).get, learn.__all__) if isinstance(x, type)}
    assert classes == {type(estimator) for estimator, _, _ in CASES.values()}
    assert {file.name.removesuffix(".pkl.gz") for file in CURRENT.iterdir()} == CASES.keys()
    versions = {f"v{n + 1}" for n in range(VERSIONS["estimator"])}
    assert {file.parent.name for file in FILES} == versions


def outline(state):
    """The keys of plain data, at every depth."""
    if isinstance(state, dict):
        return {key: outline(value) for key, value in state.items()}
    return [x for x in map(outline, state) if x][:1] if isinstance(state, list | tuple) else None


@pytest.mark.parametrize("name", CASES)
def test_a_new_file_is_like_the_current_versions(name, tmp_path):
    estimator, X, y = CASES[name]
    expected = results(fitted := clone(estimator).fit(X, y), X)
    if CURRENT.exists():
        saved = opened(CURRENT / f"{name}.pkl.gz")["estimator"]
        assert outline(fitted.__getstate__()) == outline(saved.__getstate__()), "add a migration"
    assert_gives(OnlyStableNames(io.BytesIO(pickle.dumps(fitted, 4))).load(), X, expected, 1e-12)
    joblib.dump(fitted, tmp_path / "model")
    assert_gives(joblib.load(tmp_path / "model", mmap_mode="r"), X, expected, 1e-12)


def test_a_newer_version_is_refused_and_an_older_one_migrated(monkeypatch):
    def rename(state):
        state["middle_"] = state.pop("reference_")

    fitted = learn.TangentSpace().fit(X)
    old = pickle.dumps(fitted)
    with monkeypatch.context() as later:
        later.setitem(VERSIONS, "estimator", VERSIONS["estimator"] + 1)
        later.setattr(_migrations, "_STEPS", [])
        _migrations.step("estimator", VERSIONS["estimator"], "TangentSpace")(rename)
        new = pickle.dumps(migrated := pickle.loads(old))
        assert_array_equal(migrated.middle_, fitted.reference_)
        assert_array_equal(pickle.loads(new).middle_, fitted.reference_)
    with pytest.raises(ValueError, match=r"TangentSpace was saved in format .* upgrade tenskern"):
        pickle.loads(new)
    with pytest.raises(ValueError, match="not saved by a release"):
        learn.TangentSpace().__setstate__(vars(fitted))


def test_a_users_kernel_and_routing_survive():
    kernel = partial(grassmann_kernel, kind="rbf")
    kernel.definiteness = "conditional"
    with sklearn.config_context(enable_metadata_routing=True):
        model = learn.KernelSVC(kernel).set_fit_request(sample_weight="trust")
        again = OnlyStableNames(io.BytesIO(pickle.dumps(model, 4))).load()
        assert again.get_metadata_routing().fit.requests == {"sample_weight": "trust"}
        assert again.get_metadata_routing().score.requests == {"sample_weight": None}
    assert (again.kernel.func, definiteness(again.kernel)) == (grassmann_kernel, "conditional")
    model = learn.KernelSVC(np.inner).fit(X[:, :, 0], Y)
    assert pickle.loads(pickle.dumps(model)).kernel_ is np.inner


def test_a_kernel_keeps_the_defaults_that_it_was_stored_with():
    state = learn.KernelSVC(grassmann_kernel).__getstate__()
    assert state["kernel"]["defaults"]["embedding"] == "projection"
    state["kernel"]["defaults"]["embedding"] = "binet-cauchy"  # as if that had been the default
    (opened := learn.KernelSVC()).__setstate__(state)
    assert_array_equal(opened.kernel(X), grassmann_kernel(X, embedding="binet-cauchy"))


def test_opens_where_its_device_is_missing():
    fitted = learn.KernelSVC().fit(X, Y).set_params(backend="cupy", device="cuda:99")
    with pytest.warns(UserWarning, match="device='cuda:99', which are not available here"):
        assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), Y)
    with pytest.raises(ValueError, match=r"set_params\(device=None\)"):
        fitted.set_params(backend=None).predict(X)
