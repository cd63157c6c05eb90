import numpy as np
import pytest
from helpers import synthetic
from helpers.commands import read_report, read_sources, run_command, write_csv

import icasep

SAMPLE_RATE, SAMPLE_COUNT = 128, 12_000
TIME = np.linspace(-1, 1, SAMPLE_COUNT)


def generate_ramp(rng, channel_count):
    return np.outer(3 * TIME, rng.normal(size=channel_count))


def generate_decay(rng, channel_count):
    return np.outer(8 * np.exp(-4 * TIME - 4), rng.normal(size=channel_count))


def generate_step(rng, channel_count):
    return np.outer(TIME > 0.3, 6 * rng.normal(size=channel_count))


def generate_step_and_random_walk(rng, channel_count):
    return 5 * generate_step(rng, channel_count) + synthetic.standardize(
        rng.normal(size=(SAMPLE_COUNT, channel_count)).cumsum(0)
    )


def generate_bursts(rng, channel_count):
    return 15 * (abs(abs(TIME) - 0.5) < 0.04)[:, None] * rng.normal(size=(SAMPLE_COUNT, channel_count))


def generate_directional_bursts(rng, channel_count):
    return generate_bursts(rng, 1) * rng.normal(size=channel_count)


@pytest.mark.slow
@pytest.mark.parametrize("channel_count", [4, 20])
@pytest.mark.parametrize(
    ("generate_fault", "report_key"),
    [
        (generate_ramp, "highpass"),
        (generate_decay, "highpass"),
        (generate_step, "steps"),
        (generate_step_and_random_walk, "steps"),
        (generate_bursts, "wild"),
    ],
)
def test_auto_removes_nonstationary_fault(generate_fault, report_key, channel_count, rng):
    mixing, sources = (
        synthetic.generate_mixing_matrix(rng, channel_count),
        synthetic.generate_laplacian(rng, channel_count, SAMPLE_COUNT),
    )
    result = icasep.separate(sources @ mixing.T + generate_fault(rng, channel_count), sample_rate=SAMPLE_RATE)
    input_report = result.report["input"]

    assert (
        synthetic.compute_sir(result, mixing).mean()
        > synthetic.compute_sir(icasep.separate(sources @ mixing.T), mixing).mean() - 5
    )
    assert input_report.get(report_key) or report_key in input_report["left_out"]
    assert np.isfinite(result.sources).sum(0).tolist() == [SAMPLE_COUNT] * channel_count


def test_auto_excludes_rare_directional_noise(rng):
    mixing = synthetic.generate_mixing_matrix(rng, 4)
    result = icasep.separate(
        synthetic.generate_laplacian(rng, 4, SAMPLE_COUNT) @ mixing.T + generate_directional_bursts(rng, 4),
        sample_rate=SAMPLE_RATE,
    )

    assert synthetic.compute_sir(result, mixing).min() > 25


@pytest.mark.slow
@pytest.mark.parametrize("slow_source", [TIME, np.sin(9 * TIME), TIME > 0.3], ids=["ramp", "sine", "step"])
@pytest.mark.parametrize("noise_std", [0, 0.01])
def test_auto_keeps_slow_source(slow_source, noise_std, rng):
    sources = np.c_[
        synthetic.generate_laplacian(rng, 3, SAMPLE_COUNT), synthetic.standardize(1.0 * slow_source)
    ]
    result = icasep.separate(
        synthetic.mix_sources(rng, sources) + noise_std * rng.normal(size=sources.shape),
        sample_rate=SAMPLE_RATE,
    )

    assert synthetic.compute_sdr(sources, result.sources).min() > 25


def test_auto_keeps_recurring_blinks(rng):
    blinks = np.convolve(np.arange(SAMPLE_COUNT) % 1300 == 600, 40 * np.hanning(40), "same")[:, None]
    mixture = synthetic.mix_sources(
        rng, synthetic.generate_laplacian(rng, 4, SAMPLE_COUNT)
    ) + blinks * rng.normal(size=4)

    assert "wild" not in icasep.separate(mixture, sample_rate=SAMPLE_RATE).report["input"]["left_out"]


def test_auto_keeps_rarely_active_source(rng):
    sources = np.c_[
        synthetic.generate_laplacian(rng, 3, SAMPLE_COUNT), synthetic.standardize(generate_bursts(rng, 1))
    ]
    result = icasep.separate(
        synthetic.mix_sources(rng, sources) + 0.01 * rng.normal(size=sources.shape), sample_rate=SAMPLE_RATE
    )

    assert synthetic.compute_sdr(sources, result.sources).min() > 25
    assert not result.report["input"]["left_out"]


