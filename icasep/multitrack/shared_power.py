"""The power that each channel shares with the others, before and after crosstalk cancellation.

It is the part of a channel that is coherent with another, in the time-frequency bins that the other
dominates. The filters play no part in the measurement, so it also holds where they fail.
"""

from collections.abc import Sequence
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.resampling import SlicedSignal, resample_signal
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.stft import Stft
from icasep.dsp.threads import imap_parallel
from icasep.multitrack.lag_search import DelayedPath, LagSearch

# Shared power is measured below half of this rate.
MEASUREMENT_RATE_HZ = 8000
# A frame of 256 ms holds most of a room's reverberation.
STFT = Stft(frame_length=2048, hop_length=1024)
# The DC offset and rumble below 30 Hz are ignored.
MIN_BIN_INDEX = 8
SEGMENTS_PER_LAG_SEARCH = 4
# The sources that are measured in each segment, and those that are also searched for at other lags.
MAX_SOURCE_COUNT = 8
MAX_LAG_SOURCE_COUNT = 4
# This limits the correction for a reference whose energy is in one frame, which cannot show coherence.
MAX_BIAS_CORRECTION = 5
EPSILON = np.float32(1e-30)


class SharedPower(NamedTuple):
    """Arrays of shape (segment_count, channel_count)."""

    before: Array
    after: Array
    standard_error: Array
    """Of `after`. The estimates are unbiased, so they may be negative."""
    distortion: Array
    """The power of the channel's own target that the subtraction removed."""


def measure_shared_power(
    mixture_and_crosstalk: Signal,
    sample_rate: float,
    edges: Array,
    groups: Sequence[Sequence[int]],
    gains: Array,
) -> SharedPower:
    """Measure the mixture, and the mixture minus the crosstalk, in the segments between `edges`.

    Parameters
    ----------
    mixture_and_crosstalk : Signal of shape (2 · channel_count, sample_count)
    groups : sequence of sequence of int
        For each source, the channels whose target it is. What they share is not counted.
    gains : ndarray of shape (channel_count,)
        The power of each channel's target, relative to which its dominance is judged.
    """
    ratio = MEASUREMENT_RATE_HZ / sample_rate
    meter = _SharedPowerMeter(resample_signal(mixture_and_crosstalk, ratio), groups, gains)
    batches = batched(pairwise((edges * ratio).astype(int).tolist()), SEGMENTS_PER_LAG_SEARCH, strict=False)
    return SharedPower(*np.concatenate(list(imap_parallel(meter.measure_ranges, batches))).swapaxes(0, 1))


