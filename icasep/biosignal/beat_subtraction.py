"""Estimation of the part of each channel that is locked to a heart's beats.

A beat is modelled as the channel's mean beat, shifted by a fraction of a sample, plus a few principal
components of all channels' beats. A component counts only by as much as it exceeds those of windows at random
times, so activity that overlaps a beat by chance, such as a foetal QRS complex, stays in the channel.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.biosignal.time_courses import TimeCourses, fill_gaps, split_blocks
from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.filters import apply_highpass
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.spool import spool_blocks

# Each block has its own mean beat, which holds 1 / beat_count of the power of all other activity.
BLOCK_SECONDS = 60
MAX_BLOCK_VALUES = 1 << 20
MIN_BLOCK_SECONDS = 15
MIN_BEAT_COUNT = 4
BASELINE_CUTOFF_HZ = 0.5
# From the P wave to the end of the T wave.
SECONDS_BEFORE_BEAT = 0.28
SECONDS_AFTER_BEAT = 0.6
# At high rates, a beat starts this fraction of the preceding interval before its QRS complex.
INTERVAL_FRACTION_BEFORE_BEAT = 0.35
CROSSFADE_SECONDS = 0.04
QRS_HALF_WIDTH_SECONDS = 0.07
MAX_RANK = 4
VARIATION_BAND_HZ = (2, 60)
# Of a channel's power. A weaker window is in a gap.
MIN_RELATIVE_POWER = 1e-8
EPSILON = 1e-12


def estimate_beat_artifact(signal: Signal, beat_seconds: Array, sample_rate: float) -> Signal:
    """Estimate what a heart contributes to each channel.

    Parameters
    ----------
    signal : Signal of shape (channel_count, sample_count)
        Channels or sources, in any units. It may contain drift and NaN.
    beat_seconds : ndarray of shape (beat_count,)
        The increasing times of the QRS complexes, which need not fall on samples.
    sample_rate : float

    Returns
    -------
    Signal of shape (channel_count, sample_count)
        The artefact to subtract. It is finite, and zero where there are no beats.
    """
    beat_positions = np.asarray(beat_seconds) * sample_rate
    block_length = np.clip(
        MAX_BLOCK_VALUES / signal.channel_count, MIN_BLOCK_SECONDS * sample_rate, BLOCK_SECONDS * sample_rate
    )

    def estimate_block(start: int, stop: int, read_start: int, read_stop: int) -> Array:
        positions = beat_positions[(beat_positions >= read_start) & (beat_positions <= read_stop - 1)]
        if len(positions) < MIN_BEAT_COUNT:
            return np.zeros((signal.channel_count, stop - start))
        block = signal.read(read_start, read_stop)
        artifact = _estimate_block(block, _BeatWindows(positions - read_start, sample_rate), sample_rate)
        return artifact[:, start - read_start : stop - read_start]

    blocks = split_blocks(signal.sample_count, block_length, int(2 * sample_rate))
    return spool_blocks((estimate_block(*block) for block in blocks), signal.channel_count, np.float32)


class _BeatWindows:
    """A window of samples around each beat. Windows have shape (..., beat_count, window_length)."""

    def __init__(self, positions: Array, sample_rate: float) -> None:
        self.indices = np.rint(positions).astype(np.intp)
        self.delays = positions - self.indices
        self.offsets = np.arange(
            -int(SECONDS_BEFORE_BEAT * sample_rate), int(SECONDS_AFTER_BEAT * sample_rate)
        )
        seconds = self.offsets / sample_rate
        self.qrs_taper = np.clip(3 * (1 - np.abs(seconds) / QRS_HALF_WIDTH_SECONDS), 0, 1)

        # Each window fades out while the next fades in.
        intervals = np.diff(self.indices, prepend=-np.inf, append=np.inf)[:, None] / sample_rate
        lead_seconds = np.minimum(INTERVAL_FRACTION_BEFORE_BEAT * intervals, SECONDS_BEFORE_BEAT)
        end_seconds = np.minimum(intervals - lead_seconds + CROSSFADE_SECONDS, SECONDS_AFTER_BEAT)
        edge_distances = np.minimum(seconds + lead_seconds[:-1], end_seconds[1:] - seconds)
        self.fades = np.clip(edge_distances / CROSSFADE_SECONDS, 0, 1).astype(np.float32)

    def extract(self, channels: Array, indices: Array | None = None) -> Array:
        """Copy the windows around the beats, or around other `indices`."""
        padded = np.pad(channels, ((0, 0), (-int(self.offsets[0]), int(self.offsets[-1]))))
        all_windows = sliding_window_view(padded, len(self.offsets), axis=1)
        windows: Array = all_windows[:, self.indices if indices is None else indices]
        return windows

    def overlap_add(self, windows: Array, sample_count: int) -> Array:
        padded = np.zeros((len(windows), sample_count + len(self.offsets)), np.float32)
        for beat, index in enumerate(self.indices):
            padded[:, index : index + len(self.offsets)] += windows[:, beat] * self.fades[beat]
        return padded[:, -self.offsets[0] :][:, :sample_count]

    def shift_templates(self, templates: Array) -> Array:
        """Delay each channel's mean window to each beat's position between samples, by its Taylor series."""
        powers = np.column_stack([np.zeros(len(self.delays)), -self.delays, self.delays**2 / 2])
        coefficients = powers - powers.mean(0) + [1, 0, 0]
        derivatives = np.stack([templates, *_differentiate(templates)], 1)
        windows: Array = coefficients.astype(np.float32) @ derivatives.astype(np.float32)
        return windows


def _estimate_block(block: Array, windows: _BeatWindows, sample_rate: float) -> Array:
    is_valid, sample_count = np.isfinite(block), block.shape[1]
    channels = read_all(apply_highpass(InMemorySignal(fill_gaps(block)), BASELINE_CUTOFF_HZ / sample_rate))
    # Any unit fits in single precision after this.
    scales = channels.std(1, keepdims=True)
    channels = (channels / np.where(scales > 0, scales, 1)).astype(np.float32)

    templates = _average_beats(windows.extract(channels), windows.extract(is_valid) * windows.fades)
    artifact = windows.overlap_add(windows.shift_templates(templates), sample_count)
    # The QRS complex is short, so its variation would not stand out in a whole window.
    for taper in (windows.qrs_taper, 1 - windows.qrs_taper):
        residual = (channels - artifact) * is_valid
        whitened = (
            TimeCourses(residual[:, None], sample_rate).whiten_spectra().filter_band(*VARIATION_BAND_HZ)
        )
        variation = _estimate_variation(residual, whitened[:, 0], windows, taper.astype(np.float32))
        artifact += windows.overlap_add(variation, sample_count)
    scaled: Array = artifact * scales
    return scaled


def _average_beats(beats: Array, coverage: Array) -> Array:
    """Compute each channel's mean window. `coverage` is the weight of each sample of `beats`."""
    power = np.vecdot(beats * coverage, beats) / (coverage.sum(2) + EPSILON)
    weights = _compute_inverse_power(power)[..., None] * coverage
    templates: Array = (weights * beats).sum(1) / (weights.sum(1) + EPSILON)
    # The mean of one or two windows would be the channel itself.
    templates *= np.clip(coverage.sum(1) / MIN_BEAT_COUNT, 0, 1)
    return templates


