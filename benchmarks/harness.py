"""The command-line options and the Markdown output that the benchmarks share."""

import argparse
import os
import platform
import re
import warnings
from importlib.metadata import version
from pathlib import Path


def create_parser(description):
    """Create a parser with the common options, and suppress convergence warnings."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="run a few small cases, as a smoke test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, metavar="DIR", help="WAV or FLAC clips, one source each")
    parser.add_argument("--eeg", type=Path, metavar="FILE", help="an EDF recording")
    # The scores already reflect any failure to converge.
    warnings.filterwarnings("ignore", ".*converge")
    return parser


def describe_environment():
    """Describe the processor and the versions of Python and the main libraries."""
    cpuinfo = Path("/proc/cpuinfo")
    model_match = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    processor = model_match[1] if model_match else platform.machine()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("icasep", "numpy", "scikit-learn"))
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, {libraries}"


def print_table(caption, header, rows):
    """Print a Markdown table, flushing each row as soon as `rows` yields it."""
    print(f"{caption}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n{describe_environment()}\n")


def format_duration(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def format_speedup(baseline_seconds, seconds):
    speedup = baseline_seconds / seconds
    return f"{speedup:.1f}x" if speedup > 1 else f"{speedup:.2g}x"
