"""The compiled eigensolver, on spectra that are hard for QR sweeps."""

import numpy as np
import pytest

from tenskern._linalg._numba import _eigen


def _with_spectrum(rng, values):
    basis = np.linalg.qr(rng.normal(size=(40, len(values), len(values))))[0]
    x = (basis * values) @ basis.swapaxes(1, 2)
    return 0.5 * x + 0.5 * x.swapaxes(1, 2)


def _wilkinson(side):
    links = np.eye(side, k=1)
    return (np.diag(abs(np.arange(side) - side // 2)) + links + links.T)[None]


MATRICES = {
    "indefinite": lambda rng, d: _with_spectrum(rng, rng.normal(size=d)),
    "graded": lambda rng, d: _with_spectrum(rng, np.logspace(0, -30, d)),
    "two clusters": lambda rng, d: _with_spectrum(rng, (np.arange(d) % 2) * 2.0 - 1),
    "nearly the identity": lambda rng, d: _with_spectrum(rng, 1 + 1e-16 * rng.normal(size=d)),
    "rank one": lambda rng, d: np.ones((3, d, d)),
    "zero": lambda rng, d: np.zeros((3, d, d)),
    "huge": lambda rng, d: _with_spectrum(rng, 1e306 * rng.random(d)),
    "tiny": lambda rng, d: _with_spectrum(rng, 1e-290 * rng.random(d)),
    "blocks": lambda rng, d: _with_spectrum(rng, rng.random(d)) * _blocks(rng, d),
    "close pairs": lambda rng, d: _wilkinson(d),
}


def _blocks(rng, side):
    block = np.sort(rng.integers(4, size=(40, side)))
    return block[:, :, None] == block[:, None, :]


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("side", [1, 2, 3, 7, 21, 33, 64])
def test_eigenpairs_are_ordered_orthonormal_and_right(rng, kind, side):
    x = MATRICES[kind](rng, side)
    values, vectors = _eigen.descending_eigh(x)
    wanted = np.linalg.eigvalsh(x)[:, ::-1]
    error = (8 + side) * 2.0**-51
    assert (np.diff(values) <= 0).all()
    assert abs(values - wanted).max() <= error * abs(wanted).max()
    assert abs(x @ vectors - vectors * values[:, None]).max() <= error * abs(wanted).max()
    assert abs(vectors.swapaxes(1, 2) @ vectors - np.eye(side)).max() <= error


def test_an_item_does_not_depend_on_its_neighbours(rng):
    x = np.concatenate([make(rng, 9)[:2] for make in MATRICES.values()])
    together = _eigen.descending_eigh(x)
    for i in range(len(x)):
        for alone, whole in zip(_eigen.descending_eigh(x[i : i + 1]), together, strict=True):
            np.testing.assert_array_equal(alone[0], whole[i])


def test_diagonal_matrices_keep_their_smallest_entries_exactly():
    values, vectors = _eigen.descending_eigh(np.diag([1e-200, 3.0, 1e-30])[None])
    assert values.tolist() == [[3.0, 1e-30, 1e-200]]
    np.testing.assert_array_equal(vectors[0], np.eye(3)[:, [1, 2, 0]])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", [(0, 0), (1, 0), (3, 0), (3, 2), (3, 3)])
def test_what_is_not_finite_is_left_to_the_library(rng, bad, where):
    x = _with_spectrum(rng, np.arange(4.0))
    x[(5, *where)] = bad
    assert _eigen.descending_eigh(x) is NotImplemented
