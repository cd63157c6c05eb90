"""`artefacts="maternal"`, and the report on abdominal ECG before and after it."""

import numpy as np
import pytest
from helpers.abdominal_ecg import LEAD_NAMES, SAMPLE_RATE, compute_f1, generate_heart, generate_sensor_noise
from helpers.eeg import BLINKS, ELECTRODES, OCULAR_MAP, generate_brain_activity

import icasep
from icasep.biosignal.fetal_ecg import has_hidden_fetal_heart
from icasep.commands.clean import maternal
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, OptionError
from icasep.report.summary_text import format_findings

MATERNAL, MATERNAL_BEATS = generate_heart(78, 0.014, width_change=0.1)
FETAL, FETAL_BEATS = generate_heart(138, 0.007)
NOISE = generate_sensor_noise(MATERNAL.shape, 0.03)
WEAK_FETAL = 0.08 * FETAL + NOISE
UNKNOWN_NAMES = ["a", "b", "c", "d"]


def clean_leads(leads, names=LEAD_NAMES, **options):
    options = {"artefacts": "maternal", "sample_rate": SAMPLE_RATE} | options
    cleaned, summary = icasep.clean(dict(zip(names, leads, strict=False)), return_summary=True, **options)
    return np.array(list(cleaned.values())), summary


def separate_leads(leads, names=LEAD_NAMES):
    columns = dict(zip(names, leads, strict=True))
    return icasep.separate(columns, method="amuse", sample_rate=SAMPLE_RATE).report


def get_hearts(report):
    return [source for source in report["sources"] if source["label"] == "heart"]


def get_codes(report):
    return [warning["code"] for warning in report["warnings"]]


@pytest.mark.slow
def test_clean_maternal_reveals_weak_fetus():
    cleaned, summary = clean_leads(MATERNAL + WEAK_FETAL)
    report = separate_leads(cleaned)

    assert compute_f1(summary["maternal"]["event_times"], MATERNAL_BEATS) == 1
    assert compute_f1(get_hearts(report)[0]["event_times"], FETAL_BEATS) > 0.95
    assert format_findings(report).startswith("Found: foetal heartbeat (13")
    assert "only_maternal" not in get_codes(report)


def test_clean_maternal_finds_mother_beneath_stronger_fetus():
    _, summary = clean_leads(MATERNAL + 4 * FETAL + NOISE)

    assert compute_f1(summary["maternal"]["event_times"], MATERNAL_BEATS) > 0.95


def test_clean_maternal_keeps_gaps_and_other_quantities():
    leads = (MATERNAL + WEAK_FETAL)[:2]
    leads[0, 1000:1200] = np.nan
    cleaned, _ = clean_leads(leads, ["AECG1", "acc_x"])

    assert np.array_equal(np.isnan(cleaned), np.isnan(leads))
    assert np.nanvar(cleaned[0]) < 0.1 * np.nanvar(leads[0])
    assert np.array_equal(cleaned[1], leads[1])


def test_clean_maternal_keeps_lead_that_would_be_amplified(monkeypatch):
    artifact = InMemorySignal(MATERNAL * np.array([[1], [1], [1], [-1]]))
    monkeypatch.setattr(maternal, "estimate_beat_artifact", lambda *_: artifact)
    cleaned, summary = clean_leads(MATERNAL + WEAK_FETAL)

    assert summary["limited"] == ["AECG4"]
    assert cleaned[3].var() < 1.1 * (MATERNAL + WEAK_FETAL)[3].var()


def test_clean_maternal_does_not_amplify_empty_bands_of_tone():
    leads = MATERNAL + WEAK_FETAL
    leads[3] = np.sin(2 * np.pi * 8.5 * np.arange(leads.shape[1]) / SAMPLE_RATE)
    _, summary = clean_leads(leads)

    assert max(summary["power_change"][3]["bands_db"]) < 3.1


@pytest.mark.parametrize(("leads", "code"), [(NOISE, "no_heartbeat"), (FETAL + NOISE, "maybe_foetal")])
def test_clean_maternal_warns_without_mother(leads, code):
    with pytest.warns(icasep.CleaningWarning):
        _, summary = clean_leads(leads)

    assert get_codes(summary) == [code]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"names": ["Fp1", "Cz", "O1", "O2"]}, InputError, "scalp channels"),
        ({"sample_rate": None}, InputError, "needs the sample rate"),
        ({"sample_rate": 20}, InputError, "at least 50 samples"),
        ({"method": "sobi"}, OptionError, "method would not be used"),
        ({"artefacts": "maternal,heart"}, OptionError, "both heart and maternal"),
    ],
)
def test_clean_maternal_rejects_unsuitable_request(options, error, message):
    with pytest.raises(error, match=message):
        clean_leads(MATERNAL, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("leads", "names", "is_expected"),
    [
        (MATERNAL + NOISE, LEAD_NAMES, True),
        (MATERNAL + WEAK_FETAL, UNKNOWN_NAMES, True),
        (generate_heart(115, 0.014)[0] + WEAK_FETAL, LEAD_NAMES, True),
        (MATERNAL + NOISE, ["ECG I", "ECG II", "ECG V1", "ECG V5"], False),
    ],
    ids=["abdominal_names", "hidden_fetus", "fast_mother", "adult_ecg"],
)
def test_report_names_next_step_only_for_mother(leads, names, is_expected):
    report = separate_leads(leads, names)

    assert get_hearts(report)
    assert ("only_maternal" in get_codes(report)) == is_expected


def test_report_gives_blink_times_on_input_time_axis():
    eeg = generate_brain_activity() + 200 * np.outer(BLINKS, OCULAR_MAP)
    eeg[1400:1900] = np.nan
    report = icasep.separate(
        dict(zip(ELECTRODES, eeg.T, strict=True)), method="fastica", sample_rate=200
    ).report

    assert report["sources"][0]["event_times"] == pytest.approx([2, 5.5, 11, 13, 19, 24.5, 31, 37], abs=0.05)


def test_has_hidden_fetal_heart_does_not_count_weak_heart_twice():
    slow_noise = np.repeat(generate_sensor_noise((4, 250), 0.3), 20, axis=1).cumsum(1)

    assert not has_hidden_fetal_heart(
        InMemorySignal(0.1 * FETAL + NOISE + 0.05 * slow_noise), SAMPLE_RATE, 125
    )
