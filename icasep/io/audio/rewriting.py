"""A copy of an audio file, in its own format, with new samples in the selected channels."""

from pathlib import Path
from typing import cast

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_blocks
from icasep.dsp.channel_subset import replace_channels
from icasep.dsp.signal import Signal
from icasep.errors import WarningRecord
from icasep.io.audio.channel_layout import check_no_implicit_lfe, read_loudspeaker_positions
from icasep.io.audio.encoding import encode_signal
from icasep.io.audio.layout import BITS_BY_SUBTYPE, FLOAT_SUBTYPES, AudioLayout
from icasep.io.audio.quantization import fit_to_full_scale, quantize_frames
from icasep.io.pcm import InterleavedPcmSignal
from icasep.io.recording import Recording
lazy from icasep.io.audio.tags import Tags, read_tags
lazy from icasep.io.ffmpeg.layout import ContainerLayout
lazy from icasep.io.ffmpeg.rewriting import rewrite_container

# Where libsndfile writes the channel mask in an extensible WAV file.
CHANNEL_MASK_OFFSET = 40


def rewrite_audio(
    recording: Recording, layout: AudioLayout, signal: Signal, path: Path
) -> list[WarningRecord]:
    """Write a copy of the input with `signal` in place of the selected channels.

    Linear PCM keeps every byte outside the audio data. Any other subtype is encoded again.
    """
    output = replace_channels(layout.full_signal, layout.selected_indices, signal)
    output, valid_bits, warnings = fit_to_subtype(layout, output)
    if layout.is_container:
        return warnings + rewrite_container(cast("ContainerLayout", layout), output, path)
    if isinstance(layout.full_signal, InterleavedPcmSignal):
        _replace_pcm_data(layout.full_signal, output, path, valid_bits, BITS_BY_SUBTYPE.get(layout.subtype))
        return warnings
    return warnings + reencode_file(layout, output, path, valid_bits, read_tags(layout))


def fit_to_subtype(layout: AudioLayout, signal: Signal) -> tuple[Signal, int | None, list[WarningRecord]]:
    """Return `signal` at a level that the file's subtype holds, its number of valid bits, and any warning."""
    valid_bits = BITS_BY_SUBTYPE.get(layout.subtype)
    if valid_bits and layout.header and layout.header.valid_bits:
        valid_bits = min(layout.header.valid_bits, valid_bits)
    if layout.subtype in FLOAT_SUBTYPES:
        return signal, valid_bits, []
    signal, warnings = fit_to_full_scale(signal, valid_bits)
    return signal, valid_bits, warnings


def _replace_pcm_data(
    original: InterleavedPcmSignal,
    output: Signal,
    path: Path,
    valid_bits: int | None,
    container_bits: int | None,
) -> None:
    def encode_block(block: Array) -> Array:
        return original.sample_format.encode(quantize_frames(block, valid_bits, container_bits))

    source = original.byte_source
    data_end = original.data_offset + original.sample_count * original.frame_bytes
    with path.open("wb") as file:
        source.copy_range(0, original.data_offset, file)
        for encoded in map_blocks(output, encode_block):
            file.write(encoded.data)
        source.copy_range(data_end, source.size, file)


def reencode_file(
    layout: AudioLayout, output: Signal, path: Path, valid_bits: int | None, tags: Tags
) -> list[WarningRecord]:
    """Encode `output`, which has all of the file's channels, in the format and subtype of `layout`."""
    if not read_loudspeaker_positions(layout, tags.text):
        check_no_implicit_lfe(layout.subtype, output.channel_count)
    warnings = encode_signal(
        output,
        layout.sample_rate,
        path,
        layout.format,
        layout.subtype,
        input_layout=layout,
        tags=tags,
        endian=layout.endian,
        valid_bits=valid_bits,
    )
    if layout.header and layout.format == "WAVEX":
        with path.open("r+b") as file:
            file.seek(CHANNEL_MASK_OFFSET)
            file.write(layout.header.channel_mask.to_bytes(4, "big" if layout.endian == "BIG" else "little"))
    return warnings
