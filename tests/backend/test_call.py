import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context, contract, get_config, set_config
from tenskern._engine import validate_types
from tenskern.algebra import matrix_power, moment, unfold
from tenskern.backend import synchronize, to_backend, to_numpy


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("float32", "float64", "float64"),
        ("float16", "float32", "float32"),
        ("float16", "float16", "float16"),
    ],
)
def test_mixed_dtypes_promote(be, first, second, result):
    assert be.numpy(contract("i,i->i", be.array([2], first), be.array([3], second)), result) == [6]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, ">f8"])
def test_integers_and_other_host_dtypes_become_float64(be, dtype):
    result = to_numpy(moment(np.ones((300, 1), dtype), order=1))
    assert result.dtype == np.float64
    assert_allclose(result, [1])


def test_host_data_takes_the_dtype_of_the_backends_arrays(be):
    host = [0.5] if be.name == "numpy" else np.array([0.5])
    assert be.numpy(contract("i,i,->i", be.array([2], "float32"), host, 3), "float32") == [3]


def test_python_numbers_are_exact(be):
    assert to_numpy(unfold([[0.1]], 0)).item() == 0.1


def test_a_list_of_arrays_is_stacked(be):
    assert be.numpy(unfold(be.arrays([[1, 2], [3, 4]], "float32"), 1), "float32")[0, 1] == 3
    with pytest.raises(ValueError, match=r"x\[1\] has shape \(1,\)"):
        unfold(be.arrays([[1, 2], [3]]), 0)


@pytest.mark.parametrize(
    "x", ["text", None, [1, None], {"a": 1}, np.array(["1"]), np.ma.array([1.0], mask=[True])]
)
def test_refuses_what_is_not_numbers(x):
    with pytest.raises(TypeError, match=r"^x"):
        unfold(x, 0)


def test_refuses_two_devices(pt):
    import torch

    with pytest.raises(ValueError, match="operands.1. is on meta"):
        contract("i,i", pt.array([1]), torch.ones(1, device="meta"))


def test_an_absent_device_is_a_clear_error(be):
    with pytest.raises(ValueError, match="cuda:99"):
        to_backend([1.0], device="cuda:99")
    synchronize(be.device)


def test_settings_are_scoped_and_checked():
    with config_context(threads=1):
        set_config(precision="single")
        assert (get_config().threads, get_config().precision) == (1, "single")
    assert (get_config().threads, get_config().precision) == (None, "double")
    for bad in ({"memory": 1}, {"working_memory": 0}, {"precision": "half"}, {"check_values": 0}):
        with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
            set_config(**bad)


def test_value_checks_can_be_turned_off(be):
    with config_context(check_values=False):
        assert_allclose(be.numpy(matrix_power(be.array([[1, 2], [0, 1]]), 1)), np.ones((2, 2)))


def test_tables_made_in_inference_mode_serve_autograd(pt, rng):
    import torch

    from tenskern._arrays import _ops
    from tenskern.epn import pool

    _ops._table.cache_clear()
    x = pt.leaf(rng.normal(size=(9, 3)))
    with torch.inference_mode():
        pool(x, 0.5)
    pool(x, 0.5).sum().backward()
    assert x.grad.abs().max() > 0


def test_a_gradient_asked_outside_vmap_is_not_dropped(pt, rng):
    import torch

    from tenskern.epn import signed_power

    def loss(x):
        return (x + torch.func.vmap(lambda row: signed_power(row, 0.5))(x)).sum()

    x = pt.leaf(1 + rng.random((3, 4)))
    with config_context(check_values=False):
        gradients = torch.autograd.grad(loss(x), x)[0], torch.func.grad(loss)(x.detach())
    for gradient in gradients:
        torch.testing.assert_close(gradient, 1 + 0.5 / x.detach().sqrt())


def test_a_long_list_is_judged_by_every_item(be):
    items = be.arrays(np.ones((40, 2, 3)), "float32")
    assert validate_types([("x", items)]).dtype == "float32"
    items[29] = be.array(np.ones((2, 3)))
    assert validate_types([("x", items)]).dtype == "float64"
    items = [np.ones(2, "complex64" if i == 31 else "float32") for i in range(40)]
    with pytest.raises(TypeError, match=r"x\[31\] is complex64"):
        validate_types([("x", items)])
