"""The block length, frame length and refit intervals of a stream."""

import math
from dataclasses import dataclass

from icasep.acoustics.frame_lengths import HOPS_PER_FRAME, MAX_ACOUSTIC_RATE_HZ
from icasep.dsp.stft import Stft
from icasep.ica.scan.audio_detection import is_audio_by_metadata

# The length of an update block is the largest of these three.
MIN_BLOCK_SECONDS = 0.25
MIN_BLOCK_SAMPLES = 256
MIN_BLOCK_SAMPLES_PER_CHANNEL = 8

HISTORY_BLOCK_COUNT = 128
MIN_FIT_BLOCK_COUNT = 6
# The window of the running verdict.
ASSESSED_BLOCK_COUNT = 64

# Assumed for scheduling if the sample rate is not given.
DEFAULT_RATE_HZ = 1000
# Fits are decimated towards this rate, which retains nearly all the power of speech.
MIN_FIT_RATE_HZ = 14_000
# Fast FFT lengths, in decimated samples. With longer frames the history would hold too few to fit.
FRAME_LENGTHS = [factor << exponent for exponent in range(4, 11) for factor in (4, 5, 6, 7)]

# A refit is allowed about three times its run time: a constant, plus a fraction of the duration it fits.
FIT_BASE_SECONDS = 1.5
FIT_DURATION_FRACTION = 1 / 16
# Above these channel counts the constant grows in proportion.
BASE_AUDIO_CHANNEL_COUNT = 3
BASE_CHANNEL_COUNT = 32
# With fewer channels, refits start proportionally more often than once per fitted duration.
FULL_INTERVAL_CHANNEL_COUNT = 8


@dataclass(frozen=True)
class StreamSchedule:
    """The timing of a stream, in samples and update blocks."""

    channel_count: int
    sample_rate: float | None
    latency_seconds: float = 0

    @property
    def timing_rate(self) -> float | None:
        """The sample rate for scheduling. It is capped, so that blocks of a fixed duration stay bounded."""
        return self.sample_rate and min(self.sample_rate, MAX_ACOUSTIC_RATE_HZ)

    @property
    def is_audio(self) -> bool:
        return bool(is_audio_by_metadata(self.timing_rate, ()))

    @property
    def decimation_factor(self) -> int:
        """The ratio of the stream's sample rate to that of its fits."""
        return max(int((self.timing_rate or 0) / MIN_FIT_RATE_HZ), 1)

    @property
    def block_length(self) -> int:
        """The samples per update block. The separator changes only between blocks."""
        stft = self.select_stft()
        multiple = stft.hop_length if stft else self.decimation_factor
        min_length = max(
            MIN_BLOCK_SECONDS * (self.timing_rate or 0),
            MIN_BLOCK_SAMPLES,
            MIN_BLOCK_SAMPLES_PER_CHANNEL * self.channel_count,
        )
        return math.ceil(min_length / multiple) * multiple

    @property
    def min_fit_block_count(self) -> int:
        """The history that a fit needs. On many microphones, a fit to short audio is slow and seldom good."""
        has_many_microphones = self.is_audio and self.channel_count > BASE_AUDIO_CHANNEL_COUNT
        return 4 * MIN_FIT_BLOCK_COUNT if has_many_microphones else MIN_FIT_BLOCK_COUNT

    def select_stft(self) -> Stft | None:
        """Select the longest frame within the latency. Return None if none fits, or this is not audio."""
        max_length = self.latency_seconds * (self.timing_rate or 0)
        lengths = [length for length in FRAME_LENGTHS if length * self.decimation_factor <= max_length]
        if not (self.is_audio and lengths):
            return None
        frame_length = lengths[-1] * self.decimation_factor
        return Stft(frame_length, frame_length // HOPS_PER_FRAME)

    def compute_refit_delay(self, block_count: int) -> int:
        """Count the blocks from the start of a refit on `block_count` blocks until it takes effect."""
        base_channel_count = BASE_AUDIO_CHANNEL_COUNT if self.is_audio else BASE_CHANNEL_COUNT
        base_seconds = FIT_BASE_SECONDS * max(self.channel_count / base_channel_count, 1)
        base_blocks = base_seconds * (self.timing_rate or DEFAULT_RATE_HZ) / self.block_length
        return math.ceil(base_blocks + FIT_DURATION_FRACTION * block_count)

    def compute_refit_interval(self, block_count: int) -> int:
        """Count the blocks from the start of a refit on `block_count` blocks to the start of the next.

        The interval grows with the history, to which new samples add less, and with the cost of a fit.
        """
        ratio = min(self.channel_count / FULL_INTERVAL_CHANNEL_COUNT, 1)
        if self.channel_count > BASE_CHANNEL_COUNT:
            ratio *= 2
        return max(self.compute_refit_delay(block_count), round(block_count * ratio))
