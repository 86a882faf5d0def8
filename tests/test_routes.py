"""Every route against its formula, on the arguments that real calls give it."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import tensorly as tl

from tenskern import algebra, config_context, descriptors, epn, grassmann, kernels
from tenskern._engine._policy import following, policy
from tenskern._engine._routes import Formula, Route
from tenskern._linalg import eigenvalues
from tenskern.backend import routes_taken, to_backend, to_numpy
from tenskern.grassmann._internal import BasisPair
from tests.support import backends, host_kernels, oracles
from tests.support.oracles import relative

torch = pytest.importorskip("torch")
FORMULAS = {
    x
    for name, module in list(sys.modules.items())
    if name.startswith("tenskern.")
    for x in vars(module).values()
    if isinstance(x, Formula)
}
ROUTES = {f"{f.name}-{route.name}": (f, route) for f in FORMULAS for route in f.routes}
ON_A_GPU = "inverse_power-without_iterates"  # on a CPU an earlier route always applies
CUDA = {name for name in ROUTES if "-cuda_" in name}


def _calls(rng):
    """(operator, input) pairs that between them reach every route."""
    features, walks = rng.normal(size=(9, 20, 6)), rng.uniform(-1, 1, (2, 9, 3, 2))
    bases, few = oracles.orthonormal(rng, 30, 12, 3), {"n_pivots": 2, "n_time_pivots": 2}
    cubes = np.stack([oracles.moment(v) for v in features])
    cubes, wide = np.ascontiguousarray(cubes), rng.normal(size=(33, 20, 20))
    return [
        (partial(epn.pool, gamma=0.36, order=2, method="whiten"), features),
        (partial(epn.pool, gamma=0.5), features),
        (algebra.packed_moment, rng.normal(size=(9, 200, 20))),
        (partial(epn.pool, gamma=0.5), rng.random((30, 4, 9))),
        (partial(epn.pool, gamma=0.36, method="whiten"), features),
        (partial(epn.tepn, gamma=0.5), cubes),
        (partial(epn.tepn, gamma=0.5), cubes[0]),
        (partial(epn.pool, gamma=0.5), features[0]),
        (partial(epn.sepn, gamma=0.5), cubes),
        (partial(algebra.hosvd, order=3), rng.normal(size=(20, 3, 4, 5))),
        (partial(algebra.hosvd, order=3), rng.normal(size=(5, 10, 10, 11))),
        (lambda x: grassmann.mode_subspaces(x, 2, order=3).bases, rng.normal(size=(5, 10, 10, 11))),
        (partial(grassmann.subspace, rank=2), np.eye(6)[None] * features[:, :1, :1]),
        (partial(algebra.tucker, rank=(2, 3, 5), order=3), rng.normal(size=(21, 3, 4, 5))),
        (partial(algebra.cp, rank=2, order=3, max_iter=5), rng.normal(size=(21, 3, 4, 5))),
        (partial(descriptors.dck, **few, bandwidth=1.0), walks),
        (partial(descriptors.sck_plus, **few, bandwidth=1.0), walks),
        (lambda x: grassmann.distance(x[0], x[1:3]), bases),
        (lambda x: grassmann.distance(x[0], x[1]), bases),
        (lambda x: kernels.grassmann_kernel(x[:4], x[4:7, :, :2]), bases),
        (lambda x: grassmann.subspace(x[0], 3), features),
        (partial(algebra.hosvd, rank=(2, 4, 3)), rng.normal(size=(3, 4, 5))),
        (lambda x: algebra.matrix_power(x[0].T @ x[0], -0.5), features),
        (lambda x: grassmann.principal_angles(x[0], x[1]), bases),
        *(
            (partial(grassmann.pairwise_distances, metric=m), bases)
            for m in ("geodesic", "martin", "projection")
        ),
        *(
            (partial(kernels.grassmann_kernel, embedding=e), bases)
            for e in ("projection", "plucker")
        ),
        (partial(kernels.grassmann_kernel, kind="polynomial"), bases),
        (kernels.grassmann_kernel, oracles.orthonormal(rng, 30, 200, 20)),
        (lambda x: algebra.packed_transform(algebra.packed_moment(x), x), wide),
        (lambda x: kernels.sum_kernel(x, rank=2, uncertainty=[1 + x[:, 0, :2] ** 2] * 2), features),
    ]


def _cuda_calls(rng):
    """Likewise for the CUDA kernels, each of which takes a second to compile for the host."""
    bases, few = oracles.orthonormal(rng, 9, 20, 8), {"n_pivots": 2, "n_time_pivots": 3}
    return [
        (partial(epn.pool, gamma=0.5), rng.normal(size=(9, 20, 7))),
        (partial(epn.pool, gamma=0.5, centre=True), rng.normal(size=(9, 20, 7))),
        (lambda x: algebra.matrix_power(x.swapaxes(1, 2) @ x, 0.3), rng.normal(size=(9, 20, 7))),
        (partial(descriptors.sck, **few, bandwidth=1.0), rng.uniform(-1, 1, (2, 9, 3, 2))),
        (lambda x: grassmann.principal_angles(x[0], x[1:]), bases),
        (grassmann.pairwise_distances, bases),
        (partial(kernels.grassmann_kernel, embedding="plucker"), bases),
    ]


@contextmanager
def _watching(seen, setting):
    """Note under `setting` the policy and arguments of the first call that each route answers."""
    call = Route.take

    def watched(route, formula, *arguments):
        result = call(route, formula, *arguments)
        if result is not NotImplemented:
            seen[f"{formula.name}-{route.name}"].setdefault(
                setting, (policy(*arguments), arguments)
            )
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Route, "take", watched)
        yield


@cache
def _taken_on_gpus():
    """As `_taken`, with the CUDA kernels on. PyTorch's calls ask for a gradient."""
    seen = {name: {} for name in ROUTES}
    for gpu in backends.CUPY, backends.TORCH_GPU:
        tl.set_backend(gpu.name)
        with _watching(seen, (gpu.name, "float64")), config_context(cuda_kernels=True):
            for operator, host in _cuda_calls(np.random.default_rng(0)):
                if gpu.name == "pytorch":
                    operator(gpu.leaf(host))
                operator(gpu.array(host))
    tl.set_backend("numpy")
    return seen


