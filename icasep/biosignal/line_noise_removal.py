"""Estimation and subtraction of line noise by complex demodulation.

Each channel holds Re Σₖ aₖ(t) exp(j k φ(t)). The mains phase φ is common to all channels and harmonics k, so
it is tracked on their best combination. What remains, the envelope aₖ, is so nearly constant that it can be
averaged over many seconds, which takes almost none of the signal with it.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.biosignal.back_projection import subtract_signals
from icasep.biosignal.line_noise import (
    LINE_NOISE,
    LineNoise,
    compute_median_spectra,
    detect_line_noise,
    fold_frequencies,
)
from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import BLOCK_VALUES, map_blocks
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.smoothing import compute_moving_sum
from icasep.dsp.spool import spool_blocks
from icasep.ica.scan.data_scan import DataScan, get_min_sample_count
from icasep.ica.scan.quantization import estimate_quantization_variance
from icasep.ica.scan.silence import find_silence
from icasep.ica.whitening import compute_whitening

# A frame is two hops long.
HOP_SECONDS = 0.1
MIN_SEGMENT_SECONDS = 0.4
# The frames that extend past the start and the end of a segment are extrapolated.
EDGE_FRAMES = (1, 2)
# Incomplete frames are slow to fit, so they are skipped in a channel that has this fraction of complete ones.
MIN_COMPLETE_FRAME_FRACTION = 0.05
MIN_VALID_SAMPLE_FRACTION = 0.75
# Each chunk is estimated on its own, with a margin of context on each side.
CHUNK_HOPS = 600
MARGIN_HOPS = 40
# The widths of the moving averages of an envelope, in frames.
SMOOTHING_WIDTHS = (3, 9, 27, 81, 243)
# Noise is the deviation from a moving average of the first width. Its power is averaged over the second.
NOISE_WIDTHS = (9, 5)
# No frame counts as less noisy than this quantile of its channel.
NOISE_FLOOR_QUANTILE = 0.25
# The power of a variation in an envelope, over that expected of noise, from which it counts as line noise.
MIN_VARIATION_RATIO = 4
# A harmonic that shows no peak is removed if the power of its mean envelopes, over that expected of noise,
# sums to the first of these plus the second for each channel.
MIN_COHERENT_RATIOS = (20, 3)
MAX_ALIASED_HARMONIC = 7
# From 0 Hz and from the other lines.
MIN_ALIAS_DISTANCE_HZ = 15
# A phase is real, so its noise has half the degrees of freedom and exceeds `MIN_VARIATION_RATIO` more often.
PHASE_WEIGHT = 0.5
# The mean magnitude of hum, in quantisation steps, below which it is dithered.
MAX_DITHERED_STEPS = 1
TINY = 1e-300


class LineNoiseRemoval(NamedTuple):
    signal: Signal
    """The channels without their line noise."""
    estimate: Signal
    """What was subtracted from them."""
    frequency_hz: int
    peaks_db: Array
    """Each channel's highest line over its neighbouring spectrum, before and after: (2, channel_count)."""

    @property
    def is_empty(self) -> bool:
        """Whether nothing was subtracted, as when missing values leave no frame to fit."""
        return not any(map_blocks(self.estimate, np.any))


