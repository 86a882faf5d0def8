"""Resuming, refusing, and reading what was stored."""

import errno
import os
import pickle
import shutil
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context, descriptors, learn
from tenskern._store import fingerprint
from tenskern._utils._extras import MissingExtraError
from tenskern.distributed import LazyMatrix, StoredMatrix, _stored, lazy_descriptors, lazy_gram
from tests.support.jobs import SMALL, killed_while_writing, ragged, stamps

sck = partial(descriptors.sck, **SMALL)
VALUES = np.arange(77.0).reshape(7, 11)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.zarr"


def interrupt(matrix, path, monkeypatch, files=3, **options):
    """Store until so many files, the first of which is the job's, have been written."""
    left = iter(range(files))

    def sync(file):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(KeyboardInterrupt):
            matrix.store(path, **options)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.thorough
def test_a_killed_job_resumes(path):
    """It dies between a tile and its mirror image. The kernel is the same code, in another run."""
    code = "lazy_gram(np.arange(77.0).reshape(7, 11), kernel=lambda a, b: a @ b.T, chunk_size={})"
    imports = "import numpy as np\nfrom tenskern.distributed import lazy_gram\n"
    killed_while_writing(f"{imports}{code.format(2)}.store({str(path)!r})", files=5)
    (draft,) = path.parent.glob("*.partial")
    before = stamps(draft)
    assert (len(before), len(list(draft.rglob("*.part")))) == (4, 1)
    for place in (path, draft, *draft.glob("*/")):
        with pytest.raises(ValueError, match="is unfinished"):
            StoredMatrix(place)

    gram = eval(code.format(5)).store(path)
    assert_array_equal(gram.read(), VALUES @ VALUES.T)
    assert gram.chunks == (2, 2)
    assert {key for key in before if stamps(path)[key] != before[key]} == {("0", "2")}
    assert list(path.parent.iterdir()) == [path]
    assert not list(path.rglob("*.part"))


def scaled(factor):
    return lambda x: sck(x) * np.c_[[factor if len(item) > 99 else 1 for item in x]]


def last_changed():
    sequences = ragged(6)
    sequences[-1][-1, -1, -1] += 1e-9
    return sequences


def in_single_precision():
    with config_context(precision="single"):
        return lazy_descriptors(ragged(6), sck)


OTHERS = {
    "other inputs": [
        lambda: lazy_descriptors(last_changed(), sck),
        lambda: lazy_descriptors(ragged(6)[:5], sck),
        lambda: lazy_descriptors(ragged(6), sck, names=list("abcdef")),
    ],
    "gamma=0.36, not 0.361": [lambda: lazy_descriptors(ragged(6), partial(sck, gamma=0.361))],
    "descriptor='sck', not 'dck'": [lambda: lazy_descriptors(ragged(6), descriptors.dck)],
    "dtype='float64', not 'float32'": [lambda: lazy_descriptors(ragged(6), sck, dtype="float32")],
    "precision='double', not 'single'": [in_single_precision],
}


def test_other_inputs_or_options_are_refused(path, monkeypatch):
    matrix = lazy_descriptors(ragged(6), sck, chunk_size=2)
    interrupt(matrix, path, monkeypatch)
    for state in ("was begun with", "was computed with"):
        before = stamps(path.parent)
        for message, others in OTHERS.items():
            for other in others:
                with pytest.raises(FileExistsError, match=f"{state} {message}"):
                    other().store(path)
        assert stamps(path.parent) == before
        same = lazy_descriptors(ragged(6), partial(sck, gamma=0.36, progress=False))
        assert_allclose(same.store(path).read(), sck(ragged(6)), atol=1e-9)
        assert before.items() <= stamps(path).items()


