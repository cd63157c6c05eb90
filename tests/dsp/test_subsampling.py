import numpy as np
import pytest

from icasep.dsp.signal import InMemorySignal
from icasep.dsp.subsampling import select_stratified_samples, select_subsample


def test_subsample_does_not_alias_a_periodic_signal():
    sine = InMemorySignal(np.sin(2 * np.pi * np.arange(2048 * 100) / 100)[None])
    subsample = select_subsample(sine, 2048)

    assert np.mean(subsample.read(0, subsample.sample_count) ** 2) == pytest.approx(0.5, abs=0.03)


def test_stratified_samples_cover_every_stratum_without_aliasing():
    ramp = np.arange(400_000.0)
    sawtooth = ramp % 100
    samples = select_stratified_samples(InMemorySignal(np.array([ramp, sawtooth])), 4000).values

    assert np.array_equal(samples[0] // 100, np.arange(4000))
    assert samples[1].std() == pytest.approx(sawtooth.std(), rel=0.05)
