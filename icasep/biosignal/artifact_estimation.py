"""Estimation of the artefact in the sources that found it, so that their brain activity can stay.

Between events, a source's alpha band is taken to be all brain activity. The spectrum of the other sources,
scaled to that level, bounds its brain activity at every other frequency.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from icasep.biosignal.back_projection import ArtifactEstimate, FoundSource, estimate_whole, subtract_signals
from icasep.biosignal.events import Events, find_events
from icasep.biosignal.frames import ALPHA_BAND_HZ, MIN_FRAME_COUNT, Framing
from icasep.biosignal.transient_filter import estimate_transients
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import choose_block_length
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import interpolate_intervals
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.spool import spool_signal
from icasep.dsp.stft import StftFilteredSignal
lazy from icasep.biosignal.beat_subtraction import estimate_beat_artifact


class ExcessThresholds(NamedTuple):
    """A source's power over the bound on its brain activity, above which it counts as artefact."""

    min_ratio: float = 2
    min_ratio_between_events: float = 20
    """Higher, because the events already explain why the source was found, and frontal delta is strong."""
    min_continuous_share: float = 0.1
    """An artefact is continuous if it exceeds that ratio in this share of the bins below the alpha band."""
    min_corrupt_ratio: float = 25
    """The power of most sources in an excluded interval, over their power in the valid samples."""


EXCESS = ExcessThresholds()
MIN_SAMPLE_RATE_HZ = 3 * ALPHA_BAND_HZ[1]
# The eyelid and the two eyeballs move differently, so a blink may have components that no source found.
MAX_EXTRA_RANK = 2
# Power is averaged over this many frames on each side and, where the spectrum is flat, as many bins.
SMOOTHING_HALF_WIDTH = 2
EPSILON = 1e-20