def test_functions_count_by_their_code_and_what_they_hold(path):
    lazy_descriptors(ragged(3), scaled(2)).store(path)
    lazy_descriptors(ragged(3), scaled(2)).store(path)
    with pytest.raises(FileExistsError, match="another function"):
        lazy_descriptors(ragged(3), scaled(3)).store(path)

    assert fingerprint(lambda x: x * 2) != fingerprint(lambda x: x + 2)
    lock = threading.Lock()
    assert fingerprint([lock, 1]) != fingerprint([lock, 2])
    assert fingerprint({"a", "b", 8, 0}) == fingerprint({0, 8, "b", "a"})


def test_weights_count_in_a_fingerprint(pt):
    import torch

    layer = torch.nn.Linear(2, 2)
    before = fingerprint(layer)
    assert before == fingerprint(pickle.loads(pickle.dumps(layer)))
    layer.bias.data[1] += 1
    assert before != fingerprint(layer)


SCRIPT = """
import functools, random, types
from tenskern.descriptors import sck

OPTIONS, settings, limit = {"gamma": 0.11}, types.SimpleNamespace(factor=0.12), 0.13
start = random.random()  # named below only as an attribute
helpers = types.ModuleType("helpers")
exec("def shift(x): return x + 0.14", vars(helpers))

class Scaler:
    offset = 0.15
    def __call__(self, x):
        return self.twice(x) + self.offset
    @staticmethod
    def twice(x):
        return x * 0.16

@functools.cache
def cached():
    return 0.17

@functools.wraps(sck)
def describe(x):
    rows = sck(x[slice(0, 1).start :], **OPTIONS) * settings.factor * cached()
    return [helpers.shift(Scaler()(row)) * limit * 0.18 for row in rows]
"""


@pytest.mark.parametrize("number", [f"0.1{i}" for i in range(1, 9)])
def test_any_edit_of_what_a_function_uses_counts(number):
    def run(script):
        exec(script, names := {"__name__": "__main__"})
        return fingerprint(names["describe"])

    assert run(SCRIPT) == run(SCRIPT) != run(SCRIPT.replace(number, f"{number}01"))


def test_a_function_compiled_by_numba_counts_by_its_code():
    numba = pytest.importorskip("numba")
    first, same, other = (fingerprint(numba.njit(eval(f"lambda x: x * {k}"))) for k in (2, 2, 3))
    assert first == same != other


def test_a_transformer_resumes_wherever_it_runs(path):
    lazy_descriptors(ragged(2), learn.SCK(**SMALL)).store(path)
    same = learn.SCK(progress=True, backend="numpy", device="cpu", **SMALL).fit(ragged(1))
    lazy_descriptors(ragged(2), same).store(path)
    with pytest.raises(FileExistsError, match="gamma=0.36, not 0.361"):
        lazy_descriptors(ragged(2), same.set_params(gamma=0.361)).store(path)


@pytest.mark.parametrize("values", ["1 3", "1 2 3"])
def test_a_function_that_has_changed_unseen_is_refused(path, monkeypatch, values):
    def function(x):
        return x[:, :1] * np.array(os.environ["FACTORS"].split(), float)

    monkeypatch.setenv("FACTORS", "1 2")
    interrupt(lazy_descriptors(VALUES + 1, function, chunk_size=2), path, monkeypatch)
    monkeypatch.setenv("FACTORS", values)
    with pytest.raises(FileExistsError, match="gave other values"):
        lazy_descriptors(VALUES + 1, function).store(path)


def test_an_item_that_cannot_be_read_fails_before_any_work(path):
    class Clips:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return [float("12x"[index])]

    with pytest.raises(ValueError, match="could not convert"):
        lazy_descriptors(Clips(), np.array, chunk_size=1).store(path)
    assert not list(path.parent.iterdir())


def meanwhile(monkeypatch, event):
    """`event` happens once, as the second chunk is written."""
    syncs = iter([None, None, event])
    monkeypatch.setattr(os, "fsync", lambda file: (next(syncs, None) or int)())


