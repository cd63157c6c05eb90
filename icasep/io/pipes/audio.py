"""WAV, AU and raw PCM on a pipe. libsndfile would block for full buffers, and cannot write WAV to a pipe."""

from collections.abc import Callable, Iterator

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.channels import make_channels
from icasep.errors import InputError
from icasep.io.channel_labels import make_unique_names
from icasep.io.pcm import S24_LE, SampleFormat, is_s24_le
from icasep.io.pipes.audio_headers import PcmStreamFormat
from icasep.io.pipes.base import PipeCodec, PipeReader
from icasep.io.pipes.limiter import PeakLimiter
from icasep.io.selection import ChannelSelection

# Takes the output's format and its size in bytes, which is None if it is unknown.
type HeaderBuilder = Callable[[PcmStreamFormat, int | None], bytes]


class AudioPipeCodec(PipeCodec):
    """Decodes PCM to floats with full scale at 1, and encodes the output in the input's sample format."""

    def __init__(
        self,
        pipe: PipeReader,
        stream_format: PcmStreamFormat,
        selection: ChannelSelection,
        build_header: HeaderBuilder | None = None,
    ) -> None:
        names = make_unique_names([""] * stream_format.channel_count)
        selection, self.warnings = selection.match_audio_channels(names)
        self._selected_indices, _ = selection.resolve_indices(names)
        self.channels = make_channels([names[index] for index in self._selected_indices], "audio")
        self.sample_rate = stream_format.sample_rate
        self._pipe = pipe
        self._header_builder = build_header
        self._input_format = self._output_format = stream_format
        if stream_format.sample_format == S24_LE:
            # Few programs read the padded format at its true level, so the output is packed.
            self._output_format = stream_format._replace(sample_format=SampleFormat("<", "i", 3))
        self._full_scale = stream_format.sample_format.full_scale
        self._zero_level = self._full_scale if stream_format.sample_format.kind == "u" else 0
        self._output_frame_count = 0
        self._pending_frames: Array | None = None
        """Input frames that await their output, so that unselected channels can be passed through."""

    def read_blocks(self) -> Iterator[Array]:
        input_format, buffer = self._input_format, b""
        remaining_bytes = None if input_format.is_data_last else input_format.data_bytes
        while remaining_bytes != 0 and (data := self._pipe.read_available()):
            if remaining_bytes is not None:
                data = data[:remaining_bytes]
                remaining_bytes -= len(data)
            buffer += data
            complete_bytes = len(buffer) - len(buffer) % input_format.frame_bytes
            frames, buffer = self._decode_frames(buffer[:complete_bytes]), buffer[complete_bytes:]
            if self._pending_frames is not None:
                self._pending_frames = np.vstack([self._pending_frames, frames])
            yield frames[:, self._selected_indices].T
        # Drain any trailing chunks, so that the writing process does not get a broken pipe.
        while self._pipe.read_available():
            pass

    def start_output(self, source_count: int | None) -> bytes:
        input_format = self._input_format
        if source_count is None:
            self._pending_frames = np.empty((0, input_format.channel_count))
        else:
            self._output_format = self._output_format._replace(channel_count=source_count, channel_mask=0)
        self._limiter = PeakLimiter(self._output_format.channel_count, input_format.sample_rate)
        if input_format.data_bytes is None:
            return self._build_header(None)
        return self._build_header(input_format.data_bytes // input_format.frame_bytes)

    def build_final_header(self) -> bytes:
        return self._build_header(self._output_frame_count)

    def encode_block(self, block: Array) -> bytes:
        if self._pending_frames is not None:
            frames, self._pending_frames = np.split(self._pending_frames, [block.shape[1]])
            frames[:, self._selected_indices] = block.T
            block = frames.T
        self._output_frame_count += block.shape[1]
        # A non-finite sample would cause a click, or stop the player.
        block = replace_nonfinite(block)
        sample_format, full_scale = self._output_format.sample_format, self._full_scale
        if sample_format.kind != "f":
            block = np.rint(self._limiter(block * full_scale, -full_scale, full_scale - 1)) + self._zero_level
        return sample_format.encode(block.T).tobytes()

    def _decode_frames(self, data: bytes) -> Array:
        if self._input_format.sample_format == S24_LE and not is_s24_le(data):
            raise InputError(
                "its header declares 24-bit samples in 4-byte words, but they are not in the low bytes. "
                "Record 32-bit or packed 24-bit samples, such as arecord's S32_LE or S24_3LE."
            )
        values = self._input_format.sample_format.decode(data).astype(float)
        scaled: Array = (values - self._zero_level) / self._full_scale
        return scaled.reshape(-1, self._input_format.channel_count)

    def _build_header(self, frame_count: int | None) -> bytes:
        """Build the output's header. `frame_count` is None if the length is unknown."""
        data_bytes = None if frame_count is None else frame_count * self._output_format.frame_bytes
        return self._header_builder(self._output_format, data_bytes) if self._header_builder else b""
