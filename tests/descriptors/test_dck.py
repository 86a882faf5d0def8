from functools import cache
from itertools import combinations_with_replacement, product
from math import erf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.datasets import load_msr_action3d
from tenskern.descriptors import dck, dck_kernel, dck_plus, sck_plus
from tests.support import emulated_cupy, window_oracles
from tests.support.oracles import relative

BOTH = pytest.mark.parametrize("describe", [dck, dck_plus])


def walks(rng, lengths, joints=2, coordinates=3):
    steps = [rng.normal(0, 0.1, (n, joints, coordinates)) for n in lengths]
    return [x.cumsum(axis=0) + rng.uniform(-0.3, 0.3, x.shape[1:]) for x in steps]


@pytest.mark.parametrize("check_values", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"past_only": True, "lag_bandwidth": 0.1},
        {"gamma": 1},
        {"gamma": 0.6},
        {"gamma": 20, "function": "sigme"},
        {"bandwidth": 0.02, "gamma": 1},  # the split factors would overflow
    ],
)
def test_dck_is_the_literal_sum(be, rng, options, check_values):
    sequences = walks(rng, (9, 12, 2))
    with config_context(check_values=check_values):
        actual = be.numpy(dck(be.arrays(sequences), **options))
    for row, x in zip(actual, sequences, strict=True):
        assert relative(row, window_oracles.dck(x, **options)) < 1e-7


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window_length": 8},
        {"stride": 3},
        {"window_length": 2, "gamma": 1},
        {"window_length": 5, "past_only": True, "lag_bandwidth": 0.5, "gamma": 0.7},
    ],
)
def test_dck_plus_is_the_literal_sum(be, rng, options):
    sequences = walks(rng, (11, 3, 8), coordinates=2)
    actual = be.numpy(dck_plus(be.arrays(sequences), **options))
    for row, x in zip(actual, sequences, strict=True):
        assert relative(row, window_oracles.dck_plus(x, **options)) < 1e-7


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-6), ("float32", 1e-5)])
def test_agrees_on_a_real_sequence(be, real_data, dtype, bound):
    x = real_msr(real_data("msr_action3d"))
    actual = be.numpy(dck(be.arrays([x], dtype), joints=[12, 7]), dtype)[0]
    assert relative(actual, window_oracles.dck(x[:, [12, 7]])) < bound


@cache
def real_msr(folder):
    return load_msr_action3d(folder).sequences[0][::2]


@pytest.mark.parametrize(
    ("describe", "joints", "size"),
    [(dck, 8, 16920), (dck, 6, 9450), (dck_plus, 8, 67680), (dck_plus, 6, 37800)],
)
def test_has_the_papers_sizes(describe, joints, size):
    assert describe(np.zeros((1, 3, 15, 3)), joints=range(joints)).shape == (1, size)


@BOTH
def test_one_frame_gives_zeros(be, rng, describe):
    sequences = be.arrays(walks(rng, (1, 5)))
    assert not be.numpy(describe(sequences[:1])).any()
    assert be.numpy(describe(sequences)).any(axis=1).tolist() == [False, True]


@BOTH
@given(seed=st.integers(0, 99), frames=st.integers(2, 12), shift=st.floats(-1e4, 1e4))
def test_the_bodys_place_does_not_matter(describe, seed, frames, shift):
    (x,) = walks(np.random.default_rng(seed), [frames])
    assert relative(describe([x + shift]), describe([x])) < 1e-6


@BOTH
@pytest.mark.parametrize("working_memory", [1, 200_000])
def test_a_sequence_does_not_depend_on_its_company_or_on_chunks(be, rng, describe, working_memory):
    sequences = be.arrays(walks(rng, (14, 3, 14, 9)))
    alone = np.vstack([be.numpy(describe([x])) for x in sequences])
    with config_context(working_memory=working_memory):
        assert_allclose(be.numpy(describe(sequences)), alone, atol=1e-8)


@BOTH
def test_a_long_journey_is_no_cause_for_overflow_or_warning(be, rng, describe):
    x = walks(rng, [7])[0] + 300.0 * (np.arange(7) > 3)[:, None, None]
    expected = getattr(window_oracles, describe.__name__)(x)
    assert relative(be.numpy(describe(be.arrays([x])))[0], expected) < 1e-7


@BOTH
@pytest.mark.parametrize("scale", [1e3, 1e307])
def test_refuses_millimetres_and_warns_of_less(be, rng, describe, scale):
    x = rng.normal(size=(6, 3, 3))
    with pytest.raises(ValueError, match="far outside the pivots' range"):
        describe(be.arrays([scale * x]))
    with pytest.warns(UserWarning, match="far outside the pivots' range") as caught:
        describe(be.arrays([10 * x]))
    assert caught[0].filename == __file__


@BOTH
def test_a_narrow_lag_weight_keeps_neighbouring_frames(rng, describe):
    sequences = walks(rng, [4])
    narrow = describe(sequences, lag_bandwidth=1e-200)
    assert relative(narrow, describe(sequences, lag_bandwidth=0.03)) < 1e-9


