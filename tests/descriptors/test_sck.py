import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.backend import to_numpy
from tenskern.datasets import load_msr_action3d, make_actions
from tenskern.descriptors import sck
from tenskern.skeleton import preprocess
from tests.support import oracles
from tests.support.oracles import relative

SIDES = {21: {}, 26: {"n_pivots": 6, "n_time_pivots": 8}, 33: {"n_pivots": 9}}


@pytest.fixture(scope="module")
def smooth():
    """Noise-free motion, whose tensors have singular values over a dozen decades."""
    data = make_actions(n_subjects=1, n_repeats=1, noise=0.001)
    return [x[:, [6, 10, 12, 19]] for x in preprocess(data.sequences[:3], data.layout)]


@pytest.fixture(scope="module")
def msr(real_data):
    data = load_msr_action3d(real_data("msr_action3d"))
    return preprocess(data.sequences, data.layout)


def worst_error(actual, sequences, **options):
    return max(
        relative(row, oracles.sck(x, **options)) for row, x in zip(actual, sequences, strict=True)
    )


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 2e-4), ("float32", 1e-3)])
def test_agrees_with_the_svd_route(be, smooth, side, dtype, bound):
    actual = be.numpy(sck(be.arrays(smooth, dtype), **SIDES[side]), dtype)
    assert worst_error(actual, smooth, **SIDES[side]) < bound


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.thorough
def test_agrees_with_the_svd_route_on_real_sequences(be, msr, side):
    sample = msr[::200]
    actual = be.numpy(sck(be.arrays(sample), **SIDES[side]))
    assert worst_error(actual, sample, **SIDES[side]) < 2e-4


def test_float32_throughout_is_within_a_few_percent(be, smooth):
    with config_context(precision="single"):
        actual = be.numpy(sck(be.arrays(smooth, "float32")), "float32")
    assert worst_error(actual, smooth) < 0.04


@pytest.mark.parametrize("coordinates", [2, 3])
@pytest.mark.parametrize("order", [2, 3, 4])
def test_orders_dimensions_and_unequal_lengths(be, rng, coordinates, order):
    sequences = [rng.uniform(-1, 1, (n, 2, coordinates)) for n in (30, 14, 600, 22)]
    options = {"order": order, "n_pivots": 2, "n_time_pivots": 3, "time_weight": 0.3, "gamma": 0.8}
    assert worst_error(be.numpy(sck(be.arrays(sequences), **options)), sequences, **options) < 1e-9


@pytest.mark.parametrize(("joints", "time_pivots", "size"), [(15, 6, 26565), (20, 7, 40480)])
def test_has_the_papers_sizes(joints, time_pivots, size):
    assert sck(np.zeros((1, 2, joints, 3)), n_time_pivots=time_pivots).shape == (1, size)


def test_one_frame_is_a_scaled_outer_power(be, rng):
    sequence = rng.uniform(-1, 1, (1, 1, 3))
    (v,) = oracles.sck_features(sequence, 0)
    expected = oracles.pack(oracles.outer(v, v, v)) * np.linalg.norm(v) ** (3 * (0.36 - 1))
    padded = be.numpy(sck(be.arrays([sequence, rng.uniform(-1, 1, (9, 1, 3))])))[0]
    assert_allclose(padded, expected, atol=1e-13)
    assert_allclose(be.numpy(sck(be.arrays([sequence])))[0], expected, atol=1e-13)


def test_without_epn_dot_products_are_the_pivot_kernel(be, rng):
    x, y = rng.uniform(-1, 1, (5, 3, 3)), rng.uniform(-1, 1, (8, 3, 3))
    a, b = be.numpy(sck(be.arrays([x, y]), gamma=1))
    products = [oracles.sck_features(x, j) @ oracles.sck_features(y, j).T for j in range(3)]
    assert_allclose(a @ b, sum(np.mean(p**3) for p in products), rtol=1e-12)


@pytest.mark.parametrize("method", ["sepn", "sepn-cut"])
def test_slice_wise_normalisation(be, rng, method):
    x = rng.uniform(-1, 1, (40, 1, 2))
    pivots = {"n_pivots": 2, "n_time_pivots": 2}
    slices = oracles.sepn(oracles.moment(oracles.sck_features(x, 0, **pivots)), 0.36)
    expected = oracles.pack(oracles.symmetrize(slices) if method == "sepn" else slices)
    assert relative(be.numpy(sck(be.arrays([x]), method=method, **pivots))[0], expected) < 1e-9


@pytest.mark.parametrize("working_memory", [1, 300_000, None])
def test_a_sequence_does_not_depend_on_its_company_or_on_chunks(be, rng, working_memory):
    sequences = be.arrays([rng.uniform(-1, 1, (n, 3, 2)) for n in (20, 31, 20, 17, 40)])
    alone = np.vstack([to_numpy(sck([x], n_pivots=3, n_time_pivots=3)) for x in sequences])
    with config_context(working_memory=working_memory):
        together = be.numpy(sck(sequences, n_pivots=3, n_time_pivots=3))
    assert_allclose(together, alone, atol=1e-9)


