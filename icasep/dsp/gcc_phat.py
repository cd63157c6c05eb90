"""Time delay estimation by generalised cross-correlation with the phase transform (GCC-PHAT).

The phase transform is applied to each signal's STFT before the correlation, so that every frame and every
frequency has the same weight.

References
----------
C. H. Knapp and G. C. Carter, "The generalized correlation method for estimation of time delay", IEEE
Transactions on Acoustics, Speech, and Signal Processing 24(4), 1976.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft, StftFilteredSignal, round_down_to_power_of_two
from icasep.dsp.threads import map_parallel

EPSILON = np.float32(1e-12)
MAX_FFT_SAMPLES = 1 << 16
UPSAMPLING_FACTOR = 4
SIGNATURE_RADIUS = 256


class DelayEstimate(NamedTuple):
    """A correlation peak. All values are 0 if there is none."""

    delay: float
    """The fractional index in the search window at which the probe starts."""
    peak_to_rms: float
    signature: Array
    """The correlation at `SIGNATURE_RADIUS` whole samples to each side of the peak, at unit norm."""


def apply_phase_transform(signal: Signal, frame_length: int) -> Signal:
    """Normalise every time-frequency bin to unit magnitude."""
    stft = Stft(frame_length, frame_length // 2)
    return StftFilteredSignal(signal, stft, lambda x: x / (np.abs(x) + EPSILON), signal.channel_count)


def find_block_peaks(probes: Array, mono: Signal) -> tuple[Array, Array]:
    """Cross-correlate short probes with a signal of any length, and find their peaks in each block.

    Parameters
    ----------
    probes : ndarray of shape (probe_count, probe_length)
    mono : Signal
        One channel.

    Returns
    -------
    heights, offsets : ndarray of shape (block_count, probe_count)
        The largest absolute correlation, and the index in `mono` at which the probe then starts.
    """
    probe_length = probes.shape[1]
    fft_length = min(MAX_FFT_SAMPLES, 1 << (mono.sample_count + probe_length).bit_length())
    conjugate_spectra = np.fft.rfft(probes, fft_length, norm="ortho").conj()

    def find_peaks(block_range: tuple[int, int]) -> tuple[Array, Array]:
        start, stop = block_range
        spectrum = np.fft.rfft(mono.read_padded(start, start + fft_length), norm="ortho")
        correlation = np.fft.irfft(conjugate_spectra * spectrum, fft_length, norm="ortho")
        magnitude = np.abs(correlation[:, : stop - start])
        return magnitude.max(1), magnitude.argmax(1) + start

    block_ranges = list(iterate_block_ranges(mono, fft_length - probe_length))
    heights, offsets = np.array(map_parallel(find_peaks, block_ranges)).swapaxes(0, 1)
    return heights, offsets


def estimate_delay(probe: Array, search_window: Array) -> DelayEstimate:
    """Locate the 1-D `probe` in the longer `search_window`, by upsampling and parabolic interpolation."""
    # A power of two times 5 to 8 is a fast length.
    length_unit = round_down_to_power_of_two(max(len(search_window) // 4, 2))
    fft_length = length_unit * (len(search_window) // length_unit + 1)
    cross_spectrum = (
        np.fft.rfft(search_window, fft_length, norm="ortho")
        * np.fft.rfft(probe, fft_length, norm="ortho").conj()
    )
    correlation = np.fft.irfft(cross_spectrum, UPSAMPLING_FACTOR * fft_length, norm="ortho")
    magnitude = np.abs(correlation[: UPSAMPLING_FACTOR * (len(search_window) - len(probe))])
    peak_index = int(magnitude[1:-1].argmax()) + 1
    before, peak, after = magnitude[peak_index - 1 : peak_index + 2].tolist()
    curvature = 2 * peak - before - after
    if curvature <= 0:
        return DelayEstimate(0, 0, np.zeros(2 * SIGNATURE_RADIUS + 1, np.float32))
    delay = (peak_index + (after - before) / (2 * curvature)) / UPSAMPLING_FACTOR
    peak_to_rms = peak / float(np.sqrt(np.mean(magnitude**2)))

    # At the full resolution, the phase transform also removes the periodicity of a tonal source.
    angles = np.linspace(0, np.pi * (delay % 1), len(cross_spectrum), dtype=np.float32)
    phases = cross_spectrum / (np.abs(cross_spectrum) + EPSILON) * (np.cos(angles) + 1j * np.sin(angles))
    indices = int(delay) + np.arange(-SIGNATURE_RADIUS, SIGNATURE_RADIUS + 1)
    signature = np.fft.irfft(phases, norm="ortho").take(indices, mode="wrap")
    return DelayEstimate(delay, peak_to_rms, signature / np.linalg.norm(signature))
