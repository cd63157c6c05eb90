"""The properties of an input container that its writers reproduce."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from icasep.dsp.intervals import IntervalSet
from icasep.errors import OptionError
from icasep.formatting import format_list, format_option
from icasep.io.audio.layout import AudioLayout
from icasep.io.ffmpeg.decoding import DecodedStream
from icasep.io.ffmpeg.probe import Container
from icasep.io.recording import SkippedItem
lazy from icasep.io.ffmpeg.encoding import EncoderDelay, measure_encoder_delay

# The WAV channel masks of ffmpeg's surround layouts. It orders channels as WAV does.
CHANNEL_MASK_BY_LAYOUT = {
    "2.1": 0x00B,
    "3.0": 0x007,
    "3.1": 0x00F,
    "4.0": 0x107,
    "quad": 0x033,
    "quad(side)": 0x603,
    "4.1": 0x10F,
    "5.0": 0x037,
    "5.0(side)": 0x607,
    "5.1": 0x03F,
    "5.1(side)": 0x60F,
    "6.0": 0x707,
    "6.1": 0x70F,
    "6.1(back)": 0x13F,
    "7.0": 0x637,
    "7.1": 0x63F,
    "7.1(wide)": 0x0FF,
}


@dataclass(kw_only=True)
class ContainerLayout(AudioLayout):
    """A container whose audio streams, in order, are the channels of `full_signal`."""

    container: Container
    decoded_streams: list[DecodedStream]
    origin: int
    """The time of sample 0 of `full_signal`, in samples from the container's time 0."""

    @property
    def channel_mask(self) -> int:
        return CHANNEL_MASK_BY_LAYOUT.get(self.decoded_streams[0].stream.channel_layout, 0)

    @property
    def channel_ranges(self) -> list[range]:
        """The indices of each audio stream's channels in `full_signal`."""
        ranges = [range(0)]
        for decoded in self.decoded_streams:
            ranges.append(range(ranges[-1].stop, ranges[-1].stop + decoded.stream.channel_count))
        return ranges[1:]

    @cached_property
    def encoder_delays(self) -> list[EncoderDelay]:
        """The delay of each audio stream's encoder."""
        return [
            measure_encoder_delay(self.container, item, self.sample_rate) for item in self.decoded_streams
        ]

    def check_rewritable(self) -> None:
        _ = self.encoder_delays

    def check_retimable(self, path: Path) -> None:
        streams = [stream for stream in self.container.streams if stream.kind in ("video", "subtitle")]
        if names := [stream.describe() for stream in streams if not stream.is_cover_art]:
            raise OptionError(
                f"{format_option('sync')} cannot move the audio of {path}, because it would lose sync with "
                f"{format_list(names)}. Give that file first."
            )

    def list_skipped_items(self) -> list[SkippedItem]:
        streams = [item for item in self.container.streams if item.kind != "audio" and not item.is_cover_art]
        return [SkippedItem(stream.describe(), "not audio") for stream in streams]

    def find_marked_intervals(self) -> dict[str, IntervalSet]:
        sample_count = self.full_signal.sample_count
        uncovered = IntervalSet(sample_count)
        for decoded, channels in zip(self.decoded_streams, self.channel_ranges, strict=True):
            if set(channels) & set(self.selected_indices):
                uncovered |= ~IntervalSet(sample_count, decoded.segments[:, :2] - self.origin)
        return {"not_recorded": uncovered} if uncovered else {}
