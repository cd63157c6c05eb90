"""`icasep stream`: its options, their validation, and shutdown on a signal."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Self, cast

import click

from icasep import registry
from icasep.cli import options
from icasep.errors import EXIT_INTERRUPTED, IcasepError, InputError, OptionError, OutputError
lazy from icasep.cli.stream_session import StreamSession
lazy from icasep.io.pipes.base import PipeReader

RAW_FORMATS = (
    "u8",
    "s8",
    *(coding + byte_order for coding in ("s16", "s24", "s32", "f32", "f64") for byte_order in ("le", "be")),
)
# `timeout` and launchers signal both the process and its group, so one request can arrive twice.
SIGNAL_DEBOUNCE_SECONDS = 1


@click.command()
@click.option(
    "--model", type=options.PATH_TYPE, metavar="REPORT", help="Apply this result instead of adapting."
)
@options.list_option("--remove", "With --model: output the channels without these sources, such as 1,3.")
@options.list_option("--keep", "With --model: remove all sources but these.")
@click.option(
    "-n", "--components", type=int, metavar="N", help="Number of outputs.  [default: one per channel]"
)
@click.option("--latency", type=float, metavar="MS", help="Maximum delay.  [default: 128, or the model's]")
@click.option("--save", type=options.PATH_TYPE, metavar="DIR", help="At the end, save the adapted model.")
@options.overwrite_option
@options.list_option("--channels", "Names, numbers or ranges, such as Fp1,3,5-8.")
@click.option("--rate", type=float, metavar="HZ", help="Sample rate. Overrides that of the input.")
@options.unit_option
@click.option(
    "--raw",
    type=(click.Choice(RAW_FORMATS, case_sensitive=False), click.IntRange(1, registry.MAX_CHANNEL_COUNT)),
    metavar="FORMAT N",
    help="For input with no header: its sample format, such as s16le or f32le, and its channel count.",
)
@options.quiet_option
def stream(**parameters: Any) -> None:
    """Separate standard input as it arrives.

    Reads WAV, AU, raw samples or table rows, and writes the same format to standard output. Without a model,
    the input passes through until a fit improves on it, and changes in the mixture are then tracked.

    \b
    Examples:
      arecord -f S16_LE -c 2 -r 16000 | icasep stream | aplay
      amplifier | icasep stream --model separated/eeg --remove 1,3 > clean.csv
    """
    _validate_parameters(parameters)
    _check_standard_streams()
    reader = PipeReader(cast(BufferedIOBase, sys.stdin.buffer))
    with _ShutdownHandler(reader.interrupt) as shutdown:
        try:
            session = StreamSession(parameters, reader)
        except InputError:
            if not reader.is_interrupted:
                raise
            raise SystemExit(EXIT_INTERRUPTED) from None  # The header was incomplete.
        try:
            try:
                session.run()
            finally:
                shutdown.mark_stopped()
        except InputError, OSError:
            # The model fitted before a malformed row or a full disk is still valid.
            with suppress(IcasepError):
                session.save_model()
            raise
        session.save_model()
    raise SystemExit(EXIT_INTERRUPTED if reader.is_interrupted else 0)


def _validate_parameters(parameters: dict[str, Any]) -> None:
    fit_flags = [f"--{name}" for name in ("components", "channels", "save") if parameters[name] is not None]
    if parameters["model"] and fit_flags:
        raise OptionError(f"--model is already fitted, so {', '.join(fit_flags)} would not be used.")
    if not parameters["model"] and (parameters["remove"] is not None or parameters["keep"] is not None):
        raise OptionError("Sources have numbers only once they are fitted. To remove any, give --model.")
    if parameters["overwrite"] and not parameters["save"]:
        raise OptionError("--overwrite applies to the directory of --save. Give --save too.")
    if parameters["unit"] and not (parameters["model"] or parameters["save"]):
        raise OptionError("--unit applies to the model of --model or --save. Give one of them too.")
    if parameters["save"] == Path("-"):
        raise OptionError("--save writes a directory. Give its name.")
    if parameters["raw"] and parameters["rate"] is None:
        raise OptionError("Raw samples do not state their sample rate. Give --rate too.")
    registry.resolve_options("auto", {"sample_rate": parameters["rate"]})


def _check_standard_streams() -> None:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("Nothing is piped in. Pipe WAV, AU, raw samples or table rows to standard input.")
    if sys.stdout is None:
        raise OutputError("Standard output is closed. Redirect it to a program or a file.")


class _ShutdownHandler:
    """Calls `end_input` on the first SIGINT or SIGTERM, since Ctrl-C is the usual way to stop a stream.

    Once the input has ended, a signal after the debounce period aborts the output or the saving of the model.
    """

    def __init__(self, end_input: Callable[[], None]) -> None:
        self._end_input = end_input

    def __enter__(self) -> Self:
        self._stop_time: float | None = None
        self._previous_handlers: dict[int, Any] = {
            signal_number: signal.signal(signal_number, self._handle_signal)
            for signal_number in (signal.SIGINT, signal.SIGTERM)
            if signal.getsignal(signal_number) != signal.SIG_IGN
        }
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_handlers()

    def mark_stopped(self) -> None:
        self._stop_time = self._stop_time or time.monotonic()

    def _restore_handlers(self) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        if self._stop_time is None:
            self.mark_stopped()
            self._end_input()
        elif time.monotonic() > self._stop_time + SIGNAL_DEBOUNCE_SECONDS:
            self._restore_handlers()
            signal.raise_signal(signal_number)
