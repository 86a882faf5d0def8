"""Under emulation: a batch makes few launches on a GPU, and never waits once checks are off.

Every public operator of the six operator packages is here, on each of its routes.
"""

import inspect
from collections import Counter
from functools import partial

import numpy as np
import pytest

from tenskern import algebra, backend, config_context, descriptors, epn, grassmann, kernels
from tests.support import emulated_cupy, operators

PACKAGES = backend, algebra, epn, grassmann, kernels, descriptors
# These take no batch, or exist to move values to or from the host.
EXEMPT = {
    *("config_context", "get_config", "set_config", "plan_contraction", "packed_size"),
    *("synchronize", "to_backend", "to_numpy", "random_subspaces"),
    *("definiteness", "check_gram", "median_bandwidth"),
}
# These loop over the batch inside cuSOLVER's wrappers.
LOOPING = {"svd", "svdvals", "qr", "lstsq", "pinv", "matrix_rank"}


def _ragged(rng, n, longest=20):
    """Sequences with more distinct lengths in a larger batch."""
    return [rng.uniform(-1, 1, (longest - i % min(longest - 1, n // 8), 2, 2)) for i in range(n)]


def _short(rng, n):
    return _ragged(rng, n, 3)


def _listed(rng, n):
    return list(rng.normal(size=(n, 3, 4, 5)))


def _ranks(rng, n):
    return np.linalg.qr(rng.normal(size=(n, 14, 13)))[0]


tensors, features, definite, bases = (
    operators.ALL[name][0] for name in ("hosvd", "moment", "matrix_power", "grassmann_kernel")
)
FEW = {"n_pivots": 2, "n_time_pivots": 2}
ROUTES = {
    "multi_mode_product": (
        tensors,
        lambda x: algebra.multi_mode_product(x, [x[0, 0]], [2], order=3),
    ),
    "asinhe": (tensors, partial(epn.asinhe, gamma=2)),
    "sigme": (tensors, partial(epn.sigme, eta=2)),
    "power_euclidean_distance": (tensors, lambda x: epn.power_euclidean_distance(x, x[0], 0.8)),
    "power_euclidean_product": (tensors, lambda x: epn.power_euclidean_product(x, x[0], 0.8)),
    "principal_angles": (bases, lambda x: grassmann.principal_angles(x[:, None], x[:2])),
    "distance": (bases, lambda x: grassmann.distance(x, x[0])),
    **{
        f"pairwise_distances-{metric}": (
            bases,
            partial(grassmann.pairwise_distances, metric=metric),
        )
        for metric in ("geodesic", "projection", "martin", "asimov")
    },
    "pairwise_distances-ranks": (bases, lambda x: grassmann.pairwise_distances(x, x[:, :, :1])),
    "exp": (bases, lambda x: grassmann.exp(x, x[0])),
    "log": (bases, lambda x: grassmann.log(x[0], x)),
    "geodesic": (bases, lambda x: grassmann.geodesic(x[0], x, 0.3)),
    "parallel_transport": (bases, lambda x: grassmann.parallel_transport(x[0], x, x)),
    "mean-items": (bases, partial(grassmann.mean, max_iter=1)),
    "mean-sets": (bases, lambda x: grassmann.mean(x.reshape(-1, 4, 6, 2), max_iter=1)),
    "mean-projection": (bases, partial(grassmann.mean, metric="projection")),
    "plucker_coordinates": (bases, grassmann.plucker_coordinates),
    "projection_embedding": (bases, grassmann.projection_embedding),
    **{
        f"grassmann_kernel-{embedding}-{kind}": (
            bases,
            partial(kernels.grassmann_kernel, embedding=embedding, kind=kind, bandwidth=width),
        )
        for embedding in ("projection", "binet-cauchy")
        for kind, width in [("polynomial", 1), ("rbf", "median"), ("laplace", 1)]
    },
    "grassmann_kernel-wide": (_ranks, partial(kernels.grassmann_kernel, embedding="plucker")),
    "sum_kernel": (_listed, partial(kernels.sum_kernel, rank=2, bandwidth="median")),
    "product_kernel": (tensors, partial(kernels.product_kernel, rank=2, kind="laplace")),
    "dusk_kernel": (tensors, partial(kernels.dusk_kernel, rank=2, max_iter=2, bandwidth="median")),
    "nystroem_features": (bases, lambda x: kernels.nystroem_features(x, 3)),
    "soft_kmeans": (bases, lambda x: kernels.soft_kmeans(x, 3, n_iter=2, space="grassmann")[0]),
    "repair_gram": (definite, kernels.repair_gram),
    "matrix_log": (definite, algebra.matrix_log),
    "packed_transform": (features, lambda x: algebra.packed_transform(x[:, 0], x[:, 1:4, :2])),
    "packed_contract": (features, lambda x: algebra.packed_contract(x[:, 0], x[0, 1, :2])),
    "pooling_kernel": (features, kernels.pooling_kernel),
    "pool-whiten": (features, partial(epn.pool, gamma=0.5, method="whiten")),
    "sck-whiten": (_ragged, partial(descriptors.sck, **FEW, method="whiten")),
    "sck-ragged": (_ragged, partial(descriptors.sck, **FEW)),
    "sck_plus": (_ragged, partial(descriptors.sck_plus, n_pivots=2, n_time_pivots=(2, 2, 2))),
    "dck": (_ragged, partial(descriptors.dck, **FEW)),
    "dck_plus": (_ragged, partial(descriptors.dck_plus, **FEW)),
    "sck_kernel-ragged": (_short, descriptors.sck_kernel),
    "dck_kernel": (_short, descriptors.dck_kernel),
}
CASES = {**operators.ALL, **ROUTES}
del CASES["sck_kernel"]  # its ragged case is quicker
FEWER, MORE = 48, 96
every_case = pytest.mark.parametrize("name", CASES)


def test_every_public_operator_has_a_case():
    public = {
        name
        for package in PACKAGES
        for name in package.__all__
        if inspect.isfunction(getattr(package, name))
    }
    assert public - {name.split("-")[0] for name in CASES} == EXEMPT


def counted(emulated, name, count, dtype, checks):
    make, call = CASES[name]
    x = make(np.random.default_rng(0), 24 if checks else count)
    if checks:  # values then choose the route, so both batches repeat the same ones
        x = x * (count // 24) if isinstance(x, list) else np.concatenate([x] * (count // 24))
    x = emulated.arrays(x, dtype) if isinstance(x, list) else emulated.array(x, dtype)
    with config_context(check_values=checks, working_memory=2**40):
        call(x)  # uploads the tables
        emulated_cupy.counts.clear()
        call(x)
    return emulated_cupy.counts.copy()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float64") for name in CASES]
    + [(name, "float32") for name in CASES if name.startswith(("pairwise", "grassmann", "pool"))],
)
def test_launches_do_not_grow_and_nothing_waits(emulated, name, dtype):
    few, many = (counted(emulated, name, count, dtype, False) for count in (FEWER, MORE))
    assert 0 < many["operations"] <= few["operations"]
    assert many["uploads"] <= few["uploads"]
    assert few["waits"] == many["waits"] == 0
    assert not LOOPING & (few + many).keys()


@every_case
@pytest.mark.filterwarnings("ignore::tenskern.grassmann.ConvergenceWarning")
def test_with_checks_on_the_waits_do_not_grow(emulated, name):
    few, many = (counted(emulated, name, count, "float64", True) for count in (FEWER, MORE))
    assert many["waits"] <= few["waits"]
    assert many["operations"] <= few["operations"]
    assert not LOOPING & (few + many).keys()


def test_the_counts_see_a_loop_and_a_wait(emulated, monkeypatch):
    monkeypatch.setitem(CASES, "loop", (tensors, lambda x: [float(item.sum()) for item in x]))
    few, many = (counted(emulated, "loop", count, "float64", False) for count in (FEWER, MORE))
    assert many["operations"] - few["operations"] == many["waits"] - few["waits"] == MORE - FEWER


@pytest.fixture
def torch_launches(pt):
    """Counts the operations of a call and its backward pass on a device that holds no values."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.__name__.split(".")[0].removeprefix("_").removeprefix("linalg_")
            self.seen[name] += not function.is_view
            return function(*args, **kwargs or {})

    def count(name, size):
        make, call = CASES[name]
        host = make(np.random.default_rng(0), size)
        # Autograd adds up the gradient of each item of a list apart, so lists only go forward.
        listed, empty = isinstance(host, list), partial(torch.empty, device="meta", dtype=float)
        x = [empty(item.shape) for item in host] if listed else empty(host.shape).requires_grad_()
        with config_context(check_values=False, working_memory=2**40):
            call(x)  # uploads the tables
            with Watch() as watch:
                watch.seen = Counter()
                total = call(x).sum()
                if not listed:
                    total.backward()
        return watch.seen

    if pt.device != "cpu":
        pytest.skip("one run is enough")
    return count


@every_case
def test_pytorch_launches_do_not_grow_forward_or_backward(torch_launches, name):
    """A tensor without values cannot be read, so any wait is an error."""
    few, many = (torch_launches(name, count) for count in (FEWER, MORE))
    assert 0 < many.total() <= few.total(), many - few
    assert not LOOPING & (few + many).keys()
