"""Sequences of unequal length are padded, on JAX beyond the longest of a chunk."""

from functools import partial

import numpy as np
import pytest
import tensorly as tl

from tenskern import descriptors
from tenskern._engine import Collection
from tenskern.descriptors._sequences import validate_sequences
from tests.support.oracles import relative

FEW = {"n_pivots": 2, "n_time_pivots": 2, "gamma": 0.9}


@pytest.mark.parametrize("lengths", [(5, 5), (1, 7, 4)])
@pytest.mark.parametrize(
    "call",
    [
        partial(descriptors.sck, **FEW, method="whiten", centre=True),
        partial(descriptors.sck_plus, **FEW, window_lengths=[2, 3], method="whiten"),
        partial(descriptors.dck, **FEW, bandwidth=1.0),
        partial(descriptors.dck_plus, **FEW, bandwidth=1.0, n_start_pivots=2),
        partial(descriptors.sck_kernel),
    ],
    ids=lambda call: call.func.__name__,
)
def test_more_padding_changes_nothing(monkeypatch, rng, call, lengths):
    sequences = [rng.uniform(-1, 1, (frames, 2, 2)) for frames in lengths]
    expected = call(sequences)
    monkeypatch.setattr(Collection, "_common_length", lambda self, least: least + 3)
    assert relative(call(sequences), expected) < 1e-9


@pytest.mark.thorough
def test_jax_meets_few_lengths():
    pytest.importorskip("jax")
    lengths = [40, 33, 21, 20, 11, 10]
    tl.set_backend("jax")
    try:
        sequences = validate_sequences([np.zeros((frames, 1, 2)) for frames in lengths])
        padded = [sequences.padded(slice(i, i + 1)).shape[1] for i in range(len(lengths))]
    finally:
        tl.set_backend("numpy")
    assert padded == [48, 48, 24, 24, 12, 12]
