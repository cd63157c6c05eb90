"""Invalid samples are excluded from the fit, without shifting the time axis or affecting other samples."""

import fast_bss_eval
import numpy as np
import pytest
import soundfile
from helpers import synthetic
from scipy.signal import lfilter

import icasep
from icasep.dsp.blocks import read_all
from icasep.dsp.channels import Channel, make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.ica.scan.data_scan import scan_data
from icasep.pipeline.fit import fit_mixture
from icasep.report.document import build_report, parse_channels


def add_clipping(mixture, fraction):
    limit = np.quantile(np.abs(mixture), 1 - fraction)
    return mixture.clip(-limit, limit)


def add_gaps(mixture, fraction):
    return np.where(np.random.default_rng(1).random(mixture.shape) < fraction, np.nan, mixture)


def interpolate_gaps(row):
    indices, is_finite = np.arange(len(row)), np.isfinite(row)
    return np.interp(indices, indices[is_finite], row[is_finite])


@pytest.fixture
def mixture_with_bursts(rng):
    """A mixture at 250 Hz with noise from 10 to 14.5 s and after 38 s, and its mixing matrix."""
    mixing = synthetic.generate_mixing_matrix(rng, 3)
    mixture = synthetic.generate_laplacian(rng) @ mixing.T
    mixture[2500:3625] += 20 * rng.normal(size=(1125, 3))
    mixture[9500:] += 20 * rng.normal(size=(500, 3))
    return mixture, mixing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("add_faults", "fraction", "min_sdr_db"), [(add_clipping, 0.02, 16), (add_gaps, 0.01, 17)]
)
def test_convolutive_separation_tolerates_scattered_faults(add_faults, fraction, min_sdr_db):
    mixture, sample_rate = soundfile.read(synthetic.SAMPLE_DATA_DIRECTORY / "room.wav")
    reference_paths = sorted((synthetic.SAMPLE_DATA_DIRECTORY / "room_sources").iterdir())
    references = np.array([soundfile.read(path)[0] for path in reference_paths])
    result = icasep.separate(add_faults(mixture, fraction), sample_rate=sample_rate)
    sources = np.array([interpolate_gaps(source) for source in result.sources.T])

    assert len(sources) == 2
    assert fast_bss_eval.sdr(references, sources).mean() > min_sdr_db


@pytest.mark.parametrize(("held_count", "zero_count"), [(200, 200), (20, 0)])
def test_scan_data_excludes_held_sample_as_silence(held_count, zero_count):
    values = np.pad(np.random.default_rng(0).normal(size=(3, 20_000)), ((0, 0), (0, held_count)), "edge")
    values = np.pad(values, ((0, 0), (0, zero_count)))
    scan = scan_data(InMemorySignal(values))

    assert scan.exclusions["silence"].ranges.tolist() == [[19_999, values.shape[1]]]
    np.testing.assert_allclose(scan.compute_moments_with_silence()[1], np.cov(values, bias=True), atol=1e-9)


def test_gaps_preserve_lags(rng):
    noise = rng.normal(size=(40_030, 2))
    mixing = synthetic.generate_mixing_matrix(rng, 2)
    mixture = add_gaps(synthetic.standardize(noise[30:] + noise[:-30] * [0.9, -0.9]) @ mixing.T, 0.1)

    assert synthetic.compute_sir(icasep.separate(mixture, "amuse", lag=30), mixing).min() > 30


@pytest.mark.parametrize("fraction", [0.005, 0.0005])
@pytest.mark.parametrize("order", "CF")
def test_clipping_is_detected_in_a_small_fraction_of_samples(fraction, order, rng):
    mixture = synthetic.mix_sources(rng, synthetic.load_audio_sources())
    report = icasep.separate(np.asarray(add_clipping(mixture, fraction), order=order), "fastica").report

    assert "clipping" in [warning["code"] for warning in report["warnings"]]
    assert report["input"]["left_out"]["clipping"]["samples"] >= fraction * len(mixture)


@pytest.mark.parametrize(
    "generate_mixture",
    [
        lambda rng: np.rint(40 * rng.random((50_000, 2))),
        lambda rng: np.rint(100 * np.sin(np.arange(50_000)[:, None] / [7.1, 300])),
        lambda rng: np.tile(add_clipping(rng.normal(size=(100, 2)), 0.1), (500, 1))[:, [0, 0]] * [1, 2],
        lambda rng: rng.normal(size=(50_000, 2)).clip(0),
    ],
    ids=["coarsely quantised", "sinusoids", "periodic", "non-negative"],
)
def test_clipping_is_not_detected_for_other_repeated_extrema(generate_mixture, rng):
    assert "clipping" not in scan_data(InMemorySignal(generate_mixture(rng).T)).exclusions


def test_clipping_is_not_detected_at_a_detection_limit(rng):
    expression = (20 * rng.lognormal(size=(6, 3000)) * rng.lognormal(size=3000)).clip(20)
    scan = scan_data(InMemorySignal(expression))

    assert "clipping" not in scan.exclusions
    assert not scan.bad_channels


