"""Transfer of text tags and cover art between ID3, Vorbis comments and FLAC metadata blocks."""

# mypy: allow-untyped-calls

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from mutagen import MutagenError, id3
from mutagen.aiff import AIFF
from mutagen.easyid3 import EasyID3
from mutagen.flac import FLAC, CueSheet, Picture
from mutagen.mp3 import MP3
from mutagen.oggopus import OggOpus
from mutagen.oggvorbis import OggVorbis
from mutagen.wave import WAVE

from icasep.errors import WarningRecord
from icasep.io.audio.channel_layout import FLAC_MASK_TAG
from icasep.io.audio.layout import AudioLayout
from icasep.io.audio.stream_info import open_duplicate
lazy from icasep.io.ffmpeg.layout import ContainerLayout
lazy from icasep.io.ffmpeg.tags import read_pictures, read_text_tags

# mutagen's file types, by soundfile's format name or, for Ogg, its subtype name.
ID3_FILE_TYPES: dict[str, Any] = {"MP3": MP3, "WAV": WAVE, "WAVEX": WAVE, "AIFF": AIFF}
VORBIS_COMMENT_FILE_TYPES: dict[str, Any] = {"FLAC": FLAC, "VORBIS": OggVorbis, "OPUS": OggOpus}
OGG_PICTURE_TAG = "metadata_block_picture"
FLAC_APPLICATION_BLOCK = 2
# These tags describe the encoding, not the recording.
ENCODING_TAGS = {"encoder", "software", FLAC_MASK_TAG}
# A Vorbis comment's name is limited to ASCII 0x20 to 0x7D, without "=". An ID3 description is not.
INVALID_COMMENT_NAME_CHARACTER = re.compile(r"[^\x20-\x7d]|=")


@dataclass
class Tags:
    """Format-independent metadata. It is truthy if it has a picture, or text about the recording."""

    text: dict[str, list[str]] = field(default_factory=dict)
    """Keyed by Vorbis comment name, in lower case."""
    pictures: list[Any] = field(default_factory=list)
    id3_frames: Any = None
    """The input's ID3 tag, if any. It includes frames that have no Vorbis comment name."""
    flac_blocks: list[Any] = field(default_factory=list)
    """A FLAC file's cue sheet and application blocks."""
    is_corrupt: bool = False

    def __bool__(self) -> bool:
        return bool(self.pictures or self.text.keys() - ENCODING_TAGS)


def read_tags(layout: AudioLayout) -> Tags:
    """Read a file's tags. If mutagen cannot parse them, return what was read, with `is_corrupt` set."""
    if layout.is_container:
        container = cast("ContainerLayout", layout).container
        return Tags(read_text_tags(container), read_pictures(container))
    tags, source, header = Tags(), layout.byte_source, layout.header
    file_type = _get_file_type_name(layout.format, layout.subtype)
    try:
        with open_duplicate(source) as file:
            if file_type in VORBIS_COMMENT_FILE_TYPES:
                _read_vorbis_comments(VORBIS_COMMENT_FILE_TYPES[file_type](file), tags)
                return tags
            if file_type in ID3_FILE_TYPES and source.read(0, 4) != b"RIFX":
                file.seek(0)
                _read_id3_frames(ID3_FILE_TYPES[file_type](file).tags, tags)
    except MutagenError, ValueError:
        # mutagen also fails on the sizes in an unfinalised header, even if the file has no tags.
        tags.is_corrupt = header is None or source.size >= header.file_bytes > header.data_offset
    tags.text = {name: [value] for name, value in layout.libsndfile_tags.items() if value} | tags.text
    return tags


def transfer_tags(tags: Tags, path: Path, format: str, subtype: str) -> list[WarningRecord]:
    """Add `tags` to the file at `path`, and return a warning if any may have been lost."""
    is_supported = _write_tags(tags, path, _get_file_type_name(format, subtype))
    if tags.is_corrupt:
        message = "The input's tags are corrupt, so some may be missing. Save them again with a tag editor."
    elif tags and not is_supported:
        message = f"The {format} file cannot store all of the input's tags and pictures. A .flac file can."
    else:
        return []
    return [WarningRecord("tags_lost", message)]


