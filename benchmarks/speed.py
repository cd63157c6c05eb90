"""Time every method through the API. The baseline is a peer, or else one matrix product per iteration.

By default, every method runs at the sizes small and medium with a typical channel count. Then fastica runs
on larger inputs. --methods, --sizes and --channels run every combination of their values.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

import icasep
from benchmarks import peers
from benchmarks.harness import create_parser, format_duration, format_speedup, print_table
from benchmarks.measurement import time_fastest_call
from benchmarks.metrics import compute_mean_bss_eval_sdr, compute_mean_si_sdr, compute_mean_sir
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator
from icasep.registry import METHODS

SAMPLE_COUNTS = {"small": 5000, "medium": 50_000, "large": 500_000}
# (channel count, size)
FASTICA_SCALING_INPUTS = [(2, "large"), (16, "large"), (64, "medium"), (256, "medium")]


def make_square_mixture(generator, draw_sources, channel_count, sample_count):
    sources = draw_sources(generator, channel_count, sample_count)
    return generator.mix_instantaneous(sources), sources


def make_reverberant_mixture(generator, draw_sources, channel_count, sample_count):
    return generator.mix_reverberant(draw_sources(generator, channel_count, sample_count), rt60_seconds=0.25)


def make_underdetermined_mixture(generator, draw_sources, channel_count, sample_count):
    sources = draw_sources(generator, channel_count + 1, sample_count)
    return generator.mix_panned(sources, channel_count), sources


def make_noisy_mixture(generator, draw_sources, channel_count, sample_count):
    sources = draw_sources(generator, max(channel_count // 3, 1), sample_count)
    mixture, _ = generator.mix_with_sensor_noise(sources, channel_count)
    return mixture, sources


def make_post_nonlinear_mixture(generator, draw_sources, channel_count, sample_count):
    sources = draw_sources(generator, channel_count, sample_count)
    return generator.mix_post_nonlinear(sources), sources


class Case(NamedTuple):
    """Data that satisfies a method's assumptions, with the peers and the metric for that method."""

    baselines: tuple[peers.Peer, ...] = ()
    draw_sources: Callable = SignalGenerator.draw_super_and_sub_gaussian
    channel_count: int = 16
    make_mixture: Callable = make_square_mixture
    """Returns the mixture and the reference signals."""
    compute_score: Callable = compute_mean_sir


DEFAULT_CASE = Case()
ROOM_CASE = Case((), SignalGenerator.draw_speech, 2, make_reverberant_mixture, compute_mean_bss_eval_sdr)
CASES = {
    "auto": Case((peers.PICARD, peers.FASTICA), SignalGenerator.draw_heterogeneous),
    "fastica": Case((peers.FASTICA, peers.FASTICA_EIGH)),
    "gradient-online": Case(channel_count=4),
    # The peer diverges on 8 channels.
    "amuse": Case((peers.UWEDGE_ONE_LAG,), SignalGenerator.draw_autoregressive, channel_count=4),
    "sobi": Case((peers.UWEDGE_LAGS,), SignalGenerator.draw_autoregressive),
    "nss": Case((peers.UWEDGE_SEGMENTS,), SignalGenerator.draw_nonstationary),
    "infomax": Case((peers.INFOMAX,)),
    "picard": Case((peers.PICARD,)),
    "hj": Case((), SignalGenerator.draw_uniform, channel_count=2),
    "adaptive": Case((peers.PICARD,), SignalGenerator.draw_assorted_densities),
    "spectral": Case((peers.PICARD, peers.UWEDGE_SEGMENTS), SignalGenerator.draw_audio, channel_count=4),
    "auxiva": ROOM_CASE._replace(baselines=(peers.AUXIVA,)),
    "ilrma": ROOM_CASE._replace(baselines=(peers.ILRMA,)),
    "room": ROOM_CASE._replace(baselines=(peers.ILRMA,)),
    "sparse": Case((), SignalGenerator.draw_speech, 2, make_underdetermined_mixture, compute_mean_si_sdr),
    "noisy": Case(make_mixture=make_noisy_mixture, compute_score=compute_mean_si_sdr),
    "pnl": Case(channel_count=3, make_mixture=make_post_nonlinear_mixture, compute_score=compute_mean_si_sdr),
}


