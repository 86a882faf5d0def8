"""The descriptors and `pack` give the first release's entries, in its order."""

import numpy as np
import pytest

from tests.formats.write_descriptors import CALLS, FILE, INPUTS


@pytest.mark.parametrize("name", CALLS)
def test_entries_are_those_released(be, name):
    with np.load(FILE) as saved:
        inputs, expected = {key: be.array(saved[key]) for key in INPUTS}, saved[name]
    actual = be.numpy(CALLS[name](inputs))
    assert actual.shape == expected.shape
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 2e-4  # routes differ by rounding, which EPN magnifies
