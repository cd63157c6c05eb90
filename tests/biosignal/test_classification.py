"""The labels of synthetic sources with known time courses and scalp maps."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.eeg import (
    BLINKS,
    ELECTRODES,
    EMG_BURSTS,
    OCULAR_MAP,
    POSITIONS,
    SACCADES,
    SAMPLE_COUNT,
    SAMPLE_RATE,
    TIMES,
    apply_bandpass,
    generate_alpha,
    generate_background,
    generate_ecg,
    generate_noise,
    generate_pulses,
    make_scalp_map,
)

from icasep.biosignal.classification import classify_sources
from icasep.biosignal.heartbeat import has_fast_pulses
from icasep.biosignal.time_courses import TimeCourses
from icasep.dsp.channels import Channel, make_channels
from icasep.dsp.signal import InMemorySignal
from icasep.ica.quality.assessment_input import AssessmentInput

LATERAL_MAP = POSITIONS[:, 0]
TEMPORAL_MAP = make_scalp_map("T7")
FOCAL_C3_MAP = make_scalp_map("C3", 0.01)
FOCAL_FP1_MAP = make_scalp_map("Fp1", 0.01)
UNKNOWN_CHANNELS = make_channels([f"sensor {number}" for number in range(len(ELECTRODES))])
BACKGROUND = generate_background(0)
NOISE = generate_noise(0)
SLOW_WAVES = np.convolve(generate_ecg(40), np.hanning(40), "same") / 2

# Each case is a time course, a scalp map and the expected label.
CASES = {
    "blinks": (BLINKS + 0.03 * BACKGROUND, OCULAR_MAP, "eye"),
    "saccades": (SACCADES + 0.03 * BACKGROUND, make_scalp_map("F7") - make_scalp_map("F8"), "eye"),
    "heart": (generate_ecg(70) + 0.05 * BACKGROUND, LATERAL_MAP, "heart"),
    "paced_heart": (generate_ecg(60, 0), LATERAL_MAP, "heart"),
    "focal_discharges": (generate_ecg(70) + 0.05 * BACKGROUND, TEMPORAL_MAP, None),
    "average_referenced_discharges": (generate_ecg(70), TEMPORAL_MAP - TEMPORAL_MAP.mean(), None),
    "frontal_discharges": (
        generate_ecg(40) + 0.3 * np.roll(SLOW_WAVES, 30),
        make_scalp_map("Fp1", 0.45),
        None,
    ),
    "average_referenced_blinks": (BLINKS + 0.03 * BACKGROUND, OCULAR_MAP - 0.4, "eye"),
    "flat_temporal_emg": (generate_noise(0, 14, 60) + 0.1 * NOISE, TEMPORAL_MAP, "muscle"),
    "flat_central_noise": (generate_noise(0, 14, 60) + 0.1 * NOISE, make_scalp_map("Pz", 0.9), None),
    "emg_bursts": (EMG_BURSTS + 0.5 * BACKGROUND, TEMPORAL_MAP, "muscle"),
    "tonic_emg": (generate_noise(0, 25, 90), TEMPORAL_MAP, "muscle"),
    "line_noise": (np.sin(2 * np.pi * 60 * TIMES) + 0.1 * NOISE, LATERAL_MAP, "line"),
    "noisy_electrode": (NOISE, 3 * FOCAL_C3_MAP, "channel"),
    "frontal_electrode_pops": (BLINKS + 0.03 * NOISE, 3 * FOCAL_FP1_MAP, "channel"),
    "frontal_delta": (generate_noise(0, 1, 4), OCULAR_MAP, None),
    "frontal_modulated_background": (BACKGROUND, OCULAR_MAP, None),
    "parietal_pulses": (BLINKS + 0.03 * BACKGROUND, make_scalp_map("Pz"), None),
    "global_pulses": (BLINKS + 0.03 * BACKGROUND, 1 + 0.3 * OCULAR_MAP, None),
    "single_pulse": (generate_pulses(np.array([5]), 0.1) + 0.03 * generate_noise(0, 1, 6), OCULAR_MAP, None),
    "frontal_spindles": (BLINKS * np.sin(75 * TIMES) + 0.03 * BACKGROUND, OCULAR_MAP, None),
    "irregular_spikes": (
        generate_pulses(np.random.default_rng(0).uniform(0, 40, 45), 0.012),
        LATERAL_MAP,
        None,
    ),
    "weak_ecg_in_delta": (generate_ecg(70) + 0.5 * generate_noise(0, 1, 3), LATERAL_MAP, None),
    "below_min_heart_rate": (generate_ecg(28), LATERAL_MAP, None),
    "sensor_noise": (NOISE, LATERAL_MAP, None),
    "focal_alpha": (generate_alpha(0), 3 * FOCAL_C3_MAP, None),
    "weak_focal_source": (BACKGROUND, 0.5 * FOCAL_C3_MAP, None),
}


def classify_components(*components, channels=None, **overrides):
    """Classify (time course, scalp map) pairs, in a separation that also has one brain source."""
    components = [*components, (generate_background(9), np.ones(len(ELECTRODES)))]
    sources = np.array([(source - source.mean()) / source.std() for source, _ in components])
    mixing = np.transpose([scalp_map for _, scalp_map in components])
    separation = AssessmentInput(
        outputs=InMemorySignal(sources),
        mixing=mixing,
        channel_power=(mixing**2).sum(1),
        sample_count=SAMPLE_COUNT,
        sample_rate=SAMPLE_RATE,
        declared_audio=False,
        has_transform=False,
        is_instantaneous=True,
        method_sir_db=None,
    )
    return classify_sources(replace(separation, **overrides), channels or make_channels(ELECTRODES))[:-1]


def classify_component(time_course, scalp_map, **options):
    (result,) = classify_components((time_course, scalp_map), **options)
    return result


@pytest.mark.parametrize("name", CASES)
def test_classify_sources_labels_scalp_source(name):
    time_course, scalp_map, expected = CASES[name]
    result = classify_component(time_course, scalp_map)

    assert result.label == expected
    assert (result.reason is None) == (expected is None)


@pytest.mark.parametrize("name", [name for name in CASES if name != "heart" and "discharges" not in name])
def test_classify_sources_labels_only_variable_heartbeat_in_unknown_channels(name):
    assert classify_component(*CASES[name][:2], channels=UNKNOWN_CHANNELS).label is None


def test_classify_sources_does_not_label_sawtooth_as_heart():
    phase = 1.3 * TIMES + 0.05 * np.sin(TIMES)

    assert classify_component(phase % 1, LATERAL_MAP, channels=UNKNOWN_CHANNELS).label is None


def test_classify_sources_labels_t_wave_source_with_qrs_source():
    t_wave = np.roll(apply_bandpass(generate_ecg(70), 0.5, 3), 50)
    results = classify_components((generate_ecg(70), LATERAL_MAP), (t_wave, LATERAL_MAP))

    assert [result.label for result in results] == ["heart", "heart"]


def test_classify_sources_distinguishes_maternal_and_fetal_heart():
    maternal, fetal = classify_components(
        (generate_ecg(80), LATERAL_MAP), (generate_ecg(140), FOCAL_C3_MAP), channels=UNKNOWN_CHANNELS
    )
    single = classify_component(generate_ecg(140), LATERAL_MAP, channels=UNKNOWN_CHANNELS)

    assert [maternal.heart.rate_per_minute, fetal.heart.rate_per_minute] == pytest.approx([80, 140], abs=1.5)
    assert "mother" in maternal.reason
    assert "foetus" in fetal.reason
    assert "foetus" not in single.reason


def test_classify_sources_reports_no_fetal_heart_on_scalp():
    _, faster = classify_components((generate_ecg(80), LATERAL_MAP), (generate_ecg(140), -LATERAL_MAP))

    assert "foetus" not in faster.reason


@pytest.mark.parametrize(
    "options",
    [
        {"declared_audio": True, "channels": UNKNOWN_CHANNELS},
        {"sample_rate": None},
        {"channels": [Channel(channel.name, "m/s^2") for channel in UNKNOWN_CHANNELS]},
        {"channels": make_channels(["acc_x", *ELECTRODES[1:]])},
    ],
    ids=["audio", "no_sample_rate", "acceleration_unit", "accelerometer_name"],
)
def test_classify_sources_finds_no_heart_in_other_signals(options):
    assert classify_component(generate_ecg(70), FOCAL_FP1_MAP, **options).label is None


def test_classify_sources_finds_no_muscle_at_low_sample_rate():
    slow_waves = BACKGROUND + 10 * generate_noise(1, 0.1, 0.5)

    assert classify_component(slow_waves, LATERAL_MAP, sample_rate=64).label is None


def test_classify_sources_needs_enough_electrodes_for_channel_label():
    channels = make_channels(["C3", "C4", "Pz", *(f"EMG {number}" for number in range(9))])

    assert classify_component(NOISE, 3 * FOCAL_FP1_MAP, channels=channels).label is None


@pytest.mark.parametrize(("amplitude", "expected"), [(0.6, None), (1.5, "channel")])
def test_classify_sources_requires_channel_noise_above_median_channel(amplitude, expected):
    mixing = np.transpose([amplitude * FOCAL_C3_MAP, 1 - 0.6 * FOCAL_C3_MAP])

    assert classify_component(NOISE, FOCAL_C3_MAP, mixing=mixing).label == expected


def label_components(*components, **options):
    return [result.label for result in classify_components(*components, **options)]


def test_classify_sources_requires_timing_of_ecg_channel():
    channels = [*make_channels(ELECTRODES[:-1]), Channel("ECG", kind="ecg")]
    ecg_map = 30.0 * (np.arange(len(ELECTRODES)) == len(ELECTRODES) - 1)
    weak_focal_heart = generate_ecg(70) + 0.13 * generate_noise(3, 1, 40), TEMPORAL_MAP
    components = (generate_ecg(70), ecg_map), weak_focal_heart, (generate_ecg(90), LATERAL_MAP)

    assert label_components(*components, channels=channels) == ["heart", "heart", None]


@pytest.mark.parametrize("gain", [0.1, 10])
@pytest.mark.parametrize("electrodes", [["Fp1", "Fp2"], ["Pz"]])
def test_classify_sources_ignores_channel_gain(electrodes, gain):
    gains = np.where(np.isin(ELECTRODES, electrodes), gain, 1)
    maps = [OCULAR_MAP + 0.15, make_scalp_map("Pz", 1.2), np.ones(len(ELECTRODES))]
    mixing = np.transpose(maps) * gains[:, None]
    components = (BLINKS + 0.03 * BACKGROUND, maps[0]), (generate_background(3), maps[1])

    assert label_components(*components, mixing=mixing, channel_power=(mixing**2).sum(1)) == ["eye", None]


@pytest.mark.parametrize("template", ["{}-{}", "EEG {}-{}", "POL {}_{}"])
def test_classify_sources_labels_blinks_in_bipolar_montage(template):
    pairs = ["FP1 F7", "F7 T3", "T3 T5", "T5 O1", "FP2 F8", "F8 T4", "T4 T6", "T6 O2"]
    pairs += ["F3 C3", "C3 P3", "F4 C4", "C4 P4"]
    channels = make_channels([template.format(*pair.split()) for pair in pairs])
    scalp_map = np.array([1, 0.3, 0.05, 0, 1, 0.3, 0.05, 0, 0.3, 0.1, 0.3, 0.1])

    assert label_components((BLINKS + 0.03 * BACKGROUND, scalp_map), channels=channels) == ["eye"]


def test_has_fast_pulses_tells_weak_heart_from_impulsive_noise():
    def detect_pulses(rows):
        return has_fast_pulses(TimeCourses.from_signal(InMemorySignal(rows), SAMPLE_RATE, 2))

    assert detect_pulses((generate_ecg(140, 0.015) + 0.15 * NOISE)[None])
    assert not detect_pulses(np.random.default_rng(0).laplace(size=(16, SAMPLE_COUNT)) ** 3)
