"""The estimated SIR and the stability of each source."""

import numpy as np
import pytest
from helpers import synthetic
from helpers.commands import read_report, run_command
from scipy.signal import butter, sosfilt

import icasep
from icasep.dsp.signal import InMemorySignal
from icasep.ica.quality.separation_statistics import SeparationStatistics


def get_source_values(report, key):
    return np.array([source[key] for source in report["sources"]])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "fastica"])
def test_estimated_sir_is_close_to_the_true_sir(method, rng):
    errors_db = []
    for generate_sources in (
        synthetic.generate_laplacian,
        synthetic.generate_uniform,
        synthetic.generate_autoregressive,
        synthetic.generate_nonstationary,
    ):
        for sample_count in (2000, 20_000):
            mixing = synthetic.generate_mixing_matrix(rng, 5)
            result = icasep.separate(generate_sources(rng, 5, sample_count) @ mixing.T, method)
            estimated_sir_db = get_source_values(result.report, "estimated_sir_db")
            errors_db.extend(estimated_sir_db - synthetic.compute_sir(result, mixing))

    assert np.median(np.abs(errors_db)) < 3


def test_split_half_isr_detects_errors_that_curvature_misses_for_smooth_sources():
    rng = np.random.default_rng(2)
    mixing = synthetic.generate_mixing_matrix(rng, 3)
    impulses = synthetic.generate_laplacian(rng, 3, 1000) ** 3
    sources = synthetic.standardize(sosfilt(butter(4, 0.05, output="sos"), impulses, axis=0))
    result = icasep.separate(sources @ mixing.T, sample_rate=128)

    assert synthetic.compute_sir(result, mixing).min() < 20
    assert result.report["verdict"] == "partial"


def test_sampling_isr_counts_only_the_active_samples(rng):
    def compute_sampling_isr(sources):
        outputs = InMemorySignal(synthetic.standardize(sources).T.astype(np.float32))
        return SeparationStatistics(outputs, is_audio=False).sampling_isr.sum()

    sources = synthetic.generate_laplacian(rng, 2, 400_000)
    sources[20_480:] *= 1e-3

    assert compute_sampling_isr(sources) > compute_sampling_isr(sources[:20_480]) / 4


def test_stability_distinguishes_sources_from_an_arbitrary_rotation(rng):
    sources = np.c_[synthetic.generate_laplacian(rng, 2), rng.normal(size=(10_000, 3))]
    report = icasep.separate(synthetic.mix_sources(rng, sources)).report
    is_laplacian, stability = (
        get_source_values(report, "kurtosis") > 1,
        get_source_values(report, "stability"),
    )

    assert stability[is_laplacian].min() > 0.98
    assert stability[~is_laplacian].max() < 0.8


def test_stability_ignores_source_model_choice_for_ecg():
    run_command("separate -o out", synthetic.SAMPLE_DATA_DIRECTORY / "foetal.csv")

    assert get_source_values(read_report("out"), "stability").min() > 0.9


@pytest.mark.slow
def test_stability_is_low_for_many_dependent_outputs_at_a_local_optimum(rng):
    mixture = synthetic.generate_eeg_like(rng, 80, 6000) @ rng.normal(size=(80, 20))
    report = icasep.separate(mixture, sample_rate=128).report

    assert get_source_values(report, "stability").mean() < 0.5
