"""The alignment of two tracks: their start offset, their clock drift and the gaps in each."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import StackedSignal
from icasep.dsp.stft import Stft, round_to_power_of_two
from icasep.dsp.synchronization.clock import ClockModel, Gap
from icasep.dsp.synchronization.downmix import Downmix
from icasep.dsp.synchronization.drift import MAX_LAG_COUNT, estimate_drift
from icasep.dsp.synchronization.parts import PARTS, Part, divide_into_parts
from icasep.dsp.synchronization.probes import Probe, ProbeGrid
from icasep.dsp.synchronization.search import estimate_rate_ratio
from icasep.dsp.synchronization.splices import AcousticPath, locate_splice


class MatchThresholds(NamedTuple):
    """When two tracks are recordings of the same event, and when they started together."""

    min_overlap_seconds: float = 0.5
    min_inlier_count: int = 3
    min_inlier_fraction: float = 0.1
    min_inlier_span_seconds: float = 20
    """Recordings of different events may contain the same short clip, such as a jingle."""
    min_speed_gain: float = 2
    """The factor by which another speed must raise the number of detected probes."""
    min_coherence: float = 0.5
    """For tracks whose correlation has no distinct peak."""
    coherence_frame_seconds: float = 0.1
    coherence_bin_count: int = 200
    min_rayleigh_statistic: float = 4
    """Of a bin's phases. By chance, it is exceeded in both halves in fewer than one bin in a thousand."""
    min_coherent_fraction: float = 0.04
    table_delay_seconds: float = 0.01
    """The propagation delay across a table. A smaller lag is no evidence of a start offset."""
    step_precision_seconds: float = 12e-6
    max_echo_seconds: float = 1.05
    min_echo_contrast_db: float = 6
    """Between the probes' levels for the two directions of a call."""
    min_return_fraction: float = 0.25
    """A track's own sound reaches the other if this fraction of its relatively loudest probes is detected."""


MATCH = MatchThresholds()
MAX_SPLICE_PATHS = 4


class PairAlignment(NamedTuple):
    clock: ClockModel
    """The second track's clock, relative to the first track's with its gaps."""
    first_gaps: tuple[Gap, ...] = ()

    def invert(self) -> PairAlignment:
        return PairAlignment(self.clock.invert()._replace(gaps=self.first_gaps), self.clock.gaps)


SYNCHRONOUS = PairAlignment(ClockModel())


class _Match(NamedTuple):
    """The probes of a pair, with their drift removed, in parts."""

    grid: ProbeGrid
    drift: float
    parts: list[Part]

    @property
    def probes(self) -> list[Probe]:
        return [*part.probes for part in self.parts]


def align_pair(first: Downmix, second: Downmix) -> PairAlignment | None:
    """Align `second` with `first`. Return None if they share no sound."""
    if min(first.duration_seconds, second.duration_seconds) < MATCH.min_overlap_seconds:
        return SYNCHRONOUS if _have_same_duration(first, second) else None
    if second.duration_seconds > first.duration_seconds:
        alignment = align_pair(second, first)
        return alignment and alignment.invert()

    grid = ProbeGrid(first, second)
    grid.search_lag(0)
    if _is_sufficient(grid, list(grid.select_chain().values())):
        match = _fit_match(grid)
        if match and len(match.parts) == 1 and _build_alignment(match, 1) == SYNCHRONOUS:
            return SYNCHRONOUS

    grid.search_tracks()
    match, rate_ratio = _fit_match(grid), 1.0
    if match is None and _is_coherent(first, second):
        return SYNCHRONOUS
    # A few probes may match at the wrong speed, if a sound recurs at another pitch.
    min_count = MATCH.min_speed_gain * len(match.probes) if match else 0
    if min_count < len(grid.select_indices()) and (searched_ratio := estimate_rate_ratio(first, second)):
        grid = ProbeGrid(first, second.correct_speed(searched_ratio))
        grid.search_tracks()
        if (other_match := _fit_match(grid, searched_ratio)) and len(other_match.probes) > min_count:
            match, rate_ratio = other_match, searched_ratio
    if match and match.drift:
        # Drift within a probe blurs its lag and its signature, so each is measured again without it.
        rate_ratio /= 1 + match.drift
        grid = ProbeGrid(first, second.correct_speed(rate_ratio))
        grid.search_along_curve(
            [(probe.time_seconds * (1 + match.drift), probe.lag_seconds) for probe in match.probes]
        )
        match = _fit_match(grid, rate_ratio)
    return match and _build_alignment(match, rate_ratio)


