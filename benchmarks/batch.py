"""Compare `icasep batch` on short files with a shell loop, and measure each executor's overhead per job.

The Dask cluster is a scheduler and two workers on this machine, connected through the loopback interface.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
lazy import dask
lazy from distributed import LocalCluster

from benchmarks.measurement import measure_command, time_call
from icasep.commands.batch import executors

FILE_COUNT = 200
LOOP_FILE_COUNT = 20
FILE_SECONDS = 10
SAMPLE_RATE_HZ = 16_000
WORKER_COUNT = 2
EMPTY_JOB_COUNT = 1000


def write_input_files(directory):
    """Write FILE_COUNT stereo mixtures of Laplace sources, and return their paths."""
    rng = np.random.default_rng(0)
    directory.mkdir()
    paths = [directory / f"{index}.wav" for index in range(FILE_COUNT)]
    for path in paths:
        sources = rng.laplace(size=(SAMPLE_RATE_HZ * FILE_SECONDS, 2))
        mixture = sources @ [[1, 0.5], [rng.uniform(-0.7, 0.7), 1]]
        soundfile.write(path, 0.9 * mixture / np.abs(mixture).max(), SAMPLE_RATE_HZ)
    return paths


def time_icasep(*arguments):
    return measure_command([sys.executable, "-m", "icasep", *arguments, "-m", "fastica", "-q"]).seconds


def time_batch(*arguments):
    """Return the seconds per file of `icasep batch`."""
    return time_icasep("batch", *arguments) / FILE_COUNT


def time_empty_jobs(executor):
    """Return the seconds per job for jobs that do no work, after starting the workers."""

    def run_jobs():
        for future in [executor.submit(abs, index) for index in range(EMPTY_JOB_COUNT)]:
            future.result()

    list(executor.map(abs, range(4 * WORKER_COUNT)))
    seconds, _ = time_call(run_jobs)
    return seconds / EMPTY_JOB_COUNT


def print_timing(label, seconds_per_file, loop_seconds=None):
    speedup = f"{loop_seconds / seconds_per_file:7.1f}x speed-up" if loop_seconds else ""
    print(f"{label:44}{1000 * seconds_per_file:8.2f} ms per file{speedup}")


def benchmark_local_pool(input_directory, output_directory, loop_seconds):
    arguments = input_directory, "-o", output_directory, "-j", WORKER_COUNT
    print_timing("batch", time_batch(*arguments), loop_seconds)
    print_timing("batch --skip-existing, all skipped", time_batch(*arguments, "--skip-existing"))
    with executors.open_local_executor(WORKER_COUNT) as executor:
        print_timing("Empty jobs, local pool", time_empty_jobs(executor))


def benchmark_cluster(input_directory, output_directory, loop_seconds):
    # The setting that docs/batch.md recommends.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    with LocalCluster(
        n_workers=WORKER_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        with executors.open_cluster_executor(cluster.scheduler_address, print) as executor:
            print_timing("Empty jobs, Dask", time_empty_jobs(executor))
        arguments = input_directory, "-o", output_directory, "--scheduler", cluster.scheduler_address
        print_timing("batch --scheduler", time_batch(*arguments), loop_seconds)
        print_timing("batch --scheduler, all skipped", time_batch(*arguments, "--skip-existing"))


def main():
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        input_directory = directory / "in"
        paths = write_input_files(input_directory)
        print(f"{FILE_COUNT} stereo files of {FILE_SECONDS} s at {SAMPLE_RATE_HZ} Hz, {WORKER_COUNT} workers")
        loop_seconds = np.mean(
            [time_icasep("separate", path, "-o", directory / path.stem) for path in paths[:LOOP_FILE_COUNT]]
        )
        print_timing("Shell loop", loop_seconds)
        benchmark_local_pool(input_directory, directory / "local", loop_seconds)
        benchmark_cluster(input_directory, directory / "cluster", loop_seconds)


if __name__ == "__main__":
    main()
