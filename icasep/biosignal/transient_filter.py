"""A low-rank multichannel Wiener filter that estimates an artefact during its events only.

The generalised eigenvectors of the covariances inside and outside the events give the artefact's subspace,
which may be wider than the source that found it. Each component then loses its mean event and, in the STFT
domain, whatever still exceeds its own spectrum between the events.
"""

from typing import NamedTuple

import numpy as np

from icasep.biosignal.back_projection import subtract_signals
from icasep.biosignal.events import Events
from icasep.biosignal.frames import Framing
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import choose_block_length
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.spool import spool_signal
from icasep.dsp.stft import StftFilteredSignal


class WienerThresholds(NamedTuple):
    min_eigenvalue_ratio: float = 3
    """A component's eigenvalue over the largest that sampling error gives (the Marchenko-Pastur edge)."""
    min_power_ratio: float = 2
    """An STFT coefficient's power over the background's, below which the coefficient is kept."""
    max_alpha_power_ratio: float = 4
    """An alpha coefficient is limited to this ratio. A Wiener gain would remove the rhythm under an event."""
    max_frame_power_ratio: float = 6
    """A source's power over its upper quartile. A stronger frame is attenuated, so no burst dominates."""


WIENER = WienerThresholds()
# Frames overlap, so each adds about this many independent values below the alpha band.
DEGREES_OF_FREEDOM_PER_FRAME = 2
FADE_SECONDS = 0.1
BASELINE_SECONDS = 0.25
# The mean of n events holds 1 / n of the power of the brain activity.
MIN_AVERAGED_EVENT_COUNT = 6
MAX_AVERAGED_EVENT_COUNT = 200
EPSILON = 1e-12


def estimate_transients(
    sources: Signal, events: Events, valid_intervals: IntervalSet, framing: Framing, max_rank: int
) -> tuple[Signal, Array] | None:
    """Estimate the artefact in `sources` during `events`. Return None if no component is stronger in them.

    Returns
    -------
    components : Signal of shape (rank, sample_count)
    weights : ndarray of shape (source_count, rank)
        The artefact is `weights @ components`.
    """
    intervals = events.intervals
    centers = (
        intervals - ~valid_intervals or intervals,
        framing.shrink_intervals(valid_intervals - intervals),
    )
    inside, outside = (
        _limit_frames(framing.sample_spectra(sources, part, subtract_mean=True)) for part in centers
    )
    is_slow = framing.is_below_alpha
    filters, patterns = _find_event_subspace(inside[..., is_slow], outside[..., is_slow], max_rank)
    if not len(filters):
        return None
    background_power = compute_power(np.tensordot(filters, outside, 1)).mean(1).astype(np.float32)[..., None]

    def estimate_background(spectra: Array) -> Array:
        ratios = background_power / (compute_power(spectra) + np.float32(EPSILON))
        gains = WIENER.min_power_ratio * ratios
        gains[:, framing.is_alpha] = np.sqrt(WIENER.max_alpha_power_ratio * ratios[:, framing.is_alpha])
        background: Array = spectra * gains.clip(max=1)
        return background

    components = spool_signal(LinearTransformSignal(sources, filters), choose_block_length(sources))
    gated = _GatedSignal(components, intervals, framing.sample_rate)
    variation = _subtract_mean_event(
        gated, events.find_peak_indices(), valid_intervals, framing.stft.frame_length
    )
    artifact = subtract_signals(
        gated, StftFilteredSignal(variation, framing.stft, estimate_background, len(filters))
    )
    return spool_signal(artifact, choose_block_length(artifact), np.float32), patterns


