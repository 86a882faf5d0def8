"""Labelled bases and tensors for the estimators' tests."""

import numpy as np


def lines(*degrees):
    angles = np.radians(degrees)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]


LINES = lines(0, 45, 90, 135)  # on which every Plücker kernel is indefinite


def clustered_bases(count, side=8, rank=2, classes=3, noise=0.15):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    centres = rng.normal(size=(classes, side, rank))
    return np.linalg.qr(centres[labels] + noise * rng.normal(size=(count, side, rank)))[0], labels


def clustered_tensors(count, shape=(4, 5, 3), classes=3, noise=0.05):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    centres = rng.normal(size=(classes, *shape))
    return centres[labels] + noise * rng.normal(size=(count, *shape)), labels


def projectors(bases):
    return bases @ bases.swapaxes(-1, -2)


def embedded(bases):
    """The vectors whose inner products are the projection kernel."""
    return projectors(bases).reshape(len(bases), -1)
