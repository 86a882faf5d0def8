import numpy as np
from numpy.testing import assert_array_equal

from tenskern.datasets import make_actions


def test_is_seeded_and_sized_as_asked():
    a, b, c = (make_actions(n_subjects=2, n_repeats=2, frames=(5, 9), seed=s) for s in (1, 1, 2))
    assert_array_equal(np.bincount(a.labels)[1:], [4] * 8)
    assert {len(x) for x in a.sequences} == {5, 6, 7, 8, 9}
    assert_array_equal(a.sequences[7], b.sequences[7])
    assert not np.array_equal(a.sequences[7][0], c.sequences[7][0])


def test_bones_are_rigid_and_the_head_is_up():
    data = make_actions(n_subjects=1, n_repeats=1, noise=0)
    parents, children = np.array(data.layout.bones).T
    for x in data.sequences:
        assert np.ptp(np.linalg.norm(x[:, parents] - x[:, children], axis=2), axis=0).max() < 1e-12
        assert x[0, :, 1].argmax() == data.layout.names.index("head")
