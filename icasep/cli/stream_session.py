"""The loop that connects standard input to standard output through a `Stream`."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import UnsupportedOperation
from typing import Any

import numpy as np

from icasep.api.stream import DEFAULT_LATENCY_MS, CommandStream
from icasep.cli import console
from icasep.commands.staging import check_output_directory, check_stdout
from icasep.dsp.arrays import Array
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, OutputError
from icasep.io.byte_source import STANDARD_STREAM, get_file_identity
from icasep.io.pipes.audio import AudioPipeCodec
from icasep.io.pipes.audio_headers import PcmStreamFormat, parse_sample_format
from icasep.io.pipes.base import PipeReader
from icasep.io.pipes.detection import open_pipe_codec
from icasep.io.selection import ChannelSelection
from icasep.io.units import assign_unit
lazy from icasep.cli.stream_status import display_running_verdict
lazy from icasep.commands.saved_model import SavedModel

# Each block has a fixed cost, so rows that arrive singly are batched for this fraction of the unused latency.
BATCHING_LATENCY_FRACTION = 0.25
MAX_BATCHING_SECONDS = 0.03
# Each block acquires the GIL many times, and by default a refit would hold it for 5 ms each time.
SWITCH_INTERVAL_SECONDS = 2e-4
# A longer delay is reported to the user.
MAX_UNREPORTED_DELAY_SECONDS = DEFAULT_LATENCY_MS / 1000


class StreamSession:
    """One run of `icasep stream`. Construction checks the outputs and reads the input's header."""

    def __init__(self, parameters: dict[str, Any], reader: PipeReader) -> None:
        self._parameters = parameters
        self._reader = reader
        self._outputs_channels = parameters["remove"] is not None or parameters["keep"] is not None
        check_stdout([STANDARD_STREAM])
        if parameters["save"]:
            check_output_directory(parameters["save"], parameters["overwrite"], [STANDARD_STREAM])
        saved_model = SavedModel.load(parameters["model"]) if parameters["model"] else None

        model_channels = saved_model.channel_names if saved_model else None
        selection = ChannelSelection(parameters["channels"], model_channels)
        raw_format = None
        if parameters["raw"]:
            format_name, channel_count = parameters["raw"]
            raw_format = PcmStreamFormat(parse_sample_format(format_name), channel_count, parameters["rate"])
        with _translate_input_errors():
            self._codec = codec = open_pipe_codec(reader, selection, raw_format, parameters["rate"])
        if isinstance(codec, AudioPipeCodec) and sys.stdout.isatty():
            raise OutputError(
                "The audio would go to the terminal. Pipe it to a player, or redirect it to a file."
            )

        self._channels, unit_warnings = assign_unit(codec.channels, parameters["unit"])
        codec.warnings += unit_warnings
        self._stream = CommandStream(
            len(codec.channels),
            codec.sample_rate,
            n_components=parameters["components"],
            latency=parameters["latency"],
            model=saved_model,
            remove=parameters["remove"],
            keep=parameters["keep"],
        )
        # From the input's units to the model's, with shape (channel_count, 1).
        self._unit_factors = np.ones((len(codec.channels), 1))
        if saved_model:
            placeholder = Mixture(InMemorySignal(self._unit_factors), self._channels)
            self._unit_factors = np.nan_to_num(saved_model.compute_unit_factors(placeholder), nan=1)[:, None]
            codec.warnings += saved_model.build_unit_warnings(placeholder)

    @property
    def _delay_seconds(self) -> float:
        return self._stream.delay / (self._codec.sample_rate or np.inf)

    def run(self) -> None:
        """Process the input until it ends or the output is closed."""
        is_quiet = self._parameters["quiet"]
        console.print_warnings(warning.to_dict() for warning in self._codec.warnings)
        if not is_quiet and self._delay_seconds > MAX_UNREPORTED_DELAY_SECONDS:
            console.print_message(
                f"The output is up to {1000 * self._delay_seconds:,.0f} ms behind the input."
            )
        status_display: AbstractContextManager[None] = nullcontext()
        if sys.stderr.isatty() and not (is_quiet or sys.stdout.isatty()):
            status_display = display_running_verdict(self._stream)
        previous_switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        try:
            with status_display, np.errstate(all="ignore"):
                self._process_blocks()
        except BrokenPipeError:
            _discard_buffered_output()
        except InputError:
            raise
        except BaseException:
            _discard_buffered_output()
            raise
        finally:
            self._stream.close()
            sys.setswitchinterval(previous_switch_interval)

    def save_model(self) -> None:
        """Save the model, if `--save` was given."""
        if not (output_directory := self._parameters["save"]):
            return
        self._stream.save(output_directory, overwrite=self._parameters["overwrite"], channels=self._channels)
        if not self._parameters["quiet"]:
            console.print_output(f"Saved the model to {output_directory}", stderr=True)

    def _process_blocks(self) -> None:
        codec, stream, stdout = self._codec, self._stream, sys.stdout.buffer
        header_offset = stdout.tell() if get_file_identity(sys.stdout) else None
        stdout.write(codec.start_output(None if self._outputs_channels else stream.outputs))
        try:
            with _translate_input_errors():
                for block in codec.read_blocks():
                    self._write_block(stream.process((block * self._unit_factors).T))
                    self._wait_for_batch()
        except InputError:
            self._write_block(stream.flush())
            raise
        else:
            self._write_block(stream.flush())
        finally:
            if header_offset is not None and (header := codec.build_final_header()):
                _rewrite_header(header_offset, header)

    def _write_block(self, outputs: Array) -> None:
        """Write `outputs`, of shape (sample_count, output_count). Channels return to the input's units."""
        block = outputs.T / self._unit_factors if self._outputs_channels else outputs.T
        sys.stdout.buffer.write(self._codec.encode_block(block))
        sys.stdout.buffer.flush()

    def _wait_for_batch(self) -> None:
        """Let input accumulate within the latency that the separation leaves, unless there is a backlog."""
        latency_ms = self._parameters["latency"]
        if latency_ms is None:
            latency_ms = 0 if self._parameters["model"] else DEFAULT_LATENCY_MS
        wait_seconds = BATCHING_LATENCY_FRACTION * (latency_ms / 1000 - self._delay_seconds)
        if wait_seconds > 0 and not self._reader.has_backlog:
            time.sleep(min(wait_seconds, MAX_BATCHING_SECONDS))


def _rewrite_header(offset: int, header: bytes) -> None:
    """Overwrite the header, except in append mode, where it would be written at the end of the file."""
    stdout = sys.stdout.buffer
    stdout.flush()
    with suppress(ImportError):
        import fcntl  # POSIX only.

        if fcntl.fcntl(stdout, fcntl.F_GETFL) & os.O_APPEND:
            return
    end_offset = stdout.tell()
    stdout.seek(offset)
    stdout.write(header)
    stdout.seek(end_offset)


def _discard_buffered_output() -> None:
    """Redirect standard output to the null device, or the flush at exit would block or print an error."""
    with suppress(UnsupportedOperation):
        stdout_descriptor = sys.stdout.fileno()
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout_descriptor)


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read standard input: {error}") from None
