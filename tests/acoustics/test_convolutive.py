"""`auxiva`, `ilrma` and `room` on simultaneous sources in simulated rooms."""

from dataclasses import fields, replace

import numpy as np
import pytest
from helpers.rooms import SAMPLE_RATE, compute_min_sdr, generate_speech, simulate_meeting, simulate_room
from scipy.signal import resample_poly

import icasep
from icasep.acoustics import recording
from icasep.acoustics.detection.diarization import Diarization
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.errors import ConvergenceWarning, InputError, OptionError
from icasep.pipeline.fit import fit_mixture

METHODS = ["auxiva", "ilrma", "room"]


def separate_mixture(mixture, method="room", sample_rate=SAMPLE_RATE, **options):
    return icasep.separate(mixture, method=method, sample_rate=sample_rate, **options)


def fit_method(mixture, method, **options):
    channels = make_channels(map(str, range(mixture.shape[1])))
    return fit_mixture(Mixture(InMemorySignal(mixture.T), channels, SAMPLE_RATE), method, options)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "min_sdr_db"), [("auxiva", 12), ("ilrma", 12), ("room", 20)])
@pytest.mark.parametrize(("source_count", "microphone_count"), [(2, 2), (3, 3), (2, 4)])
def test_projection_back_gives_images_at_first_microphone(method, min_sdr_db, source_count, microphone_count):
    mixture, images = simulate_room(generate_speech(source_count), microphone_count)
    result = separate_mixture(mixture, method, n_components=source_count)
    assert result.sources.shape == images.shape
    assert compute_min_sdr(images, result.sources) > min_sdr_db - 4 * (source_count - 2)
    assert result.report["converged"]


@pytest.mark.slow
def test_projection_back_uses_another_microphone_for_source_absent_from_first():
    sources = generate_speech(2).T
    mixture = np.c_[sources[:, 0], sources[:, 1] + 0.5 * np.roll(sources[:, 0], 3)]
    assert compute_min_sdr(sources, separate_mixture(mixture).sources) > 20


@pytest.mark.slow
def test_fdica_frame_length_grows_with_reverberation(monkeypatch):
    monkeypatch.setattr(Diarization, "has_turn_taking", False)
    dry_details, reverberant_details = (
        fit_method(simulate_room(generate_speech(2, 10), taps=tap_count)[0], "room").method_result.details
        for tap_count in (20, 3000)
    )
    assert reverberant_details["frame"] >= 3 * dry_details["frame"]


@pytest.mark.slow
@pytest.mark.parametrize("source_count", [3, None])
def test_room_separates_underdetermined_mixture_partially(source_count):
    mixture, images = simulate_room(generate_speech(3), taps=20)
    result = separate_mixture(mixture, n_components=source_count)
    assert result.sources.shape == images.shape
    assert compute_min_sdr(images, result.sources) > 2  # The microphone signal has -3 dB.
    assert result.report["verdict"] == "partial"


@pytest.mark.slow
def test_verdict_follows_separation_quality():
    assert separate_mixture(simulate_room(generate_speech(2))[0]).report["verdict"] == "separated"
    undercounted = separate_mixture(simulate_room(generate_speech(3), taps=20)[0], n_components=2).report
    assert undercounted["verdict"] != "separated"
    assert "shared_sound" in [warning["code"] for warning in undercounted["warnings"]]
    stationary_sources = np.random.default_rng(0).standard_normal((2, 6 * SAMPLE_RATE))
    assert separate_mixture(simulate_room(stationary_sources)[0]).report["verdict"] == "failed"


@pytest.mark.parametrize(("max_fit_seconds", "is_advised"), [(60, True), (2, False)])
def test_warning_advises_longer_recording_only_below_duration_limit(monkeypatch, max_fit_seconds, is_advised):
    monkeypatch.setattr(recording, "MAX_FIT_SECONDS", max_fit_seconds)
    mixture, _ = simulate_meeting(generate_speech(2), 2, noise=0.5, taps=4000)
    (warning,) = separate_mixture(mixture, "auxiva").report["warnings"]
    assert warning["code"] in ("crosstalk", "bands_uncertain")
    assert ("longer" in warning["message"]) == is_advised


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_method_tolerates_silence_empty_bands_and_redundant_channels(method):
    mixture, images = (
        resample_poly(np.pad(signal, ((SAMPLE_RATE, 0), (0, 0))), 2, 1)
        for signal in simulate_room(generate_speech(2, 4), taps=50)
    )
    mixture = np.c_[np.zeros(len(mixture)), 1e-9 * mixture[:, 0], mixture[:, 0], 1e6 * mixture[:, 1]]
    assert compute_min_sdr(images, separate_mixture(mixture, method, 2 * SAMPLE_RATE).sources) > 10


@pytest.mark.slow
def test_room_fits_segments_and_separates_whole_recording(monkeypatch):
    monkeypatch.setattr(recording, "MAX_FIT_SECONDS", 5)
    mixture, images = simulate_room(generate_speech(2, 40))
    result = fit_method(mixture, "room")
    assert result.method_result.details["fitted_samples"] < len(mixture) / 2
    assert compute_min_sdr(images, result.sources.read(0, len(mixture)).T) > 18


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "source_count", "min_sdr_db"), [("auxiva", 2, 10), ("room", 2, 20), ("room", 3, 3)]
)
def test_transform_applies_to_new_recording_and_validates_shapes(method, source_count, min_sdr_db):
    training_mixture, _ = simulate_room(generate_speech(source_count), taps=20)
    model = fit_method(training_mixture, method, n_components=source_count).model
    mixture, images = simulate_room(generate_speech(source_count, 2, seed=1), taps=20)
    outputs = model.unmix(InMemorySignal(mixture.T))
    assert compute_min_sdr(images, outputs.read(0, len(mixture)).T) > min_sdr_db
    remixed = model.remix(outputs).read(0, len(mixture)).T
    assert np.linalg.norm(remixed - mixture) < 0.3 * np.linalg.norm(mixture)
    assert model.unmix(InMemorySignal(mixture[:3].T)).read(0, 3).shape == (source_count, 3)
    for field in fields(model.transform):
        with pytest.raises(ValueError, match="must"):
            replace(model.transform, **{field.name: getattr(model.transform, field.name)[..., None]})


@pytest.mark.parametrize("method", METHODS)
def test_method_rejects_invalid_input_and_options(method):
    mixture, _ = simulate_room(generate_speech(2, 2))
    with pytest.raises(InputError, match="dual mono"):
        separate_mixture(mixture[:, [0, 0]], method)
    with pytest.raises(InputError, match="too few"):
        separate_mixture(mixture[:500], method)
    with pytest.raises(OptionError, match="too long"):
        separate_mixture(mixture, method, frame=16384)
    with pytest.raises(OptionError, match="fewer"):
        separate_mixture(mixture, method, n_components=9)


@pytest.mark.parametrize("method", METHODS)
def test_method_uses_requested_frame_and_max_iter(method):
    mixture, _ = simulate_room(generate_speech(2, 2))
    with pytest.warns(ConvergenceWarning):
        report = separate_mixture(mixture, method, frame=301, max_iter=2, tol=0).report
    assert (report["iterations"], report["converged"]) == (2, False)
    assert fit_method(mixture, method, frame=301).model.transform.frame_length == 301