def test_takes_lists_arrays_object_arrays_and_host_data(be, rng):
    array = rng.uniform(-1, 1, (3, 30, 2, 2))
    boxed = np.empty(3, dtype=object)
    boxed[:] = list(array)
    expected = be.numpy(sck(be.array(array)))
    mixed = [be.array(array[0]), array[1], array[2].tolist()]
    for form in (be.arrays(array), mixed, list(array), boxed, array):
        assert relative(to_numpy(sck(form)), expected) < 2e-5


def test_leaves_its_input_alone(be, rng):
    host = rng.uniform(-1, 1, (2, 5, 2, 3))
    sequences = be.array(host)
    sck(sequences)
    assert_array_equal(to_numpy(sequences), host)


@pytest.mark.parametrize("scale", [1e3, 1e300])
def test_refuses_millimetres_and_warns_of_less(be, rng, scale):
    x = rng.normal(size=(6, 3, 3))
    with pytest.raises(ValueError, match="far outside the pivots' range"):
        sck(be.arrays([scale * x]))
    with pytest.warns(UserWarning, match="far outside the pivots' range") as caught:
        sck(be.arrays([3 * x]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "sequences is empty"),
        ([(4, 2, 3), (0, 2, 3)], r"sequences\[1\] has shape \(0, 2, 3\)"),
        ([(4, 2, 3), (4, 5, 3)], r"sequences\[1\] has shape \(4, 5, 3\)"),
        ([(2, 3)], r"single sequence as \[sequence\]"),
        ([(4, 3, 20)], "20 coordinates"),
    ],
)
def test_names_the_sequence_with_a_bad_shape(be, shapes, message):
    with pytest.raises(ValueError, match=message):
        sck(be.arrays([np.zeros(shape) for shape in shapes]))


def test_names_the_entry_that_is_not_finite(be):
    sequences = [np.zeros((n, 2, 3)) for n in (3, 9, 5)]
    sequences[2][4, 1, 0] = np.nan
    with pytest.raises(ValueError, match=r"sequences\[2\]\[4, 1, 0\] is nan"):
        sck(be.arrays(sequences))


@pytest.mark.parametrize(
    "option",
    [
        {"gamma": 0},
        {"n_pivots": 1},
        {"n_time_pivots": 2.5},
        {"time_bandwidth": -1},
        {"time_weight": 2},
        {"pivot_range": (1, -1)},
        {"method": "svd"},
    ],
)
def test_names_a_bad_option(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        sck(np.zeros((1, 2, 2, 3)), **option)


def test_progress_goes_to_standard_error(capsys):
    sck(np.zeros((3, 2, 2, 3)), progress=True)
    captured = capsys.readouterr()
    assert "3/3" in captured.err
    assert not captured.out


@pytest.mark.parametrize("working_memory", [1, None])
def test_gradcheck(pt, rng, working_memory):
    from torch.autograd import gradcheck

    sequences = [pt.leaf(rng.uniform(-1, 1, (n, 2, 2))) for n in (7, 9)]
    with config_context(working_memory=working_memory):
        assert gradcheck(
            lambda *x: sck(x, n_pivots=2, n_time_pivots=2, gamma=0.7), sequences, fast_mode=True
        )


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_gradient_is_finite_on_degenerate_sequences(pt, smooth, dtype):
    hosts = [smooth[0], np.zeros((5, 4, 3)), smooth[1][:1], np.repeat(smooth[2][:2], 4, axis=0)]
    sequences = [pt.leaf(x, dtype) for x in hosts]
    sck(sequences).sum().backward()
    assert all(x.grad.isfinite().all() for x in sequences)
    assert sequences[0].grad.abs().max() > 0


@pytest.mark.thorough
def test_the_gradient_on_real_sequences_is_not_ruled_by_rounding(pt, real_data):
    import torch

    from tenskern import config_context, datasets, skeleton

    data = datasets.load_msr_action3d(real_data("msr_action3d"))
    chosen = [x[:30] for x in skeleton.preprocess(data.sequences[::7], data.layout) if len(x) >= 30]
    poses, gradients = pt.array(chosen[:32]), []
    weights = pt.array(np.random.default_rng(0).normal(size=20 * 1771))
    for compiled in (True, False):
        turns = pt.leaf(np.tile(np.eye(3), (32, 1, 1, 1)))
        with config_context(compiled=compiled):
            (sck(poses @ turns) @ weights).sum().backward()
        gradients.append(turns.grad.flatten(1))
    norms = gradients[0].norm(dim=1)
    assert torch.cosine_similarity(*gradients).min() > 0.99
    assert norms.max() < 30 * norms.median()
