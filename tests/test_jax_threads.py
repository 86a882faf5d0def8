"""Jitted calls at a real size finish. Batched LAPACK calls side by side would hang on two cores."""

import re
import subprocess
import sys

import pytest

from tenskern._arrays import using_backend
from tests.support.operators import OPERATORS

jax = pytest.importorskip("jax")

PROGRAM = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np, tensorly as tl
from tenskern import epn, grassmann, kernels, set_config

rng = np.random.default_rng(0)
x, call = {case}
expected = call(x)
tl.set_backend("jax")
set_config(compiled={compiled})
jitted = jax.jit(call)
with ThreadPoolExecutor(3) as threads:
    for found in [jitted(x), *threads.map(jitted, [x] * {more})]:
        np.testing.assert_allclose(found, expected, atol=1e-6)
jitted(x), jitted(x)  # which are still to run as the interpreter exits
"""
CASES = {
    "distances": "np.linalg.qr(rng.normal(size=(200, 20, 8)))[0], grassmann.pairwise_distances",
    "kernel": "rng.normal(size=(400, 16, 25, 30)), lambda x: kernels.sum_product_kernel(x, rank=4)",
    "pools": "rng.normal(size=(600, 49, 21)), lambda x: epn.pool(x, 0.5) + epn.pool(x + 1, 0.5)",
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("compiled", [True, False], ids=["on numpy", "formula"])
def test_a_jitted_call_returns_again_and_again(name, compiled):
    program = PROGRAM.format(case=CASES[name], compiled=compiled, more=12 if compiled else 2)
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["subspace", "grassmann_kernel-volume", "plucker_coordinates"])
def test_no_lapack_call_takes_a_batch_even_in_a_vmap_of_gradients(rng, name):
    make, call = OPERATORS[name][:2]
    with using_backend("jax"):
        gradients = jax.vmap(jax.grad(lambda x: call(x).sum()))
        text = (
            jax.jit(gradients).lower(make(rng, 6).reshape(2, 3, *make(rng, 1).shape[1:])).as_text()
        )
    calls = [line for line in text.splitlines() if "@lapack_" in line]
    assert calls
    assert not [line for line in calls if re.search(r"tensor<(\d+x){3}", line)]
