"""Measure the error rates of the verdict, and the error of `estimated_sir_db`, on random mixtures."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import fast_bss_eval
import numpy as np

import icasep
from benchmarks.harness import create_parser, print_table
from benchmarks.metrics import compute_source_sirs
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator
from sample_data.make_samples import standardize

BAD_SIR_DB = 10
GOOD_SIR_DB = 25
SENSOR_SAMPLE_RATE_HZ = 250
MAX_SAMPLE_COUNT = 100_000
RUNS_PER_SCENARIO = 30
# Repeats are sampling weights, and auto is the most used method. The others often receive sources that
# violate their assumptions, which provides the failures that the verdict must detect.
METHODS = ["auto"] * 5 + ["fastica", "fastica", "picard", "jade", "sobi", "nss", "adaptive"]
ROOM_METHODS = ["auto", "auto", "fastica", "auxiva"]
SOURCE_FAMILIES = {
    "Super- and sub-Gaussian": SignalGenerator.draw_super_and_sub_gaussian,
    "Assorted densities": SignalGenerator.draw_assorted_densities,
    "Gaussian AR(2)": SignalGenerator.draw_autoregressive,
    "Nonstationary Gaussian": SignalGenerator.draw_nonstationary,
    "Heterogeneous": SignalGenerator.draw_heterogeneous,
    "Speech and music": SignalGenerator.draw_audio,
}
# BSS Eval allows only causal filters, but a source may reach another microphone before the first one.
ESTIMATE_DELAY_SAMPLES = 32


class RunResult(NamedTuple):
    scenario_name: str
    method: str
    shape: tuple[int, int]
    """(channel_count, sample_count)"""
    verdict: str
    min_true_sir_db: float
    sir_errors_db: np.ndarray
    """The estimated minus the true SIR, per source."""

    @property
    def is_reported_separated(self):
        return self.verdict == "separated"

    @property
    def is_bad(self):
        return self.min_true_sir_db < BAD_SIR_DB

    @property
    def is_good(self):
        return self.min_true_sir_db > GOOD_SIR_DB

    @property
    def has_wrong_verdict(self):
        return self.is_bad if self.is_reported_separated else self.is_good


def draw_sample_count(generator, minimum=200):
    """Draw log-uniformly between `minimum` and MAX_SAMPLE_COUNT."""
    return int(minimum * (MAX_SAMPLE_COUNT / minimum) ** generator.rng.random())


def draw_from_random_family(generator, source_count, sample_count):
    draw_sources = generator.rng.choice(list(SOURCE_FAMILIES.values()))
    return draw_sources(generator, source_count, sample_count)


def draw_audio_sources(generator):
    source_count = generator.rng.choice([2, 2, 3])
    return generator.draw_audio(source_count, draw_sample_count(generator, minimum=2 * SAMPLE_RATE_HZ))


def draw_ramp(rng, sample_count, channel_count):
    ramp = np.linspace(0.1, 1, sample_count) ** rng.uniform(0.5, 3)
    return np.outer(ramp, rng.normal(size=channel_count))


def draw_random_walk(rng, sample_count, channel_count):
    return rng.normal(size=(sample_count, channel_count)).cumsum(0)


def draw_step(rng, sample_count, channel_count):
    step = np.arange(sample_count) > rng.uniform(0.1, 0.9) * sample_count
    return np.outer(step, rng.normal(size=channel_count))


def draw_noise_bursts(rng, sample_count, channel_count):
    is_in_burst = abs(np.linspace(0, 1, sample_count)[:, None] - rng.random(2)).min(1) < 0.02
    return is_in_burst[:, None] * rng.normal(size=(sample_count, channel_count))


def make_noiseless_mixture(generator, draw_sources):
    sources = draw_sources(generator, generator.rng.integers(2, 9), draw_sample_count(generator))
    return generator.mix_instantaneous(sources), sources


def make_noisy_mixture(generator):
    sources = draw_from_random_family(generator, generator.rng.integers(2, 9), draw_sample_count(generator))
    return generator.mix_instantaneous(sources, noise_db=generator.rng.uniform(-40, -5)), sources


def make_gaussian_pair_mixture(generator):
    sources = draw_from_random_family(generator, generator.rng.integers(1, 7), draw_sample_count(generator))
    sources = np.hstack([sources, generator.draw_gaussian(2, len(sources))])
    return generator.mix_instantaneous(sources), sources


def make_underdetermined_mixture(generator):
    channel_count = generator.rng.integers(2, 7)
    source_count = channel_count + generator.rng.integers(1, 3)
    sources = draw_from_random_family(generator, source_count, draw_sample_count(generator))
    return sources @ generator.draw_mixing_matrix(channel_count, source_count).T, sources


def make_disturbed_mixture(generator, draw_disturbance):
    """Add a disturbance to a mixture. The ground truth is the sources and the undisturbed mixture."""
    source_count = generator.rng.integers(2, 9)
    sources = draw_from_random_family(generator, source_count, draw_sample_count(generator, minimum=4000))
    undisturbed = generator.mix_instantaneous(sources)
    gain = generator.rng.uniform(0.5, 3)
    disturbance = standardize(draw_disturbance(generator.rng, *undisturbed.shape))
    return undisturbed + gain * disturbance, (sources, undisturbed)


def make_damped_sinusoid_mixture(generator):
    source_count = generator.rng.integers(2, 6)
    angular_frequencies = 0.1 * (np.arange(source_count) + generator.rng.uniform(0.6, 1, source_count))
    phases = np.outer(np.arange(2000), angular_frequencies)
    sources = standardize(np.exp(-0.02 * phases) * np.sin(phases + generator.rng.uniform(0, 6, source_count)))
    return generator.mix_instantaneous(sources, noise_db=-45), sources


def make_high_dimensional_mixture(generator):
    source_count = generator.rng.integers(32, 129)
    sources = generator.draw_laplace(source_count, source_count * generator.rng.integers(40, 400))
    return generator.mix_instantaneous(sources), sources


def make_misaligned_mixture(generator):
    """Delay one of two channels by 0.5 s.

    No unmixing matrix or demixing filter spans that delay, so each source and its delayed copy are separate
    references.
    """
    sources = generator.draw_audio(2, draw_sample_count(generator, minimum=4 * SAMPLE_RATE_HZ))
    mixing = generator.draw_mixing_matrix(2, 2)
    delay_samples = SAMPLE_RATE_HZ // 2
    undelayed, delayed = sources[delay_samples:], sources[:-delay_samples]
    return np.c_[undelayed @ mixing[0], delayed @ mixing[1]], np.c_[undelayed, delayed]


def make_changing_mixture(generator):
    """Mix a tenth of the samples with another matrix. The ground truth is its sources and slice."""
    source_count = generator.rng.integers(2, 5)
    sources = draw_from_random_family(generator, source_count, MAX_SAMPLE_COUNT)
    mixture = generator.mix_instantaneous(sources)
    start = generator.rng.integers(MAX_SAMPLE_COUNT * 9 // 10)
    changed = slice(start, start + MAX_SAMPLE_COUNT // 10)
    mixture[changed] = generator.mix_instantaneous(sources[changed])
    return mixture, (standardize(sources[changed]), changed)


def make_anechoic_mixture(generator):
    sources = draw_audio_sources(generator)
    return generator.mix_anechoic(sources, max_delay_samples=generator.rng.choice([1, 4, 16]))


def make_reverberant_mixture(generator):
    sources = draw_audio_sources(generator)
    return generator.mix_reverberant(sources, rt60_seconds=generator.rng.uniform(0.1, 0.5))


def compute_instantaneous_sirs(sources, result):
    return compute_source_sirs(sources, result.sources)


def compute_matched_sirs(references, result):
    """Score only the references that have an output, for scenarios with several copies of each source."""
    output_indices, sirs_db = compute_source_sirs(references, result.sources)
    has_output = output_indices < result.sources.shape[1]
    return output_indices[has_output], sirs_db[has_output]


def compute_undisturbed_sirs(ground_truth, result):
    """Score the unmixing matrix, if there is one, on the mixture without its disturbance."""
    sources, undisturbed = ground_truth
    estimates = result.sources if result.unmixing is None else undisturbed @ result.unmixing.T
    return compute_source_sirs(sources, estimates)


def compute_changed_segment_sirs(ground_truth, result):
    sources, changed = ground_truth
    return compute_source_sirs(sources, result.sources[changed])


def compute_bss_eval_sirs(images, result):
    references = np.pad(images.T, ((0, 0), (0, ESTIMATE_DELAY_SAMPLES)))
    estimates = np.pad(result.sources.T, ((0, 0), (ESTIMATE_DELAY_SAMPLES, 0)))
    _, sirs_db, _, output_indices = fast_bss_eval.bss_eval_sources(references, estimates, clamp_db=100)
    return output_indices, sirs_db


class Scenario(NamedTuple):
    make_mixture: Callable
    """Returns the mixture and the ground truth."""
    methods: Sequence[str] = METHODS
    compute_true_sirs: Callable = compute_instantaneous_sirs
    """Maps the ground truth and the result to each source's output index and SIR in dB."""
    sample_rate: int = SAMPLE_RATE_HZ