@cache
def _taken():
    """For each route, the backend, policy and arguments of a few of the calls that it answered."""
    seen = {name: {} for name in ROUTES}
    for setting in [("numpy", "float64"), ("pytorch", "float64"), ("pytorch", "float32")]:
        with _watching(seen, setting):
            tl.set_backend(setting[0])
            for operator, host in _calls(np.random.default_rng(0)):
                x = to_backend(host.astype(setting[1]))
                if setting[0] == "numpy":
                    operator(x)
                    with config_context(compiled=False):
                        operator(x)
                else:
                    _arrays(operator(x.requires_grad_()), ())[0].sum().backward()
    seen[ON_A_GPU] = {setting: seen["inverse_power-by_eigenvalues"][setting]}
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
        spectrum = eigenvalues(matrix, values, vectors)
        arguments[3:], leaves = (spectrum**2, 2 * values, values**2, values**2), [matrix]
    results = _arrays(run(*arguments), arguments)
    if name.startswith(
        ("descending_eigh", "refined_axes", "mode_factors")
    ):  # an eigenvector has no sign
        results = [abs(x) for x in results]
    if leaves and results[0].requires_grad:
        rng = np.random.default_rng(0)
        loss = sum((x * torch.tensor(rng.normal(size=x.shape)).to(x.device)).sum() for x in results)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        # A formula on symmetric matrices may split a gradient between mirror images.
        results += [g + g.mT if name.startswith("inverse_power") else g for g in gradients]
    return [to_numpy(x) for x in results]


@pytest.mark.every_case
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.thorough] * (x in CUDA)) for x in sorted(ROUTES)]
)
def test_a_route_gives_its_formulas_values_and_gradients(name):
    formula, route = ROUTES[name]
    if "compiled" in name:
        pytest.importorskip("numba")
    if name in CUDA and backends.EMULATED and not host_kernels.AVAILABLE:
        pytest.skip("it needs g++ on Linux")
    taken = (_taken_on_gpus if name in CUDA else _taken)()[name]
    assert taken, "no call in _calls takes this route"
    try:
        for (backend, dtype), (chosen, arguments) in taken.items():
            tl.set_backend(backend)
            with following(chosen):
                found = _outcome(name, partial(route.take, formula), arguments)
            with following(chosen, fast=False, compiled=False):
                expected = _outcome(name, formula.definition, arguments)
            for result, wanted in zip(found, expected, strict=True):
                assert result.shape == wanted.shape
                error = relative(result, wanted) if wanted.any() else abs(result).max()
                assert error < (1e-8 if dtype == "float64" else 2e-4), (backend, dtype)
    finally:
        tl.set_backend("numpy")


def test_a_call_tells_which_routes_it_takes(rng):
    cubes = algebra.moment(rng.normal(size=(40, 9, 4)))
    with config_context(compiled=False, working_memory=2**17, threads=2):
        assert routes_taken(epn.tepn, cubes, 0.5)["normalize_tensors"] == [
            "as_simplices",
            "detecting_symmetry",
        ]
        taken = routes_taken(epn.tepn, cubes, 0.5, symmetric=False)
    assert taken["normalize_tensors"] == ["formula"]


def test_numpys_numbers_as_options_leave_a_tiny_call_uncompiled(rng):
    x = rng.normal(size=(30, 5))
    taken = routes_taken(epn.pool, x, np.float64(0.5), order=np.int64(3), weighted=np.True_)
    assert taken == routes_taken(epn.pool, x, 0.5) == {"pool_batch": ["of_one_set"]}