@pytest.mark.parametrize("factor", [1, 2])
def test_a_second_job_is_refused_and_harms_nothing(path, monkeypatch, factor):
    def second_job():
        with pytest.raises(FileExistsError, match="another job is writing"):
            lazy_gram(factor * VALUES).store(path, overwrite=True)

    meanwhile(monkeypatch, second_job)
    assert_array_equal(lazy_gram(VALUES, chunk_size=3).store(path).read(), VALUES @ VALUES.T)
    assert list(path.parent.iterdir()) == [path]


def test_what_appears_at_the_path_during_a_job_is_kept(path, monkeypatch):
    meanwhile(monkeypatch, lambda: (path / "results").mkdir(parents=True))
    with pytest.raises(FileExistsError, match="is no stored matrix"):
        lazy_gram(VALUES, chunk_size=3).store(path, overwrite=True)
    assert (path / "results").is_dir()
    path.rename(path.with_name("moved"))
    before = stamps(path.parent)
    assert_array_equal(lazy_gram(VALUES).store(path).read(), VALUES @ VALUES.T)
    assert stamps(path) == before


def test_a_disk_that_fills_up_leaves_a_draft_to_resume(path, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left")

    meanwhile(monkeypatch, full)
    with pytest.raises(OSError, match="No space left for .*out.zarr; make room"):
        lazy_gram(VALUES, chunk_size=3).store(path)
    before = stamps(path.parent)
    assert (len(before), path.exists()) == (1, False)
    assert_array_equal(lazy_gram(VALUES).store(path).read(), VALUES @ VALUES.T)
    assert before.items() < stamps(path).items()


def test_a_matrix_that_is_replaced_while_it_is_read(path, monkeypatch):
    old, read = lazy_gram(VALUES, chunk_size=4).store(path), _stored._read_chunk

    def replacing(*arguments):
        block = read(*arguments)
        lazy_gram(2 * VALUES, chunk_size=4).store(path, overwrite=True)
        return block

    monkeypatch.setattr(_stored, "_read_chunk", replacing)
    with pytest.raises(FileNotFoundError, match="moved or replaced"):
        old.read()


def test_only_the_lazy_functions_make_a_lazy_matrix():
    with pytest.raises(TypeError, match="lazy_descriptors"):
        LazyMatrix()


def test_the_old_matrix_lasts_until_the_new_one_is_finished(path, monkeypatch):
    old = lazy_gram(VALUES).store(path)
    interrupt(lazy_gram(2 * VALUES, chunk_size=2), path, monkeypatch, overwrite=True)
    assert_array_equal(StoredMatrix(path).read(), VALUES @ VALUES.T)
    new = lazy_gram(3 * VALUES).store(path, overwrite=True)
    assert_array_equal(new.read(), 9 * VALUES @ VALUES.T)
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="moved or replaced"):
        old.read()


@pytest.mark.parametrize("step", range(3))
def test_an_interruption_in_the_last_steps(path, monkeypatch, step):
    lazy_gram(VALUES[1:]).store(path)
    steps = iter(range(step))

    def counted(function):
        def call(*arguments):
            if next(steps, None) is None:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", counted(Path.rename))
        patch.setattr(Path, "iterdir", counted(Path.iterdir))
        with pytest.raises(KeyboardInterrupt):
            lazy_gram(VALUES).store(path, overwrite=True)
    assert_array_equal(lazy_gram(VALUES).store(path, overwrite=True).read(), VALUES @ VALUES.T)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "name",
    ["out.zarr", "out.zarr/a", "out.zarr/zarr.json", "out.zarr.partial/a", "out.zarr.partial/.a"],
)
def test_nothing_else_is_ever_replaced(path, name):
    (file := path.parent / name).parent.mkdir(exist_ok=True)
    file.write_text("{}")
    with pytest.raises((FileExistsError, ValueError), match="no stored|not written by|in the way"):
        lazy_gram(VALUES).store(path, overwrite=True)
    assert file.read_text() == "{}"