DISTURBANCES = {
    "Ramp": draw_ramp,
    "Random-walk offsets": draw_random_walk,
    "Step": draw_step,
    "Noise bursts": draw_noise_bursts,
}
SCENARIOS = {
    **{
        name: Scenario(partial(make_noiseless_mixture, draw_sources=draw_sources))
        for name, draw_sources in SOURCE_FAMILIES.items()
    },
    "SNR of 5 to 40 dB": Scenario(make_noisy_mixture),
    "Two white Gaussian sources": Scenario(make_gaussian_pair_mixture),
    "Underdetermined": Scenario(make_underdetermined_mixture),
    **{
        name: Scenario(
            partial(make_disturbed_mixture, draw_disturbance=draw_disturbance),
            compute_true_sirs=compute_undisturbed_sirs,
            sample_rate=SENSOR_SAMPLE_RATE_HZ,
        )
        for name, draw_disturbance in DISTURBANCES.items()
    },
    "Damped sinusoids": Scenario(make_damped_sinusoid_mixture),
    "32 to 128 channels": Scenario(make_high_dimensional_mixture, ["auto", "fastica"]),
    "One channel delayed by 0.5 s": Scenario(make_misaligned_mixture, ROOM_METHODS, compute_matched_sirs),
    "Anechoic delays": Scenario(make_anechoic_mixture, ROOM_METHODS, compute_bss_eval_sirs),
    "Reverberation": Scenario(make_reverberant_mixture, ROOM_METHODS, compute_bss_eval_sirs),
    "Another matrix for a tenth": Scenario(
        make_changing_mixture, METHODS, compute_changed_segment_sirs, SENSOR_SAMPLE_RATE_HZ
    ),
}


