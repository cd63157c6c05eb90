"""24-bit WAV output, without soundfile, which cannot write to a pipe and syncs the disk on every close."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

from icasep.dsp.blocks import map_block_ranges, map_blocks
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import Signal
from icasep.errors import WarningRecord
from icasep.io.audio.quantization import quantize_pcm24
from icasep.io.audio.wav_format import build_fmt_chunk, build_wav_header
from icasep.io.pcm import SampleFormat
from icasep.io.recording import FileLayout, Recording
lazy from icasep.io.audio.conversion import convert_recording

PCM_24 = SampleFormat("<", "i", 3)
WRITE_BLOCK_VALUES = 1 << 18
# For shorter writes, the cost of the system calls exceeds that of the samples.
MIN_WRITE_SAMPLES = 4096


def build_pcm24_header(
    channel_count: int, sample_count: int, sample_rate: int, channel_mask: int = 0
) -> bytes:
    """Build a RIFF header, or an RF64 header if the sizes do not fit in 32 bits."""
    data_bytes = sample_count * channel_count * PCM_24.byte_width
    fmt_chunk = build_fmt_chunk(PCM_24, channel_count, sample_rate, channel_mask)
    return build_wav_header(fmt_chunk, data_bytes, sample_count)


def write_wav(
    mixture: Mixture, file: IO[bytes], format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    """Write all channels to one WAV file. A `Recording` keeps its tags and channel layout."""
    if isinstance(mixture, Recording):
        return convert_recording(mixture, Path(file.name), "WAV")
    write_pcm24(mixture.signal, round(mixture.sample_rate or 0), file)
    return []


def write_pcm24(signal: Signal, sample_rate: int, file: IO[bytes], channel_mask: int = 0) -> None:
    """Write a header and interleaved frames without seeking, so `file` may be a pipe."""
    file.write(build_pcm24_header(signal.channel_count, signal.sample_count, sample_rate, channel_mask))
    for encoded in map_blocks(signal, lambda block: PCM_24.encode(quantize_pcm24(block).T)):
        file.write(encoded.data)
    _write_chunk_padding(file, signal.channel_count * signal.sample_count)


def write_mono_wav(signal: Signal, sample_rate: int, paths: Sequence[Path]) -> None:
    """Write channel i to `paths[i]`.

    Each thread opens one file at a time for its own block, so no lock is needed and few files are open.
    """
    header = build_pcm24_header(1, signal.sample_count, sample_rate)
    for path in paths:
        path.write_bytes(header)

    def write_block(start: int, stop: int) -> None:
        encoded_channels = PCM_24.encode(quantize_pcm24(signal.read(start, stop)))
        for path, encoded in zip(paths, encoded_channels, strict=True):
            with path.open("r+b") as file:
                file.seek(len(header) + start * PCM_24.byte_width)
                file.write(encoded.data)
                if stop == signal.sample_count:
                    _write_chunk_padding(file, signal.sample_count)

    block_length = max(WRITE_BLOCK_VALUES // signal.channel_count, MIN_WRITE_SAMPLES)
    for _ in map_block_ranges(signal, write_block, block_length):
        pass


def _write_chunk_padding(file: IO[bytes], value_count: int) -> None:
    """Pad a data chunk of `value_count` samples to the even length that RIFF requires."""
    file.write(bytes(value_count * PCM_24.byte_width % 2))
