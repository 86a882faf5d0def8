"""Under emulation: a batch makes few launches on a GPU, and never waits once checks are off."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from tenskern import config_context
from tests.support import emulated_cupy
from tests.support.operators import GPU, OPERATORS, Operator, each_operator, tensors

# These loop over the batch inside cuSOLVER's wrappers.
LOOPING = {"svd", "svdvals", "qr", "lstsq", "pinv", "matrix_rank"}


FEWER, MORE = 48, 96


def counted(emulated, name, count, dtype, checks):
    make, call, _ = OPERATORS[name]
    x = make(np.random.default_rng(0), 24 if checks else count)
    if checks:  # values then choose the route, so both batches repeat the same ones
        x = x * (count // 24) if isinstance(x, list) else np.concatenate([x] * (count // 24))
    x = emulated.arrays(x, dtype) if isinstance(x, list) else emulated.array(x, dtype)
    with config_context(check_values=checks, working_memory=2**40):
        call(x)  # uploads the tables
        emulated_cupy.counts.clear()
        call(x)
    return emulated_cupy.counts.copy()


@each_operator(GPU)
def test_launches_do_not_grow_and_nothing_waits(emulated, name):
    dtype_picks_the_route = name.startswith(("pairwise", "grassmann", "pool"))
    for dtype in ("float64", "float32") if dtype_picks_the_route else ("float64",):
        few, many = (counted(emulated, name, count, dtype, False) for count in (FEWER, MORE))
        assert 0 < many["operations"] <= few["operations"]
        assert many["uploads"] <= few["uploads"]
        assert few["waits"] == many["waits"] == 0
        assert not LOOPING & (few + many).keys()


@each_operator(GPU)
@pytest.mark.filterwarnings("ignore::tenskern.grassmann.ConvergenceWarning")
def test_with_checks_on_the_waits_do_not_grow(emulated, name):
    few, many = (counted(emulated, name, count, "float64", True) for count in (FEWER, MORE))
    assert many["waits"] <= few["waits"]
    assert many["operations"] <= few["operations"]
    assert not LOOPING & (few + many).keys()


def test_the_counts_see_a_loop_and_a_wait(emulated, monkeypatch):
    monkeypatch.setitem(
        OPERATORS, "loop", Operator(tensors, lambda x: [float(item.sum()) for item in x])
    )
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
        make, call, _ = OPERATORS[name]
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


@each_operator(GPU)
def test_pytorch_launches_do_not_grow_forward_or_backward(torch_launches, name):
    """A tensor without values cannot be read, so any wait is an error."""
    few, many = (torch_launches(name, count) for count in (FEWER, MORE))
    assert 0 < many.total() <= few.total(), many - few
    assert not LOOPING & (few + many).keys()
