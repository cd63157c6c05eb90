"""The delay of one path over time: a constant clock drift, and jumps such as a jitter buffer makes."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy import soxr

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.convolution import ConvolvedSignal
from icasep.dsp.gcc_phat import apply_phase_transform
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.smoothing import compute_moving_average
from icasep.multitrack.echo.path_search import MAX_DELAY_SECONDS

TRACKING_RATE_HZ = 8000


class TrackingSettings(NamedTuple):
    """Lengths are at `TRACKING_RATE_HZ`. Scores and penalties are in standard deviations of a correlation."""

    phat_frame_length: int = 512
    frame_length: int = 2000
    """The lag may move by one sample per frame, which is 500 ppm."""
    fft_length: int = 12_288
    envelope_half_width: int = 500
    pause_power: float = 0.03
    """Relative to the source's mean power. Quieter parts of the source count little."""
    step_penalty: float = 2
    jump_penalty: float = 30
    jump_search_frames: int = 12
    jump_coherence: float = 0.02
    """The correlation that is assumed when a jump is located. It is low in double talk."""
    min_arrival_score: float = 9
    min_template_score: float = 4
    min_drift_score: float = 4
    max_deviation: float = 0.25
    """The scale in samples beyond which a frame's delay is an outlier."""
    slope_frame_distance: int = 6
    """The initial drift is the median over pairs of frames this far apart."""
    iteration_count: int = 12


SETTINGS = TrackingSettings()
INTERPOLATION_LAGS = np.arange(-8, 9)
FRACTIONAL_LAGS = np.linspace(-1.5, 1.5, 193)
# For the ringing of a fractional delay.
PADDING_SAMPLES = 256
MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class DelayTrack:
    """From `starts[i]` on, the delay at time t is `offsets[i] + drift · t`. All times are in seconds."""

    starts: Array
    offsets: Array
    drift: float
    arrivals: Array
    """The lags, relative to that delay, at which the path has significant taps."""

    def delay_source(self, source: Array, sample_rate: float) -> Array:
        """Delay the 1-D `source`, so that one filter maps it to its echo."""
        delayed = np.empty_like(source)
        resampled = soxr.resample(source, 1 - self.drift, 1) if self.drift else source
        delays = self.offsets * sample_rate / (1 - self.drift)
        # The filter absorbs a fraction that all parts share.
        delays -= delays[0] - round(delays[0])
        edges = [*np.round(self.starts * sample_rate).astype(int).clip(max=len(source)).tolist(), len(source)]
        for (start, stop), delay in zip(pairwise(edges), delays.tolist(), strict=True):
            first = start - round(delay) - PADDING_SAMPLES
            part = _read_padded(resampled, first, first + stop - start + 2 * PADDING_SAMPLES)
            delayed[start:stop] = _shift_samples(part, delay - round(delay))[PADDING_SAMPLES:][: stop - start]
        return delayed


def track_delay(microphone: Array, source: Array, min_delay_seconds: float) -> DelayTrack | None:
    """Track the delay between two 1-D signals at `TRACKING_RATE_HZ`. Return None if there is no path.

    The first pass follows one peak of the GCC-PHAT. A reverberant path has many of similar height, so the
    second pass correlates with the source filtered by all of them, the *template*, which leaves one peak.
    """
    lags = np.arange(round(min_delay_seconds * TRACKING_RATE_HZ), round(MAX_DELAY_SECONDS * TRACKING_RATE_HZ))
    microphone = _whiten_signal(microphone)
    source = _whiten_signal(source) * compute_gate(source, SETTINGS.pause_power)

    frame_count = max(math.ceil(len(microphone) / SETTINGS.frame_length), SETTINGS.slope_frame_distance + 1)
    frames = _read_padded(microphone, 0, frame_count * SETTINGS.frame_length).reshape(frame_count, -1)
    frame_spectra = np.fft.rfft(frames, SETTINGS.fft_length, norm="ortho")
    scores = _correlate_frames(frame_spectra, source, lags)
    indices, parts = _decode_lags(np.abs(scores))
    heights = scores[np.arange(frame_count), indices]
    strongest = max(parts, key=lambda part: abs(heights[part].sum()))
    template = _sum_aligned_frames(scores[strongest], indices[strongest])
    center = len(template) // 2
    if (
        min(abs(template[center]), _compute_path_score(frames, source, lags[indices], strongest))
        < SETTINGS.min_arrival_score
    ):
        return None
    arrivals = np.flatnonzero(np.abs(template) >= SETTINGS.min_arrival_score) - center
    template *= np.abs(template) > SETTINGS.min_template_score
    convolved = ConvolvedSignal(InMemorySignal(np.pad(source, (0, center))[None]), template[None, None])
    matched = read_all(SlicedSignal(convolved, center, len(source)), np.float32)[0]

    scores = _correlate_frames(frame_spectra, matched, lags)
    indices, parts = _decode_lags(scores)
    fractions, heights = _interpolate_peaks(scores, indices)
    offsets, drift = _fit_parallel_lines(lags[indices] + fractions, heights.clip(0) ** 2 + 1e-6, parts)
    jumps = [_locate_jump(microphone, matched, part.start, lags[indices]) for part in parts[1:]]
    starts = np.maximum.accumulate([0, *jumps])
    return DelayTrack(
        starts / TRACKING_RATE_HZ, offsets / TRACKING_RATE_HZ, drift, arrivals / TRACKING_RATE_HZ
    )