def run_scenario(generator, scenario_name, method):
    """Separate one random mixture. If `method` is None, it is drawn from the scenario's methods."""
    scenario = SCENARIOS[scenario_name]
    mixture, ground_truth = scenario.make_mixture(generator)
    method = method or str(generator.rng.choice(scenario.methods))
    result = icasep.separate(mixture, method, sample_rate=scenario.sample_rate)
    output_indices, true_sirs_db = scenario.compute_true_sirs(ground_truth, result)
    estimated_sirs_db = np.array([source["estimated_sir_db"] for source in result.report["sources"]], float)
    has_output = output_indices < len(estimated_sirs_db)
    errors_db = estimated_sirs_db[output_indices[has_output]] - true_sirs_db[has_output]
    verdict = result.report["verdict"]
    return RunResult(scenario_name, method, mixture.T.shape, verdict, float(true_sirs_db.min()), errors_db)


def format_error_rate(runs):
    """Format the count and percentage of `runs` that have a wrong verdict."""
    if not runs:
        return "none"
    error_count = sum(run.has_wrong_verdict for run in runs)
    return f"{error_count} of {len(runs)} ({error_count / len(runs):.1%})"


def summarize_runs(label, runs):
    errors_db = np.concatenate([run.sir_errors_db for run in runs])
    return (
        label,
        len(runs),
        format_error_rate([run for run in runs if run.is_bad]),
        format_error_rate([run for run in runs if run.is_good]),
        np.median(abs(errors_db)),
        f"{np.median(errors_db):+.1f}",
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument(
        "--runs", type=int, help=f"total; default: {RUNS_PER_SCENARIO} per scenario, or 1 with --quick"
    )
    parser.add_argument("--method", help="default: drawn at random for each run")
    parser.add_argument("--wrong", action="store_true", help="also list the runs with a wrong verdict")
    options = parser.parse_args()
    generator = SignalGenerator(options)
    run_count = options.runs or len(SCENARIOS) * (1 if options.quick else RUNS_PER_SCENARIO)
    runs = [run_scenario(generator, name, options.method) for name in islice(cycle(SCENARIOS), run_count)]
    groups = {name: [run for run in runs if run.scenario_name == name] for name in SCENARIOS}
    groups["**All**"] = runs
    print_table(
        f"Up to {MAX_SAMPLE_COUNT:,} samples, {options.method or 'eight methods'}. A run is bad if a source "
        f"has no output or a true SIR below {BAD_SIR_DB} dB, and good if every true SIR is above "
        f"{GOOD_SIR_DB} dB. Errors are medians of the estimated minus the true SIR, in dB. Audio sources are "
        f"{generator.audio_origin}.",
        ["Mixture", "Runs", "Bad, but `separated`", "Good, but not `separated`", "Absolute error", "Bias"],
        (summarize_runs(label, group) for label, group in groups.items() if group),
    )
    if options.wrong:
        print_table(
            "Runs with a wrong verdict.",
            ["Mixture", "Method", "Channels, samples", "Verdict", "Minimum true SIR, dB"],
            (
                (run.scenario_name, run.method, run.shape, run.verdict, run.min_true_sir_db)
                for run in runs
                if run.has_wrong_verdict
            ),
        )


if __name__ == "__main__":
    main()
