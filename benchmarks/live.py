"""Measure the accuracy, throughput and latency of `icasep stream`, and its memory over a simulated day."""

import io
import subprocess
import sys
import threading
import time
from itertools import batched
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

import icasep
from benchmarks.harness import create_parser, print_table
from benchmarks.measurement import get_child_cpu_seconds, get_peak_memory_mb, time_call
from benchmarks.metrics import compute_mean_si_sdr
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator
from benchmarks.tracks import STUDIO_SAMPLE_RATE_HZ, draw_conversation

STREAM_COMMAND = [sys.executable, "-m", "icasep", "stream"]
BLOCK_SECONDS = 0.01
WARMUP_SECONDS = 2
RT60_SECONDS = 0.3
WAV_HEADER_BYTES = 44
PCM_SAMPLE_BYTES = 2
TABLE_COLUMN_COUNT = 64
TABLE_SAMPLE_RATE_HZ = 1000
LONG_RUN_CHANNEL_COUNT = 4
LONG_RUN_SAMPLE_RATE_HZ = 100


class EncodedStream(NamedTuple):
    """The input of `icasep stream`: a header, then blocks of BLOCK_SECONDS each."""

    header: bytes
    blocks: list[bytes]
    is_text: bool

    @property
    def seconds(self):
        return len(self.blocks) * BLOCK_SECONDS


def score_stream(mixture, references, sample_rate=SAMPLE_RATE_HZ, **options):
    """Return the delay in ms, and the SI-SDR of the input and of the output over the second half."""
    stream = icasep.Stream(mixture.shape[1], sample_rate, **options)
    estimates = np.vstack([stream.process(mixture), stream.flush()])
    midpoint = len(mixture) // 2
    input_db = compute_mean_si_sdr(references[midpoint:], mixture[midpoint:])
    output_db = compute_mean_si_sdr(references[midpoint:], estimates[midpoint:])
    return round(1000 * stream.delay / sample_rate), input_db, output_db


def benchmark_accuracy(generator, seconds):
    """Yield a row per mixture."""
    sources = generator.draw_speech(2, seconds * SAMPLE_RATE_HZ)
    mixture = generator.mix_instantaneous(sources, noise_db=-40)
    yield "2 speakers, instantaneous", *score_stream(mixture, sources, latency=0)

    angles = np.radians([15, 75] + np.arange(len(sources))[:, None] / SAMPLE_RATE_HZ)
    mixture = np.c_[np.vecdot(np.cos(angles), sources), np.vecdot(np.sin(angles), sources)]
    yield "2 speakers, mixing rotated by 1° per second", *score_stream(mixture, sources, latency=0)

    mixture, images = generator.mix_reverberant(draw_conversation(generator, 2, seconds), RT60_SECONDS)
    for latency_ms in (128, 32):
        yield "2 speakers in a room", *score_stream(mixture, images, latency=latency_ms)

    mixture, images = generator.mix_reverberant(draw_conversation(generator, 3, seconds), RT60_SECONDS)
    yield "3 speakers in a room", *score_stream(mixture, images)

    sources = generator.draw_laplace(TABLE_COLUMN_COUNT, seconds * TABLE_SAMPLE_RATE_HZ)
    mixture = generator.mix_instantaneous(sources)
    yield "64 columns at 1 kHz", *score_stream(mixture, sources, TABLE_SAMPLE_RATE_HZ)


def make_wav_stream(generator, microphone_count, sample_rate, seconds):
    """Encode two speakers in a room as 16-bit WAV."""
    sources = draw_conversation(generator, 2, seconds)
    mixture, _ = generator.mix_reverberant(sources, RT60_SECONDS, microphone_count)
    mixture = soxr.resample(mixture, SAMPLE_RATE_HZ, sample_rate)
    mixture += 0.01 * mixture.std() * generator.rng.normal(size=mixture.shape)
    buffer = io.BytesIO()
    soundfile.write(buffer, mixture / np.abs(mixture).max() / 2, sample_rate, "PCM_16", format="WAV")
    wav = buffer.getvalue()
    block_bytes = round(BLOCK_SECONDS * sample_rate) * PCM_SAMPLE_BYTES * microphone_count
    blocks = [wav[start : start + block_bytes] for start in range(WAV_HEADER_BYTES, len(wav), block_bytes)]
    return EncodedStream(wav[:WAV_HEADER_BYTES], blocks, is_text=False)


def make_csv_stream(generator, seconds):
    """Encode a mixture of Laplace sources as CSV, with a time column."""
    row_count = seconds * TABLE_SAMPLE_RATE_HZ
    mixture = generator.mix_instantaneous(generator.draw_laplace(TABLE_COLUMN_COUNT, row_count))
    table = np.c_[np.arange(row_count) / TABLE_SAMPLE_RATE_HZ, mixture]
    column_names = ["time", *(f"e{index}" for index in range(TABLE_COLUMN_COUNT))]
    buffer = io.BytesIO()
    np.savetxt(buffer, table, "%.6g", ",", header=",".join(column_names), comments="")
    header, *lines = buffer.getvalue().splitlines(keepends=True)
    rows_per_block = round(BLOCK_SECONDS * TABLE_SAMPLE_RATE_HZ)
    blocks = [b"".join(batch) for batch in batched(lines, rows_per_block, strict=False)]
    return EncodedStream(header, blocks, is_text=True)