def test_bad_places(path, monkeypatch):
    matrix = lazy_gram(VALUES)
    with pytest.raises(ValueError, match="mounted file system"):
        matrix.store("memory://out.zarr")
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        matrix.store(path / "a")
    with pytest.raises(TypeError, match="client must be"):
        matrix.store(path, client="threads")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        StoredMatrix(path)
    with pytest.raises(ValueError, match="no stored matrix"):
        StoredMatrix(path.parent)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: type("Usage", (), {"free": 99}))
    with pytest.raises(OSError, match="of disk"):
        matrix.store(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 8)])
def test_a_lost_chunk_is_noticed_and_made_again(path, damage):
    matrix = lazy_gram(VALUES, chunk_size=3)
    opened = matrix.store(path)
    damage(path / "c/2/1")
    with pytest.raises(OSError, match="c.2.1"):
        opened.read()
    with pytest.raises(ValueError, match="c.2.1 is absent or cut short"):
        StoredMatrix(path)
    assert_array_equal(matrix.store(path).read(), VALUES @ VALUES.T)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"format_version": 1',
            '"format_version": 2',
            "version 2, but this tenskern reads up to 1",
        ),
        ('"tenskern": {', '"other": {', "not written by tenskern"),
        ('"little"', '"big"', "encoded anew"),
        ('"data_type": "float64"', '"data_type": "int64"', "impossible"),
        ('"shape"', '"form"', "damaged"),
        ('"sample": [', '"sample": ["a",', "damaged"),
        ("{", "", "damaged"),
    ],
)
def test_other_metadata_is_refused(path, old, new, message):
    lazy_gram(VALUES).store(path)
    text = (path / "zarr.json").read_text()
    (path / "zarr.json").write_text(text.replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        StoredMatrix(path)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    lazy = lazy_gram(VALUES, np.eye(11), chunk_size=3)
    return lazy.store(tmp_path_factory.mktemp("tiled") / "values.zarr")


def selections(count):
    indices = st.lists(st.integers(-count, count - 1), max_size=9)
    masks = st.lists(st.booleans(), min_size=count, max_size=count)
    return st.slices(count) | indices | masks


@given(rows=selections(7), columns=selections(11))
def test_selections_are_numpy_s(tiled, rows, columns):
    view, expected = tiled[rows][:, columns], VALUES[rows][:, columns]
    assert view.shape == expected.shape
    assert_array_equal(pickle.loads(pickle.dumps(view)), expected)
    assert_array_equal(view[::-1, 1:], expected[::-1, 1:])


def test_other_indices(tiled):
    assert_array_equal(tiled[np.ix_([5, 0], [9, 2, 2])].read(), VALUES[np.ix_([5, 0], [9, 2, 2])])
    assert_array_equal(tiled[[1], ...].read(), VALUES[[1]])
    assert (tiled[-1].tolist(), tiled[2, 4]) == (VALUES[-1].tolist(), VALUES[2, 4])
    assert_array_equal(list(tiled), VALUES)
    for key in (7, [0.5], ([0, 1], [0, 1]), (0, 0, 0), None, [True]):
        with pytest.raises(IndexError):
            tiled[key]


def test_dask_arrays_need_the_extra(tiled, monkeypatch):
    monkeypatch.delitem(sys.modules, "tenskern.distributed._graphs", raising=False)
    monkeypatch.delattr("tenskern.distributed._graphs", raising=False)
    for name in ("dask", "dask.array"):
        monkeypatch.setitem(sys.modules, name, None)
    for matrix in (tiled, lazy_gram(tiled)):
        with pytest.raises(MissingExtraError, match=r"\[dask\]"):
            matrix.to_dask()


def test_replacing_a_matrix_keeps_its_mode_and_a_users_files(path):
    lazy_gram(VALUES).store(path)
    path.chmod(0o700)
    mode, notes = path.stat().st_mode, path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(FileExistsError, match=r"also holds 'notes\.txt'"):
        lazy_gram(2 * VALUES).store(path, overwrite=True)
    notes.unlink()
    assert_allclose(lazy_gram(2 * VALUES).store(path, overwrite=True), 4 * VALUES @ VALUES.T)
    assert path.stat().st_mode == mode
