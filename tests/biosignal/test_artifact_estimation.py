"""Estimation of the artefact in a source that also contains brain activity."""

import numpy as np
import pytest
from helpers.eeg import (
    BLINKS,
    SACCADES,
    SAMPLE_COUNT,
    SAMPLE_RATE,
    TIMES,
    apply_bandpass,
    generate_alpha,
    generate_background,
    generate_noise,
    generate_pulses,
)

from icasep.biosignal.artifact_estimation import ArtifactEstimator
from icasep.biosignal.back_projection import FoundSource
from icasep.dsp.blocks import read_all
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal

BRAIN = np.array([generate_alpha(10 * seed) + generate_background(seed) for seed in range(4)])
BLINK_SECONDS = np.array([2, 5.5, 11, 13, 19, 24.5, 31, 37])
IS_BETWEEN_BLINKS = np.abs(TIMES[:, None] - BLINK_SECONDS).min(1) > 1
# The filters that generate `BRAIN` ring at its start.
IS_BETWEEN_BLINKS &= TIMES > 1


def clean_sources(artifacts, label="eye", *, beat_seconds=(), is_eeg=True, brain=BRAIN, excluded=()):
    """Add `artifacts` to the first sources, of which only the first is found. Return the output and parts."""
    sources = brain.copy()
    sources[: len(artifacts)] += artifacts
    estimator = ArtifactEstimator(
        InMemorySignal(sources),
        np.eye(len(sources)),
        {0: FoundSource("", label, beat_seconds)},
        ~IntervalSet(SAMPLE_COUNT, excluded),
        SAMPLE_RATE,
        is_eeg=is_eeg,
    )
    estimates = list(estimator.estimate())
    artifact = sum(estimate.weights @ read_all(estimate.components) for estimate in estimates)
    return sources - artifact, [estimate.part for estimate in estimates]


def compute_error_db(output, artifact, source=0):
    return 10 * np.log10((output - BRAIN)[source].var() / artifact.var())


def compute_alpha_ratio(output):
    return apply_bandpass(output[0], 8, 12).var() / apply_bandpass(BRAIN[0], 8, 12).var()


def test_estimate_removes_blinks_and_keeps_source_between_them():
    output, _ = clean_sources([60 * BLINKS])

    assert compute_error_db(output, 60 * BLINKS) < -21
    assert (output - BRAIN)[:, IS_BETWEEN_BLINKS].std() < 0.05


def test_estimate_removes_sharp_blinks_and_keeps_alpha_beneath_them():
    blinks = 200 * generate_pulses(np.arange(1, 39, 1.6), 0.04)
    output, _ = clean_sources([blinks])
    is_in_blink = blinks > 1
    alpha, error = (apply_bandpass(row, 8, 12)[is_in_blink] for row in (BRAIN[0], output[0] - BRAIN[0]))

    assert error.var() < 0.6 * alpha.var()
    assert compute_alpha_ratio(output) > 0.9


def test_estimate_removes_second_dimension_of_blinks():
    derivative = 500 * np.gradient(BLINKS)
    output, _ = clean_sources([60 * BLINKS, derivative])

    assert compute_error_db(output, derivative, source=1) < -12
    assert (output - BRAIN)[2:].std() < 0.3


@pytest.mark.parametrize(
    "artifact",
    [
        pytest.param(40 * SACCADES, id="saccades"),
        pytest.param(60.0 * (TIMES % 13 > 11), id="rare glances"),
        pytest.param(20 * np.sin(2 * np.pi * 0.3 * TIMES), id="roll"),
        pytest.param(60 * generate_pulses(np.arange(0.5, 40, 0.7), 0.1), id="continuous blinks"),
        pytest.param(60 * generate_pulses(np.r_[5:8:0.4, 20:23:0.4], 0.1), id="runs of blinks"),
    ],
)
def test_estimate_removes_eye_movements_and_keeps_alpha(artifact):
    output, _ = clean_sources([artifact])

    assert compute_error_db(output, artifact) < -18
    assert compute_alpha_ratio(output) > 0.8


@pytest.mark.parametrize("envelope", [TIMES % 7 < 2, 1], ids=["bursts", "sustained"])
def test_estimate_removes_muscle_and_keeps_alpha(envelope):
    emg = 8 * generate_noise(1, 20, 90) * envelope
    output, _ = clean_sources([emg], "muscle")

    assert compute_error_db(output, emg) < -16
    assert compute_alpha_ratio(output) > 0.95


def test_estimate_keeps_beta_between_muscle_bursts():
    output, _ = clean_sources([8 * generate_noise(1, 20, 90) * (TIMES % 7 < 2)], "muscle")
    before, after = (apply_bandpass(row, 15, 30)[abs(TIMES % 7 - 4.5) < 2] for row in (BRAIN[0], output[0]))

    assert after.var() > 0.75 * before.var()


def test_estimate_adds_no_transient_at_ends_of_drifting_source():
    drift = 50 * (TIMES - 20)
    output, _ = clean_sources([drift + 8 * generate_noise(1, 20, 90)], "muscle")

    assert np.abs(output[0] - BRAIN[0] - drift).max() < 15


def test_estimate_removes_only_beats_of_heart_source():
    beat_seconds = np.cumsum(np.random.default_rng(0).uniform(0.75, 0.85, 48))
    ecg = 30 * generate_pulses(beat_seconds, 0.012)
    output, _ = clean_sources([ecg], "heart", beat_seconds=tuple(beat_seconds))

    assert compute_error_db(output, ecg) < -12
    assert compute_alpha_ratio(output) > 0.85


@pytest.mark.parametrize(("label", "is_eeg"), [("channel", True), (None, False)])
def test_estimate_removes_continuous_noise_whole(label, is_eeg):
    assert clean_sources([20 * generate_noise(1)], label, is_eeg=is_eeg)[1] == ["all"]


def test_estimate_removes_only_pops_of_channel_source():
    output, _ = clean_sources([60 * BLINKS], "channel")

    assert (output - BRAIN)[:, IS_BETWEEN_BLINKS].std() < 0.05


def test_estimate_ignores_burst_in_other_source_during_one_blink():
    brain = BRAIN.copy()
    brain[3] += 30 * generate_noise(7, 1, 6) * (abs(TIMES - 19) < 0.1)
    output, _ = clean_sources([60 * BLINKS], brain=brain)

    assert (output - brain)[3].std() < 0.2 * (brain - BRAIN)[3].std()


def test_estimate_does_not_spread_corrupt_interval():
    brain = BRAIN.copy()
    brain[:, 3000:3500] += 100 * np.random.default_rng(0).normal(size=(4, 500)).cumsum(1)
    output, _ = clean_sources([60 * BLINKS], brain=brain, excluded=(3000, 3500))

    assert compute_error_db(output - brain + BRAIN, 60 * BLINKS) < -18


def test_estimate_removes_blink_in_excluded_interval():
    output, _ = clean_sources([60 * BLINKS], excluded=(3700, 3900))

    assert compute_error_db(output, 60 * BLINKS) < -18
