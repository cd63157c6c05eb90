"""The position of a splice between two parts, in the track that lacks the time between them.

The other track shows up to when the earlier offset holds, and from when the later one does. Between those
times, the splice is where linear prediction of the waveform fails, both forwards and backwards.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array
from icasep.dsp.gcc_phat import SIGNATURE_RADIUS
from icasep.dsp.synchronization.downmix import PROBE_RATE_HZ, Downmix


class SpliceSettings(NamedTuple):
    frame_length: int = 128
    """Of the comparison of the tracks, at `PROBE_RATE_HZ`."""
    chunk_frame_count: int = 512
    match_weight: float = 0.25
    """Scales the match's log-likelihood, since the samples of a frame are not independent."""
    max_match_loss: float = 30
    """The waveform is examined where the match's log-likelihood is within this of its maximum."""
    max_radius_seconds: float = 2
    prediction_order: int = 24
    context_seconds: float = 0.02
    """The predictor for each step of this length is fitted to the two steps before it."""
    discontinuity_weight: float = 2
    insertion_penalty: float = 4
    """A cut is more likely than inserted silence or a repeated buffer."""


SPLICES = SpliceSettings()


class AcousticPath(NamedTuple):
    """A source's lag from one track to the other, on the earlier side of a splice, and its signature."""

    lag_seconds: float
    signature: Array


def locate_splice(
    track: Downmix,
    other: Downmix,
    time_range: tuple[float, float],
    paths: list[AcousticPath],
    gap_seconds: float,
) -> float:
    """Return the time within `time_range` at which `track` lacks `gap_seconds` that `other` has."""
    frame_seconds = SPLICES.frame_length / PROBE_RATE_HZ
    start, stop = np.clip(time_range, 0, track.duration_seconds)
    times = np.arange(start, stop + frame_seconds, frame_seconds)
    chunks = np.array_split(times, -(-len(times) // SPLICES.chunk_frame_count))
    before, after = (
        np.concatenate([_score_match(track, other, chunk[0], len(chunk), paths, shift) for chunk in chunks])
        for shift in (0, gap_seconds)
    )
    match = SPLICES.match_weight * np.r_[0, np.cumsum(before - after)[:-1]]

    is_plausible = match > match.max() - SPLICES.max_match_loss
    is_plausible &= np.abs(times - times[match.argmax()]) < SPLICES.max_radius_seconds
    start, stop = times[is_plausible][[0, -1]] + [-frame_seconds, frame_seconds]
    sample_times, scores = _score_discontinuity(track, start, stop)
    # If `other` has an insertion instead, its discontinuities are at the two ends of the gap.
    lag = float(np.mean([path.lag_seconds for path in paths]))
    for shift in (lag, lag + gap_seconds):
        other_times, other_scores = _score_discontinuity(other, start + shift, stop + shift)
        other_scores = np.interp(sample_times + shift, other_times, other_scores)
        scores = np.maximum(scores, other_scores - SPLICES.insertion_penalty)
    scores = SPLICES.discontinuity_weight * scores + np.interp(sample_times, times, match)
    is_inside = (sample_times > 0) & (sample_times < track.duration_seconds)
    return float(sample_times[np.where(is_inside, scores, -np.inf).argmax()])


def _score_match(
    track: Downmix,
    other: Downmix,
    start: float,
    frame_count: int,
    paths: list[AcousticPath],
    shift_seconds: float,
) -> Array:
    """Return each frame's log-likelihood ratio for being the sound of `other`, through the best path."""
    length = frame_count * SPLICES.frame_length
    margin_seconds = SIGNATURE_RADIUS / PROBE_RATE_HZ
    seconds = length / PROBE_RATE_HZ + 3 * margin_seconds
    start, whitened, _ = track.read_whitened(start, seconds)
    frames = whitened[:length].reshape(frame_count, -1)
    correlation = np.zeros(frame_count)
    for lag, signature in paths:
        _, source, _ = other.read_whitened(start + lag + shift_seconds - margin_seconds, seconds)
        predicted = np.correlate(source, signature)[:length].reshape(frame_count, -1)
        norms = np.linalg.norm(frames, axis=1) * np.linalg.norm(predicted, axis=1)
        correlation = np.maximum(correlation, np.vecdot(frames, predicted) / (norms + 1e-12))
    scores: Array = -SPLICES.frame_length / 2 * np.log1p(-(correlation.clip(max=0.9) ** 2))
    return scores


def _score_discontinuity(track: Downmix, start_seconds: float, stop_seconds: float) -> tuple[Array, Array]:
    """Return the times of samples, and how badly each side predicts the other just before them."""
    step = max(round(SPLICES.context_seconds * track.sample_rate), 2 * SPLICES.prediction_order)
    start = round(start_seconds * track.sample_rate)
    length = step * (int((stop_seconds - start_seconds) * track.sample_rate) // step + 1)
    margin = 2 * step + SPLICES.prediction_order
    samples = track.signal.read_padded(start - margin, start + length + margin)[0].astype(np.float64)
    forward = _compute_prediction_error(samples[:-margin], step)
    backward = _compute_prediction_error(samples[::-1][:-margin], step)[::-1]
    scores = np.log1p(forward[1:]) + np.log1p(backward[:-1])
    return (start + np.arange(1, length)) / track.sample_rate, scores


def _compute_prediction_error(samples: Array, step: int) -> Array:
    """Return the squared error of linear prediction over its recent mean, after two steps and the order."""
    order = SPLICES.prediction_order
    rows = sliding_window_view(samples, order + 1).reshape(-1, step, order + 1)
    covariances = rows.mT @ rows
    covariances = covariances[:-2] + covariances[1:-1]
    floor = 1e-9 * covariances.trace(axis1=1, axis2=2)[:, None, None] + 1e-9 * step * samples.var() + 1e-30
    # The last column of the inverse is the prediction error filter, divided by the error's energy.
    filters = np.linalg.inv(covariances + floor * np.eye(order + 1))[:, :, -1]
    errors: Array = (2 * step * np.matvec(rows[2:], filters) ** 2 / filters[:, -1:]).ravel()
    return errors
