"""Each compiled kernel against its portable primitive, and the switch between them."""

import math
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest

from tenskern import config_context
from tenskern._linalg import inv_definite
from tenskern._plans._products import mode_grams, mode_products
from tenskern._plans._symmetric import (
    gram_of_moment,
    moment_gradient,
    packed_gram,
    packed_mode_products,
    packed_moment,
)
from tenskern._simd import _launch, runs_compiled
from tenskern.algebra._symmetric import half_gaps
from tenskern.descriptors import dck, dck_plus, sck, sck_plus
from tenskern.descriptors._gaussians import gaussian_sums
from tenskern.descriptors._pivots import gaussians_at
from tenskern.descriptors._sck_plus import joined_moment
from tenskern.epn import pool, signed_power, tepn
from tests.support.scratch import poison_scratch


def _simplices(rng, n, side):
    return rng.normal(size=(n, math.comb(side + 2, 3)))


def _definite(rng, n, side):
    x = rng.normal(size=(n, side, 3 * side))
    return (x @ x.swapaxes(1, 2),)


def _joined(rng, n, side):
    frames, time_side = 101 if side < 6 else 7, 1 + side % 4
    clock = [rng.normal(size=(n, frames, math.comb(time_side + k - 1, k))) for k in range(3)]
    return rng.normal(size=(2, n, side, frames)), time_side, *clock, _simplices(rng, n, time_side)


def _gaussians(rng, n, side):
    rows, columns, joints, pivots, times = side, 30 - side, 1 + side % 3, 2 + side % 4, 2 + side % 5
    shapes = [(2, joints, rows), (2, joints, columns), (rows + columns - 1,)]
    shapes += [(2, pivots, joints, rows), (2, pivots, joints, columns)]
    return [rng.normal(size=(n, *shape)) for shape in (*shapes, (times, rows), (times, columns))]


def _modes(rng, n, side, more=(2, 1)):
    old, new = (side, 3, 1, more[0]), (4 + more[1], 2, 3 + more[1], 1)
    return [rng.normal(size=(n, *shape)) for shape in (old, *zip(new, old, strict=True))]


