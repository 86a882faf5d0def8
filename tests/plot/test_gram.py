import numpy as np
import pytest
from scipy.spatial.distance import pdist

from tenskern import plot

GRAM = np.add.outer(np.arange(5.0), np.arange(5.0)) + 10 * np.eye(5)


def ticks(ax):
    return {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}


def test_classes_become_blocks(ax):
    plot.gram_matrix(GRAM, ["b", "a", "b", "a", "c"], ax=ax)
    order = [1, 3, 0, 2, 4]
    np.testing.assert_array_equal(ax.images[0].get_array(), GRAM[order][:, order])
    assert ticks(ax) == {"a": 0.5, "b": 2.5, "c": 4}
    assert ax.images[0].get_clim()[1] <= 7  # the largest entry off the diagonal


@pytest.mark.parametrize(
    ("labels", "class_names", "names"),
    [
        (np.array([2, 1, 1, 2, 2]), {1: "one", 2: "two", 3: "three"}, ["one", "two"]),
        ([1, 0, 0, 1, 1], np.array(["no", "yes"]), ["no", "yes"]),
        ([10, 9, 9, 10, 10], None, ["9", "10"]),
        (["x", None, None, "x", (1, 2)], None, ["x", "None", "(1, 2)"]),
    ],
)
def test_labels_of_any_kind(ax, labels, class_names, names):
    assert list(ticks(plot.gram_matrix(GRAM, labels, class_names=class_names, ax=ax))) == names


@pytest.mark.parametrize("gram", [GRAM, np.eye(3), np.zeros((2, 2)), [[2.0]]])
def test_without_labels_the_order_stays(ax, gram):
    np.testing.assert_array_equal(plot.gram_matrix(gram, ax=ax).images[0].get_array(), gram)


def test_a_large_matrix_is_thinned_but_keeps_its_extent(ax, monkeypatch):
    monkeypatch.setattr("tenskern.plot._gram._MOST_ROWS", 3)
    image = plot.gram_matrix(GRAM, ax=ax).images[0]
    np.testing.assert_array_equal(image.get_array(), GRAM[::2, ::2])
    assert list(image.get_extent()) == [-0.5, 4.5, 4.5, -0.5]


@pytest.mark.parametrize("scale", [1, 1e-100])
def test_the_embedding_of_points_in_a_plane_keeps_their_distances(ax, rng, scale):
    points = scale * (rng.normal(size=(9, 2)) @ rng.normal(size=(2, 6)) + 3)
    labels = np.arange(9) % 3
    plot.kernel_embedding(points @ points.T, labels, class_names="xyz", ax=ax)
    drawn = np.concatenate([dots.get_offsets() for dots in ax.collections])
    np.testing.assert_allclose(pdist(drawn), pdist(points[np.argsort(labels, kind="stable")]))
    assert drawn[:, 0].var() > drawn[:, 1].var()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("xyz")


@pytest.mark.parametrize("gram", [np.zeros((3, 3)), -np.eye(3), 1 - np.eye(2)])
def test_a_kernel_without_variance_embeds_at_the_origin(ax, gram):
    assert np.abs(plot.kernel_embedding(gram, ax=ax).collections[0].get_offsets()).max() < 1e-7


@pytest.mark.parametrize("draw", [plot.gram_matrix, plot.kernel_embedding])
@pytest.mark.parametrize(
    ("gram", "options", "message"),
    [
        (GRAM[:3], {}, r"shape \(3, 5\)"),
        (np.triu(GRAM), {}, "one collection with itself"),
        (GRAM[None], {}, "one .* matrix at a time"),
        (GRAM * np.nan, {}, "must be finite"),
        (GRAM, {"labels": [0, 1]}, "each of the 5 items, got 2"),
        (GRAM, {"labels": [1] * 5, "class_names": ["a"]}, "no name for the label 1"),
        (GRAM, {"labels": [1, 1, np.nan, 2, np.nan]}, r"labels\[2\] is NaN"),
    ],
)
def test_mistakes(draw, gram, options, message):
    with pytest.raises(ValueError, match=message):
        draw(gram, **options)


def test_a_column_of_labels_is_a_list_of_them(ax):
    assert list(ticks(plot.gram_matrix(GRAM, np.array([[7], [3], [7], [3], [3]]), ax=ax))) == [
        "3",
        "7",
    ]


def test_the_legend_names_every_class(ax):
    plot.kernel_embedding(GRAM, ["_other", "a", "a", "b", "_other"], ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_other", "a", "b"]


def test_three_dimensional_axes_are_refused(ax):
    with pytest.raises(TypeError, match="ax is 3-D"):
        plot.kernel_embedding(GRAM, ax=ax.figure.add_subplot(projection="3d"))