def remove_line_noise(mixture: Mixture) -> LineNoiseRemoval | None:
    """Subtract the line noise from each channel of `mixture`, or return None if there is none.

    The sample rate must be known. Bad channels, missing values and digital silence stay as they are, and the
    mains phase may jump at each discontinuity.
    """
    assert mixture.sample_rate is not None
    scan = DataScan(mixture.signal).exclude_channels(
        "marked", np.array([channel.bad for channel in mixture.channels])
    )
    signal, sample_rate = scan.signal, mixture.sample_rate
    silence = find_silence(signal, scan.subsample) or IntervalSet(signal.sample_count)
    edges = np.unique([0, *mixture.discontinuities, *silence.ranges.ravel(), signal.sample_count])
    segments = np.column_stack([edges[:-1], edges[1:]])
    is_usable = silence.starts.searchsorted(edges[:-1], "right") == silence.stops.searchsorted(
        edges[:-1], "right"
    )
    is_usable &= np.diff(edges) >= MIN_SEGMENT_SECONDS * sample_rate
    measured_segments = _exclude_long_gaps(segments[is_usable], scan, sample_rate)
    line_noise = detect_line_noise(signal, sample_rate, measured_segments) if len(measured_segments) else None
    if line_noise is None:
        return None

    def iterate_blocks() -> Iterator[Array]:
        harmonics = _list_harmonics(line_noise, sample_rate)
        search = _Demodulator(
            harmonics * line_noise.fundamental_hz / sample_rate, round(HOP_SECONDS * sample_rate)
        )
        for (start, stop), is_estimated in zip(segments.tolist(), is_usable, strict=True):
            if is_estimated:
                yield from _estimate_segment(
                    signal, search, harmonics, len(line_noise.harmonics), start, stop
                )
            else:
                zeros = InMemorySignal(np.broadcast_to(0.0, (signal.channel_count, stop - start)))
                yield from map_blocks(zeros, np.copy)

    estimate = spool_blocks(_conform_blocks(iterate_blocks(), scan), signal.channel_count, np.float32)
    spectra = compute_median_spectra(subtract_signals(signal, estimate), sample_rate, measured_segments)
    assert spectra is not None
    peaks_db = [
        line_noise.peaks_db,
        spectra.measure_lines(line_noise.harmonics * line_noise.fundamental_hz)[0],
    ]
    return LineNoiseRemoval(
        subtract_signals(mixture.signal, estimate), estimate, line_noise.frequency_hz, np.array(peaks_db)
    )


def _exclude_long_gaps(segments: Array, scan: DataScan, sample_rate: float) -> Array:
    """Split `segments` at the long gaps common to all channels, whose frames would set a median spectrum."""
    if np.isfinite(scan.subsample).all():
        return segments
    min_length = round(MIN_SEGMENT_SECONDS * sample_rate)
    gaps = IntervalSet.from_predicate(scan.signal, lambda block: ~replace_nonfinite(block).any(0))
    gaps = gaps.drop_shorter_than(min_length)
    parts = [*(IntervalSet(scan.signal.sample_count, segment) - gaps).ranges.tolist() for segment in segments]
    return np.array(parts, int).reshape(-1, 2)


def _conform_blocks(blocks: Iterator[Array], scan: DataScan) -> Iterator[Array]:
    """Adapt the `blocks` of an estimate to the rank and the quantisation of the channels in `scan`.

    They are projected on the span of the channels, so that an average reference still sums to zero. Hum of
    about one quantisation step is rounded with dither, or rounding the output would restore it.
    """
    samples = scan.subsample[:, np.isfinite(scan.subsample).all(0)]
    if samples.shape[1] <= get_min_sample_count(scan.signal):
        yield from blocks
        return
    variances = estimate_quantization_variance(np.sort(samples))
    covariance = np.atleast_2d(np.cov(samples - samples[:, :1]))
    whitening = compute_whitening(covariance, lambda: variances).matrix
    steps, rng = np.sqrt(12 * variances)[:, None], np.random.default_rng(0)
    for block in blocks:
        conformed = block if len(whitening) == len(block) else covariance @ whitening.T @ (whitening @ block)
        is_weak = np.abs(conformed).mean(1) < MAX_DITHERED_STEPS * steps[:, 0]
        levels = conformed[is_weak] / steps[is_weak]
        conformed[is_weak] = np.floor(levels + rng.random(levels.shape)) * steps[is_weak]
        yield conformed