def _subtract_mean_event(gated: Signal, peaks: Array, valid_intervals: IntervalSet, length: int) -> Signal:
    """Subtract the mean waveform around `peaks`, scaled to each. Unlike a gain, that spares the rhythms."""
    starts = peaks - length // 2
    amplitudes = np.array([gated.read(peak, peak + 1)[-1, 0] for peak in peaks.tolist()])
    is_valid = [valid_intervals.to_boolean_mask(peak, peak + 1)[0] for peak in peaks.tolist()]
    averaged = np.flatnonzero(is_valid)[:: len(peaks) // MAX_AVERAGED_EVENT_COUNT + 1]
    if len(averaged) < MIN_AVERAGED_EVENT_COUNT:
        return gated
    windows = np.array([gated.read_padded(start, start + length) for start in starts[averaged].tolist()])
    template = np.tensordot(np.sign(amplitudes[averaged]), windows, 1) * np.hanning(length) ** 0.5
    template /= np.abs(amplitudes[averaged]).sum() + EPSILON
    return subtract_signals(gated, _PulseTrain(template, starts, amplitudes, gated.sample_count))


def _limit_frames(spectra: Array) -> Array:
    power = compute_power(spectra).sum(2) + EPSILON
    ratios = (power / np.quantile(power, 0.75, axis=1, keepdims=True)).max(0)
    gains = np.minimum(WIENER.max_frame_power_ratio / ratios, 1)
    limited: Array = spectra * gains[:, None]
    return limited


def _find_event_subspace(inside: Array, outside: Array, max_rank: int) -> tuple[Array, Array]:
    """Solve R_in v = λ R_out v. Return the significant v as rows, and their patterns R_out v as columns."""
    source_count = len(inside)
    inside_count, outside_count = (DEGREES_OF_FREEDOM_PER_FRAME * part.shape[1] for part in (inside, outside))
    background = _compute_covariance(outside)
    # Sources are nearly uncorrelated, so a covariance of few frames is shrunk towards its diagonal.
    background += np.diag(source_count / outside_count * np.diag(background) + EPSILON)
    whitening = np.linalg.inv(np.linalg.cholesky(background))
    eigenvalues, eigenvectors = np.linalg.eigh(whitening @ _compute_covariance(inside) @ whitening.T)
    min_eigenvalue = WIENER.min_eigenvalue_ratio * (1 + np.sqrt(source_count / inside_count)) ** 2
    filters = (eigenvectors.T @ whitening)[eigenvalues > min_eigenvalue][-max_rank:]
    return filters, background @ filters.T


def _compute_covariance(spectra: Array) -> Array:
    """Volume conduction is instantaneous, so the covariance is real."""
    rows = spectra.reshape(len(spectra), -1).astype(complex)
    covariance: Array = (rows @ rows.conj().T).real / rows.shape[1]
    return covariance


class _GatedSignal(Signal):
    """Zero between events. In an event, `base` minus the line between its levels before and after."""

    def __init__(self, base: Signal, events: IntervalSet, sample_rate: float) -> None:
        self.base, self.channel_count, self.sample_count = base, base.channel_count, base.sample_count
        fade_length, length = round(FADE_SECONDS * sample_rate), round(BASELINE_SECONDS * sample_rate)
        ranges = events.fill_gaps(length).ranges
        self._edges = ranges.ravel()
        self._fade_knots = (ranges.repeat(2, 1) + np.array([-1, 0, 0, 1]) * fade_length).ravel()
        starts = (ranges - np.array([length, 0])).clip(0, self.sample_count - length).ravel()
        self._levels = np.transpose([base.read(start, start + length).mean(1) for start in starts.tolist()])
        # An event at an end of the recording has a level on one side only.
        if self._edges[0] < length:
            self._levels[:, 0] = self._levels[:, 1]
        if self._edges[-1] > self.sample_count - length:
            self._levels[:, -1] = self._levels[:, -2]

    def read(self, start: int, stop: int) -> Array:
        indices = np.arange(start, stop)
        gate = np.interp(indices, self._fade_knots, np.tile([0, 1, 1, 0], len(self._edges) // 2))
        baseline = np.array([np.interp(indices, self._edges, levels) for levels in self._levels])
        gated: Array = (self.base.read(start, stop) - baseline) * gate
        return gated


class _PulseTrain(Signal):
    """Copies of `pulse`, of shape (channel_count, length), at the sorted `starts`, times `amplitudes`."""

    def __init__(self, pulse: Array, starts: Array, amplitudes: Array, sample_count: int) -> None:
        self._pulse, self._starts, self._amplitudes = pulse, starts, amplitudes
        self.channel_count, self.sample_count = len(pulse), sample_count

    def read(self, start: int, stop: int) -> Array:
        length = self._pulse.shape[1]
        padded = np.zeros((self.channel_count, stop - start + 2 * length))
        for index in range(*np.searchsorted(self._starts, [start - length, stop])):
            offset = self._starts[index] - start + length
            padded[:, offset : offset + length] += self._amplitudes[index] * self._pulse
        return padded[:, length:-length]
