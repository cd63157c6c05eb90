"""Wall-clock time, CPU time and peak memory of function calls and commands."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ICASEP_EXECUTABLE = Path(sys.executable).with_name("icasep")
MAX_REPEAT_COUNT = 5
REPEAT_BUDGET_SECONDS = 1
BLAS_SPIN_SECONDS = 0.2
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

# A child's peak RSS starts at its parent's, so a small intermediate process launches the command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    """The wall-clock time and peak resident set size (RSS) of a command."""

    seconds: float
    peak_memory_mb: float


def time_call(function, /, *args, **kwargs):
    """Call `function` once. Return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def time_fastest_call(function, /, *args, **kwargs):
    """Call `function` repeatedly. Return the minimum elapsed seconds and the last result.

    The calls stop at MAX_REPEAT_COUNT, or once they have taken REPEAT_BUDGET_SECONDS in total.
    """
    # After a peer's last matrix product, its BLAS threads busy-wait for about 0.1 s and occupy the cores.
    time.sleep(BLAS_SPIN_SECONDS)
    durations = []
    while len(durations) < MAX_REPEAT_COUNT and sum(durations) < REPEAT_BUDGET_SECONDS:
        seconds, result = time_call(function, *args, **kwargs)
        durations.append(seconds)
    return min(durations), result


def measure_command(command, accepted_statuses=(0,)):
    """Run `command` once and return its `ResourceUsage`. Exit if its status is not in `accepted_statuses`."""
    arguments = [str(argument) for argument in command]
    launcher = subprocess.run(
        [sys.executable, "-c", LAUNCHER_SCRIPT, *arguments], capture_output=True, text=True
    )
    if launcher.returncode:
        raise SystemExit(f"Cannot run {arguments}:\n{launcher.stderr}")
    status, seconds, max_rss = launcher.stdout.split()
    if int(status) not in accepted_statuses:
        raise SystemExit(f"{arguments} exited with status {status}:\n{launcher.stderr}")
    return ResourceUsage(float(seconds), _convert_rss_to_mb(int(max_rss)))


def get_peak_memory_mb():
    """Return the peak RSS of this process so far."""
    return _convert_rss_to_mb(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def get_child_cpu_seconds():
    """Return the user and system CPU time of all terminated child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _convert_rss_to_mb(max_rss):
    return max_rss * RSS_UNIT_BYTES / 1e6