@pytest.mark.parametrize("describe", [dck, dck_plus, sck_plus])
def test_single_precision(be, rng, describe):
    sequences = walks(rng, (9, 12))
    with config_context(precision="single"):
        actual = be.numpy(describe(be.arrays(sequences, "float32"), gamma=0.85), "float32")
    assert relative(actual, be.numpy(describe(be.arrays(sequences), gamma=0.85))) < 2e-3


@pytest.mark.parametrize("describe", [dck, dck_plus, sck_plus])
def test_a_gpu_neither_waits_nor_loops_over_sequences(emulated, rng, describe):
    operations = []
    for count in (2, 2, 12):
        sequences = emulated.array(walks(rng, [9] * count))
        emulated_cupy.counts.clear()
        with config_context(check_values=False):
            describe(sequences)
        assert not emulated_cupy.counts["waits"]
        operations.append(emulated_cupy.counts["operations"])
    assert operations[1] == operations[2]


@pytest.mark.parametrize(
    ("describe", "option"),
    [
        (dck, {"joints": []}),
        (dck, {"joints": [0, 0]}),
        (dck, {"joints": [2]}),
        (dck, {"joints": [-1]}),
        (dck, {"joints": 1}),
        (dck, {"joints": [True, False]}),
        (dck, {"lag_bandwidth": 0}),
        (dck_kernel, {"time_bandwidth": 0}),
        (dck_plus, {"window_length": 1}),
        (dck_plus, {"stride": 0}),
        (dck_plus, {"n_start_pivots": 1}),
    ],
)
def test_names_a_bad_option(describe, option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        describe(np.zeros((1, 2, 2, 3)), **option)


@pytest.mark.parametrize("describe", [dck, dck_plus])
@pytest.mark.parametrize(("working_memory", "bandwidth"), [(1, 0.5), (None, 0.5), (None, 0.05)])
def test_gradcheck(pt, rng, describe, working_memory, bandwidth):
    from torch.autograd import gradcheck

    sequences = [pt.leaf(0.3 * x) for x in walks(rng, (10, 11), coordinates=2)]
    options = {"n_pivots": 3, "n_time_pivots": 2, "bandwidth": bandwidth}
    with config_context(working_memory=working_memory):
        assert gradcheck(lambda *x: describe(x, **options), sequences, fast_mode=True)


@pytest.mark.parametrize("describe", [dck, dck_plus, sck_plus])
@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_gradient_is_finite_on_degenerate_sequences(pt, rng, describe, dtype):
    hosts = [*walks(rng, (9, 2, 1)), np.zeros((5, 2, 3))]
    sequences = [pt.leaf(x, dtype) for x in hosts]
    describe(sequences).sum().backward()
    assert all(x.grad.isfinite().all() for x in sequences)
    assert sequences[0].grad.abs().max() > 0


def literal_kernel(x, y, same_joint, **lags):
    def gaussian(u):
        return np.exp(-(u**2) / (2 * 0.3**2))

    total, pairs = 0.0, [window_oracles.frame_pairs(len(z), **lags) for z in (x, y)]
    for i, k in combinations_with_replacement(range(x.shape[1]), 2):
        for (s, u, ts, tu, wx), (t, v, tt, tv, wy) in product(*pairs):
            share = 1 if i < k else same_joint * (1 + erf((ts - tu + tt - tv) / 0.6)) / 2
            near = gaussian((x[s, i] - x[u, k]) - (y[t, i] - y[v, k])).sum()
            total += 2 * share * wx * wy * near * gaussian(ts - tt) * gaussian(tu - tv)
    return total


@pytest.mark.parametrize("working_memory", [1, None])
@pytest.mark.parametrize(("same_joint", "past_only"), [(True, False), (False, True)])
def test_the_exact_kernel_is_the_literal_sum(be, rng, same_joint, past_only, working_memory):
    X, options = walks(rng, (4, 1, 3), joints=3), {"same_joint": same_joint, "past_only": past_only}
    expected = np.array([[literal_kernel(x[:, 1:], y[:, 1:], **options) for y in X] for x in X])
    with config_context(working_memory=working_memory):
        square = dck_kernel(be.arrays(X), joints=[1, 2], **options)
        rows = dck_kernel(be.arrays(X[:2]), be.arrays(X), joints=[1, 2], **options)
    assert_allclose(be.numpy(square), expected, rtol=1e-12)
    assert_allclose(be.numpy(rows), expected[:2], rtol=1e-12)


def test_dot_products_converge_to_the_exact_kernel(rng):
    """The lower triangle lacks its diagonal, whose share falls only as fast as the spacing."""
    X, errors = walks(rng, (5, 4), coordinates=1), []
    for count in (30, 120):
        pivots = {"n_pivots": 40, "pivot_range": (-3, 3), "time_pivot_range": (-1, 2)}
        rows = dck(X, gamma=1, n_time_pivots=count, **pivots)
        errors.append(relative(rows @ rows.T, dck_kernel(X)))
    assert errors[1] < min(0.02, errors[0] / 3.5)
    own = 40 * 120 * 119 // 2
    between = rows[:, own:-own]
    assert_allclose(between @ between.T, dck_kernel(X, same_joint=False), rtol=1e-8)


def test_the_exact_kernels_gradient(pt, rng):
    from torch.autograd import gradcheck

    assert gradcheck(lambda *x: dck_kernel(x), [*map(pt.leaf, walks(rng, (3, 4)))], fast_mode=True)
