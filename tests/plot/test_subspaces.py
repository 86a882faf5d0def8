import numpy as np
import pytest

from tenskern import plot
from tenskern.grassmann import mode_subspaces


def heights(ax):
    return [line.get_ydata() for line in ax.lines]


def with_core(rng, diagonal, order):
    """A tensor whose HOSVD core has this diagonal and nothing else."""
    modes = "ijk"[:order]
    factors = [np.linalg.qr(rng.normal(size=(4 + m, len(diagonal))))[0] for m in range(order)]
    return np.einsum(f"r,{','.join(m + 'r' for m in modes)}->{modes}", diagonal, *factors)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize(
    ("function", "gamma", "after"),
    [("power", 0.5, [1, 0.5, 0.25]), ("maxexp", 2, np.array([416, 152, 41]) / 416)],
)
def test_the_spectrum_before_and_after(ax, rng, order, function, gamma, after):
    x = with_core(rng, [16, -4, 1], order)
    drawn = heights(plot.spectrum(x, gamma, function=function, ax=ax))
    np.testing.assert_allclose(drawn, [[1, 1 / 4, 1 / 16], after])


def test_tied_singular_values_of_a_matrix(ax, rng):
    drawn = heights(plot.spectrum(with_core(rng, [4, 4, 1], 2), 0.5, ax=ax))
    np.testing.assert_allclose(drawn, [[1, 1, 0.25], [1, 1, 0.5]])


@pytest.mark.parametrize("given", ["tensor", "subspaces"])
def test_the_factors_of_a_rank_one_tensor_are_its_vectors(ax, given):
    vectors = [np.array([1, -0.5]), np.array([0.25, 0, 1]), np.array([-0.5, 1, 0.5, 0])]
    x = np.einsum("i,j,k->ijk", *vectors)
    arguments = (x, 1) if given == "tensor" else (mode_subspaces(x, 1),)
    plot.mode_factors(*arguments, names=["a", "b", "c"], ax=ax)
    parts = [patch.get_data().values for patch in ax.patches]
    for vector, above, below in zip(vectors, parts[::2], parts[1::2], strict=True):
        np.testing.assert_allclose((above + below) / above.max(), vector, atol=1e-12)
    assert [label.get_text() for label in ax.child_axes[0].get_xticklabels()] == list("abc")


def test_by_default_each_mode_shows_up_to_four_vectors(ax, rng):
    assert len(plot.mode_factors(rng.normal(size=(2, 3, 9)), ax=ax).patches) == 2 * (2 + 3 + 4)


def test_angles_are_in_degrees_with_a_band_over_the_batch(ax):
    turns = np.radians(np.arange(11)[:, None] + [60, 10])
    Y = np.concatenate([np.eye(2) * f(turns)[:, None] for f in (np.cos, np.sin)], axis=1)
    plot.principal_angles(np.eye(4, 2), Y, label="tilted", ax=ax)
    plot.principal_angles(np.eye(4, 2), Y[0], ax=ax)
    np.testing.assert_allclose(heights(ax), [[15, 65], [10, 60]])
    (band,) = ax.collections
    assert set(band.get_paths()[0].vertices[:, 1].round(6)) == {11, 19, 61, 69}
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["tilted"]


def test_uncertainty_has_a_line_for_each_mode(ax):
    sigma = (np.array([[1, 2], [0.5, 4], [0.25, 3]]), [0.5, 0.75, 1], np.array([[1], [2]]))
    plot.uncertainty(sigma, names=["a", "b", "c"], ax=ax)
    drawn = {line.get_label(): list(line.get_ydata()) for line in ax.lines[1:]}
    assert drawn == {"a": [0.5, 3], "b": [0.5, 0.75, 1], "c": [1.5]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.spectrum(np.zeros((2, 2)), 0.5), "all zeros"),
        (lambda: plot.spectrum(np.eye(2), -1), "gamma must be positive"),
        (lambda: plot.spectrum([[1, np.inf]], 0.5), r"x\[0, 1\] is inf"),
        (lambda: plot.mode_factors(np.eye(3), 4), "too large for mode 0"),
        (lambda: plot.mode_factors(np.eye(3), names=["a"]), "each of the 2 modes"),
        (lambda: plot.mode_factors(mode_subspaces(np.eye(3), 2), 1), "leave rank=1 out"),
        (lambda: plot.mode_factors(mode_subspaces([np.eye(3)], 2, order=2)), r"such as x\[0\]"),
        (lambda: plot.principal_angles(np.ones((3, 2)), np.eye(3, 2)), "subspace"),
        (lambda: plot.principal_angles(np.ones((0, 3, 2)), np.eye(3, 2)), "at least a pair"),
        (lambda: plot.uncertainty(np.ones((3, 2))), "for each mode, got ndarray"),
        (lambda: plot.uncertainty([[1], [0]]), r"sigma\[1\] holds 0"),
        (lambda: plot.uncertainty([1, 2]), r"sigma\[0\] has shape \(\)"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