def compute_envelope(samples: Array) -> Array:
    """Compute the local power of a 1-D signal at `TRACKING_RATE_HZ`."""
    return compute_moving_average(samples**2, SETTINGS.envelope_half_width, (0,))


def compute_gate(samples: Array, relative_power: float) -> Array:
    """Compute a gain that rises from 0 to 1 as the local power passes `relative_power` times its mean."""
    power = compute_envelope(samples)
    gate: Array = 1 - 1 / (1 + (power / (relative_power * power.mean() + 1e-30)) ** 2)
    return gate


def _read_padded(samples: Array, start: int, stop: int) -> Array:
    return np.asarray(InMemorySignal(samples[None]).read_padded(start, stop)[0])


def _whiten_signal(samples: Array) -> Array:
    whitened = apply_phase_transform(InMemorySignal(samples[None]), SETTINGS.phat_frame_length)
    return np.asarray(read_all(whitened, np.float32)[0])


def _correlate_frames(frame_spectra: Array, source: Array, lags: Array) -> Array:
    """Compute the standardised cross-correlation of each frame, with shape (frame_count, len(lags))."""
    length = SETTINGS.frame_length
    padded = _read_padded(source, -int(lags[-1]), len(frame_spectra) * length - int(lags[0]))
    contexts = sliding_window_view(padded, length + len(lags) - 1)[::length]
    cross_spectra = np.fft.rfft(contexts, SETTINGS.fft_length, norm="ortho") * frame_spectra.conj()
    scores = np.ascontiguousarray(np.fft.irfft(cross_spectra, norm="ortho")[:, len(lags) - 1 :: -1])
    scores /= np.sqrt(np.vecdot(scores, scores).max() / len(lags)) + 1e-30
    return scores


def _decode_lags(scores: Array) -> tuple[Array, list[slice]]:
    """Find the best lag index of each frame by the Viterbi algorithm, and the ranges between its jumps."""
    totals = scores.copy()
    for previous, current in pairwise(totals):
        best = np.maximum(previous, previous.max() - SETTINGS.jump_penalty)
        np.maximum(best[1:], previous[:-1] - SETTINGS.step_penalty, out=best[1:])
        np.maximum(best[:-1], previous[1:] - SETTINGS.step_penalty, out=best[:-1])
        current += best
    indices = [int(totals[-1].argmax())]
    for previous in totals[-2::-1]:
        index = indices[-1]
        penalties = np.full_like(previous, SETTINGS.jump_penalty)
        penalties[max(index - 1, 0) : index + 2] = SETTINGS.step_penalty
        penalties[index] = 0
        indices.append(int((previous - penalties).argmax()))
    path = np.array(indices[::-1])
    jumps = (np.flatnonzero(np.abs(np.diff(path)) > 1) + 1).tolist()
    return path, [slice(*edges) for edges in pairwise([0, *jumps, len(path)])]