def _compute_inverse_power(power: Array) -> Array:
    """Weight windows by their power, of shape (channel_count, window_count), so that no burst dominates."""
    typical_power = np.quantile(power, 0.75, axis=1, keepdims=True)
    weights: Array = 1 / np.maximum(np.maximum(power, typical_power), MIN_RELATIVE_POWER)
    return weights


def _estimate_variation(residual: Array, whitened: Array, windows: _BeatWindows, taper: Array) -> Array:
    """Estimate how the beats differ from their mean, as windows, in the part that `taper` selects.

    The coefficients come from `whitened`, in which hum cannot mask them, and the waveforms from `residual`.
    """

    def weight_windows(beats: Array) -> Array:
        """Weight each window by the noise around its QRS complex. One in a gap gets no weight."""
        power = beats**2 @ (windows.qrs_taper == 0)
        weights: Array = (_compute_inverse_power(power) * (power > 0))[..., None]
        return weights

    def compute_gram_matrix(beats: Array) -> Array:
        beats = beats * windows.fades
        rows = np.hstack((beats * np.sqrt(weight_windows(beats)) * taper)[..., taper > 0])
        gram_matrix: Array = rows @ rows.T
        return gram_matrix

    random_indices = np.random.default_rng(0).integers(residual.shape[1], size=len(windows.indices))
    null_power = np.linalg.eigvalsh(compute_gram_matrix(windows.extract(whitened, random_indices)))[-1]
    power, coefficients = np.linalg.eigh(compute_gram_matrix(windows.extract(whitened)))
    power, coefficients = power[-MAX_RANK:], coefficients[:, -MAX_RANK:]
    shrinkage = np.clip(1 - (null_power / np.maximum(power, EPSILON)) ** 2, 0, 1) * (power > EPSILON)

    # Weighted least squares in each channel, so that a burst in one window does not spread to the others.
    beats = windows.extract(residual) * windows.fades
    weighted = (weight_windows(beats) * coefficients).mT
    waveforms = np.linalg.pinv(weighted @ coefficients, rtol=1e-3) @ (weighted @ (beats * taper))
    variation: Array = coefficients * shrinkage @ waveforms
    return variation


def _differentiate(values: Array) -> tuple[Array, Array]:
    """Compute the first and second derivative along the last axis, per sample."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(2, 2)], "edge")
    stencils = sliding_window_view(padded, 5, axis=-1)
    return stencils @ [1, -8, 0, 8, -1] / 12, stencils @ [-1, 16, -30, 16, -1] / 12
