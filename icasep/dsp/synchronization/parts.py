"""The division of a pair of tracks into parts, from the lags of its probes.

Each lag is the offset of its part plus the delay of a path: one source, at one position, to both microphones.
The lag therefore also changes when another source sounds, by milliseconds in a room and by up to two seconds
in a call. But another source has another signature, whereas a splice shifts the same signature. So the probes
are first clustered into paths, and a splice is a step in the lag of one path.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.gcc_phat import SIGNATURE_RADIUS
from icasep.dsp.synchronization.probes import Probe


class PartThresholds(NamedTuple):
    line_tolerance_seconds: float = 0.25e-3
    """Probes whose lags differ by less are on one line."""
    min_step_seconds: float = 0.5e-3
    """A speaker who sways changes the lag by less."""
    min_single_peak_to_rms: float = 9
    room_delay_seconds: float = 0.03
    """The propagation delay across a room. A path with a longer delay is an echo."""
    direct_sound_radius: int = 8
    """The samples to each side of a signature's peak that are not reflections."""
    min_line_similarity: float = 0.1
    """Of the reflections in two probes."""
    min_reflection_similarity: float = 0.35
    min_anechoic_similarity: float = 0.8
    """Of whole signatures. Without reflections, only this and the level identify a path."""
    max_level_difference_db: float = 1
    max_alternation_count: int = 2
    """Lines that alternate more often are different sources."""


PARTS = PartThresholds()
MEDIAN_POLISH_ITERATIONS = 3


class Part(NamedTuple):
    offset_seconds: float
    probes: list[Probe]
    path_indices: Array
    """The path of each probe."""


def divide_into_parts(probes: Sequence[Probe], *, max_echo_seconds: float) -> list[Part]:
    """Divide probes, in time order and without drift, into parts. Outliers are left out.

    If the lag changes only once between two paths, by up to `max_echo_seconds`, that is not a splice.
    """
    lags = np.array([probe.lag_seconds for probe in probes])
    paths = _cluster_paths(probes, _cluster_lines(probes))
    kept = np.flatnonzero(np.bincount(paths)[paths] > 1)
    if not len(kept):
        return []
    lags, paths = lags[kept], np.unique(paths[kept], return_inverse=True)[1]
    offsets = lags - _estimate_path_delays(lags, paths, max_echo_seconds)[paths]
    is_inlier = ~_find_outliers(offsets, np.array([probes[index].peak_to_rms for index in kept.tolist()]))
    if not is_inlier.any():
        return []
    kept, lags, paths, offsets = kept[is_inlier], lags[is_inlier], paths[is_inlier], offsets[is_inlier]
    labels = np.r_[0, np.cumsum(np.abs(np.diff(offsets)) > PARTS.min_step_seconds)]

    for _ in range(MEDIAN_POLISH_ITERATIONS):
        delays = _compute_group_medians(lags - _compute_group_medians(offsets, labels), paths)
        offsets = lags - delays
    return [
        Part(float(np.median(offsets[mask])), [probes[index] for index in kept[mask]], paths[mask])
        for mask in labels == np.unique(labels)[:, None]
    ]


def _find_outliers(offsets: Array, peak_ratios: Array) -> Array:
    """Mark each probe that would be a part by itself, unless it is clear evidence of a cut.

    It must be strong, and further from both neighbours than a reflection, and they must differ too.
    """
    padded = np.pad(offsets, 1, constant_values=np.nan)
    distances = np.fmin(np.abs(offsets - padded[:-2]), np.abs(offsets - padded[2:]))
    is_excursion = np.abs(padded[2:] - padded[:-2]) < PARTS.min_step_seconds
    is_doubtful = (peak_ratios < PARTS.min_single_peak_to_rms) | (distances < PARTS.room_delay_seconds)
    is_outlier: Array = (distances > PARTS.min_step_seconds) & (is_doubtful | is_excursion)
    return is_outlier


def _compute_group_medians(values: Array, labels: Array) -> Array:
    """Replace each value with the median of those that have its label."""
    medians = np.empty_like(values)
    for label in np.unique(labels):
        medians[labels == label] = np.median(values[labels == label])
    return medians


