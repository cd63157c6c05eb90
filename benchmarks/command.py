"""Measure the time and peak memory of `icasep separate`, end to end, against a scikit-learn script."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import edfio
import numpy as np
import soundfile

from benchmarks.harness import create_parser, format_duration, format_speedup, print_table
from benchmarks.measurement import ICASEP_EXECUTABLE, MAX_REPEAT_COUNT, ResourceUsage, measure_command
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator, quantize_to_16_bits

EEG_SAMPLE_RATE_HZ = 256
REPEAT_BUDGET_SECONDS = 3
# Status 3 is a completed run whose verdict is not "separated".
ACCEPTED_EXIT_STATUSES = 0, 3
# (suffix, channel count, sample count)
INPUTS = [
    (".wav", 2, 10 * SAMPLE_RATE_HZ),
    (".wav", 8, 180 * SAMPLE_RATE_HZ),
    (".flac", 4, 60 * SAMPLE_RATE_HZ),
    (".csv", 16, 50_000),
    (".edf", 32, 600 * EEG_SAMPLE_RATE_HZ),
]
QUICK_INPUTS = [(suffix, 2, 64 * EEG_SAMPLE_RATE_HZ) for suffix in (".wav", ".flac", ".csv", ".edf")]

SCRIPT_PREAMBLE = """
import sys
from sklearn.decomposition import FastICA
separate = FastICA(random_state=0).fit_transform
path, prefix = sys.argv[1:]
"""
AUDIO_SCRIPT = """
import soundfile
mixture, sample_rate = soundfile.read(path)
for index, source in enumerate(separate(mixture).T):
    soundfile.write(f"{prefix}{index}.wav", source / abs(source).max(), sample_rate, "PCM_24")
"""
CSV_SCRIPT = """
import pandas
pandas.DataFrame(separate(pandas.read_csv(path))).to_csv(prefix + ".csv", index=False)
"""
EDF_SCRIPT = """
import edfio, numpy
signals = edfio.read_edf(path).signals
sources = separate(numpy.transpose([signal.data for signal in signals]))
sample_rate = signals[0].sampling_frequency
edfio.Edf([edfio.EdfSignal(source, sample_rate) for source in sources.T]).write(prefix + ".edf")
"""
BASELINE_SCRIPTS = {".wav": AUDIO_SCRIPT, ".flac": AUDIO_SCRIPT, ".csv": CSV_SCRIPT, ".edf": EDF_SCRIPT}


def measure_repeated_command(command, max_repeat_count):
    """Return the minimum time and the maximum peak memory. Repeats stop after REPEAT_BUDGET_SECONDS."""
    usages = []
    while len(usages) < max_repeat_count and sum(usage.seconds for usage in usages) < REPEAT_BUDGET_SECONDS:
        usages.append(measure_command(command, ACCEPTED_EXIT_STATUSES))
    durations, peaks = zip(*usages, strict=True)
    return ResourceUsage(min(durations), max(peaks))


def format_usage(usage):
    return f"{format_duration(usage.seconds)}, {usage.peak_memory_mb:.0f} MB"


def write_input_file(generator, path, channel_count, sample_count):
    """Write a random mixture in the format of `path`'s suffix."""
    if path.suffix in (".wav", ".flac"):
        mixture = generator.mix_instantaneous(generator.draw_audio(channel_count, sample_count))
        soundfile.write(path, quantize_to_16_bits(mixture), SAMPLE_RATE_HZ, "PCM_16")
        return
    mixture = generator.mix_instantaneous(generator.draw_heterogeneous(channel_count, sample_count))
    names = [f"ch{index + 1}" for index in range(channel_count)]
    if path.suffix == ".csv":
        np.savetxt(path, mixture, "%.6f", ",", header=",".join(names), comments="")
    else:
        signals = [
            edfio.EdfSignal(channel, EEG_SAMPLE_RATE_HZ, label=name)
            for name, channel in zip(names, mixture.T, strict=True)
        ]
        edfio.Edf(signals).write(path)


def benchmark_inputs(generator, directory, inputs, max_repeat_count):
    """Yield a row per input file."""
    for index, (suffix, channel_count, sample_count) in enumerate(inputs):
        path = directory / f"{index}{suffix}"
        write_input_file(generator, path, channel_count, sample_count)
        script = SCRIPT_PREAMBLE + BASELINE_SCRIPTS[suffix]
        baseline_command = [sys.executable, "-c", script, path, directory / "baseline"]
        baseline = measure_repeated_command(baseline_command, max_repeat_count)
        row = [f"{suffix[1:].upper()}, {channel_count} x {sample_count:,}", format_usage(baseline)]
        output_directory = directory / f"output{index}"
        for method in ("fastica", "auto"):
            command = [
                ICASEP_EXECUTABLE,
                "separate",
                path,
                "-m",
                method,
                "-o",
                output_directory,
                "--overwrite",
            ]
            usage = measure_repeated_command(command, max_repeat_count)
            row += [format_usage(usage), format_speedup(baseline.seconds, usage.seconds)]
        yield row


def benchmark_startup():
    """Yield a row for `icasep --help` and one for the bare interpreter."""
    commands = {
        "icasep --help": [ICASEP_EXECUTABLE, "--help"],
        "python -c pass": [sys.executable, "-c", "pass"],
    }
    for label, command in commands.items():
        usage = measure_repeated_command(command, MAX_REPEAT_COUNT)
        yield f"`{label}`", format_duration(usage.seconds), f"{usage.peak_memory_mb:.0f} MB"


def main():
    options = create_parser(__doc__).parse_args()
    generator = SignalGenerator(options)
    inputs, max_repeat_count = (QUICK_INPUTS, 1) if options.quick else (INPUTS, 3)
    with TemporaryDirectory() as directory_name:
        print_table(
            "Time and peak memory of `icasep separate`, and of a scikit-learn script that reads and writes "
            f"with soundfile, pandas or edfio. Audio sources are {generator.audio_origin}.",
            ["Input, channels x samples", "Script", "`-m fastica`", "Speed-up", "`auto`", "Speed-up"],
            benchmark_inputs(generator, Path(directory_name), inputs, max_repeat_count),
        )
    print_table("Start-up cost.", ["Command", "Time", "Peak memory"], benchmark_startup())


if __name__ == "__main__":
    main()
