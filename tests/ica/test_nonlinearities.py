"""The transform of a post-nonlinear model."""

from dataclasses import replace

import numpy as np
import pytest

from icasep.dsp.signal import InMemorySignal
from icasep.ica.nonlinearities import InverseNonlinearities

KNOTS = np.tanh(np.linspace(-4, 4, 17))[None]
# It inverts a tanh in the second of two channels.
TRANSFORM = InverseNonlinearities(np.array([1]), KNOTS, np.arctanh(KNOTS), np.array([[0.0], [1.0]]))


def test_nonlinearities_extrapolate_with_limited_slope_and_invert():
    mixture = np.array([np.zeros(50), np.linspace(-1.5, 1.5, 50)])

    outputs = TRANSFORM.apply(InMemorySignal(mixture))

    assert np.abs(outputs.read(0, 50)).max() < 7
    np.testing.assert_allclose(TRANSFORM.inverse_transform(outputs).read(0, 50), mixture, atol=1e-9)


@pytest.mark.parametrize(
    "fields",
    [{"channel_indices": np.array([2])}, {"values": -KNOTS}, {"knots": KNOTS[0]}],
    ids=["index_out_of_range", "decreasing_values", "one_dimensional_knots"],
)
def test_nonlinearities_reject_invalid_tables(fields):
    with pytest.raises(ValueError, match="strictly increasing tables"):
        replace(TRANSFORM, **fields)