def measure_throughput(stream):
    """Return the speed, as a multiple of real time, when the whole input is available at once."""
    payload = stream.header + b"".join(stream.blocks)
    seconds, _ = time_call(
        subprocess.run, STREAM_COMMAND, input=payload, stdout=subprocess.DEVNULL, check=True
    )
    return stream.seconds / seconds


def measure_latencies(stream):
    """Write `stream` at real-time pace. Return the latency in ms of each output chunk after the warm-up."""
    process = subprocess.Popen(STREAM_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    arrivals = []

    def read_output():
        for chunk in iter(process.stdout.read1, b""):
            arrivals.append((time.perf_counter(), chunk.count(b"\n") if stream.is_text else len(chunk)))

    reader = threading.Thread(target=read_output)
    reader.start()
    process.stdin.write(stream.header)
    start = time.perf_counter()
    for block_number, block in enumerate(stream.blocks, 1):
        time.sleep(max(start + block_number * BLOCK_SECONDS - time.perf_counter(), 0))
        process.stdin.write(block)
        process.stdin.flush()
    process.stdin.close()
    reader.join()
    process.wait()

    arrival_times, chunk_sizes = np.transpose(arrivals)
    # The capture time of each chunk's first sample, relative to `start`.
    capture_times = (chunk_sizes.cumsum() - chunk_sizes) / chunk_sizes.sum() * stream.seconds
    return 1000 * (arrival_times - start - capture_times)[capture_times > WARMUP_SECONDS]


def benchmark_resources(streams_by_label):
    """Yield a row per stream: throughput, then CPU load and latency at real-time pace."""
    for label, stream in streams_by_label.items():
        speed = measure_throughput(stream)
        initial_cpu_seconds = get_child_cpu_seconds()
        latencies_ms = measure_latencies(stream)
        cpu_load = (get_child_cpu_seconds() - initial_cpu_seconds) / stream.seconds
        yield label, speed, f"{cpu_load:.0%}", round(np.median(latencies_ms)), round(latencies_ms.max())


def benchmark_long_run(generator, hour_count):
    """Yield the SI-SDR and the peak memory at selected hours. The mixing matrix changes every hour."""
    stream = icasep.Stream(LONG_RUN_CHANNEL_COUNT, LONG_RUN_SAMPLE_RATE_HZ)
    mixing = generator.draw_mixing_matrix(LONG_RUN_CHANNEL_COUNT, LONG_RUN_CHANNEL_COUNT)
    for hour in range(1, hour_count + 1):
        for _minute in range(60):
            sources = generator.draw_laplace(LONG_RUN_CHANNEL_COUNT, 60 * LONG_RUN_SAMPLE_RATE_HZ)
            estimates = stream.process(sources @ mixing.T)
        mixing += 0.02 * generator.rng.normal(size=mixing.shape)
        if hour in (1, 2, 6, 12, hour_count):
            peak_memory_mb = get_peak_memory_mb()
            yield hour, compute_mean_si_sdr(sources, estimates), round(peak_memory_mb)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=["day", "accuracy", "cost"])
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    generator = SignalGenerator(options)
    seconds = 10 if options.quick else options.seconds
    # This runs first, before the other benchmarks raise the peak memory of the process.
    if options.only in (None, "day"):
        print_table(
            f"{LONG_RUN_CHANNEL_COUNT} columns at {LONG_RUN_SAMPLE_RATE_HZ} Hz, with a mixing matrix that "
            "changes every hour.",
            ["Hour", "SI-SDR in the last minute, dB", "Peak memory, MB"],
            benchmark_long_run(generator, 1 if options.quick else 24),
        )
    if options.only in (None, "accuracy"):
        print_table(
            f"Mean SI-SDR in dB over the second half of {seconds} s, with {generator.audio_origin} speech.",
            ["Mixture", "Delay, ms", "Input", "Output"],
            benchmark_accuracy(generator, seconds),
        )
    if options.only in (None, "cost"):
        streams_by_label = {
            "Stereo room at 16 kHz": make_wav_stream(generator, 2, SAMPLE_RATE_HZ, seconds),
            "4 microphones at 48 kHz": make_wav_stream(generator, 4, STUDIO_SAMPLE_RATE_HZ, seconds),
            "64 columns at 1 kHz": make_csv_stream(generator, seconds),
        }
        print_table(
            f"`icasep stream`, end to end, on {seconds} s of input: unthrottled, then in 10 ms blocks at "
            "real-time pace. Latency is the time from a sample's capture to its output, excluding the first "
            f"{WARMUP_SECONDS} s.",
            ["Input", "Speed, x real time", "Load of one core", "Median latency, ms", "Maximum latency, ms"],
            benchmark_resources(streams_by_label),
        )


if __name__ == "__main__":
    main()
