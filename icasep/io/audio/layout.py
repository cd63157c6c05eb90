"""The properties of an input audio file that its writers reproduce."""

from dataclasses import dataclass, field
from pathlib import Path

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.io.audio.headers import AudioHeader
from icasep.io.byte_source import ByteSource
from icasep.io.formats import CONTAINER_FORMATS
from icasep.io.recording import FileLayout, SkippedItem

FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
# The bit depth of each lossless integer subtype.
BITS_BY_SUBTYPE = {
    "PCM_S8": 8,
    "PCM_U8": 8,
    "PCM_16": 16,
    "PCM_24": 24,
    "PCM_32": 32,
    "ALAC_16": 16,
    "ALAC_20": 20,
    "ALAC_24": 24,
    "ALAC_32": 32,
}


@dataclass
class AudioLayout(FileLayout):
    """An opened audio file. `format`, `subtype` and `endian` take soundfile's values."""

    byte_source: ByteSource
    full_signal: Signal
    """All of the file's channels, selected or not."""
    format: str
    subtype: str
    endian: str
    sample_rate: int
    libsndfile_tags: dict[str, str]
    """Needed because mutagen reads neither CAF tags nor a WAV file's INFO chunk."""
    header: AudioHeader | None = None
    selected_indices: list[int] = field(default_factory=list)

    @property
    def channel_mask(self) -> int:
        """The loudspeaker positions as a WAV channel mask, or 0 if the header declares none."""
        return self.header.channel_mask if self.header else 0

    @property
    def is_container(self) -> bool:
        """Whether ffmpeg reads the file, in which case this is a `ContainerLayout`."""
        return self.format.lower() in CONTAINER_FORMATS

    def check_retimable(self, path: Path) -> None:
        """Raise `OptionError` if the audio of this file, at `path`, must not move in time."""

    def list_skipped_items(self) -> list[SkippedItem]:
        """Return the file's streams that are not audio."""
        return []

    def find_marked_intervals(self) -> dict[str, IntervalSet]:
        """Return the samples that a selected channel did not record, as `Mixture.marked_intervals`."""
        return {}