@pytest.mark.parametrize(
    ("pole", "offset", "limit"),
    [(0.95, 10, -0.8), (0, 0, -0.8), (0, 10, -2)],
    ids=["in runs", "negative", "in few samples"],
)
def test_clipping_is_detected_at_a_lower_limit(pole, offset, limit, rng):
    waveforms = synthetic.standardize(lfilter([1], [1, -pole], rng.normal(size=(5000, 2)), axis=0))
    assert "clipping" in scan_data(InMemorySignal(waveforms.T.clip(limit) + offset)).exclusions


@pytest.mark.parametrize("channel_count", [3, 40])
def test_ar_interpolation_uses_other_channels_and_neighboring_samples(channel_count, rng):
    innovations = rng.normal(size=(20_000, channel_count - 1))
    smooth = synthetic.standardize(lfilter([1], [1, -0.99], innovations, axis=0))
    expected = np.c_[smooth, smooth.sum(1)].T
    corrupted = expected.copy()
    corrupted[0, 3000:5000], corrupted[:, 9000], corrupted[:, 12_000:13_000] = np.nan, np.inf, np.nan
    error = np.abs(read_all(scan_data(InMemorySignal(corrupted)).repaired_signal) - expected)

    assert error[:, :9000].max() < 0.1
    assert error[:-1, 9000].max() < 0.5
    assert np.isfinite(error).all()
    assert not error[:, 13_000:].any()


@pytest.mark.parametrize("exclude", ["10-14.5,38-", [(10, 14.5), (38, None)]])
@pytest.mark.parametrize("highpass", [None, 0.5])
def test_excluded_intervals_are_separated_but_not_fitted(exclude, highpass, mixture_with_bursts):
    mixture, mixing = mixture_with_bursts
    result = icasep.separate(mixture, "fastica", sample_rate=250, exclude=exclude, highpass=highpass)

    assert synthetic.compute_sir(result, mixing).min() > 26
    assert result.report["input"]["left_out"] == {
        "excluded": {"samples": 1625, "ranges": [[2501, 3625], [9501, 10_000]]}
    }
    np.testing.assert_allclose(result.sources, (mixture - result.mean) @ result.unmixing.T, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": "1-2"}, "needs the sample rate"),
        *(
            ({"exclude": value, "sample_rate": 250}, "intervals in seconds")
            for value in ("5", "3-1", "a-b", "", 7)
        ),
        ({"exclude": "0-", "sample_rate": 250}, "Shorten the intervals of the option exclude"),
        ({"method": "pnl", "highpass": 1, "sample_rate": 250}, "pnl cannot use highpass"),
    ],
)
def test_invalid_exclude_and_highpass_options_are_rejected(options, message, mixture_with_bursts):
    mixture, _ = mixture_with_bursts

    with pytest.raises(ValueError, match=message):
        icasep.separate(mixture, **options)


def test_excluded_interval_past_the_end_gives_a_warning(mixture_with_bursts):
    mixture, _ = mixture_with_bursts
    result = icasep.separate(mixture, "fastica", sample_rate=250, exclude="500-")

    assert "nothing_excluded" in synthetic.get_warning_codes(result)


def test_gap_in_excluded_interval_does_not_affect_a_highpass_fit(rng):
    mixture = rng.laplace(size=(8000, 3)) @ rng.normal(size=(3, 3))
    options = {"sample_rate": 250, "highpass": 1, "exclude": [(8, 12)]}
    expected = icasep.separate(mixture, "fastica", **options).unmixing
    mixture[2000:3000] += [np.nan, 1000, -500]

    np.testing.assert_allclose(icasep.separate(mixture, "fastica", **options).unmixing, expected, atol=1e-3)


def test_offsets_are_removed_between_discontinuities(rng):
    sources = synthetic.generate_laplacian(rng)
    values = synthetic.mix_sources(rng, sources) + np.repeat(
        30 * rng.normal(size=(2, 3)), (3000, 7000), axis=0
    )
    mixture = Mixture(InMemorySignal(values.T), make_channels("abc"), 250, discontinuities=[3000])
    fit = fit_mixture(mixture, "fastica", {})

    assert synthetic.compute_sdr(sources, read_all(fit.sources).T).min() > 26


def test_bad_channel_is_excluded_and_metadata_round_trips_through_the_report(rng):
    sources = synthetic.generate_laplacian(rng, 2)
    values = np.c_[synthetic.mix_sources(rng, sources), synthetic.generate_uniform(rng, 1)]
    channels = [Channel("Cz", "uV", "eeg", (0, 0, 0.1)), Channel("b"), Channel("c", bad=True)]
    fit = fit_mixture(Mixture(InMemorySignal(values.T), channels), "fastica", {})
    report = build_report(fit)

    assert synthetic.compute_sdr(sources, read_all(fit.sources).T).min() > 26
    assert (len(report["sources"]), report["warnings"], parse_channels(report)) == (2, [], channels)


@pytest.mark.slow
def test_audio_detection_decides_the_mixing_model_without_a_sample_rate(rng):
    def mix_with_delay(sources):
        return sources[3:, :2] + 0.6 * sources[:-3, 1::-1]

    stationary = lfilter([1], [1, -0.9], synthetic.generate_laplacian(rng, 2, 40_000), axis=0)

    assert icasep.separate(mix_with_delay(stationary)).unmixing is not None
    assert icasep.separate(mix_with_delay(synthetic.load_audio_sources())).report["model"] == "voices"
