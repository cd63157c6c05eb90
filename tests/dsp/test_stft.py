import numpy as np
import pytest

from icasep.dsp.signal import InMemorySignal
from icasep.dsp.stft import Stft, StftFilteredSignal


def generate_noise(sample_count):
    return InMemorySignal(np.random.default_rng(0).standard_normal((2, sample_count)))


@pytest.mark.parametrize(("frame_length", "hop_length"), [(16, 4), (64, 32), (100, 33), (17, 4), (512, 128)])
@pytest.mark.parametrize("sample_count", [1, 63, 1000])
def test_istft_reconstructs_the_signal(frame_length, hop_length, sample_count):
    signal = generate_noise(sample_count)
    reconstructed = StftFilteredSignal(signal, Stft(frame_length, hop_length), lambda spectra: spectra, 2)

    for start in (0, sample_count // 3):
        np.testing.assert_allclose(
            reconstructed.read(start, sample_count), signal.values[:, start:], atol=1e-5
        )


def test_filtered_signal_does_not_depend_on_chunk_size(monkeypatch):
    def add_shifted_frames(spectra):
        return (np.roll(spectra, 3, 2) + np.roll(spectra, -2, 2))[:1]

    signal = generate_noise(5000)
    filtered = StftFilteredSignal(signal, Stft(64, 16), add_shifted_frames, 1, context_frames=3)
    unchunked = filtered.read(0, 5000)
    monkeypatch.setattr("icasep.dsp.stft.CHUNK_VALUES", 1)

    np.testing.assert_allclose(filtered.read(0, 5000), unchunked, atol=1e-5)
    expected = (signal.read_padded(-48, 4952) + signal.read_padded(32, 5032))[:1]
    np.testing.assert_allclose(unchunked, expected, atol=1e-5)


def test_stft_preserves_white_noise_variance_in_single_precision():
    spectra = Stft(256, 64).compute_stft(generate_noise(100_000))

    assert spectra.dtype == np.complex64
    assert spectra.shape[:2] == (2, 129)
    assert np.mean(np.abs(spectra) ** 2) == pytest.approx(1, abs=0.02)


def test_subsampled_stft_selects_frames_throughout_the_signal():
    ramp = InMemorySignal(np.arange(100_000.0)[None])
    stft = Stft(64, 16)
    dc_levels = stft.compute_subsampled_stft(ramp, 100, frames_per_segment=10)[0, 0].real

    assert len(dc_levels) == 100
    assert np.isin(dc_levels, stft.compute_stft(ramp)[0, 0].real).all()
    assert dc_levels.max() > 15 * dc_levels.min()
