"""Invocation of ffmpeg and ffprobe, restricted to local files in the supported containers."""

import errno
import os
import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from icasep.errors import InputError
from icasep.io.byte_source import ByteSource

# ffmpeg would otherwise open the files and URLs that a playlist names, whatever its suffix.
INPUT_RESTRICTIONS = ("-protocol_whitelist", "file", "-format_whitelist", "mov,matroska")
LOG_PREFIX_PATTERN = re.compile(r"(\[[^]]* @ \w+\] )*")


class FfmpegError(Exception):
    """ffmpeg or ffprobe failed. The argument is its first error message."""


def format_url(path: Path | str) -> str:
    """Return a URL in which no part of `path` can be parsed as an option or a protocol."""
    return f"file:{Path(path).absolute()}"


def run_program(
    program: str,
    arguments: Sequence[object],
    source: ByteSource | None = None,
    *,
    stdout: int = subprocess.PIPE,
    ignored_loggers: Collection[str] | None = (),
) -> bytes:
    """Run `program` and return its standard output. Any exception, as from Ctrl-C, kills the process.

    Parameters
    ----------
    program : {"ffmpeg", "ffprobe"}
    arguments : sequence
    source : ByteSource, optional
        Input 0, which precedes `arguments`.
    stdout : int, optional
        A descriptor that receives the standard output instead.
    ignored_loggers : collection of str, or None
        ffmpeg exits with status 0 after most read errors, so a logged error also raises `FfmpegError`,
        unless it is from one of these components. With None, only the exit status counts.
    """
    command = [program, "-loglevel", "repeat+error"]
    descriptors = []
    if source:
        name = source.file.name
        if isinstance(name, int):  # The unnamed copy of a pipe.
            descriptors, name = [source.rewind_descriptor()], f"/dev/fd/{name}"
        command += [*INPUT_RESTRICTIONS, "-i", format_url(name)]
    try:
        process = subprocess.run(
            [*command, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            pass_fds=descriptors,
            env=os.environ | {"AV_LOG_FORCE_NOCOLOR": "1"},
            check=False,
        )
    except FileNotFoundError:
        raise InputError(
            f"MP4, M4A, MOV, MKV and WebM need {program}, which is not on the PATH. Install FFmpeg."
        ) from None
    log = process.stderr.decode(errors="replace")
    if os.strerror(errno.ENOSPC) in log:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    ignored_prefixes = tuple(f"[{name} @" for name in ignored_loggers or ())
    errors = [line for line in log.splitlines() if not line.startswith(ignored_prefixes)]
    if process.returncode or (errors and ignored_loggers is not None):
        message = errors[0] if errors else f"exit status {process.returncode}"
        raise FfmpegError(LOG_PREFIX_PATTERN.sub("", message).strip(" ."))
    return process.stdout or b""
