"""Conversion of a recording to another audio format, keeping its tags and channel layout where possible."""

from pathlib import Path

from icasep.dsp.channel_subset import select_channels
from icasep.errors import WarningRecord
from icasep.io.audio.channel_layout import (
    FLAC_MASK_TAG,
    LFE,
    check_no_implicit_lfe,
    find_ogg_order,
    has_implicit_lfe,
    read_loudspeaker_positions,
)
from icasep.io.audio.encoding import encode_signal, select_subtype
from icasep.io.audio.layout import BITS_BY_SUBTYPE, FLOAT_SUBTYPES, AudioLayout
from icasep.io.audio.quantization import fit_to_full_scale
from icasep.io.audio.tags import Tags, read_tags, transfer_tags
from icasep.io.audio.wav import write_pcm24
from icasep.io.recording import Recording


def convert_recording(recording: Recording, path: Path, format: str) -> list[WarningRecord]:
    """Write a recording of any format as a new audio file. `format` is soundfile's name, such as "FLAC"."""
    layout = recording.layout if isinstance(recording.layout, AudioLayout) else None
    sample_rate, subtype = round(recording.sample_rate or 0), select_subtype(format)

    tags, positions = Tags(), None
    # A recording of several files has no byte source, and no single file's tags describe it.
    if layout and recording.byte_source:
        tags = read_tags(layout)
        if layout.selected_indices == list(range(layout.full_signal.channel_count)):
            positions = read_loudspeaker_positions(layout, tags.text)
    order, warnings = _select_channel_order(positions, recording.signal.channel_count, format, subtype)
    channel_mask = sum(positions or [])
    tags.text.pop(FLAC_MASK_TAG, None)
    if positions and format == "FLAC":
        tags.text[FLAC_MASK_TAG] = [f"0x{channel_mask:04X}"]

    signal, level_warnings = fit_to_full_scale(
        select_channels(recording.signal, order),
        BITS_BY_SUBTYPE.get(subtype),
        allow_gain=not layout or layout.subtype in FLOAT_SUBTYPES,
    )
    warnings += level_warnings
    if format != "WAV":
        return warnings + encode_signal(
            signal, sample_rate, path, format, subtype, input_layout=layout, tags=tags
        )
    with path.open("wb") as file:
        write_pcm24(signal, sample_rate, file, channel_mask)
    return warnings + transfer_tags(tags, path, format, subtype)


def _select_channel_order(
    positions: list[int] | None, channel_count: int, format: str, subtype: str
) -> tuple[list[int], list[WarningRecord]]:
    """Return the channel indices in the order of the output format, and warnings of what it cannot store."""
    if positions and format == "OGG" and (order := find_ogg_order(positions)):
        if not has_implicit_lfe(subtype, channel_count):
            return order, []
        message = (
            f"Channel {positions.index(LFE) + 1} is the subwoofer (LFE) channel, and Ogg keeps only its low "
            "frequencies. To keep its full bandwidth, write a .wav or .flac file."
        )
        return order, [WarningRecord("lossy_format", message)]
    check_no_implicit_lfe(subtype, channel_count)
    if not positions:
        return list(range(channel_count)), []
    order = [positions.index(position) for position in sorted(positions)]
    if format in ("WAV", "FLAC"):
        return order, []
    message = (
        f"The {format} file does not store the channels' loudspeaker positions. A .wav or .flac file would."
    )
    return order, [WarningRecord("layout_lost", message)]