def _have_same_duration(first: Downmix, second: Downmix) -> bool:
    return abs(first.duration_seconds - second.duration_seconds) < MATCH.table_delay_seconds


def _is_coherent(first: Downmix, second: Downmix) -> bool:
    """Return whether the tracks keep a constant phase at zero lag, without a clear correlation peak.

    Stationary tones do so in most of their power. Drums and noisy arrays do so in some of their frequencies,
    which must hold in both halves of the tracks.
    """
    if first.sample_rate != second.sample_rate:
        return False
    pair = StackedSignal([first.signal, second.signal])
    a, b = Stft(512, 256).compute_subsampled_stft(pair, 512, frames_per_segment=1)[:, 2:]
    if np.abs(np.vecdot(a, b)).sum() > MATCH.min_coherence * np.linalg.norm(a) * np.linalg.norm(b):
        return True
    frame_length = round_to_power_of_two(MATCH.coherence_frame_seconds * first.sample_rate)
    stft = Stft(frame_length, frame_length // 2, min(MATCH.coherence_bin_count, frame_length // 2))
    a, b = stft.compute_subsampled_stft(pair, 1024, frames_per_segment=8)[:, 2:]
    halves = np.array_split(np.sign(a * b.conj()), 2, axis=1)
    rayleigh_statistics = np.minimum(*(np.abs(half.sum(1)) ** 2 / half.shape[1] for half in halves))
    return bool(np.mean(rayleigh_statistics > MATCH.min_rayleigh_statistic) > MATCH.min_coherent_fraction)


def _is_sufficient(grid: ProbeGrid, probes: Sequence[Probe]) -> bool:
    """Return whether the detected probes are enough, and far enough apart, to show one event."""
    if len(probes) < MATCH.min_inlier_count:
        return False
    overlap_count = grid.count_overlapping(float(np.median([probe.lag_seconds for probe in probes])))
    min_span = min(MATCH.min_inlier_span_seconds, grid.second.duration_seconds / 3)
    span = probes[-1].time_seconds - probes[0].time_seconds
    # Among many microphones, two hear few speakers in common. An equal duration makes up for that.
    strong_count = sum(probe.peak_to_rms > PARTS.min_single_peak_to_rms for probe in probes)
    is_sparse_match = _have_same_duration(grid.first, grid.second) and strong_count >= MATCH.min_inlier_count
    return span >= min_span and (is_sparse_match or len(probes) >= MATCH.min_inlier_fraction * overlap_count)


def _fit_match(grid: ProbeGrid, rate_ratio: float = 1) -> _Match | None:
    """Complete the chain of matches, and fit the drift and the parts."""
    if len(grid.select_chain()) < MATCH.min_inlier_count:
        return None
    probes = grid.complete_chain()
    times, lags = np.array([(probe.time_seconds, probe.lag_seconds) for probe in probes]).T
    drift = estimate_drift(times, lags, rate_ratio - 1)
    is_equally_long = _have_same_duration(grid.first, grid.second)
    parts = divide_into_parts(
        [probe._replace(lag_seconds=probe.lag_seconds - drift * probe.time_seconds) for probe in probes],
        max_echo_seconds=2 * MATCH.max_echo_seconds if is_equally_long else 0,
    )
    match = _Match(grid, drift, parts)
    return match if _is_sufficient(grid, match.probes) else None


def _build_alignment(match: _Match, rate_ratio: float) -> PairAlignment:
    """Locate the splices. `rate_ratio` is the speed correction that the match's second track already has."""
    first, second = match.grid.first, match.grid.second.correct_speed(1 / (1 + match.drift))
    total_ratio = rate_ratio / (1 + match.drift)
    steps = []
    for before, after in pairwise(match.parts):
        step = after.offset_seconds - before.offset_seconds
        sample_rate = second.sample_rate if step > 0 else first.sample_rate
        rounded = round(step * sample_rate) / sample_rate
        # A cut removes whole samples, unless the speed was changed after it.
        is_fractional = total_ratio != 1 and abs(step - rounded) > MATCH.step_precision_seconds
        steps.append(step if is_fractional else rounded)
    shifts = np.cumsum([0, *steps]).tolist()
    probes = [
        *[probe._replace(lag_seconds=probe.lag_seconds - shift) for probe in part.probes]
        for part, shift in zip(match.parts, shifts, strict=True)
    ]
    paths = _average_paths(probes, np.concatenate([part.path_indices for part in match.parts]))

    first_gaps: list[Gap] = []
    second_gaps: list[Gap] = []
    for (before, after), step, shift in zip(pairwise(match.parts), steps, shifts, strict=False):
        last, following = before.probes[-1], after.probes[0]
        start, stop = last.start_seconds * (1 + match.drift), following.stop_seconds * (1 + match.drift)
        if step > 0:
            shifted_paths = [AcousticPath(lag + shift, signature) for lag, signature in paths]
            position = locate_splice(second, first, (start, stop), shifted_paths, step)
            _append_gap(second_gaps, Gap(position * total_ratio, step * total_ratio))
        else:
            time_range = sorted((start + last.lag_seconds, stop + following.lag_seconds))
            reversed_paths = [AcousticPath(-lag - shift, signature[::-1]) for lag, signature in paths]
            position = locate_splice(first, second, (time_range[0], time_range[1]), reversed_paths, -step)
            _append_gap(first_gaps, Gap(position, -step))

    if total_ratio != 1 and steps:
        # Without the steps, each line spans the whole track, which gives a more precise slope.
        times, lags = np.array([(probe.time_seconds, probe.lag_seconds) for probe in probes]).T
        total_ratio /= 1 + estimate_drift(times, lags, total_ratio - 1)
    offset = _estimate_offset(match, probes, has_drift=total_ratio != 1)
    return PairAlignment(ClockModel(offset, total_ratio, tuple(second_gaps)), tuple(first_gaps))


def _append_gap(gaps: list[Gap], gap: Gap) -> None:
    """Append `gap`, or add it to the last one if their estimated positions are out of order."""
    if gaps and gap.position_seconds <= gaps[-1].position_seconds:
        gap = Gap(gaps[-1].position_seconds, gaps.pop().duration_seconds + gap.duration_seconds)
    gaps.append(gap)


def _average_paths(probes: Sequence[Probe], path_indices: Array) -> list[AcousticPath]:
    """Return the median lag and the mean signature of the paths that have the most probes."""
    lags = np.array([probe.lag_seconds for probe in probes])
    signatures = np.array([probe.signature * probe.peak_to_rms for probe in probes])
    masks = sorted(path_indices == np.unique(path_indices)[:, None], key=np.count_nonzero)
    return [
        AcousticPath(float(np.median(lags[mask])), signatures[mask].mean(0))
        for mask in masks[-MAX_SPLICE_PATHS:]
    ]


def _estimate_offset(match: _Match, probes: Sequence[Probe], *, has_drift: bool) -> float:
    """Estimate the start offset from probes without drift and steps. It is 0 if causality allows that.

    A sound reaches the microphone of its source first. So the offset lies between the lags of the first
    track's sources, which are lower, and those of the second track's.
    """
    probes = probes[:: len(probes) // MAX_LAG_COUNT + 1]
    lags, levels_db = np.array([(probe.lag_seconds, probe.level_db) for probe in probes]).T
    is_near = np.abs(lags[:, None] - lags) < PARTS.room_delay_seconds
    is_near = is_near[is_near.sum(1) >= min(2, is_near.sum(1).max())]
    cluster_levels_db = is_near @ levels_db / is_near.sum(1)
    low, high = (
        float(np.median(lags[is_near[i]])) for i in (cluster_levels_db.argmin(), cluster_levels_db.argmax())
    )
    is_call = high - low > PARTS.room_delay_seconds and np.ptp(cluster_levels_db) > MATCH.min_echo_contrast_db
    if not is_call:
        low, high = np.quantile(lags[is_near[is_near.sum(1).argmax()]], [0.1, 0.9], method="nearest").tolist()
    offset = (low + high) / 2
    if has_drift:
        return offset
    if abs(offset) < MATCH.table_delay_seconds + is_call * (high - low) / 2:
        return 0
    return 0 if _is_one_way_echo(match, offset) else offset


def _is_one_way_echo(match: _Match, lag: float) -> bool:
    """Return whether the tracks are equally long, and the later has sound that never reaches the earlier."""
    grid = match.grid
    if abs(lag) > MATCH.max_echo_seconds or not _have_same_duration(grid.first, grid.second):
        return False
    detected_ranges = {(probe.start_seconds, probe.stop_seconds) for probe in match.probes}
    indices = grid.select_indices()
    later_levels_db = np.sign(-lag) * np.array([grid.measure_level(index, lag) for index in indices])
    loudest = np.take(indices, np.argsort(-later_levels_db)[: len(indices) // 4])
    return bool(
        np.mean([grid.ranges[index] in detected_ranges for index in loudest]) < MATCH.min_return_fraction
    )
