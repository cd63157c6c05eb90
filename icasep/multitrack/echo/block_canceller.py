"""The echo of each channel in one block of a recording, from sources that may themselves contain echo."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import soxr

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.multitrack.echo.delay_tracking import (
    TRACKING_RATE_HZ,
    DelayTrack,
    compute_envelope,
    compute_gate,
    track_delay,
)
from icasep.multitrack.echo.path_search import MIN_DELAY_SECONDS
from icasep.multitrack.echo.subband_filter import DelayedSource, EchoRegression
from icasep.multitrack.residual_suppression import fit_suppressor

# A reference may be recorded later than its sound.
MIN_REFERENCE_DELAY_SECONDS = -0.2
# Relative to a channel's mean power. Until the channel is cleaned, its quieter parts are taken for echo.
MAX_ECHO_POWER = 0.3
# The rate of the last estimate of a source before the full rate. It includes sibilants.
WIDEBAND_RATE_HZ = 16_000
# Of `measure_extra_gain`. It is within 0.04 of zero with feedback, and above 0.14 without.
MAX_FEEDBACK_ERROR = 0.07


class BlockCanceller:
    """Gauss-Seidel iteration over the channels, at rising sample rates.

    `sources` maps each channel that has echo to the channels whose sound that is.
    """

    def __init__(
        self, block: Signal, sample_rate: float, sources: Mapping[int, list[int]], references: Sequence[int]
    ) -> None:
        self._block, self._sample_rate = block, sample_rate
        self._sources, self._references = sources, references
        self._recorded = {source: self._read_channel(source) for source in set().union(*sources.values())}
        self._cleaned = dict(self._recorded)
        self._tracks: dict[int, dict[int, DelayTrack]] = {}

    def iterate_echoes(self) -> Iterator[Array]:
        """Yield the 1-D echo of each channel of `sources`."""
        self._clean_sources()
        for channel in self._sources:
            microphone = self._read_channel(channel)
            tracks = self._tracks.get(channel) or self._track_sources(channel, microphone)
            samples = self._recorded if self._has_feedback(microphone, tracks) else self._cleaned
            echo = self._estimate_echo(microphone, samples, tracks, self._sample_rate)
            if channel in self._cleaned:
                self._cleaned[channel] = microphone - echo
            yield echo

    def _clean_sources(self) -> None:
        """Estimate the sources that have echo without it. The first needs least, as it is finished first."""
        channels = [channel for channel in self._sources if channel in self._recorded]
        for channel in channels:
            gate = compute_gate(self._decimate(self._recorded[channel]), MAX_ECHO_POWER)
            self._cleaned[channel] = self._recorded[channel] * self._interpolate(gate)
        for channel in channels[::-1]:
            self._clean_source(channel, TRACKING_RATE_HZ)
        for channel in channels[1:]:
            self._clean_source(channel, min(WIDEBAND_RATE_HZ, self._sample_rate))

    def _clean_source(self, channel: int, rate: float) -> None:
        """Cancel the echo below half of `rate`, and give higher frequencies the gain that this amounts to."""
        microphone = self._recorded[channel]
        self._tracks[channel] = self._track_sources(channel, microphone)
        echo = self._estimate_echo(microphone, self._cleaned, self._tracks[channel], rate)
        low_band = self._interpolate(self._decimate(microphone, rate), rate)
        cleaned = low_band - self._interpolate(echo, rate)
        after, before = (compute_envelope(self._decimate(samples)) for samples in (cleaned, low_band))
        gain = self._interpolate(np.minimum(after / (before + 1e-30), 1))
        self._cleaned[channel] = cleaned + gain * (microphone - low_band)

    def _track_sources(self, channel: int, microphone: Array) -> dict[int, DelayTrack]:
        narrowband, tracks = self._decimate(microphone), {}
        for source in self._sources[channel]:
            min_delay = MIN_REFERENCE_DELAY_SECONDS if source in self._references else MIN_DELAY_SECONDS
            if track := track_delay(narrowband, self._decimate(self._cleaned[source]), min_delay):
                tracks[source] = track
        return tracks

    def _has_feedback(self, microphone: Array, tracks: Mapping[int, DelayTrack]) -> bool:
        """Test whether the sources were played with their own echo, rather than only recorded with it."""
        if not tracks.keys() & self._sources.keys():
            return False
        with_echo, without_echo = (
            self._create_regression(microphone, samples, tracks, TRACKING_RATE_HZ)
            for samples in (self._recorded, self._cleaned)
        )
        return with_echo.measure_extra_gain(without_echo) < MAX_FEEDBACK_ERROR

    def _estimate_echo(
        self, microphone: Array, samples: Mapping[int, Array], tracks: Mapping[int, DelayTrack], rate: float
    ) -> Array:
        """Estimate at `rate` the linear echo and the residual, such as a codec's or a loudspeaker's noise."""
        resampled = self._decimate(microphone, rate)
        if not tracks:
            return np.zeros_like(resampled)
        prediction = self._create_regression(microphone, samples, tracks, rate).predict_echo()
        stacked = InMemorySignal(np.array([resampled, prediction]))
        suppressor = fit_suppressor(stacked, rate)
        # The path is known to exist, and what the suppressor measures as leakage is echo during double talk.
        suppressor = replace(
            suppressor, has_crosstalk=np.ones(1, bool), leakage_ratio=np.zeros_like(suppressor.leakage_ratio)
        )
        return np.asarray(read_all(suppressor.refine_crosstalk(stacked), np.float32)[0])

    def _create_regression(
        self, microphone: Array, samples: Mapping[int, Array], tracks: Mapping[int, DelayTrack], rate: float
    ) -> EchoRegression:
        delayed = []
        for source, track in tracks.items():
            scale = microphone.std() / (self._recorded[source].std() + 1e-20)
            resampled = scale * self._decimate(samples[source], rate)
            delayed.append(DelayedSource(track.delay_source(resampled, rate), track.arrivals))
        return EchoRegression(self._decimate(microphone, rate), delayed, rate)

    def _read_channel(self, channel: int) -> Array:
        return np.asarray(read_all(select_channels(self._block, [channel]), np.float32)[0])

    def _decimate(self, samples: Array, rate: float = TRACKING_RATE_HZ) -> Array:
        return np.asarray(soxr.resample(samples, self._sample_rate, rate))

    def _interpolate(self, samples: Array, rate: float = TRACKING_RATE_HZ) -> Array:
        resampled = InMemorySignal(soxr.resample(samples, rate, self._sample_rate)[None])
        return np.asarray(resampled.read_padded(0, self._block.sample_count)[0])