def _sum_aligned_frames(scores: Array, indices: Array) -> Array:
    """Sum the frames with each one's index at the centre, in robust standard deviations across the lags."""
    lag_count = scores.shape[1]
    total = np.zeros(2 * lag_count + 1)
    for row, index in zip(scores, indices.tolist(), strict=True):
        total[lag_count - index :][:lag_count] += row
    deviation = MAD_TO_STD * np.median(np.abs(total[lag_count - indices[0] :][:lag_count]))
    return np.asarray(total / (deviation + 1e-30))


def _compute_path_score(frames: Array, source: Array, lags: Array, part: slice) -> float:
    """Standardise the correlation along `lags` by its own terms, as sparse signals overlap at few lags."""
    starts = (np.arange(len(frames)) * SETTINGS.frame_length - lags)[part].tolist()
    products = frames[part] * [_read_padded(source, start, start + SETTINGS.frame_length) for start in starts]
    return float(abs(products.sum()) / (np.linalg.norm(products) + 1e-30))


def _interpolate_peaks(scores: Array, indices: Array) -> tuple[Array, Array]:
    """Return the distance from each frame's index to its peak, by sinc interpolation, and the height."""
    neighbors = (indices[:, None] + INTERPOLATION_LAGS).clip(0, scores.shape[1] - 1)
    distances = INTERPOLATION_LAGS[:, None] - FRACTIONAL_LAGS
    kernel = np.sinc(distances) * np.sinc(distances / INTERPOLATION_LAGS[-1])
    interpolated = np.take_along_axis(scores, neighbors, 1) @ kernel
    return FRACTIONAL_LAGS[interpolated.argmax(1)], interpolated.max(1)


def _fit_parallel_lines(delays: Array, weights: Array, parts: list[slice]) -> tuple[Array, float]:
    """Fit an offset for each part and one slope, which is zero unless significant.

    The fit starts from medians and has Cauchy weights, so that a small step does not pass for drift.
    """
    times = (np.arange(len(delays)) + 0.5) * SETTINGS.frame_length
    distance = SETTINGS.slope_frame_distance
    slopes = (delays[distance:] - delays[:-distance]) / (times[distance] - times[0])
    slope = _compute_median(slopes, np.minimum(weights[distance:], weights[:-distance]))
    design, errors = np.zeros((len(delays), len(parts) + 1)), delays - slope * times
    design[:, -1] = times
    for column, part in enumerate(parts):
        design[part, column] = 1
        errors[part] -= _compute_median(errors[part], weights[part])
    for _ in range(SETTINGS.iteration_count):
        weighted = design.T * weights / (1 + (errors / SETTINGS.max_deviation) ** 2)
        covariance = np.linalg.pinv(weighted @ design, rtol=0)
        solution = covariance @ weighted @ delays
        errors = delays - design @ solution
    drift_error = np.linalg.norm(covariance[-1] @ weighted * errors)
    if abs(solution[-1]) > SETTINGS.min_drift_score * drift_error:
        return solution[:-1], float(solution[-1])
    return weighted[:-1] @ delays / weighted[:-1].sum(1), 0


def _compute_median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _locate_jump(microphone: Array, matched: Array, frame: int, lags: Array) -> int:
    """Estimate the sample at which the lag jumps, near the start of `frame`.

    It is the posterior median. Unlike the maximum, that prefers a pause, where an error does no harm.
    """
    start, stop = ((frame + sign * SETTINGS.jump_search_frames) * SETTINGS.frame_length for sign in (-1, 1))
    old, new = (
        _read_padded(matched, start - lag, stop - lag) for lag in lags[frame - 1 : frame + 1].tolist()
    )
    excerpt = _read_padded(microphone, start, stop)
    evidence = (
        np.cumsum(excerpt * (old - new), dtype=float)
        * SETTINGS.jump_coherence
        / (microphone.std() * matched.std())
    )
    return start + round(_compute_median(np.arange(stop - start), np.exp(evidence - evidence.max())))


def _shift_samples(samples: Array, delay: float) -> Array:
    """Delay by a fraction of a sample."""
    if abs(delay) < 1e-6:
        return samples
    fft_length = 1 << len(samples).bit_length()
    phases = np.exp(-2j * np.pi * delay * np.fft.rfftfreq(fft_length)).astype(np.complex64)
    return np.fft.irfft(np.fft.rfft(samples, fft_length, norm="ortho") * phases, norm="ortho")
