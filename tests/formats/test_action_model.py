"""`ActionClassifier.save` and `load`: every version's files open, and bad ones are refused."""

import copy
import gzip
import json
import pickle
from enum import Enum

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from tenskern._store import VERSIONS
from tenskern.learn import ActionClassifier
from tests.formats.write_action_model import FOLDER, METHODS

FILES = sorted(FOLDER.glob("v*.model"))
CURRENT = FILES[-1]


@pytest.fixture(scope="module")
def X():
    with np.load(CURRENT.with_suffix(".npz")) as saved:
        return saved["X"]


@pytest.fixture(scope="module")
def model(X):
    return ActionClassifier(ActionClassifier.load(CURRENT).layout, max_pivots=3).fit(X, [0, 1] * 2)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_released_file_gives_what_it_gave(file):
    opened = ActionClassifier.load(file)
    with np.load(file.with_suffix(".npz")) as saved:
        for method in METHODS:
            assert_allclose(getattr(opened, method)(saved["X"]), saved[method], atol=2e-4)


def test_a_saved_model_is_the_same_model(model, X, tmp_path):
    model.save(str(tmp_path / "model"))
    opened = ActionClassifier.load(tmp_path / "model")
    assert (opened.get_params(), opened.settings_) == (model.get_params(), model.settings_)
    assert vars(opened).keys() == vars(model).keys() == vars(ActionClassifier.load(CURRENT)).keys()
    for method in METHODS:
        assert_array_equal(getattr(opened, method)(X), getattr(model, method)(X))
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


@pytest.mark.parametrize(
    "labels", [["é", "\udcff"], [(0, "a"), None], [b"a", 2**70], [True, False], [np.int8(1), "1"]]
)
def test_labels_come_back(model, X, labels, tmp_path):
    fitted = ActionClassifier(model.layout).fit(X[:2], labels)
    fitted.save(tmp_path / "model")
    assert ActionClassifier.load(tmp_path / "model").predict(X[:2]).tolist() == labels


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def full(stream, **arrays):
        stream.write(b"half")
        raise OSError("no space left")

    (file := tmp_path / "model").write_bytes(b"old")
    odd = copy.copy(model)
    odd.classes_ = np.array(list(Enum("Mood", "A B")))
    with pytest.raises(TypeError, match="strings, numbers or tuples"):
        odd.save(file)
    with pytest.raises(NotFittedError):
        ActionClassifier(model.layout).save(file)
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="no space"):
        model.save(file)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


def test_damaged_foreign_and_newer_files_are_refused(model, tmp_path, monkeypatch):
    whole, file = CURRENT.read_bytes(), tmp_path / "model"
    flipped = [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in (200, len(whole) // 2)]
    foreign = CURRENT.with_suffix(".npz").read_bytes(), pickle.dumps(model)
    for content in (b"", whole[:50], whole[:-30], *flipped, *foreign):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="model is damaged"):
            ActionClassifier.load(file)
    with monkeypatch.context() as later:
        later.setitem(VERSIONS, "model file", VERSIONS["model file"] + 1)
        model.save(file)
    with pytest.raises(ValueError, match=r"saved in format version .* upgrade tenskern"):
        ActionClassifier.load(file)


def edits(x, depth):
    """Copies of a JSON value in which one entry is missing, or is text, down to `depth`."""
    for key in range(len(x)) if isinstance(x, list) else x if isinstance(x, dict) else ():
        if isinstance(x, list):
            yield x[:key] + x[key + 1 :]
            inner = edits(x[key], depth - 1) if depth else ()
            yield from ([*x[:key], y, *x[key + 1 :]] for y in ["?", *inner])
        else:
            yield {name: y for name, y in x.items() if name != key}
            inner = edits(x[key], depth - 1) if depth else ()
            yield from (x | {key: y} for y in ["?", *inner])


@pytest.mark.parametrize("released", [True, False])
def test_a_header_with_a_missing_or_ill_typed_entry_is_refused(model, released, tmp_path):
    model.save(file := tmp_path / "model.npz")
    arrays = dict(np.load(FILES[0] if released else file))
    changed = list(edits(json.loads(arrays["header"].item()), 6 if released else 3))
    assert len(changed) > 30
    for header in changed:
        np.savez(file, **arrays | {"header": np.array(json.dumps(header))})
        with pytest.raises(ValueError, match=r"model\.npz (is damaged|was not saved by)"):
            ActionClassifier.load(file)


def test_a_large_array_is_deflated_in_pieces(model, tmp_path):
    large = copy.copy(model)
    large._notes = {
        "codes": np.random.default_rng(0).integers(4, size=(2500, 2000), dtype="int8").T
    }
    large.save(file := tmp_path / "model")
    assert file.stat().st_size < 2e6
    assert_array_equal(ActionClassifier.load(file)._notes["codes"], large._notes["codes"])


def test_a_file_can_name_no_function_but_an_operator(model, tmp_path):
    odd = copy.copy(model)
    odd._notes = {"__tenskern__": "function", "path": "os:getcwd", "defaults": {}}
    odd.save(tmp_path / "model")
    with pytest.raises(ValueError, match="names the function 'os:getcwd'"):
        ActionClassifier.load(tmp_path / "model")


def test_a_pickle_of_version_1_can_be_saved_and_fitted_again(tmp_path):
    file = FOLDER.parent / "estimators" / "v1" / "action-classifier.pkl.gz"
    saved = pickle.loads(gzip.decompress(file.read_bytes()))
    old, X = saved["estimator"], saved["X"]
    old.save(tmp_path / "model")
    opened = ActionClassifier.load(tmp_path / "model")
    assert_allclose(opened.predict_proba(X), saved["results"]["predict_proba"][0], atol=2e-4)
    for method in (opened.is_known, opened.detect):
        with pytest.raises(ValueError, match="must be fitted again"):
            method(X)
    assert old.set_params(max_pivots=4).fit(X, [0, 1] * 2).is_known(X).all()