def _extract_reflections(signatures: Array) -> Array:
    """Remove what is alike in all paths, and scale each signature to unit norm.

    That is the direct sound, and the even part, which the bandwidth of the source shapes.
    """
    is_reflection = np.abs(np.arange(-SIGNATURE_RADIUS, SIGNATURE_RADIUS + 1)) > PARTS.direct_sound_radius
    return normalize_rows((signatures - signatures[:, ::-1]) * is_reflection + 1e-12)


def _cluster_lines(probes: Sequence[Probe]) -> Array:
    """Label the probes that have one lag, from the strongest probe down.

    A splice may move one source to the former lag of another, so probes with other reflections are left for
    another line. If that has no second probe, it joins the first line after all.
    """
    lags = np.array([probe.lag_seconds for probe in probes])
    reflections = _extract_reflections(np.array([probe.signature for probe in probes]))
    lines = np.full(len(probes), -1)
    for index in np.argsort([-probe.peak_to_rms for probe in probes]):
        if lines[index] >= 0:
            continue
        is_near = np.abs(lags - lags[index]) < PARTS.line_tolerance_seconds
        similarity = reflections @ reflections[index]
        is_member = is_near & (lines < 0) & (similarity > PARTS.min_line_similarity)
        neighbors = np.flatnonzero(is_near & (lines >= 0))
        if is_member.sum() == 1 and len(neighbors):
            lines[index] = lines[neighbors[similarity[neighbors].argmax()]]
        else:
            lines[is_member] = lines.max() + 1
    return lines


def _cluster_paths(probes: Sequence[Probe], lines: Array) -> Array:
    """Label the probes by path, merging the lines that have one signature, most similar first."""
    masks = lines == np.unique(lines)[:, None]
    weights = masks * np.array([probe.peak_to_rms for probe in probes])
    signatures = normalize_rows(weights @ np.array([probe.signature for probe in probes]))
    values = np.array([(probe.lag_seconds, probe.level_db) for probe in probes])
    lags, levels_db = np.array([np.median(values[mask], 0) for mask in masks]).T
    reflections = _extract_reflections(signatures)
    similarity = reflections @ reflections.T
    is_anechoic_match = signatures @ signatures.T > PARTS.min_anechoic_similarity
    is_anechoic_match &= np.abs(levels_db[:, None] - levels_db) < PARTS.max_level_difference_db
    is_match = (similarity > PARTS.min_reflection_similarity) | is_anechoic_match
    alternation_counts = [[np.count_nonzero(np.diff(a[a | b])) for b in masks] for a in masks]
    is_apart = np.abs(lags[:, None] - lags) > PARTS.line_tolerance_seconds
    alternates = is_apart & (np.array(alternation_counts) > PARTS.max_alternation_count)

    paths = np.arange(len(masks))
    matches = [pair for pair in combinations(range(len(masks)), 2) if is_match[pair]]
    for i, j in sorted(matches, key=lambda pair: (is_apart[pair], -similarity[pair])):
        if not alternates[np.ix_(paths == paths[i], paths == paths[j])].any():
            paths[paths == paths[j]] = paths[i]
    probe_paths: Array = paths[lines]
    return probe_paths


def _estimate_path_delays(lags: Array, paths: Array, max_echo_seconds: float) -> Array:
    """Estimate each path's delay, up to a common constant.

    Most changes of path have no splice, so that the step in the lag is the difference of two delays. The
    steps that recur most often form a spanning tree of the paths.
    """
    steps_by_pair = defaultdict(list)
    for (path, lag), (next_path, next_lag) in pairwise(zip(paths.tolist(), lags.tolist(), strict=True)):
        if path < next_path:
            steps_by_pair[path, next_path].append(next_lag - lag)
        elif path > next_path:
            steps_by_pair[next_path, path].append(lag - next_lag)
    edges = []
    for pair, step_list in steps_by_pair.items():
        steps = np.array(step_list)
        for step in step_list:
            count = np.count_nonzero(np.abs(steps - step) < PARTS.min_step_seconds)
            is_echo = abs(step) > PARTS.room_delay_seconds
            edges.append((is_echo and count == 1, -count, abs(step), pair, step))

    delays, components = np.zeros(paths.max() + 1), np.arange(paths.max() + 1)
    for is_single_echo, _, size, (path, other), step in sorted(edges):
        if components[path] != components[other]:
            is_splice = is_single_echo and size > max_echo_seconds
            is_moved = components == components[other]
            delays[is_moved] += delays[path] + (0 if is_splice else step) - delays[other]
            components[is_moved] = components[path]
    return delays
