"""The tags and cover art of a container."""

# mypy: allow-untyped-calls

from contextlib import suppress
from pathlib import Path
from typing import Any

from mutagen import MutagenError
from mutagen.flac import Picture
from mutagen.id3 import PictureType
from mutagen.mp4 import MP4

from icasep.io.audio.stream_info import open_duplicate
from icasep.io.ffmpeg.probe import Container, Stream
from icasep.io.ffmpeg.process import run_program

# These describe the input's encoding, not the recording.
ENCODING_TAGS = ("major_brand", "minor_version", "compatible_brands", "encoder", "iTunSMPB")
ITUNES_GAPLESS_KEY = "----:com.apple.iTunes:iTunSMPB"
# The tags that ffmpeg writes to both MP4 and QuickTime files without a table of keys.
STANDARD_TAGS = {
    "title",
    "artist",
    "album",
    "date",
    "comment",
    "genre",
    "copyright",
    "creation_time",
    "timecode",
}
VORBIS_NAME_BY_TAG = {"track": "tracknumber", "disc": "discnumber", "album_artist": "albumartist"}


def read_text_tags(container: Container) -> dict[str, list[str]]:
    """Return the tags by their Vorbis comment names."""
    tags = {name.lower(): value for name, value in container.tags.items() if name not in ENCODING_TAGS}
    return {VORBIS_NAME_BY_TAG.get(name, name): [value] for name, value in tags.items()}


def read_pictures(container: Container) -> list[Any]:
    """Return the cover art as FLAC pictures."""
    pictures = []
    for stream in container.streams:
        if stream.is_cover_art:
            picture = Picture()
            picture.type, picture.mime = PictureType.COVER_FRONT, f"image/{stream.codec.removeprefix('m')}"
            picture.data = extract_picture(container, stream)
            pictures.append(picture)
    return pictures


def extract_picture(container: Container, stream: Stream) -> bytes:
    arguments = ["-map", f"0:{stream.stream_index}", "-c", "copy", "-f", "image2pipe", "pipe:1"]
    return run_program("ffmpeg", arguments, container.source, ignored_loggers=None)


def read_itunes_tags(container: Container) -> dict[str, Any]:
    """Return the iTunes items of an MP4 file. ffmpeg would write only those that it knows."""
    with open_duplicate(container.source) as file, suppress(MutagenError):
        items: dict[str, Any] = dict(MP4(file).tags or {})
        # An item whose name starts with a zero byte is an index into a QuickTime table of keys.
        return {key: value for key, value in items.items() if key[0] != "\0" and key != ITUNES_GAPLESS_KEY}
    return {}


def write_itunes_tags(tags: dict[str, Any], path: Path) -> None:
    file = MP4(path)
    file.update(tags)
    file.save()


def list_obsolete_tags(container: Container) -> list[str]:
    """Return the names of the file's tags that a copy must not have."""
    # ffprobe repeats a stream's timecode as the file's, which the muxer would apply to the cover art too.
    has_stream_timecode = any("timecode" in stream.tags for stream in container.streams)
    return [*ENCODING_TAGS, "timecode"] if has_stream_timecode else [*ENCODING_TAGS]


def has_custom_tags(container: Container) -> bool:
    return bool(container.tags.keys() - STANDARD_TAGS - {*ENCODING_TAGS})
