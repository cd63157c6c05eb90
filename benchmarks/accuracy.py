"""Compare the SIR of `auto` with the best of five peers, and with the Cramér-Rao bound."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gamma
from scipy.stats import gennorm

import icasep
from benchmarks import peers
from benchmarks.harness import create_parser, print_table
from benchmarks.metrics import compute_mean_sir, compute_source_sirs
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator, quantize_to_16_bits
from sample_data.make_samples import standardize


class SourceFamily(NamedTuple):
    draw_sources: Callable
    sample_count: int
    noise_db: float | None = None


PEERS = peers.FASTICA, peers.PICARD, peers.PICARD_ORTHOGONAL, peers.UWEDGE_LAGS, peers.UWEDGE_SEGMENTS
SOURCE_FAMILIES = {
    "Speech and music": SourceFamily(SignalGenerator.draw_audio, 10 * SAMPLE_RATE_HZ),
    "Speech and music, 30 dB SNR": SourceFamily(SignalGenerator.draw_audio, 10 * SAMPLE_RATE_HZ, -30),
    "Assorted densities": SourceFamily(SignalGenerator.draw_assorted_densities, 10_000),
    "Laplace": SourceFamily(SignalGenerator.draw_laplace, 10_000),
    "Gaussian AR(2)": SourceFamily(SignalGenerator.draw_autoregressive, 10_000),
    "Nonstationary Gaussian": SourceFamily(SignalGenerator.draw_nonstationary, 20_000),
    "Heterogeneous": SourceFamily(SignalGenerator.draw_heterogeneous, 20_000),
}
BOUND_PEERS = peers.FASTICA, peers.PICARD_ORTHOGONAL
BOUND_DENSITY_SHAPES = 0.7, 1, 1.5, 3, 4, 8
BOUND_SOURCE_COUNT = 4
BOUND_SAMPLE_COUNT = 10_000


def separate_with_auto(mixture):
    return icasep.separate(mixture).sources


def compare_with_peers(generator, source_counts, length_divisor):
    """Yield a row per source family, with one mixture for each of `source_counts`."""
    for name, family in SOURCE_FAMILIES.items():
        auto_sirs, best_peer_sirs = [], []
        for source_count in source_counts:
            sources = family.draw_sources(generator, source_count, family.sample_count // length_divisor)
            mixture = quantize_to_16_bits(generator.mix_instantaneous(sources, family.noise_db))
            auto_sirs.append(compute_mean_sir(sources, separate_with_auto(mixture)))
            best_peer_sirs.append(max(compute_mean_sir(sources, peer.separate(mixture)) for peer in PEERS))
        gains = np.subtract(auto_sirs, best_peer_sirs)
        yield name, np.mean(auto_sirs), np.mean(best_peer_sirs), f"{gains.mean():+.1f}", f"{gains.min():+.1f}"


def compute_sir_bound(shape):
    """Compute the Cramér-Rao bound on the SIR, in dB, for generalised Gaussian sources.

    With κ = E[score²] at unit variance, the interference-to-signal ratio due to each other source is at
    least κ / (κ² - 1) / sample_count.
    """
    kappa = shape**2 * gamma(2 - 1 / shape) * gamma(3 / shape) / gamma(1 / shape) ** 2
    return -10 * np.log10((BOUND_SOURCE_COUNT - 1) * kappa / (kappa**2 - 1) / BOUND_SAMPLE_COUNT)


def compare_with_bound(generator, trial_count):
    """Yield a row per density shape: the bound, and each method's gap to it."""
    separators = [separate_with_auto, *(peer.separate for peer in BOUND_PEERS)]
    size = BOUND_SAMPLE_COUNT, BOUND_SOURCE_COUNT
    for shape in BOUND_DENSITY_SHAPES:
        sirs_db = []
        for _ in range(trial_count):
            sources = standardize(gennorm.rvs(shape, size=size, random_state=generator.rng))
            mixture = generator.mix_instantaneous(sources)
            sirs_db.append([compute_source_sirs(sources, separate(mixture))[1] for separate in separators])
        # The bound applies to the mean interference power, not to the mean of its logarithm.
        achieved_db = -10 * np.log10(np.mean(10 ** (-np.array(sirs_db) / 10), axis=(0, 2)))
        bound_db = compute_sir_bound(shape)
        yield f"{shape:g}", bound_db, *(bound_db - achieved_db)


def main():
    options = create_parser(__doc__).parse_args()
    generator = SignalGenerator(options)
    source_counts = [3] if options.quick else [3, 4, 6, 8] * 3
    length_divisor = 4 if options.quick else 1
    trial_count = 1 if options.quick else 15
    print_table(
        f"Mean SIR in dB on {len(source_counts)} 16-bit mixtures of {min(source_counts)} to "
        f"{max(source_counts)} sources. The best peer is selected per mixture, by its true SIR, from: "
        f"{'; '.join(peer.name for peer in PEERS)}. Audio sources are {generator.audio_origin}.",
        ["Sources", "`auto`", "Best peer", "Mean gain", "Minimum gain"],
        compare_with_peers(generator, source_counts, length_divisor),
    )
    print_table(
        f"Gap to the Cramér-Rao bound in dB: {BOUND_SOURCE_COUNT} sources with density exp(-|s|^shape), "
        f"{BOUND_SAMPLE_COUNT:,} samples, {trial_count} trials. Sampling error can make a gap slightly "
        "negative.",
        ["Shape", "SIR bound", "`auto`", *(peer.name for peer in BOUND_PEERS)],
        compare_with_bound(generator, trial_count),
    )


if __name__ == "__main__":
    main()
