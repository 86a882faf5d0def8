"""The cache of compiled kernels may be damaged, full or shared, and never stops a run."""

import errno
import os
import runpy

import numba
import pytest

from tenskern._linalg._numba import _power
from tenskern._simd import _launch


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a kernel as a new process would have it: not compiled, but with its cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (source := tmp_path / "halves.py").write_text("def half(x):\n    return x / 2\n")
    return lambda: _launch.kernel(runpy.run_path(str(source), run_name=__name__)["half"])


def hits(kernel, *arguments):
    """How many of the calls found their code in the cache."""
    assert [kernel(x) for x in arguments] == [x / 2 for x in arguments]
    return kernel.stats.cache_hits.total()


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed code": lambda content: content.replace(b"\x7fELF", bytes(4)).replace(b"half", bytes(4)),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_compiled_again_and_mended(start, tmp_path, suffix):
    assert hits(start(), 3.0) == 0
    (file,) = tmp_path.rglob(f"*.{suffix}")
    for damage in DAMAGE.values():
        file.write_bytes(damage(file.read_bytes()))
        assert (hits(start(), 3.0), hits(start(), 3.0)) == (0, 1)


def test_a_full_disk_is_done_without(start, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left")

    assert hits(start(), 3.0) == 0
    monkeypatch.setattr(os, "replace", full)
    assert hits(start(), 3.0, 3) == 1
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    assert hits(start(), 3.0) == 0


def test_a_file_that_holds_other_code_is_not_run(start, tmp_path):
    """Two processes that compile at once may both take the next free number."""
    assert hits(start(), 3.0, 3) == 0
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert hits(start(), 3.0, 3) == 1


def test_processors_of_other_widths_keep_apart(start, monkeypatch):
    for expected in (0, 1):
        for lanes in (4, 8):
            monkeypatch.setattr(_launch, "LANES", lanes)
            assert hits(start(), 3.0) == expected


def test_the_librarys_own_kernels_have_a_cache():
    assert _power._power.stats.cache_path is not None


def test_a_numba_whose_private_names_changed_still_runs_and_caches(start, monkeypatch):
    def renamed(cache, function):
        raise AttributeError("_cache_file")

    monkeypatch.setattr(_launch._Cache, "__init__", renamed)
    assert (hits(start(), 3.0), hits(start(), 3.0)) == (0, 1)
