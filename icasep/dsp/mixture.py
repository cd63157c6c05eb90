"""The input to a fit: a multichannel signal and its metadata."""

from dataclasses import dataclass, field

from icasep.dsp.channels import Channel
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal


@dataclass
class Mixture:
    """The observed signal x, independent of the format that it was read from."""

    signal: Signal
    """Of shape (channel_count, sample_count), in each channel's unit. Missing values are NaN."""
    channels: list[Channel]
    """Their names are unique."""
    sample_rate: float | None = None
    """In Hz."""
    marked_intervals: dict[str, IntervalSet] = field(default_factory=dict)
    """Samples to exclude from the fit, keyed by the cause that the report gives."""
    discontinuities: list[int] = field(default_factory=list)
    """The sample indices at which the recording resumes after a pause."""

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]
