"""Short probes of the second track of a pair, located in the first by GCC-PHAT.

A lag is the time of a sound in the first track, less its time in the second.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.gcc_phat import estimate_delay
from icasep.dsp.synchronization.downmix import PROBE_RATE_HZ, Downmix
from icasep.dsp.synchronization.search import COARSE_SEARCH, find_candidate_lags
from icasep.dsp.threads import map_parallel


class ProbeSettings(NamedTuple):
    duration_seconds: float = 1
    min_count: int = 8
    dense_count: int = 96
    """Of more probes than this, a subset is measured, and the others only where the lag jumps."""
    max_stride: int = 10
    end_fraction: float = 0.35
    """The relative duration of one more probe at each end of a track."""
    near_radius_seconds: float = 0.1
    wide_radius_seconds: float = 2.2
    """It includes the echo in the other direction of a call, and short cuts."""
    chance_peak_to_rms: float = 4.5
    """A match scores the logarithm of its ratio to this, so even an undetected one counts against a jump."""
    min_peak_to_rms: float = 6
    """The largest of a million lags reaches about 5 by chance."""
    min_wide_peak_to_rms: float = 8
    max_skipped_count: int = 2
    """So few undetected probes between two equal lags are silence, and are not searched for."""
    jump_costs: tuple[float, float, float] = (0, 0.6, 1.5)
    """For a change of lag within the near radius, within the wide one, and beyond."""


PROBES = ProbeSettings()


class Probe(NamedTuple):
    start_seconds: float
    stop_seconds: float
    lag_seconds: float
    peak_to_rms: float
    level_db: float
    """The power of the second track over that of the first."""
    signature: Array
    """The correlation around its peak, at unit norm. Its reflections identify the source's position."""

    @property
    def is_detected(self) -> bool:
        return self.peak_to_rms > PROBES.min_peak_to_rms

    @property
    def time_seconds(self) -> float:
        return (self.start_seconds + self.stop_seconds) / 2


def measure_probe(
    first: Downmix, second: Downmix, start: float, stop: float, lag: float, radius: float
) -> Probe:
    """Locate seconds `start` to `stop` of `second` in `first`, within `radius` seconds of `lag`."""
    probe_start, probe, probe_samples = second.read_whitened(start, stop - start)
    window_start, window, window_samples = first.read_whitened(
        start + lag - radius, stop - start + 2 * radius
    )
    delay, peak_to_rms, signature = estimate_delay(probe, window)
    matched = window_samples[int(delay) :][: len(probe)]
    level_db = float(np.diff(to_decibels(np.array([matched @ matched, probe_samples @ probe_samples])))[0])
    lag = window_start + delay / PROBE_RATE_HZ - probe_start
    return Probe(start, stop, lag, peak_to_rms, level_db, signature)


