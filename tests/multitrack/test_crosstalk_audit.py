"""The measurement of crosstalk in the output, and the fallback where a channel has grown."""

import numpy as np
import pytest
from helpers.commands import SAMPLE_RATE, read_report, run_command
from helpers.multitrack import (
    compute_channel_snr_db,
    generate_conversation,
    simulate_microphones,
    write_tracks,
)

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.threads import limit_blas_threads
from icasep.multitrack.crosstalk_audit import audit_crosstalk

pytestmark = pytest.mark.slow


@limit_blas_threads()
def audit_arrays(mixture, crosstalk, groups=([0], [1])):
    return audit_crosstalk(InMemorySignal(mixture), InMemorySignal(crosstalk), SAMPLE_RATE, groups)


def simulate_session(duration_seconds=20):
    return simulate_microphones(generate_conversation(2, duration_seconds))


def test_audit_passes_exact_cancellation():
    mixture, targets = simulate_session()
    audit = audit_arrays(mixture, mixture - targets)

    assert audit.before_db == pytest.approx(-compute_channel_snr_db(targets, mixture), abs=1)
    assert audit.after_db.max() < -27
    assert not audit.has_failed.any()


@pytest.mark.parametrize("delay_seconds", [0, 0.4, 5])
def test_audit_measures_crosstalk_at_any_lag(delay_seconds):
    mixture, targets = simulate_session()
    expected_db = -compute_channel_snr_db(targets, mixture)
    delay = round(delay_seconds * SAMPLE_RATE)
    delayed = np.array([np.pad(mixture[0], (delay, 0)), np.pad(100 * mixture[1], (0, delay))])
    audit = audit_arrays(delayed, 0 * delayed)

    assert audit.after_db == pytest.approx(expected_db, abs=3)
    assert audit.has_failed.any(0).all()


def test_audit_counts_removed_target():
    mixture, targets = simulate_session()

    assert audit_arrays(mixture, mixture - [[0.7], [1]] * targets).after_db[0] > -10


def test_audit_ignores_what_channels_of_one_source_share():
    mixture, targets = (signal[[0, 0, 1]] for signal in simulate_session())

    assert not audit_arrays(mixture, mixture - targets, [[0, 1], [2]]).has_failed.any()


def test_audit_fades_to_input_where_channel_is_amplified():
    mixture, targets = simulate_session()
    times = np.arange(mixture.shape[1]) / SAMPLE_RATE
    crosstalk = mixture - targets
    crosstalk[0] += 0.5 * np.sin(2 * np.pi * 50 * times) * (abs(times - 8.5) < 0.5)
    limited = read_all(audit_arrays(mixture, crosstalk).crosstalk)

    assert not limited[0, abs(times - 8.5) < 0.5].any()
    assert np.array_equal(limited[:, abs(times - 8.5) > 0.6], crosstalk[:, abs(times - 8.5) > 0.6])
    is_fading = (times > 7.9) & (times < 8)
    assert np.abs(np.diff(limited[0, is_fading] / crosstalk[0, is_fading])).max() < 0.003


def test_debleed_reports_segment_after_pause():
    mixture, _ = simulate_session(40)
    paused = np.delete(mixture[1], slice(28 * SAMPLE_RATE, 29 * SAMPLE_RATE))
    result = run_command("debleed --no-align -o out", *write_tracks([mixture[0, :-SAMPLE_RATE], paused]))
    report = read_report("out")

    segments = report["unreliable_segments"]
    # The pause is at 28 s, and the filters fail from a turn or two before it.
    assert 21 < segments[0]["start_seconds"] < 29
    assert segments[-1]["end_seconds"] > 35
    assert {*segment["tracks"] for segment in segments} == {"a.wav", "b.wav"}
    assert report["verdict"] == "partial"
    assert "Not separated from 0:2" in result.stdout


def test_debleed_reports_crosstalk_that_it_did_not_remove(monkeypatch):
    monkeypatch.setattr("icasep.multitrack.canceller.SegmentedCanceller._write_estimate", lambda *_: None)
    run_command("debleed -o out", *write_tracks([simulate_session()[0]]))

    for track in read_report("out")["tracks"]:
        assert track["state"] == "not_cleaned"
        assert track["bleed_after_db"] == track["bleed_before_db"] > -20