class ArtifactEstimator:
    """Chooses and applies an estimator for each source of a linear model that found an artefact.

    Parameters
    ----------
    sources : Signal of shape (source_count, sample_count)
    mixing : ndarray of shape (channel_count, source_count)
    found_sources : dict
        By source index.
    valid_intervals : IntervalSet
        The samples on which statistics are measured.
    sample_rate : float
        At least `MIN_SAMPLE_RATE_HZ`.
    is_eeg : bool
        If false, a source that has no events is an artefact throughout.
    """

    def __init__(
        self,
        sources: Signal,
        mixing: Array,
        found_sources: dict[int, FoundSource],
        valid_intervals: IntervalSet,
        sample_rate: float,
        *,
        is_eeg: bool,
    ) -> None:
        self._found_sources, self._is_eeg = found_sources, is_eeg
        self._framing = Framing(sample_rate)
        has_frames = self._framing.shrink_intervals(valid_intervals)
        self._valid_intervals = valid_intervals if has_frames else ~IntervalSet(sources.sample_count)
        self._indices = list(found_sources)
        self._sources = interpolate_intervals(sources, self._find_corrupt_intervals(sources))
        self._spooled = spool_signal(
            select_channels(self._sources, self._indices), choose_block_length(sources)
        )
        contributions = mixing**2
        self._brain_weights = (contributions / (contributions.sum(1, keepdims=True) + 1e-300)).sum(0)
        self._brain_weights[self._indices] = 0

    def estimate(self) -> Iterator[ArtifactEstimate]:
        """Yield estimates whose sum is the artefact in the sources."""
        groups: dict[str, list[int]] = {}
        for index in self._indices:
            groups.setdefault(self._choose_part(index), []).append(index)
        if indices := groups.get("events"):
            yield from self._estimate_slow_artifact(indices)
        if indices := groups.get("fast"):
            yield self._estimate_muscle(indices)
        hearts: dict[tuple[float, ...], list[int]] = {}
        for index in groups.get("beats", ()):
            hearts.setdefault(tuple(self._found_sources[index].beat_seconds), []).append(index)
        for beat_seconds, indices in hearts.items():
            beats = estimate_beat_artifact(
                self._select(indices), np.array(beat_seconds), self._framing.sample_rate
            )
            yield self._build_estimate("beats", indices, beats)
        if indices := groups.get("all"):
            yield estimate_whole(self._sources, indices)

    def _find_corrupt_intervals(self, sources: Signal) -> IntervalSet:
        """Find the long excluded intervals in which most sources are far too strong, as when a cap is pulled.

        The model does not hold there, and filters would spread its error to the samples on each side.
        """
        framing, sample_count = self._framing, sources.sample_count
        ranges = (~self._valid_intervals).drop_shorter_than(framing.stft.frame_length).ranges

        def measure_power(centers: IntervalSet) -> Array:
            power: Array = compute_power(framing.sample_spectra(sources, centers, subtract_mean=True)).mean(
                (1, 2)
            )
            return power

        if not len(ranges):
            return IntervalSet(sample_count)
        max_power = EXCESS.min_corrupt_ratio * measure_power(self._valid_intervals)
        is_corrupt = [
            (measure_power(IntervalSet(sample_count, row)) > max_power).mean() > 0.5 for row in ranges
        ]
        return IntervalSet(sample_count, ranges[is_corrupt]).dilate(framing.stft.hop_length)

    def _choose_part(self, index: int) -> str:
        source = self._found_sources[index]
        if source.beat_seconds:
            return "beats"
        if source.label == "muscle":
            return "fast"
        if source.label in ("heart", "line"):
            return "all"
        is_mixed = self._is_eeg and source.label != "channel"
        if index in self._events:
            return "events" if is_mixed or self._events[index].intervals else "all"
        return "fast" if is_mixed else "all"

    @cached_property
    def _events(self) -> dict[int, Events]:
        """The events of each source that is ocular, or has more power below the alpha band than above."""
        framing = self._framing
        spectra = framing.sample_spectra(self._spooled, self._valid_intervals, subtract_mean=False)
        balance = compute_power(spectra).mean(1) @ (1.0 * framing.is_below_alpha - framing.is_above_alpha)
        return {
            index: find_events(self._select([index]), framing.sample_rate, self._valid_intervals)
            for index, is_slow in zip(self._indices, balance > 0, strict=True)
            if (label := self._found_sources[index].label) == "eye"
            or (is_slow and label in (None, "channel"))
        }

    def _estimate_slow_artifact(self, indices: list[int]) -> Iterator[ArtifactEstimate]:
        """Yield what the events leave, such as the direction of gaze or a slow roll, and then the events."""
        framing, valid_intervals, remainder = self._framing, self._valid_intervals, self._select(indices)
        intervals = reduce(or_, (self._events[index].intervals for index in indices))
        # Sources are ordered by variance, so the first times the events best.
        events = self._events[min(indices)]._replace(intervals=intervals)
        background = framing.shrink_intervals(valid_intervals - intervals)
        has_background = 2 * background.sample_count >= MIN_FRAME_COUNT * framing.stft.hop_length
        transients = None
        if intervals and has_background:
            max_rank = len(indices) + MAX_EXTRA_RANK
            transients = estimate_transients(self._sources, events, valid_intervals, framing, max_rank)
        power, brain_power = self._measure_power(indices, background if transients else valid_intervals)
        min_power = (EXCESS.min_ratio_between_events if transients else EXCESS.min_ratio) * brain_power
        if transients:
            components, weights = transients
            is_continuous = (power > min_power)[
                :, framing.is_below_alpha
            ].mean() > EXCESS.min_continuous_share
            if is_continuous and components.channel_count <= len(indices):
                # ICA has then seen the artefact in every sample, so its pattern is the more precise.
                weights = weights * np.isin(range(len(weights)), indices)[:, None]
                transients = components, weights
            remainder = subtract_signals(remainder, LinearTransformSignal(components, weights[indices]))

        def estimate_power(local_power: Array) -> Array:
            # The median bridges the zero crossings of a continuous artefact.
            total: Array = (
                compute_moving_average(local_power, SMOOTHING_HALF_WIDTH, axes=(2,)) + power[:, :bin_count]
            )
            return total

        bin_count = int(framing.is_below_alpha.sum())
        excess = self._extract_excess(remainder, min_power, slice(0, bin_count), estimate_power)
        yield self._build_estimate("slow", indices, excess)
        if transients:
            yield ArtifactEstimate("events", indices, *transients)

    def _estimate_muscle(self, indices: list[int]) -> ArtifactEstimate:
        """A burst exceeds the source's own median power, and sustained activity the bound on the brain's."""
        min_power = EXCESS.min_ratio * np.minimum(*self._measure_power(indices, self._valid_intervals))
        bins = slice(int(self._framing.is_above_alpha.argmax()), self._framing.stft.bin_count)
        estimate_power = partial(compute_moving_average, half_width=SMOOTHING_HALF_WIDTH, axes=(1, 2))
        emg = self._extract_excess(self._select(indices), min_power, bins, estimate_power)
        return self._build_estimate("fast", indices, emg)

    def _extract_excess(
        self, signal: Signal, min_power: Array, bins: slice, estimate_power: Callable[[Array], Array]
    ) -> Signal:
        """Keep the STFT coefficients in `bins` whose power, after `estimate_power`, exceeds `min_power`."""

        def apply_gains(spectra: Array) -> Array:
            ratios = min_power[:, bins] / (estimate_power(compute_power(spectra[:, bins])) + EPSILON)
            excess = np.zeros_like(spectra)
            excess[:, bins] = spectra[:, bins] * (1 - ratios**2).clip(0)
            return excess

        stft = replace(self._framing.stft, max_bin_count=bins.stop)
        return StftFilteredSignal(
            _EdgePaddedSignal(signal), stft, apply_gains, signal.channel_count, SMOOTHING_HALF_WIDTH
        )

    def _measure_power(self, indices: list[int], centers: IntervalSet) -> tuple[Array, Array]:
        """Return some sources' spectra and the bounds on their brain activity, as (count, bin_count, 1)."""
        spectra = self._framing.sample_spectra(self._sources, centers, subtract_mean=False)
        # The median of an exponential distribution is ln 2 times its mean.
        power = np.median(compute_power(spectra), axis=1) / np.log(2) + EPSILON
        brain_spectrum, is_alpha = self._brain_weights @ power, self._framing.is_alpha
        levels = power[indices][:, is_alpha].sum(1) / (brain_spectrum[is_alpha].sum() + EPSILON)
        return power[indices, :, None], np.outer(levels, brain_spectrum)[..., None]

    def _select(self, indices: list[int]) -> Signal:
        return select_channels(self._spooled, [self._indices.index(index) for index in indices])

    def _build_estimate(self, part: str, indices: list[int], components: Signal) -> ArtifactEstimate:
        return ArtifactEstimate(part, indices, components, np.eye(self._sources.channel_count)[:, indices])


class _EdgePaddedSignal(Signal):
    """`base`, padded with its end values. With zeros, drift would end in a step."""

    def __init__(self, base: Signal) -> None:
        self.base, self.channel_count, self.sample_count = base, base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        return self.base.read(start, stop)

    def read_padded(self, start: int, stop: int) -> Array:
        first, last = max(start, 0), min(stop, self.sample_count)
        return np.pad(self.base.read(first, last), ((0, 0), (first - start, stop - last)), "edge")
