"""New audio files in the formats that libsndfile encodes. WAV has its own writer, in `wav`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges, map_blocks
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import Signal
from icasep.dsp.threads import map_parallel
from icasep.errors import WarningRecord
from icasep.io.audio.channel_layout import check_no_implicit_lfe
from icasep.io.audio.decoding import SequentialSoundFile
from icasep.io.audio.encoding import open_encoder, select_subtype
from icasep.io.audio.quantization import quantize_pcm24
from icasep.io.recording import FileLayout, Recording
lazy from icasep.io.audio.conversion import convert_recording

ENCODE_BLOCK_VALUES = 1 << 20


def write_audio(
    mixture: Mixture, file: IO[bytes], format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    """Write all channels to one file. A `Recording` keeps its tags, channel layout and bit rate."""
    path, format = Path(file.name), format.upper()
    if isinstance(mixture, Recording):
        return convert_recording(mixture, path, format)
    signal, subtype = mixture.signal, select_subtype(format)
    check_no_implicit_lfe(subtype, signal.channel_count)
    sample_rate = round(mixture.sample_rate or 0)
    with open_encoder(path, sample_rate, signal.channel_count, format, subtype=subtype) as encoder:
        for frames in map_blocks(signal, lambda block: np.ascontiguousarray(_quantize_to_int32(block).T)):
            encoder.write(frames if subtype == "PCM_24" else frames / 2**31)
    return []


def write_mono_flac(signal: Signal, sample_rate: int, paths: Sequence[Path]) -> None:
    """Write channel i to `paths[i]` as 24-bit FLAC, encoding the channels in parallel."""
    with ExitStack() as stack:
        encoders = [
            stack.enter_context(open_encoder(path, sample_rate, 1, "FLAC", subtype="PCM_24"))
            for path in paths
        ]
        for start, stop in iterate_block_ranges(signal, ENCODE_BLOCK_VALUES // signal.channel_count):
            map_parallel(_encode_channel, list(zip(encoders, signal.read(start, stop), strict=True)))


def _encode_channel(task: tuple[SequentialSoundFile, Array]) -> None:
    encoder, samples = task
    encoder.write(_quantize_to_int32(samples))


def _quantize_to_int32(block: Array) -> Array:
    """Round to 24 bits, left-justified in int32 as libsndfile expects."""
    words: Array = quantize_pcm24(block) << 8
    return words