class _SharedPowerMeter:
    def __init__(self, mixture_and_crosstalk: Signal, groups: Sequence[Sequence[int]], gains: Array) -> None:
        self._signal, self._gains = mixture_and_crosstalk, (gains / gains.max()).astype(np.float32)
        self._references = np.array([group[0] for group in groups])
        self._is_foreign = np.array([[index not in group for group in groups] for index in range(len(gains))])
        output = MappedSignal(self._signal, lambda block: np.subtract(*np.split(block, 2)), len(gains))
        self._output, self._lag_search = output, LagSearch(output, MEASUREMENT_RATE_HZ)

    def measure_ranges(self, ranges: Sequence[tuple[int, int]]) -> Array:
        """Return the fields of `SharedPower` for consecutive ranges, as (len(ranges), 4, channel_count)."""
        start, stop = ranges[0][0], ranges[-1][1]
        sources = self._select_loudest(self._output.read_padded(start, stop).var(1), MAX_LAG_SOURCE_COUNT)
        channels, columns = np.nonzero(self._is_foreign[:, sources])
        paths = self._lag_search.find_paths(
            start, stop, np.column_stack([channels, self._references[sources[columns]]])
        )
        return np.array([self._measure_range(start, stop, paths) for start, stop in ranges])

    def _select_loudest(self, channel_power: Array, count: int) -> Array:
        """Select the indices of the `count` loudest sources, which bounds the cost for each channel."""
        return np.argsort(-(channel_power / self._gains)[self._references])[:count]

    def _measure_range(self, start: int, stop: int, paths: Sequence[DelayedPath]) -> Array:
        spectra = _compute_spectra(self._signal, start, stop)
        power = compute_power(spectra)
        levels = power / self._gains[:, None, None]
        source_levels = levels[:, self._references]
        is_dominant = source_levels > source_levels.sum(1, keepdims=True) / 2
        estimates = np.zeros((2, *spectra.shape[:3]), np.float32)
        distortion = np.zeros(len(self._gains))
        for source in self._select_loudest(power[1].mean((1, 2)), MAX_SOURCE_COUNT).tolist():
            reference = self._references[source]
            # A faint residue of a channel's target in another output must not pass for a source.
            masked = spectra[1, reference] * is_dominant[:, source].all(0)
            estimates += self._is_foreign[:, source, None] * _estimate_coherent_power(spectra, power, masked)
            is_own = ~self._is_foreign[:, source]
            removed = spectra[0, is_own] - spectra[1, is_own]
            target = spectra[1, reference] * is_dominant[0, source]
            distortion[is_own] = _estimate_coherent_power(removed, compute_power(removed), target)[0].mean(1)
        for channel, reference, lag in paths:
            subset = select_channels(self._signal, [reference, reference + len(self._gains)])
            delayed = _compute_spectra(subset, start + lag, stop + lag)[:, 0]
            delayed_levels = compute_power(delayed) / self._gains[reference]
            masked = delayed[1] * (delayed_levels > levels[:, channel]).all(0)
            estimates[:, :, channel] += _estimate_coherent_power(
                spectra[:, channel], power[:, channel], masked
            )

        coherent, null_errors = estimates
        # Several paths may explain the same power.
        mean_power = power.mean(3)
        coherent = np.minimum(coherent, mean_power)
        # Only the incoherent part of a bin makes its estimate uncertain.
        errors = null_errors[1] * (1 - coherent[1].clip(0) / (mean_power[1] + EPSILON))
        return np.array([*coherent.mean(2), np.linalg.norm(errors, axis=1) / errors.shape[1], distortion])


def _compute_spectra(mixture_and_crosstalk: Signal, start: int, stop: int) -> Array:
    """Compute the STFT of the input and the output, with shape (2, channel_count, bin_count, frame_count)."""
    hop_length = STFT.hop_length
    frame_count = max(round((stop - start) / hop_length), 1)
    excerpt = SlicedSignal(mixture_and_crosstalk, start - hop_length // 2, (frame_count + 1) * hop_length)
    spectra = STFT.compute_stft(excerpt, 1, frame_count + 1).reshape(2, -1, STFT.bin_count, frame_count)
    spectra[1] = spectra[0] - spectra[1]
    spectra[:, :, :MIN_BIN_INDEX] = 0
    return spectra


def _estimate_coherent_power(spectra: Array, power: Array, reference: Array) -> Array:
    """Estimate the mean power in each bin that is coherent with `reference`. Frames are on the last axis.

    Returns
    -------
    ndarray of shape (2, ..., bin_count)
        The estimate, and its standard error for independent signals, for which its mean is zero.
    """
    unit_reference = reference / np.sqrt(np.vecdot(reference, reference).real + EPSILON)[:, None]
    weights = compute_power(unit_reference)
    weighted_power = power * weights
    null_level = weighted_power.sum(-1)
    coherent = compute_power(np.vecdot(unit_reference, spectra)) - null_level
    relative_power = weighted_power / (null_level[..., None] + EPSILON)
    standard_error = null_level * np.sqrt((1 - np.vecdot(relative_power, relative_power)).clip(0))
    correction = 1 / np.maximum(1 - np.vecdot(weights, weights), 1 / MAX_BIAS_CORRECTION)
    estimates: Array = np.array([coherent, standard_error]) * (correction / spectra.shape[-1])
    return estimates
