"""Time CSV reading, CSV writing and `icasep separate`, against a pandas and scikit-learn script.

python -m benchmarks.tables [ROWS] [COLUMNS]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measurement import ICASEP_EXECUTABLE, measure_command, time_call
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.io.reading import read_recording
from icasep.io.writing import write_mixture, write_sources

BASELINE_SCRIPT = """
import sys, pandas
from sklearn.decomposition import FastICA
sources = FastICA(random_state=0).fit_transform(pandas.read_csv(sys.argv[1]))
pandas.DataFrame(sources).to_csv(sys.argv[2], index=False)
"""


def time_command(*command):
    return measure_command(command).seconds


def print_timing(label, seconds, baseline_seconds=None):
    speedup = f"  {baseline_seconds / seconds:.1f}x" if baseline_seconds else ""
    print(f"{label:23}{seconds:6.2f} s{speedup}", flush=True)


def main(row_count=1_000_000, column_count=16):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(column_count, column_count))
    signal = InMemorySignal((mixing @ rng.laplace(size=(column_count, row_count))).astype(np.float32))
    channels = make_channels([f"ch{index + 1}" for index in range(column_count)])
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        path = directory / "mixture.csv"
        write_mixture(Mixture(signal, channels, None), path)
        print(f"{row_count:,} x {column_count} CSV, {path.stat().st_size / 1e6:.0f} MB")

        # The first read also imports the reader, so the second is the one that is timed.
        recording = read_recording([path])
        print_timing("reading", time_call(read_recording, [path])[0])
        print_timing("writing", time_call(write_sources, signal, recording, directory, "csv")[0])

        baseline_seconds = time_command(
            sys.executable, "-c", BASELINE_SCRIPT, path, directory / "baseline.csv"
        )
        print_timing("pandas + scikit-learn", baseline_seconds)
        for method in ("fastica", "auto"):
            seconds = time_command(
                ICASEP_EXECUTABLE, "separate", path, "-m", method, "-o", directory / method
            )
            print_timing(f"icasep, {method}", seconds, baseline_seconds)
        clean_options = "-m", "fastica", "--remove", "1", "-o", directory / "cleaned.csv"
        print_timing("icasep clean, fastica", time_command(ICASEP_EXECUTABLE, "clean", path, *clean_options))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