class _Demodulator:
    """Converts between samples and the complex envelopes of sinusoids, in half-overlapping Hann frames.

    `frequencies` are in cycles per sample. Envelopes have shape (line_count, channel_count, frame_count).
    """

    def __init__(self, frequencies: Array, hop_length: int) -> None:
        self.frequencies, self.hop_length = frequencies, hop_length
        self._radians_per_hop = 2 * np.pi * frequencies * hop_length
        times = (np.arange(2 * hop_length) + 0.5) / hop_length - 1
        phases = np.outer(times, self._radians_per_hop)
        sinusoids = np.stack([np.cos(phases), -np.sin(phases)], axis=2).reshape(len(times), -1)
        window = np.cos(np.pi / 2 * times)[:, None] ** 2
        # Weighted least squares. The polynomial absorbs offset and drift, and the pseudoinverse a line at
        # half the sample rate, which has no quadrature part.
        self._basis, self._window = np.hstack([sinusoids, np.polynomial.legendre.legvander(times, 2)]), window
        self._analysis = self._compute_analysis(window)
        self._synthesis = (window * sinusoids).T.astype(np.float32)

    def analyze(self, signal: Signal, start: int, stop: int) -> Array:
        """Fit the frames that lie between `start` and `stop`. A frame that is not fitted gives NaN."""
        hop, frame_count = self.hop_length, (stop - start) // self.hop_length - 1
        envelopes = np.empty((len(self._radians_per_hop), signal.channel_count, frame_count), np.complex64)
        for first, last in self._split_frames(signal.channel_count, 0, frame_count):
            hops = signal.read(start + first * hop, start + (last + 1) * hop).reshape(
                signal.channel_count, -1, hop
            )
            with np.errstate(invalid="ignore", over="ignore"):
                amplitudes = hops[:, :-1] @ self._analysis[:hop] + hops[:, 1:] @ self._analysis[hop:]
                self._refit_incomplete_frames(hops, amplitudes)
                baseband = amplitudes.view(complex) * self._compute_carriers(first, last).conj()
                envelopes[..., first:last] = baseband.transpose(2, 0, 1)
        return envelopes

    def synthesize(self, envelopes: Array, start: int, stop: int) -> Iterator[Array]:
        """Yield samples `start` to `stop`, counted from frame 0. `envelopes` begins at frame -1."""
        hop, channel_count = self.hop_length, envelopes.shape[1]
        for first, last in self._split_frames(channel_count, start // hop, -(-stop // hop)):
            modulated = envelopes[..., first : last + 1].transpose(1, 2, 0) * self._compute_carriers(
                first - 1, last
            )
            amplitudes = np.ascontiguousarray(modulated, np.complex64).view(np.float32)
            hops = (
                amplitudes[:, :-1] @ self._synthesis[:, hop:] + amplitudes[:, 1:] @ self._synthesis[:, :hop]
            )
            yield hops.reshape(channel_count, -1)[:, max(start - first * hop, 0) : stop - first * hop]

    def _compute_analysis(self, weights: Array) -> Array:
        """Compute the matrix that fits the sinusoids to a frame whose samples have the column `weights`."""
        weighted = weights * self._basis
        inverse = np.linalg.pinv(self._basis.T @ weighted, rtol=1e-3, hermitian=True)
        analysis: Array = weighted @ inverse[:, : 2 * len(self.frequencies)]
        return analysis

    def _refit_incomplete_frames(self, hops: Array, amplitudes: Array) -> None:
        """Fit `amplitudes` in place without the missing samples, in channels with too few complete frames."""
        needs_refit = np.isfinite(amplitudes[..., 0]).mean(1) < MIN_COMPLETE_FRAME_FRACTION
        channels = np.flatnonzero(needs_refit)
        frames = np.concatenate([hops[channels, :-1], hops[channels, 1:]], axis=2)
        is_valid = np.isfinite(frames)
        groups: dict[bytes, list[tuple[int, int]]] = {}
        for row, index in np.argwhere(is_valid.mean(2) >= MIN_VALID_SAMPLE_FRACTION).tolist():
            groups.setdefault(is_valid[row, index].tobytes(), []).append((row, index))
        for key, group in groups.items():
            mask, (rows, indices) = np.frombuffer(key, bool), np.transpose(group)
            analysis = self._compute_analysis(self._window * mask[:, None])[mask]
            values = frames[rows, indices][:, mask]
            amplitudes[channels[rows], indices] = (values - values.mean(1, keepdims=True)) @ analysis

    def _compute_carriers(self, first: int, last: int) -> Array:
        carriers: Array = np.exp(1j * np.outer(np.arange(first, last), self._radians_per_hop))
        return carriers

    def _split_frames(self, channel_count: int, first: int, last: int) -> Iterator[tuple[int, int]]:
        step = max(4 * BLOCK_VALUES // (channel_count * self.hop_length), 1)
        return pairwise([*range(first, last, step), last])


def _estimate_segment(
    signal: Signal, search: _Demodulator, harmonics: Array, detected_count: int, start: int, stop: int
) -> Iterator[Array]:
    """Yield consecutive blocks of the line noise in the continuous samples from `start` to `stop`.

    `search` analyses the candidate `harmonics`, of which the first `detected_count` are known to be present.
    """
    hop_length, fundamental = search.hop_length, search.frequencies[0] / harmonics[0]
    margin, chunk_count = MARGIN_HOPS * hop_length, max(round((stop - start) / (CHUNK_HOPS * hop_length)), 1)
    for chunk_start, chunk_stop in pairwise(np.linspace(start, stop, chunk_count + 1, dtype=int).tolist()):
        first, last = max(chunk_start - margin, start), min(chunk_stop + margin, stop)
        envelopes = search.analyze(signal, first, last)
        phase, present = _track_harmonics(envelopes, harmonics, detected_count)
        # A frame attenuates a line that is off its carrier, so the carriers are tuned and analysed again.
        phase_per_hop = np.median(np.diff(phase))
        phase -= phase_per_hop * np.arange(len(phase))
        demodulator = _Demodulator(
            present * (fundamental + phase_per_hop / (2 * np.pi * hop_length)), hop_length
        )
        envelopes = demodulator.analyze(signal, first, last)
        estimates = np.array(
            [
                _estimate_envelopes(values, harmonic * phase)
                for harmonic, values in zip(present, envelopes, strict=True)
            ]
        )
        yield from demodulator.synthesize(estimates, chunk_start - first, chunk_stop - first)


def _list_harmonics(line_noise: LineNoise, sample_rate: float) -> Array:
    """List the detected harmonics, then all others below half the sample rate, then resolvable aliases."""
    harmonics = line_noise.harmonics.tolist()
    aliases_hz = fold_frequencies(
        np.arange(LINE_NOISE.max_harmonic + 1) * line_noise.fundamental_hz, sample_rate
    )
    for harmonic in range(1, LINE_NOISE.max_harmonic + 1):
        is_aliased = harmonic * line_noise.frequency_hz > sample_rate / 2
        distance_hz = np.abs(aliases_hz[[0, *harmonics]] - aliases_hz[harmonic]).min()
        if distance_hz > MIN_ALIAS_DISTANCE_HZ and not (is_aliased and harmonic > MAX_ALIASED_HARMONIC):
            harmonics.append(harmonic)
    return np.array(harmonics)


def _track_harmonics(envelopes: Array, harmonics: Array, detected_count: int) -> tuple[Array, Array]:
    """Return the phase of the fundamental in each frame, and those `harmonics` that are locked to it.

    The first `detected_count` harmonics are known to be present, and the first gives the initial phase.
    """
    phase = _track_phase(envelopes[0])
    # The second pass sees a nearly constant phase, so its averages are not biased at the ends.
    phase = (phase + _track_phase(envelopes[0] * np.exp(-1j * phase))) / harmonics[0]
    min_ratio = MIN_COHERENT_RATIOS[0] + MIN_COHERENT_RATIOS[1] * envelopes.shape[1]
    present: list[int] = []
    scores, information = np.zeros((2, len(phase)))
    # A phase error grows with the harmonic, so each octave refines the phase for the next by a Newton step.
    octaves = np.log2(harmonics).astype(int)
    for octave in np.unique(octaves):
        previous_count = len(present)
        for index in np.flatnonzero(octaves == octave):
            harmonic = harmonics[index]
            values, weights = _weight_frames(envelopes[index] * np.exp(-1j * harmonic * phase))
            mean, mean_variance = _compute_weighted_mean(values, weights)
            if index < detected_count or (np.abs(mean) ** 2 / mean_variance).sum() > min_ratio:
                present.append(harmonic)
                scores += 2 * harmonic * (weights * (values * mean.conj()).imag).sum(0)
                information += 2 * harmonic**2 * (weights * np.abs(mean) ** 2).sum(0)
        is_measured = information > 0
        if len(present) <= max(previous_count, 1) or not is_measured.any():
            continue
        # Noise is correlated between channels, so the information is calibrated on the errors.
        errors, weights = _weight_frames(scores[None] / np.where(is_measured, information, np.nan))
        calibration = PHASE_WEIGHT * np.median(weights[0, is_measured] / information[is_measured])
        trend = np.median(np.diff(phase)) * np.arange(len(phase))
        (deviation,) = _smooth_envelopes(phase + errors.real - trend, calibration * information[None])
        phase, scores = trend + deviation, scores - information * (trend + deviation - phase)
    return phase, np.array(present)


def _estimate_envelopes(envelopes: Array, phase: Array) -> Array:
    """Denoise the envelopes of one line, whose `phase` is known, and extend them by `EDGE_FRAMES`."""
    smoothed = _smooth_envelopes(*_weight_frames(envelopes * np.exp(-1j * phase)))
    rotation = np.exp(1j * np.pad(phase, EDGE_FRAMES, "reflect", reflect_type="odd"))
    padded: Array = (np.pad(smoothed, ((0, 0), EDGE_FRAMES), "edge") * rotation).astype(np.complex64)
    return padded


def _track_phase(envelopes: Array) -> Array:
    """Track the unwrapped phase common to `envelopes`, of shape (channel_count, frame_count)."""
    values, weights = _weight_frames(envelopes)
    # Each channel is scaled by its noise and each frame to unit norm, so that no burst sets the pattern.
    scales = np.sqrt(np.median(weights, axis=1, keepdims=True))
    smoothed = _smooth_envelopes(values, weights) * scales
    smoothed /= np.linalg.norm(smoothed, axis=0) + TINY
    pattern = smoothed @ smoothed[np.linalg.norm(smoothed, axis=1).argmax()].conj()
    pattern = pattern[:, None] / (scales + TINY)
    total_weights = (weights * np.abs(pattern) ** 2).sum(0)
    with np.errstate(invalid="ignore"):
        combined = (weights * pattern.conj() * values).sum(0) / total_weights
    phases: Array = np.unwrap(np.angle(_smooth_envelopes(*_weight_frames(combined[None]))[0]))
    return phases


def _weight_frames(envelopes: Array) -> tuple[Array, Array]:
    """Return `envelopes` with zeros for missing frames, and the inverse of each frame's noise variance."""
    values, is_valid = replace_nonfinite(envelopes).astype(complex), np.isfinite(envelopes).astype(float)
    trend_width, power_width = NOISE_WIDTHS
    trend, _ = _compute_weighted_average(values, is_valid, trend_width)
    variances, _ = _compute_weighted_average(np.abs(values - trend) ** 2, is_valid, power_width)
    variances = np.where(is_valid > 0, variances, np.inf)
    valid_counts = is_valid.sum(1, keepdims=True)
    floor = np.take_along_axis(np.sort(variances), (NOISE_FLOOR_QUANTILE * valid_counts).astype(int), 1)
    return values, 1 / np.maximum(variances, floor).clip(1e-60)


def _smooth_envelopes(values: Array, weights: Array) -> Array:
    """Estimate each row as its mean plus those variations, at every time scale, that exceed the noise.

    A variation is the difference between the weighted moving averages of two successive widths. It gets a
    local Wiener gain, so the bandwidth is narrow for steady hum and widens around a change.
    """
    frame_count = values.shape[1]
    widths = [width for width in SMOOTHING_WIDTHS if width < frame_count]
    mean, mean_variance = _compute_weighted_mean(values, weights)
    mean_power = np.abs(mean) ** 2
    estimate = mean * (1 - mean_variance / np.maximum(mean_power, mean_variance))
    wide, wide_variance = mean, mean_variance
    for width in reversed(widths):
        narrow, variance = _compute_weighted_average(values, weights, width)
        variation = narrow - wide
        ratios = np.abs(variation) ** 2 / np.maximum(variance - wide_variance, 0.1 * variance)
        local_ratios, _ = _compute_weighted_average(ratios, np.ones((1, frame_count)), width)
        estimate = estimate + variation * (
            1 - MIN_VARIATION_RATIO / np.maximum(local_ratios, MIN_VARIATION_RATIO)
        )
        wide, wide_variance = narrow, variance
    return np.broadcast_to(estimate, values.shape)


def _compute_weighted_mean(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean of each row as a column, and its variance if `weights` are inverse variances."""
    variances = 1 / (weights.sum(1, keepdims=True) + TINY)
    return (weights * values).sum(1, keepdims=True) * variances, variances


def _compute_weighted_average(values: Array, weights: Array, width: int) -> tuple[Array, Array]:
    """Return the moving average of each row, and its variance if `weights` are inverse variances."""
    variances = 1 / (compute_moving_sum(weights, 1, width) + TINY)
    return compute_moving_sum(weights * values, 1, width) * variances, variances
