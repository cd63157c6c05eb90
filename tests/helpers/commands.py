"""Helpers that run the CLI, and that write and read small recordings with known sources.

Signals here have shape (sample_count, channel_count), as in soundfile.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
lazy import pty

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from icasep.cli import icasep

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
ICASEP_COMMAND = [sys.executable, "-m", "icasep"]
SAMPLE_RATE = 8000
MIXING = np.array([[1.0, 0.6, 0.3], [0.5, -1.0, 0.4], [0.2, 0.7, 1.0]])
POLL_INTERVAL_SECONDS = 0.005

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, terminals or symlinks")


def run_command(command_line, *extra_arguments, exit_codes=(0,), stdin=None):
    """Run a command in this process, and assert that its exit code is one of `exit_codes`.

    `command_line` is split at whitespace; `extra_arguments` are passed whole.
    """
    arguments = [*command_line.split(), *map(str, extra_arguments)]
    result = CliRunner().invoke(icasep, arguments, stdin, catch_exceptions=False)
    assert result.exit_code in exit_codes, result.output
    return result


def run_failing_command(command_line, *extra_arguments, exit_code=1):
    """Assert that a command fails and changes no file. Return its error message on one line."""
    snapshot = snapshot_directory()
    result = run_command(command_line, *extra_arguments, exit_codes=(exit_code,))
    assert snapshot_directory() == snapshot
    return " ".join(result.stderr.split())


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def start_command(command_line, **popen_options):
    """Start a command in a new session, with standard output and error piped by default."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell starts background jobs, such as a test run, with SIGINT ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        [*ICASEP_COMMAND, *command_line.split()], start_new_session=True, **pipes | popen_options
    )


def run_in_terminal(command_line, **environment):
    """Run a command on a pseudo-terminal, and return all its output."""
    master_fd, slave_fd = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "FORCE_COLOR")}
    process = start_command(
        command_line, stdout=slave_fd, stderr=slave_fd, env=inherited | {"TERM": "xterm"} | environment
    )
    os.close(slave_fd)
    output = b""
    # Linux signals the end of the output with EIO.
    with suppress(OSError):
        while chunk := os.read(master_fd, 1 << 16):
            output += chunk
    os.close(master_fd)
    process.wait()
    return output.decode()


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


def snapshot_directory(directory="."):
    """Map each relative path below `directory` to its bytes, or to False if it is not a regular file."""
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes()
        for path in Path(directory).rglob("*")
    }


def read_report(directory):
    return json.loads(Path(directory, "report.json").read_text("utf-8"))


def generate_sources(seed=0, sample_count=8000):
    """Return a Laplacian, a uniform and an exponential source, with zero mean and unit variance."""
    rng = np.random.default_rng(seed)
    sources = np.c_[
        rng.laplace(size=sample_count), rng.random(sample_count), rng.exponential(size=sample_count)
    ]
    return (sources - sources.mean(0)) / sources.std(0)


def write_wav(path, samples, sample_rate=SAMPLE_RATE):
    """Write 16-bit PCM, normalised to a peak of 0.9."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.9 * samples / np.abs(samples).max(), sample_rate, "PCM_16")


def write_csv(path, samples, column_names):
    np.savetxt(path, samples, "%.12g", ",", header=",".join(column_names), comments="", encoding="utf-8")


def read_csv(path):
    return np.genfromtxt(path, delimiter=",", skip_header=1, encoding="utf-8")


def read_sources(directory):
    """Read a result's sources from its audio files or its sources.csv."""
    if files := sorted(Path(directory).glob("source_*")):
        return np.stack([soundfile.read(file)[0] for file in files], 1)
    return read_csv(Path(directory, "sources.csv"))


def compute_correlations(first, second):
    """Return the correlation of each column of `first` (rows) with each column of `second` (columns)."""
    return np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :]


def compute_snr_db(expected, actual):
    """Return the variance of `expected` over the mean squared error of `actual`, summed over channels."""
    return 10 * np.log10(expected.var(0).sum() / np.mean((actual - expected) ** 2, 0).sum())