def compare_with_matrix_products(mixture, iteration_count, icasep_seconds):
    """Return the baseline cells for one float32 matrix product per iteration."""
    product_count = max(iteration_count, 1)
    channels = np.ascontiguousarray(mixture.T, np.float32)
    matrix = np.ones((len(channels), len(channels)), np.float32)
    product_seconds, _ = time_fastest_call(np.matmul, matrix, channels)
    seconds = product_count * product_seconds
    name = f"{product_count} float32 matrix products"
    return name, format_duration(seconds), "", format_speedup(seconds, icasep_seconds)


def compare_with_peer(peer, mixture, references, compute_score, icasep_seconds):
    """Return the baseline cells for `peer`."""
    try:
        seconds, estimates = time_fastest_call(peer.separate, mixture)
        score = compute_score(references, estimates)
    except np.linalg.LinAlgError:
        return peer.name, "failed", "", ""
    return peer.name, format_duration(seconds), score, format_speedup(seconds, icasep_seconds)


def benchmark_method(generator, method, channel_count, size):
    """Yield a row per baseline of `method`."""
    case = CASES.get(method, DEFAULT_CASE)
    sample_count = SAMPLE_COUNTS[size]
    mixture, references = case.make_mixture(generator, case.draw_sources, channel_count, sample_count)
    label_cells = f"`{method}`", f"{channel_count} x {sample_count:,}"
    for peer in case.baselines or [None]:
        # Both implementations receive the same dtype.
        typed_mixture = mixture.astype(np.float32) if peer is peers.FASTICA_EIGH else mixture
        try:
            seconds, result = time_fastest_call(
                icasep.separate, typed_mixture, method, sample_rate=SAMPLE_RATE_HZ
            )
        except icasep.InputError as error:
            yield *label_cells, "input rejected", "", str(error), "", "", ""
            return
        score = case.compute_score(references, result.sources)
        if peer is None:
            baseline_cells = compare_with_matrix_products(mixture, result.iterations, seconds)
        else:
            baseline_cells = compare_with_peer(peer, typed_mixture, references, case.compute_score, seconds)
        yield *label_cells, format_duration(seconds), score, *baseline_cells


def select_runs(options):
    """Yield the (method, channel count, size) of each run."""
    sizes = options.sizes or (["small"] if options.quick else ["small", "medium"])
    for method in options.methods or METHODS:
        channel_counts = options.channels or [CASES.get(method, DEFAULT_CASE).channel_count]
        for channel_count, size in product(channel_counts, sizes):
            if channel_count <= METHODS[method].max_channel_count:
                yield method, channel_count, size
    if not (options.quick or options.methods or options.sizes or options.channels):
        for channel_count, size in FASTICA_SCALING_INPUTS:
            yield "fastica", channel_count, size


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, metavar="NAME")
    parser.add_argument("--sizes", nargs="+", choices=SAMPLE_COUNTS, help=f"samples: {SAMPLE_COUNTS}")
    parser.add_argument("--channels", nargs="+", type=int, metavar="N", help="such as 2 16 64 256")
    options = parser.parse_args()
    generator = SignalGenerator(options)
    print_table(
        "Time to separate an array in memory. dB is the mean SIR; for rooms, BSS Eval SDR; for `sparse`, "
        f"`noisy` and `pnl`, SI-SDR. Audio sources are {generator.audio_origin}.",
        [
            "Method",
            "Channels x samples",
            "Time",
            "dB",
            "Baseline",
            "Baseline time",
            "Baseline dB",
            "Speed-up",
        ],
        (row for run in select_runs(options) for row in benchmark_method(generator, *run)),
    )


if __name__ == "__main__":
    main()