def _get_file_type_name(format: str, subtype: str) -> str:
    return subtype if format == "OGG" else format


def _write_tags(tags: Tags, path: Path, file_type: str) -> bool:
    """Write the tags, or return False if mutagen does not support the file."""
    if file_type in VORBIS_COMMENT_FILE_TYPES:
        _write_vorbis_comments(tags, VORBIS_COMMENT_FILE_TYPES[file_type](path))
        return True
    with path.open("rb") as file:
        if file_type not in ID3_FILE_TYPES or file.read(4) in (b"RF64", b"RIFX"):
            return False
    if tags or tags.id3_frames:
        _write_id3_frames(tags, ID3_FILE_TYPES[file_type](path))
    return True


def _read_vorbis_comments(file: Any, tags: Tags) -> None:
    """Fill `tags` from a mutagen FLAC or Ogg file."""
    # mutagen's `as_dict` orders the names by their hashes, which differ between runs.
    for name, value in file.tags or ():
        tags.text.setdefault(name.lower(), []).append(value)
    if isinstance(file, FLAC):
        tags.pictures = file.pictures
        tags.flac_blocks = [
            block for block in file.metadata_blocks if block.code in (CueSheet.code, FLAC_APPLICATION_BLOCK)
        ]
    tags.pictures += [Picture(b64decode(encoded)) for encoded in tags.text.pop(OGG_PICTURE_TAG, [])]


def _write_vorbis_comments(tags: Tags, file: Any) -> None:
    if file.tags is None:
        file.add_tags()
    for name, values in tags.text.items():
        file[INVALID_COMMENT_NAME_CHARACTER.sub("_", name) or "_"] = values
    if isinstance(file, FLAC):
        file.metadata_blocks += tags.flac_blocks + tags.pictures
    elif tags.pictures:
        file[OGG_PICTURE_TAG] = [b64encode(picture.write()).decode() for picture in tags.pictures]
    file.save()


def _read_id3_frames(frames: Any, tags: Tags) -> None:
    """Fill `tags` from a mutagen ID3 tag, which may be None."""
    if not frames:
        return
    tags.id3_frames = frames
    for name, get_values in EasyID3.Get.items():
        with suppress(KeyError):
            if "*" not in name:
                tags.text[name] = [str(value) for value in get_values(frames, name)]
    for frame in frames.getall("TXXX"):
        tags.text.setdefault(frame.desc.lower(), frame.text)
    for frame in frames.getall("COMM"):
        tags.text.setdefault(frame.desc.lower() or "comment", frame.text)
    for frame in frames.getall("USLT"):
        tags.text.setdefault("lyrics", [frame.text])
    for frame in frames.getall("APIC"):
        picture = Picture()
        picture.type, picture.mime = frame.type, frame.mime
        picture.desc, picture.data = frame.desc, frame.data
        tags.pictures.append(picture)


def _write_id3_frames(tags: Tags, file: Any) -> None:
    if file.tags is None:
        file.add_tags()
    for frame in (tags.id3_frames or _build_id3_frames(tags)).values():
        file.tags.add(frame)
    # Some players read only ID3v2.3, so an older tag is not upgraded to v2.4.
    is_legacy_version = tags.id3_frames and tags.id3_frames.version < (2, 4)
    if is_legacy_version:
        file.tags.update_to_v23()
    file.save(v2_version=3 if is_legacy_version else 4)


def _build_id3_frames(tags: Tags) -> Any:
    frames, utf8 = id3.ID3(), id3.Encoding.UTF8
    for name, values in tags.text.items():
        if name == "comment":
            frames.add(id3.COMM(utf8, text=values))
        elif name == "lyrics":
            frames.add(id3.USLT(utf8, text="\n".join(values)))
        elif name in EasyID3.Set and "*" not in name:
            EasyID3.Set[name](frames, name, values)
        elif name not in ENCODING_TAGS:
            frames.add(id3.TXXX(utf8, name, values))
    for picture in tags.pictures:
        frame: Any = id3.APIC(utf8, picture.mime, picture.type, picture.desc, picture.data)
        # Pictures are keyed by description, so a duplicate description would replace the earlier picture.
        while frame.HashKey in frames:
            frame.desc += " "
        frames.add(frame)
    return frames
