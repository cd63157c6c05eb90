"""The limiter for integer audio on a pipe."""

import numpy as np
from helpers.commands import compute_snr_db

from icasep.io.pipes.limiter import PeakLimiter


def test_limiter_attenuates_without_clipping_for_any_block_length():
    signal = np.sin(np.arange(8000) / 10)[None] * np.repeat([1, 3, 1], [1000, 1000, 6000])
    limited = PeakLimiter(1, 2000)(signal, -1, 1)

    assert np.abs(limited).max() <= 1
    assert compute_snr_db(signal[0, 1100:2000, None] / 3, limited[0, 1100:2000, None]) > 30
    assert (limited[0, :1000] == signal[0, :1000]).all()
    assert (limited[0, -1000:] == signal[0, -1000:]).all()
    limiter = PeakLimiter(1, 2000)
    assert (np.hstack([limiter(block, -1, 1) for block in np.array_split(signal, 77, 1)]) == limited).all()
