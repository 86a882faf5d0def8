"""The rules that every operator keeps, on every backend."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_array_equal

from tenskern import algebra, backend, config_context, descriptors, epn, grassmann, kernels
from tenskern.backend import to_numpy
from tests.support import backends
from tests.support.operators import (
    BATCH,
    FINITE,
    GPU,
    INTERFACE,
    OPERATORS,
    TRANSFORMS,
    each_operator,
    names,
    on_numpy,
)
from tests.support.oracles import relative

# These take no arrays, or move them to or from the host.
NOT_OPERATORS = {
    *("config_context", "get_config", "set_config", "plan_contraction", "packed_size"),
    *("synchronize", "to_backend", "to_numpy", "random_subspaces", "definiteness", "routes_taken"),
}
# The documented exceptions: these return Python numbers, and say so under a transform.
READ_VALUES = {"check_gram", "median_bandwidth"}


@pytest.mark.parametrize("rule", [TRANSFORMS, GPU], ids=lambda rule: rule.name)
def test_every_public_operator_is_in_the_table(rule):
    packages = backend, algebra, epn, grassmann, kernels, descriptors
    public = {x for p in packages for x in p.__all__ if inspect.isfunction(getattr(p, x))}
    assert public - {name.split("-")[0] for name in names(rule)} == NOT_OPERATORS | READ_VALUES


@pytest.mark.parametrize(
    ("dtype", "bound"), [("float64", 1e-11), ("float32", 2e-5), ("float16", 3e-2)]
)
@each_operator(INTERFACE)
def test_keeps_dtype_device_and_input_and_agrees_with_numpy(be, rng, name, dtype, bound):
    make, call, _ = OPERATORS[name]
    host = make(rng, 3)
    x = be.array(host, dtype)
    assert relative(be.numpy(call(x), dtype), on_numpy(call, host)) < bound
    assert_array_equal(to_numpy(x), host.astype(dtype))


@each_operator(INTERFACE)
def test_takes_read_only_reversed_host_data(be, rng, name):
    make, call, _ = OPERATORS[name]
    host = make(rng, 3)[::-1]
    host.flags.writeable = False
    result = call(host)
    assert tl.is_tensor(result)
    assert relative(to_numpy(result), on_numpy(call, host.copy())) < 1e-11


@pytest.mark.parametrize("working_memory", [1, 20_000])
@each_operator(INTERFACE)
def test_chunk_size_changes_nothing(be, rng, name, working_memory):
    make, call, _ = OPERATORS[name]
    x = be.array(make(rng, 3))
    whole = be.numpy(call(x))
    with config_context(working_memory=working_memory, threads=2):
        assert relative(be.numpy(call(x)), whole) < 1e-11


@each_operator(BATCH, leaving_out=["kernel"])
def test_batch_equals_loop(be, rng, name):
    make, call, _ = OPERATORS[name]
    x = be.array(make(rng, 3))
    loop = np.concatenate([be.numpy(call(x[i : i + 1])) for i in range(3)])
    assert relative(be.numpy(call(x)), loop) < 1e-11


@each_operator(BATCH, leaving_out=["sck", "sum_"])
def test_an_empty_batch_gives_an_empty_result(be, rng, name):
    make, call, _ = OPERATORS[name]
    assert len(be.numpy(call(be.array(make(rng, 1)[:0])))) == 0


@each_operator(BATCH)
def test_refuses_complex_input(rng, name):
    make, call, _ = OPERATORS[name]
    with pytest.raises(TypeError, match="real numbers only"):
        call(make(rng, 2) + 0j)


@each_operator(FINITE)
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_refuses_values_that_are_not_finite(be, rng, name, value):
    make, call, _ = OPERATORS[name]
    host = make(rng, 3)
    host[1].flat[2] = value
    with pytest.raises(ValueError, match=r"\[1[],].*must be finite"):
        call(be.array(host))


@pytest.mark.parametrize("other", backends.ALL[1:], ids=lambda backend: backend.label)
@each_operator(INTERFACE)
def test_a_foreign_array_names_the_backend_to_set(rng, name, other):
    make, call, _ = OPERATORS[name]
    tl.set_backend(other.name)
    x = other.array(make(rng, 2))
    tl.set_backend("numpy")
    with pytest.raises(TypeError, match=rf'tl\.set_backend\("{other.name}"\)'):
        call(x)


@each_operator(INTERFACE)
def test_single_precision_is_an_option(be, rng, name):
    make, call, _ = OPERATORS[name]
    host = make(rng, 3)
    with config_context(precision="single"):
        result = be.numpy(call(be.array(host, "float32")), "float32")
    assert relative(result, on_numpy(call, host)) < 1e-3


@each_operator(INTERFACE)
def test_gradient_reaches_the_input_whatever_the_chunks_and_later_backend(pt, rng, name):
    make, call, _ = OPERATORS[name]
    host, gradients = make(rng, 3), []
    for working_memory in (None, 1):
        x = pt.leaf(host)
        with config_context(working_memory=working_memory):
            loss = (call(x) ** 3).sum()
        tl.set_backend("numpy")
        loss.backward()
        assert tl.get_backend() == "numpy"
        tl.set_backend("pytorch")
        gradients.append(pt.numpy(x.grad))
    assert relative(*gradients) < 1e-8


@each_operator(BATCH, leaving_out=["grassmann_kernel"])
@pytest.mark.parametrize("fill", [0.0, 1.0])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_gradient_is_finite_on_constant_input(pt, rng, name, fill, dtype):
    make, call, _ = OPERATORS[name]
    x = pt.leaf(np.full_like(make(rng, 2), fill), dtype)
    with config_context(check_values=False):
        result = call(x)
    (result * pt.array(rng.normal(size=result.shape), dtype)).sum().backward()
    assert result.isfinite().all()
    assert x.grad.isfinite().all()


@each_operator(INTERFACE)
def test_bfloat16_and_autocast(pt, rng, name):
    import torch

    make, call, _ = OPERATORS[name]
    x = pt.array(make(rng, 2), "float32")
    assert call(x.bfloat16()).dtype == torch.bfloat16
    with torch.autocast(pt.device, dtype=torch.bfloat16):
        inside = call(x)
    assert relative(pt.numpy(inside, "float32"), to_numpy(call(x))) < 1e-6


@each_operator(INTERFACE)
def test_emulated_torch_device_is_never_left_or_read(pt, rng, name):
    """Fake tensors on the meta device refuse host operands and reading values back."""
    import torch
    from torch._subclasses import FakeTensorMode

    from tenskern._arrays import _ops

    make, call, _ = OPERATORS[name]
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), config_context(check_values=False):
            x = torch.empty(make(rng, 3).shape, device="meta", requires_grad=True)
            result = call(x)
            result.sum().backward()
    finally:
        _ops._table.cache_clear()
    assert result.device == x.grad.device == x.device


def test_import_is_light():
    heavy = "{'torch', 'cupy', 'sklearn', 'dask', 'matplotlib'}"
    code = f"import sys, tenskern; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
