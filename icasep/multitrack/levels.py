"""Inter-channel level differences over a whole recording, and the voice activity that they indicate."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, split_segments, zero_diagonal
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import map_blocks
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.stft import compute_windowed_spectra, round_to_power_of_two

FRAME_SECONDS = 0.25
FRAMES_PER_BLOCK = 16
MIN_DROPOUT_SAMPLES = 128
DC_FRAME_COUNT = 3
BAND_EDGES_HZ = (60, 400, 800, 1600, 3200)


class LevelThresholds(NamedTuple):
    outlier_fraction: float = 0.02
    """The peak level difference ignores this fraction of the largest values."""
    max_outlier_count: int = 12
    """It ignores no more than this many, so that a few words of one speaker are enough."""
    power_floor: float = 1e-3
    """Relative to a band's mean power. It bounds the difference to a channel that has no crosstalk."""
    min_dominance_ratio: float = 2
    """The power of a dominant channel over that of the second strongest."""
    min_target_share: float = 0.25
    """The power of an active source's channel over that of the strongest."""
    max_steady_ratio: float = 2
    min_steady_fraction: float = 0.9
    """A steady channel is within `max_steady_ratio` of its peak power in this fraction of the frames."""
    min_steady_level: float = 1e-3
    """Relative to the loudest channel. A fainter steady channel is the noise of an unused input."""


THRESHOLDS = LevelThresholds()


