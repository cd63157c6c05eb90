"""Writing of `speakers.rttm` and `speakers.txt`."""

from pathlib import Path

from icasep.commands.manifest import SPEAKER_FILENAMES
from icasep.io.rttm import format_audacity_labels, format_rttm
from icasep.pipeline.guide import SpeakerSegments


def write_speaker_files(segments: SpeakerSegments, file_id: str, directory: Path) -> list[str]:
    """Write the segments of the recording `file_id` in both formats, and return the file names."""
    contents = format_rttm(segments, file_id), format_audacity_labels(segments)
    for name, content in zip(SPEAKER_FILENAMES, contents, strict=True):
        (directory / name).write_bytes(content.encode())
    return list(SPEAKER_FILENAMES)