class ProbeGrid:
    """Evenly spaced probes of all of `second`, and every match of them that has been found so far."""

    def __init__(self, first: Downmix, second: Downmix) -> None:
        self.first, self.second = first, second
        total_seconds = second.duration_seconds
        seconds = min(PROBES.duration_seconds, total_seconds / PROBES.min_count)
        starts = np.linspace(0, total_seconds - seconds, round(total_seconds / seconds))
        self._stride = min(math.ceil(len(starts) / PROBES.dense_count), PROBES.max_stride)
        end_seconds = PROBES.end_fraction * seconds
        inner_ranges = [(start, start + seconds) for start in starts.tolist()]
        self.ranges = [(0.0, end_seconds), *inner_ranges, (total_seconds - end_seconds, total_seconds)]
        self._indices = range(len(self.ranges))
        self._matches: list[list[Probe]] = [[] for _ in self.ranges]
        self._searches: list[list[tuple[float, float]]] = [[] for _ in self.ranges]
        """The lag and the radius of each search for each probe."""
        self._searched_runs: list[range] = []

    def measure_level(self, index: int, lag: float) -> float:
        """Return a probe's `level_db` at `lag`, whether or not it is detected there."""
        return measure_probe(self.first, self.second, *self.ranges[index], lag, 0.01).level_db

    def count_overlapping(self, lag: float) -> int:
        return sum(self._has_overlap(index, lag, 0) for index in self.select_indices())

    def select_indices(self, run: range | None = None) -> list[int]:
        """Return all of a short `run`, or an even subset of a long one. The default is the whole grid."""
        run = self._indices if run is None else run
        if len(run) <= (PROBES.max_skipped_count + 1) * self._stride:
            return list(run)
        return [index for index in run if index % self._stride == 0 or not 1 < index < len(self.ranges) - 2]

    def search_lag(self, lag: float, run: range | None = None) -> None:
        """Search for the probes near `lag`."""
        map_parallel(lambda index: self._search(index, lag), self.select_indices(run))

    def search_along_curve(self, points: Sequence[tuple[float, float]]) -> None:
        """Search for each probe near the lag of the closest of `points`, which are (time, lag)."""
        times, lags = np.array(points).T

        def search_probe(index: int) -> None:
            self._search(index, float(lags[np.abs(times - sum(self.ranges[index]) / 2).argmin()]))

        map_parallel(search_probe, self.select_indices())

    def search_tracks(self) -> None:
        """Search for each probe at the best lags between the whole tracks."""
        ranges = (0, self.first.duration_seconds), (0, self.second.duration_seconds)
        for lag in find_candidate_lags(self.first, self.second, *ranges):
            self.search_lag(lag)

    def select_chain(self) -> dict[int, Probe]:
        """Select at most one match for each probe index, since music and jingles repeat.

        Dynamic programming finds the sequence that runs forwards in both tracks, with the most matches and
        the fewest jumps in lag.
        """
        nodes = [(index, probe) for index in self._indices for probe in self._matches[index]]
        if not nodes:
            return {}
        indices, times, lags = np.array([(i, probe.time_seconds, probe.lag_seconds) for i, probe in nodes]).T
        scores = np.log([probe.peak_to_rms / PROBES.chance_peak_to_rms for _, probe in nodes])
        predecessors = np.full(len(nodes), -1)
        for node in range(1, len(nodes)):
            jumps = lags[node] - lags[:node]
            is_earlier = indices[:node] < indices[node]
            # Only an echo may go back in the first track.
            is_earlier &= jumps > np.minimum(times[:node] - times[node], -PROBES.wide_radius_seconds)
            costs = np.searchsorted([PROBES.near_radius_seconds, PROBES.wide_radius_seconds], np.abs(jumps))
            totals = np.where(is_earlier, scores[:node] - np.take(PROBES.jump_costs, costs), 0)
            if totals.max() > 0:
                scores[node] += totals.max()
                predecessors[node] = totals.argmax()
        chain = [int(scores.argmax())]
        while predecessors[chain[-1]] >= 0:
            chain.append(predecessors[chain[-1]])
        return dict(nodes[node] for node in reversed(chain) if nodes[node][1].is_detected)

    def complete_chain(self) -> list[Probe]:
        """Search wherever the chain jumps or has no match, since drift, edits and echoes change the lag."""
        searches = self._continue_lags, self._search_nearby_lags, self._search_between_lags
        while chain := self.select_chain():
            match_count = self._count_matches()
            edges = [-1, *chain, len(self.ranges)]
            for search in searches:
                for before, after in pairwise(edges):
                    search(range(before + 1, after), chain.get(before), chain.get(after))
                if self._count_matches() > match_count:
                    break
            else:
                break
        return list(chain.values())

    def _count_matches(self) -> int:
        return sum(map(len, self._matches))

    def _has_overlap(self, index: int, lag: float, radius: float) -> bool:
        return -radius <= sum(self.ranges[index]) / 2 + lag <= self.first.duration_seconds + radius

    def _search(self, index: int, lag: float, radius: float = PROBES.near_radius_seconds) -> Probe | None:
        """Return a probe's match within `radius` of `lag`. No search is repeated."""
        matches, searches = self._matches[index], self._searches[index]
        is_repeated = any(abs(lag - known) < radius / 2 and size == radius for known, size in searches)
        if not is_repeated and self._has_overlap(index, lag, radius):
            searches.append((lag, radius))
            probe = measure_probe(self.first, self.second, *self.ranges[index], lag, radius)
            is_wide = radius > PROBES.near_radius_seconds
            threshold = PROBES.min_wide_peak_to_rms if is_wide else PROBES.chance_peak_to_rms
            known_peaks = [match.peak_to_rms for match in matches if _have_same_lag(probe, match)]
            if probe.peak_to_rms > max([threshold, *known_peaks]):
                matches.append(probe)
        return next(
            (match for match in matches if match.is_detected and abs(match.lag_seconds - lag) < radius), None
        )

    def _continue_lags(self, run: range, before: Probe | None, after: Probe | None) -> None:
        """Follow the lag on each side of `run` into it and beyond, until it is no longer detected."""
        if _have_same_lag(before, after):
            return
        for latest, indices in (
            (before, self._indices[run.start :]),
            (after, self._indices[: run.stop][::-1]),
        ):
            miss_count = 0
            for index in indices:
                if latest is None or miss_count > PROBES.max_skipped_count:
                    break
                probe = self._search(index, latest.lag_seconds)
                latest, miss_count = probe or latest, 0 if probe else miss_count + 1

    def _search_nearby_lags(self, run: range, before: Probe | None, after: Probe | None) -> None:
        """Step through `run`, and search for each probe around the latest lag."""
        if len(run) < (PROBES.max_skipped_count + 1) * self._stride and _have_same_lag(before, after):
            return
        selected = self.select_indices(run)
        for latest, indices in ((before, selected), (after, selected[::-1])):
            for index in indices:
                if latest is not None:
                    lag = latest.lag_seconds
                    probe = self._search(index, lag)
                    latest = probe or self._search(index, lag, PROBES.wide_radius_seconds) or latest

    def _search_between_lags(self, run: range, before: Probe | None, after: Probe | None) -> None:
        """Search for `run` in all of the first track that lies between the matches of its neighbours."""
        if not run or run in self._searched_runs or _have_same_lag(before, after):
            return
        self._searched_runs.append(run)
        second_range = self.ranges[run[0]][0], self.ranges[run[-1]][1]
        first_range = (
            before.start_seconds + before.lag_seconds if before else 0,
            after.stop_seconds + after.lag_seconds if after else self.first.duration_seconds,
        )
        if (
            min(stop - start for start, stop in (first_range, second_range))
            >= COARSE_SEARCH.min_range_seconds
        ):
            for lag in find_candidate_lags(self.first, self.second, first_range, second_range):
                self.search_lag(lag, run)


def _have_same_lag(before: Probe | None, after: Probe | None) -> bool:
    return bool(before and after and abs(before.lag_seconds - after.lag_seconds) < PROBES.near_radius_seconds)
