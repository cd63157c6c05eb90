"""Detection of a pipe's format from its first bytes."""

import re
lazy from tempfile import TemporaryFile

from icasep.errors import InputError, OptionError, WarningRecord
from icasep.io.byte_source import ByteSource
from icasep.io.formats import CONTAINER_SIGNATURE, FORMATS
from icasep.io.pipes import audio_headers
from icasep.io.pipes.audio import AudioPipeCodec
from icasep.io.pipes.audio_headers import PcmStreamFormat
from icasep.io.pipes.base import PipeCodec, PipeReader
from icasep.io.selection import ChannelSelection
lazy from icasep.io.audio.quantization import fit_to_full_scale
lazy from icasep.io.audio.wav import write_pcm24
lazy from icasep.io.ffmpeg.reading import read_container_layout
lazy from icasep.io.pipes.table import TablePipeCodec

# The signature, the header reader and the header builder of each audio format.
AUDIO_CONTAINERS = {
    "wav": (rb"RIFF|RF64", audio_headers.read_wav_header, audio_headers.build_wav_header),
    "au": (rb"\.snd|dns\..{3}\0", audio_headers.read_au_header, audio_headers.build_au_header),
}
# Unsupported audio formats whose magic number is printable. The others are detected by control characters.
UNSUPPORTED_AUDIO_MAGICS = (b"fLaC", b"OggS", b"FORM", b"RIFX", b"riff", b"caff", b"ID3")
DETECTION_BYTES = 12


def open_pipe_codec(
    pipe: PipeReader,
    selection: ChannelSelection,
    raw_format: PcmStreamFormat | None,
    sample_rate: float | None,
) -> PipeCodec:
    """Return the codec for WAV or AU, for headerless PCM if `raw_format` is given, or else for table rows.

    `sample_rate`, if given, overrides the rate of a header or table.
    """
    prefix = pipe.peek(DETECTION_BYTES)
    if not prefix:
        raise InputError("it is empty. Check the program that writes it.")
    if re.match(CONTAINER_SIGNATURE, prefix, re.DOTALL) and (source := pipe.open_seekable_file()):
        warnings = _redirect_to_decoded_audio(pipe, source)
        codec = open_pipe_codec(pipe, selection, raw_format, sample_rate)
        codec.warnings += warnings
        return codec
    for format, (signature, read_header, build_header) in AUDIO_CONTAINERS.items():
        if not re.match(signature, prefix, re.DOTALL):
            continue
        if raw_format:
            raise InputError(
                f"it is {format.upper()}, whose header would be decoded as samples. Leave out --raw."
            )
        if sample_rate and not FORMATS[format].supports_sample_rate(sample_rate):
            raise OptionError(f"{format.upper()} cannot represent --rate {sample_rate:g}. Use --raw samples.")
        stream_format = read_header(pipe)
        stream_format = stream_format._replace(sample_rate=sample_rate or stream_format.sample_rate)
        return AudioPipeCodec(pipe, stream_format, selection, build_header)
    if raw_format:
        return AudioPipeCodec(pipe, raw_format, selection)
    has_control_characters = any(byte < 0x20 and byte not in b"\t\r\n" for byte in prefix)
    if prefix.startswith(UNSUPPORTED_AUDIO_MAGICS) or has_control_characters:
        raise InputError(
            "it is neither WAV, AU nor rows of text in UTF-8. Describe raw samples with --raw, "
            "or pipe other audio through `ffmpeg -i - -f wav -`."
        )
    codec = TablePipeCodec(pipe, selection)
    codec.sample_rate = sample_rate or codec.sample_rate
    return codec


def _redirect_to_decoded_audio(pipe: PipeReader, source: ByteSource) -> list[WarningRecord]:
    """Make `pipe` read the audio of a container as WAV. Its index may be at its end, so it must be a file."""
    layout = read_container_layout(source)
    signal, warnings = fit_to_full_scale(layout.full_signal, 24)
    with TemporaryFile() as file:
        write_pcm24(signal, layout.sample_rate, file)
        pipe.replace_input(file)
    return warnings
