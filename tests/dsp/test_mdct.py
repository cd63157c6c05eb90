import numpy as np
import pytest

from icasep.dsp.blocks import read_all
from icasep.dsp.mdct import MdctSignal
from icasep.dsp.signal import InMemorySignal


def test_mdct_preserves_energy_and_peaks_at_the_bin_of_a_tone():
    tone = np.pad(np.sin(np.pi * 20.5 / 64 * np.arange(640)), 64)[None]
    coefficients = read_all(MdctSignal(InMemorySignal(tone), 64))

    assert np.sum(coefficients**2) == pytest.approx(np.sum(tone**2), rel=1e-5)
    assert np.sum(coefficients.reshape(-1, 64) ** 2, axis=0).argmax() == 20
