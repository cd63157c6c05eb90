"""Band powers before and after a subtraction."""

import numpy as np

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal
from icasep.ica.audit.band_power import audit_band_power


def test_audit_band_power_does_not_leak_tone_into_lowest_bands():
    sample_rate = 8000
    noise = np.random.default_rng(0).normal(size=8 * sample_rate)
    tone = 30 * np.sin(2 * np.pi * 50.3 * np.arange(len(noise)) / sample_rate)
    pair = InMemorySignal(np.array([noise + tone, noise]))

    before, after = audit_band_power(pair, sample_rate, ~IntervalSet(len(noise))).band_power[:, 0, :2]

    np.testing.assert_allclose(before, after, rtol=0.1)
