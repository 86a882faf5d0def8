"""Every registered fast path against its formula, on the arguments that real calls give it."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import tensorly as tl

from tenskern import algebra, config_context, descriptors, epn, grassmann, kernels
from tenskern._engine._entry import SHORTCUTS
from tenskern._engine._policy import following, policy
from tenskern._engine._registry import FORMULAS, FastPath
from tenskern.backend import to_backend, to_numpy
from tenskern.grassmann._pairs import BasisPair
from tests.support import oracles
from tests.support.oracles import relative

torch = pytest.importorskip("torch")
PATHS = {f"{f.name}-{path.name}": (f, path) for f in FORMULAS.values() for path in f.paths}
ON_A_GPU = "inverse_power-without_iterates"  # on a CPU an earlier path always applies


def _calls(rng):
    """(operator, input) pairs that between them reach every path."""
    features, walks = rng.normal(size=(9, 20, 6)), rng.uniform(-1, 1, (2, 9, 3, 2))
    bases, few = oracles.orthonormal(rng, 30, 12, 3), {"n_pivots": 2, "n_time_pivots": 2}
    cubes = np.stack([oracles.moment(v) for v in features])
    cubes = np.ascontiguousarray(cubes)
    return [
        (partial(epn.pool, gamma=0.5), features),
        (partial(epn.pool, gamma=0.5), rng.random((30, 4, 9))),
        (partial(epn.pool, gamma=0.36, method="whiten"), features),
        (partial(epn.tepn, gamma=0.5), cubes),
        (partial(epn.sepn, gamma=0.5), cubes),
        (partial(algebra.hosvd, order=3), rng.normal(size=(20, 3, 4, 5))),
        (partial(descriptors.dck, **few, bandwidth=1.0), walks),
        (partial(descriptors.sck_plus, **few, bandwidth=1.0), walks),
        (lambda x: grassmann.distance(x[0], x[1:3]), bases),
        *((partial(grassmann.pairwise_distances, metric=m), bases) for m in ("geodesic", "martin")),
        *(
            (partial(kernels.grassmann_kernel, embedding=e), bases)
            for e in ("projection", "plucker")
        ),
        (partial(kernels.grassmann_kernel, kind="polynomial"), bases),
        (lambda x: kernels.sum_kernel(x, rank=2, uncertainty=[1 + x[:, 0, :2] ** 2] * 2), features),
    ]


@cache
def _taken():
    """For each path, the backend, policy and arguments of a few of the calls that it answered."""
    seen, call = {name: {} for name in PATHS}, FastPath.__call__

    def watched(path, formula, *arguments):
        result = call(path, formula, *arguments)
        if result is not NotImplemented:
            seen[f"{formula.name}-{path.name}"].setdefault(route, (policy(*arguments), arguments))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FastPath, "__call__", watched)
        for route in [("numpy", "float64"), ("pytorch", "float64"), ("pytorch", "float32")]:
            tl.set_backend(route[0])
            for operator, host in _calls(np.random.default_rng(0)):
                x = to_backend(host.astype(route[1]))
                if route[0] == "numpy":
                    operator(x)
                    with config_context(compiled=False):
                        operator(x)
                else:
                    _arrays(operator(x.requires_grad_()), ())[0].sum().backward()
    seen[ON_A_GPU] = {route: seen["inverse_power-by_eigenvalues"][route]}
    tl.set_backend("numpy")
    return seen


def _arrays(result, arguments):
    if callable(result):  # a source of tiles
        return [arguments[0].matrix(result)]
    return list(result) if isinstance(result, list | tuple) else [result]


def _leaves(arguments):
    """The arguments with fresh leaves for their tracked tensors, and those leaves."""
    leaves = []

    def fresh(x):
        if isinstance(x, BasisPair):
            return replace(
                x, left=fresh(x.left), right=fresh(x.right), weights=tuple(map(fresh, x.weights))
            )
        if isinstance(x, torch.Tensor) and x.requires_grad:
            leaves.append(x := x.detach().requires_grad_())
        return x

    return list(map(fresh, arguments)), leaves


def _outcome(name, run, arguments):
    arguments, leaves = _leaves(arguments)
    if name.startswith("recompose") and leaves:  # its values must follow from its matrix
        matrix, values, vectors = arguments[:3]
        spectrum = FORMULAS["eigenvalues"](matrix, values, vectors)
        arguments[3:], leaves = (spectrum**2, 2 * values), [matrix]
    results = _arrays(run(*arguments), arguments)
    if name.startswith(
        ("descending_eigh", "refined_axes", "mode_factors")
    ):  # an eigenvector has no sign
        results = [abs(x) for x in results]
    if leaves and results[0].requires_grad:
        rng = np.random.default_rng(0)
        loss = sum((x * torch.tensor(rng.normal(size=x.shape))).sum() for x in results)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        # A formula on symmetric matrices may split a gradient between mirror images.
        results += [g + g.mT if name.startswith("inverse_power") else g for g in gradients]
    return [to_numpy(x) for x in results]


@pytest.mark.parametrize("name", PATHS)
def test_a_fast_path_gives_its_formulas_values_and_gradients(name):
    formula, path = PATHS[name]
    if "compiled" in name or "numba" in name:
        pytest.importorskip("numba")
    assert _taken()[name], "no call in _calls takes this path"
    try:
        for (backend, dtype), (chosen, arguments) in _taken()[name].items():
            tl.set_backend(backend)
            with following(chosen):
                found = _outcome(name, partial(path, formula), arguments)
            with following(chosen, fast=False, compiled=False):
                expected = _outcome(name, formula.plain, arguments)
            for result, wanted in zip(found, expected, strict=True):
                assert result.shape == wanted.shape
                error = relative(result, wanted) if wanted.any() else abs(result).max()
                assert error < (1e-8 if dtype == "float64" else 2e-4), (backend, dtype)
    finally:
        tl.set_backend("numpy")


def _small_calls(rng):
    bases, features = oracles.orthonormal(rng, 6, 9, 2), rng.normal(size=(30, 4))
    near = np.linalg.qr(bases[0] + 1e-9 * bases[1])[0]
    return [
        *(
            (f, x, bases[0])
            for f in (grassmann.distance, grassmann.principal_angles)
            for x in (bases[1], near)
        ),
        (kernels.grassmann_kernel, bases),
        (kernels.grassmann_kernel, bases, bases[:2, :, :1]),
        (grassmann.subspace, features, 3),
        (algebra.hosvd, rng.normal(size=(3, 4, 5)), (2, 4, 3)),
        (algebra.matrix_power, features.T @ features, -0.5),
        (epn.tepn, rng.normal(size=(3, 3, 3)), 0.4),
        (epn.tepn, algebra.moment(features), 0.4),
        (epn.pool, features, 0.4),
    ]


@pytest.mark.parametrize("key", list(SHORTCUTS))
def test_a_shortcut_gives_its_operators_result_and_leaves_it_the_errors(monkeypatch, rng, key):
    run, calls = SHORTCUTS[key], [x for x in _small_calls(rng) if key.endswith(f".{x[0].__name__}")]
    monkeypatch.delitem(SHORTCUTS, key)
    assert calls
    for operator, x, *rest in calls:
        found, expected = run(x, *rest), operator(x, *rest)
        if isinstance(expected, tuple):
            found, expected = (np.concatenate([y[0], *y[1]], None) for y in (found, expected))
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-15, strict=True)
        for spoilt in (np.nan * x, np.inf * x, 0 * x, 1e200 * x, x.astype("float32"), x[..., :0]):
            assert run(spoilt, *rest) is NotImplemented
        assert run(x, *rest, unknown=1) is NotImplemented