@dataclass(frozen=True)
class ChannelLevels:
    """The band powers of every channel, in frames that do not overlap.

    Attributes
    ----------
    frame_length : int
    power : ndarray of shape (channel_count, band_count, frame_count)
    has_dropout : ndarray of shape (channel_count, frame_count)
        Whether the frame has a run of zeros, as from a mute switch, a gate or a gap in the recording.
    dc_offsets : ndarray of shape (channel_count, 1)
    peak_differences_db : ndarray of shape (channel_count, channel_count)
        Entry [i, j] is the peak level of channel i over channel j; NaN if they are never active together.
    """

    frame_length: int
    power: Array
    has_dropout: Array
    dc_offsets: Array
    peak_differences_db: Array

    def estimate_gains(self, channels: list[int]) -> Array:
        """Estimate the relative power gain of each of `channels`, for a source equally near to all."""
        differences_db = np.nan_to_num(self.peak_differences_db[np.ix_(channels, channels)])
        gains: Array = 10 ** ((differences_db - differences_db.T).mean(1) / 20)
        return gains

    def detect_dominance(self, channels: list[int]) -> Array:
        """Flag where each channel is much stronger than the others; shape (len(channels), frame_count)."""
        power = self.power[channels].sum(1) / self.estimate_gains(channels)[:, None]
        is_dominant: Array = power > THRESHOLDS.min_dominance_ratio * np.sort(power, axis=0)[-2]
        return is_dominant

    @cached_property
    def coupling(self) -> Array:
        """Entry [i, j] is the power of source j in channel i, relative to its power in its own channel."""
        return zero_diagonal(np.nan_to_num(10 ** (-self.peak_differences_db.T / 10)))

    def find_nearest(self, channel: int, candidates: list[int], count: int) -> list[int]:
        """Find the `count` other `candidates` that share most sound with `channel`, in their given order."""
        others = [other for other in candidates if other != channel]
        proximity = self.coupling[channel, others] * self.coupling[others, channel]
        return [others[index] for index in np.sort(np.argsort(-proximity)[:count])]

    def estimate_source_power(self, start: int, stop: int) -> Array:
        """Estimate the energy of each channel's target from sample `start` to `stop`."""
        power = self.power[..., start // self.frame_length : stop // self.frame_length + 1].sum(1)
        gains = self.estimate_gains(list(range(len(power))))
        is_target = power / gains[:, None] > THRESHOLDS.min_target_share * (power / gains[:, None]).max(0)
        source_power: Array = (power * is_target).sum(1)
        return source_power

    def find_steady_channels(self) -> list[int]:
        """Find the channels that are loud and constant, such as timecode. Crosstalk would modulate them."""
        power = self.power.sum(1)
        min_level = THRESHOLDS.min_steady_level * power.mean(1).max()
        return [
            channel
            for channel, row in enumerate(power)
            if row.mean() > min_level
            and np.mean(row[row > 0] * THRESHOLDS.max_steady_ratio > row.max())
            > THRESHOLDS.min_steady_fraction
        ]

    def get_muted_intervals(self, channels: list[int], sample_count: int) -> IntervalSet:
        """Return the frames in which any of `channels` has a dropout, as samples."""
        frames = np.flatnonzero(self.has_dropout[channels].any(0))
        return IntervalSet(sample_count, self.frame_length * (frames[:, None] + np.arange(2)))

    def compute_difference_range_db(self, channel: int, other_channels: list[int]) -> float:
        """Compute the range of a channel's band levels relative to all `other_channels`, at any gains."""
        differences_db = [
            _compute_peak_difference_db(self.power[other], self.power[channel]) for other in other_channels
        ]
        peak_ratios = 10 ** (np.nan_to_num(differences_db) / 10)
        other_power = (self.power[other_channels] / peak_ratios[:, None, None]).max(0)
        return _compute_peak_difference_db(self.power[channel], other_power)


def measure_levels(mixture: Signal, sample_rate: float) -> ChannelLevels:
    frame_length = round_to_power_of_two(FRAME_SECONDS * sample_rate)
    edge_bins = (np.array(BAND_EDGES_HZ) * frame_length / sample_rate).astype(int)

    def measure_block(block: Array) -> tuple[Array, Array, Array]:
        frames = split_segments(block, frame_length)
        spectra = compute_windowed_spectra(frames)[..., : edge_bins[-1]]
        runs = frames.reshape(*frames.shape[:2], frame_length // MIN_DROPOUT_SAMPLES, MIN_DROPOUT_SAMPLES)
        return (
            np.add.reduceat(compute_power(spectra), edge_bins[:-1], axis=2).mT,
            ~runs.any(3).all(2),
            frames.mean(2),
        )

    blocks = map_blocks(mixture, measure_block, FRAMES_PER_BLOCK * frame_length)
    power, has_dropout, means = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
    # Sources can have a DC component too, so a recorder's offset is measured where all are quietest.
    loudness = (power.sum(1) / (power.mean((1, 2))[:, None] + 1e-30)).sum(0)
    by_loudness = np.argsort(np.where(has_dropout, np.inf, loudness))[:, :DC_FRAME_COUNT]
    dc_offsets = np.median(np.take_along_axis(means, by_loudness, 1), 1, keepdims=True)
    differences_db = [
        _compute_peak_difference_db(*pair) for pair in product(power.sum(1, keepdims=True), repeat=2)
    ]
    return ChannelLevels(
        frame_length, power, has_dropout, dc_offsets, np.reshape(differences_db, (len(power), len(power)))
    )


def _compute_peak_difference_db(power: Array, other_power: Array) -> float:
    """Compute a robust maximum of `power / other_power`, which have shape (band_count, frame_count)."""
    is_active = (power > 0).all(0) & (other_power > 0).all(0)
    if not is_active.any():
        return np.nan
    power, other_power = power[:, is_active], other_power[:, is_active]
    other_power = other_power + THRESHOLDS.power_floor * other_power.mean(1, keepdims=True)
    # In the quieter half of the frames, the ratio would compare the channels' noise floors.
    ratios = np.sort((power / other_power)[power >= np.median(power, axis=1, keepdims=True)])
    outlier_count = min(int(THRESHOLDS.outlier_fraction * len(ratios)), THRESHOLDS.max_outlier_count)
    return float(10 * np.log10(ratios[-1 - outlier_count]))