def test_detrended_fit_is_reported_and_reapplied(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 3, SAMPLE_COUNT)) + generate_ramp(
        rng, 3
    )
    write_csv("drift.csv", mixture, "abc")
    output = run_command("separate", "drift.csv", "-o", "fit").output
    run_command("apply", "fit", "drift.csv", "-o", "again")

    assert "Excluded from the fit: drift" in output
    assert read_report("again")["verdict"] == read_report("fit")["verdict"] == "separated"
    assert read_sources("again") == pytest.approx(read_sources("fit"), abs=1e-4)


def measure_sir_with_fault(seed, generate_fault):
    """Return the lowest SIR for three sources in 6,000 samples, with `generate_fault(rng, time)` added."""
    rng = np.random.default_rng(seed)
    mixing, sources = synthetic.generate_mixing_matrix(rng, 3), synthetic.generate_laplacian(rng, 3, 6000)
    mixture = sources @ mixing.T + generate_fault(rng, np.linspace(-1, 1, len(sources))[:, None])
    return synthetic.compute_sir(icasep.separate(mixture, sample_rate=100), mixing).min()


@pytest.mark.slow
@pytest.mark.parametrize("step_time", [-0.96, 0.96], ids=["start", "end"])
def test_auto_removes_step_near_either_end(step_time):
    def generate_fault(rng, time):
        return 20 * (time > step_time) * rng.normal(size=3)

    assert min(measure_sir_with_fault(seed, generate_fault) for seed in range(4)) > 25


@pytest.mark.parametrize("seed", [4, 11], ids=["one output agrees", "saddle point"])
def test_auto_removes_step_that_captures_an_output(seed):
    assert (
        measure_sir_with_fault(seed, lambda rng, time: 100 * (time > 0.2) * rng.normal(size=(6002, 3))[-1])
        > 25
    )


def test_auto_excludes_burst_despite_independent_outputs():
    assert (
        measure_sir_with_fault(2, lambda rng, time: 20 * (abs(time) < 0.05) * rng.normal(size=(6000, 3))) > 25
    )


@pytest.mark.parametrize("highpass", [None, 1])
def test_highpass_keeps_constant_channel_excluded(highpass, rng):
    mixture = np.c_[
        synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 3, SAMPLE_COUNT))
        + generate_ramp(rng, 3),
        np.full(SAMPLE_COUNT, 7.0),
    ]
    mixture[:100, 3] = rng.normal(size=100)
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE, highpass=highpass, exclude=[(0, 1)])

    assert result.report["input"]["highpass"]
    assert (result.sources.shape[1], result.report["verdict"]) == (3, "separated")


def test_verdict_ignores_negligible_ramp():
    rng = np.random.default_rng(3)
    sources, drift = (
        synthetic.generate_laplacian(rng, 3, 4000),
        np.outer(np.linspace(-0.5, 0.5, 4000), rng.normal(size=3)),
    )

    assert (
        icasep.separate(sources @ synthetic.generate_mixing_matrix(rng, 3).T + drift, sample_rate=100).report[
            "verdict"
        ]
        == "separated"
    )


def test_auto_keeps_original_fit_when_detrended_fit_fails():
    rng = np.random.default_rng(3)
    sources, mixing = (
        synthetic.standardize(rng.choice([-1.0, 1.0], (25, 2)).repeat(160, axis=0)),
        synthetic.generate_mixing_matrix(rng, 2),
    )
    result = icasep.separate(sources @ mixing.T + 0.01 * rng.normal(size=sources.shape), sample_rate=100)

    assert synthetic.compute_sir(result, mixing).min() > 40


def test_auto_does_not_treat_recurring_level_changes_as_steps(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 3, 20_000)) + np.outer(
        np.arange(20_000) // 2000 % 2, [9, 5, -7]
    )

    assert "steps" not in icasep.separate(mixture, sample_rate=128).report["input"]["left_out"]


def test_auto_keeps_step_shaped_source(rng):
    sources = np.c_[synthetic.generate_laplacian(rng, 2, 20_000), np.arange(20_000) >= 9000]

    assert (
        synthetic.compute_sdr(
            synthetic.standardize(sources),
            icasep.separate(synthetic.mix_sources(rng, sources), sample_rate=128).sources,
        ).min()
        > 25
    )
