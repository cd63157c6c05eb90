import numpy as np
import pytest
from scipy.ndimage import convolve1d

from icasep.dsp.smoothing import compute_moving_sum


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 13, 41])
@pytest.mark.parametrize("axis", [0, -2, -1])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_moving_sum_matches_scipy_convolution(width, axis, mode, rng):
    values = rng.random((1, 30, 11))
    expected = convolve1d(values, np.ones(width), axis, mode=mode, origin=width % 2 - 1)

    np.testing.assert_allclose(compute_moving_sum(values, axis, width, mirrored=mode == "reflect"), expected)