CASES = [
    (inv_definite, _definite),
    (packed_moment, lambda r, n, d: (3, r.normal(size=(n, d, 9)), 0.25)),
    (packed_moment, lambda r, n, d: (3, r.random((n, d, 200)), r.random((n, 1, 200)))),
    (packed_moment, lambda r, n, d: (2, r.normal(size=(n + 64, d, 1 + d // 3)))),
    (gaussians_at, lambda r, n, d: (r.normal(size=(n, 2, d + 7)), r.random((3, 1)), 0.7)),
    (gram_of_moment, lambda r, n, d: (3, r.normal(size=(n, d + 1, 1 + d * d // 20)))),
    (moment_gradient, lambda r, n, d: (3, r.random((n, d, 50)), _simplices(r, n, d))),
    (joined_moment, _joined),
    (packed_mode_products, lambda r, n, d: (3, _simplices(r, n, d), r.random((n, 9, d)))),
    (packed_mode_products, lambda r, n, d: (3, _simplices(r, n, 4), r.random((1, d, 4)))),
    (packed_gram, lambda r, n, d: (3, _simplices(r, n, d))),
    (packed_gram, lambda r, n, d: (3, _simplices(r, n, d), r.random((n, d, d)))),
    (mode_products, _modes),
    (mode_grams, lambda r, n, d: (r.normal(size=(n, 2, d, 1, 5)),)),
    (mode_products, partial(_modes, more=(17, 15))),
    (
        mode_grams,
        lambda r, n, d: (r.normal(size=(n, 63, d, 1, 5, 15))[:, :, : 1 + d // 2],),
    ),
    (half_gaps, lambda r, n, d: (r.normal(size=(n, d)), r.permutation(d))),
    (gaussian_sums, _gaussians),
]


def _listed(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize(("primitive", "make"), CASES)
@pytest.mark.parametrize(("count", "side"), [(1, 1), (3, 2), (8, 5), (9, 14), (19, 23)])
def test_a_kernel_equals_its_portable_primitive(rng, primitive, make, count, side):
    arguments = make(rng, count, side)
    kernel = primitive.routes[0].run
    with config_context(compiled=False):
        expected = primitive(*arguments)
    results = zip(_listed(kernel(*arguments)), _listed(primitive(*arguments)), strict=True)
    for (result, routed), wanted in zip(results, _listed(expected), strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-13 * abs(wanted).max())
        np.testing.assert_array_equal(routed, result)


@pytest.mark.parametrize(("primitive", "make"), CASES)
@pytest.mark.parametrize("side", [1, 2, 3, 4, 13, 25])
def test_a_kernel_stays_in_its_scratch_and_ignores_what_was_there(
    rng, monkeypatch, primitive, make, side
):
    arguments = make(rng, 9, side)
    expected = primitive(*arguments)
    poison_scratch(monkeypatch)
    np.testing.assert_equal(primitive(*arguments), expected)


def test_items_that_the_kernels_decline_fit_the_working_memory(rng):
    features = rng.random((4, 500, 40))
    with config_context(working_memory=2**24):
        pool(features, 0.5)  # builds the tables
        tracemalloc.start()
        pool(features, 0.5)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**24


def test_threads_and_neighbours_change_no_bit(rng):
    simplex, matrix = _simplices(rng, 70, 21), rng.normal(size=(70, 21, 21))
    with config_context(threads=3):
        together = packed_mode_products(3, simplex, matrix)
    with config_context(threads=1):
        np.testing.assert_array_equal(
            packed_mode_products(3, simplex[5:], matrix[5:]), together[5:]
        )


def test_strided_and_misaligned_arrays_are_read_as_they_are(rng):
    x = rng.normal(size=(9, 5, 12))
    odd = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape)
    for view in (odd, np.asfortranarray(x), x[::-1].copy()[::-1]):
        np.testing.assert_array_equal(packed_moment(3, view), packed_moment(3, x))


@pytest.mark.parametrize(
    ("operator", "tolerance"),
    [
        (sck, 1e-4),
        (sck_plus, 1e-4),
        (dck, 1e-7),
        (dck_plus, 1e-7),
        (lambda xs: pool(xs[0].reshape(5, -1, 6), 0.5), 1e-10),
        (lambda xs: tepn(xs[0].reshape(5, 4, 3, 6), 0.5), 1e-10),
    ],
)
def test_operators_agree_on_both_routes(be, rng, operator, tolerance):
    walks = [0.05 * rng.normal(size=(frames, 3, 3)).cumsum(axis=0) for frames in (40, 33, 9)]
    walks = [be.array(x) for x in walks]
    with config_context(compiled=False):
        expected = be.numpy(operator(walks))
    assert np.linalg.norm(be.numpy(operator(walks)) - expected) < tolerance * np.linalg.norm(
        expected
    )


def test_only_plain_double_host_arrays_are_compiled(be):
    x = be.array(np.ones(3))
    assert runs_compiled(x) == (be.name in ("numpy", "pytorch") and be.device == "cpu")
    assert not runs_compiled(be.array(np.ones(3), "float32"))
    with config_context(compiled=False):
        assert not runs_compiled(x)


def test_arrays_that_need_a_gradient_are_not_compiled(pt):
    assert not runs_compiled(pt.leaf(np.ones(3)))


def test_transforms_and_tracers_see_the_portable_route(pt, rng):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def root(x):
        return signed_power(x, 0.5)

    x = pt.array(rng.random((3, 50)))
    with config_context(check_values=False):
        torch.testing.assert_close(torch.func.functionalize(root)(x), x.sqrt())
        torch.testing.assert_close(make_fx(root)(2 * x)(x), x.sqrt())


def test_the_cache_follows_every_file_that_a_kernel_imports_from(tmp_path, monkeypatch):
    def name(constant):
        (tmp_path / "_simd/_far.py").write_text(f"PAD = {constant}")
        scope = {}
        exec(compile("def f(): pass", str(tmp_path / "_own.py"), "exec"), scope)
        return _launch.kernel(scope["f"]).__qualname__

    monkeypatch.setattr(_launch, "_PACKAGE", tmp_path)
    for folder in ("_simd", "epn/_numba"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "_own.py").write_text("from tenskern.epn._numba._near import step")
    (tmp_path / "epn/_numba/_near.py").write_text("from tenskern._simd._far import PAD")
    assert name(4) == name(4) != name(5)


def test_numba_is_imported_late_and_may_be_broken():
    script = """
import sys, warnings, numpy as np, tenskern
assert "numba" not in sys.modules
import importlib.machinery as machinery
class Broken:
    def find_spec(self, name, *rest):
        return machinery.ModuleSpec(name, self) if name == "numba" else None
    def create_module(self, spec):
        raise ImportError("Numba needs an older NumPy")
    exec_module = create_module
sys.meta_path.insert(0, Broken())
print(tenskern.epn.pool(np.tile(np.eye(2), (512, 1)), 1.0).sum())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "1.0\n"
    assert "runs without it: Numba needs an older NumPy" in done.stderr


@pytest.mark.parametrize("terminal", [True, False])
def test_compiling_is_announced_once_on_a_terminal(tmp_path, monkeypatch, capsys, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    _launch._announce.cache_clear()
    for name in ("one", "two"):
        (path := tmp_path / f"{name}.py").write_text("def f(x): return x + 1")
        exec(compile(path.read_text(), str(path), "exec"), scope := {"__name__": __name__})
        assert _launch.kernel(scope["f"])(1) == 2
    assert capsys.readouterr().err.count("compiling CPU kernels") == terminal
