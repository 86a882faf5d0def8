"""The compiled signed power, over the whole range of float64."""

import numpy as np
import pytest

from tenskern._linalg._numba._power import floored_power


@pytest.mark.parametrize("exponent", [1e-9, 0.1, 0.36, 0.5, 0.85, 1 - 2.0**-53, 1.0])
def test_it_is_within_rounding_of_the_library(rng, exponent):
    sizes = np.r_[10 ** rng.uniform(-323, 308, 5000), rng.uniform(0.5, 2, 5000), 5e-324, 1.79e308]
    x = sizes * rng.choice([-1, 1], len(sizes))
    wanted = np.copysign(sizes**exponent, x)
    assert (abs(floored_power(x, exponent, 0.0) - wanted) <= 3 * np.spacing(abs(wanted))).all()


def test_each_row_has_its_own_floor():
    x = np.array([[0.0, 1.0, -4.0], [0.25, -1.0, 16.0]])
    assert floored_power(x, 0.5, np.array([[1.0], [0.0]])).tolist() == [[0, 0, -2], [0.5, -1, 4]]


def test_nan_stays_nan():
    assert np.isnan(floored_power(np.array([np.nan, 1.0]), 0.5, 0.0)).tolist() == [True, False]
