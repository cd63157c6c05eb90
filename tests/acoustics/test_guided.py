"""Tests of separation that is guided by a diarisation."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import compute_snr_db, read_report, run_command, run_failing_command, write_wav
from helpers.rooms import SAMPLE_RATE, generate_speech, simulate_meeting
from helpers.synthetic import get_warning_codes

import icasep
from icasep.acoustics.guided import separation
from icasep.acoustics.guided.mixture import _compute_pooling_weights
from icasep.acoustics.guided.refinement import RefinedImages
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal
from icasep.ica.optimize.iteration import IterationRunner

TURNS = {"Bo": [(1.5, 4), (6, 8), (10, 12)], "Ada": [(0, 2), (3.5, 6.5), (7.5, 10.5)]}


def simulate_turns(turns_by_position, microphone_count):
    times = np.arange(12 * SAMPLE_RATE) / SAMPLE_RATE
    activity = [sum((start <= times) & (times < end) for start, end in turns) for turns in turns_by_position]
    return simulate_meeting(generate_speech(len(activity), 12) * activity, microphone_count)


def compute_sdr(images, result):
    """Compute each source's SI-SDR, without a permutation."""
    shares = np.diag(np.corrcoef(images.T, result.sources.T), images.shape[1]) ** 2
    return 10 * np.log10(shares / (1 - shares))


@pytest.mark.slow
def test_guided_separation_follows_a_speaker_who_moves_despite_imprecise_turns():
    mixture, images = simulate_turns([TURNS["Ada"], TURNS["Bo"][:1], TURNS["Bo"][1:]], 3)
    turns = {name: np.add(pairs, [0.3, -0.3]) for name, pairs in TURNS.items()}
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE, diarization=turns)
    assert [source["speaker"] for source in result.report["sources"]] == ["Ada", "Bo"]
    assert compute_sdr(np.c_[images[:, 0], images[:, 1:].sum(1)], result).min() > 20
    assert get_warning_codes(result) == set()


@pytest.mark.slow
def test_guided_separation_joins_windows_with_more_speakers_than_microphones(monkeypatch):
    monkeypatch.setattr(separation, "MAX_WINDOW_SECONDS", 6)
    turns = {"a": [(0, 2), (7.5, 10.5)], "b": [(1.5, 4), (10, 12)], "c": [(3.5, 8)]}
    mixture, images = simulate_turns(turns.values(), 2)
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE, diarization=turns)
    assert compute_sdr(images, result).min() > 13


@pytest.mark.slow
def test_guided_separation_restores_the_band_above_its_own():
    mixture, images = simulate_turns([[(0, 1.5)], [(2.5, 4)]], 2)
    # Played four times as fast, the speech fills the band up to 16 kHz.
    turns = {"a": [(0, 0.375)], "b": [(0.625, 1)]}
    result = icasep.separate(mixture[:40_001], sample_rate=4 * SAMPLE_RATE, diarization=turns)
    assert compute_sdr(images[:40_001], result).min() > 12


@pytest.mark.slow
def test_guided_separation_warns_of_unlabelled_speech_and_absent_speakers():
    mixture, _ = simulate_turns([[(0, 1.5)], [(2.5, 4)]], 2)
    turns = {"a": [(0, 1.5)], "late": [(20, 30)]}
    result = icasep.separate(mixture[:40_000], sample_rate=SAMPLE_RATE, diarization=turns)
    assert get_warning_codes(result) == {"absent_speakers", "unlabelled_speech"}
    assert result.report["verdict"] != "separated"


@pytest.mark.slow
def test_guided_separation_avoids_a_noisy_reference_and_skips_silent_windows(monkeypatch, rng):
    monkeypatch.setattr(separation, "MAX_WINDOW_SECONDS", 2)
    mixture = simulate_turns([[(0, 1)], [(1.5, 2.5)]], 3)[0][:24_000]
    mixture[:, 0] = rng.normal(size=len(mixture))
    mixture = np.vstack([mixture, 0 * mixture])
    turns = {"a": [(0, 1)], "b": [(1.5, 60)]}
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE, diarization=turns, dereverb=True)
    assert result.report["details"]["reference_channels"] != [1]
    assert np.isfinite(result.sources).all()


def test_guided_separation_crossfades_windows_and_skips_all_zero_ones(monkeypatch):
    monkeypatch.setattr(separation, "MAX_WINDOW_SECONDS", 2)
    levels = count(1)

    def separate_window(self, window, turns):
        return RefinedImages(np.full((1, window.shape[1]), next(levels)), np.ones(1))

    monkeypatch.setattr(separation._WindowedSeparator, "_separate_window", separate_window)
    microphones = InMemorySignal(np.ones((2, 8000)) * (np.arange(8000) < 4000))
    guide = [IntervalSet(8000, [0, 8000])]
    separator = separation._WindowedSeparator(microphones, 1000, guide, 0, dereverb=False)
    (output,) = np.hstack(list(separator.iterate_blocks(IterationRunner(1, 1))))
    assert (output[0], output[-1], len(output)) == (1, 0, 8000)
    assert np.abs(np.diff(output)).max() < 0.05


def test_guided_separation_pools_only_blocks_of_one_direction():
    scatters = np.array([[[1, 1, 1, 0], [1, 1, -1, 0], [2, 2, 2, 0], [1, 1, -1, 0]]], np.float32).mT
    np.testing.assert_allclose(_compute_pooling_weights(scatters), np.tile(np.eye(2), (2, 2)), atol=1e-3)


def test_guided_separation_removes_noise_despite_digital_silence(rng):
    mixture, images = simulate_turns([[(1, 2), (3, 4)]], 3)
    mixture = mixture[:40_000] + 0.3 * rng.normal(size=(40_000, 3))
    mixture[:6000] = 0
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE, diarization={"a": [(0, 5)]})
    assert compute_sdr(images[:40_000], result).min() > 7


@pytest.mark.slow
def test_diarization_option_names_the_speakers_and_leaves_no_model():
    write_wav("talk.wav", simulate_turns(TURNS.values(), 2)[0][:48_000])
    records = [*((name, *pair) for pair in pairs) for name, pairs in TURNS.items()]
    lines = [f"SPEAKER x 1 {start} {end - start} <NA> <NA> {name}\n" for name, start, end in records]
    Path("talk.rttm").write_text("".join(lines), "utf-8")
    assert "source_02 (Bo)" in run_command("separate talk.wav --diarization talk.rttm -o out").output
    assert Path("out/speakers.rttm").read_text("utf-8").split()[7::10] == ["Ada", "Bo", "Ada"]
    assert read_report("out")["model"] == "guided"
    total = sum(soundfile.read(path)[0] for path in Path("out").glob("*.wav"))
    assert compute_snr_db(soundfile.read("talk.wav")[0][:, 0], total).min() > 40

    run_command("view out")
    assert "--diarization" in run_failing_command("apply out talk.wav -o applied")
    command = "separate talk.wav --diarization out/speakers.rttm -o out --overwrite"
    assert "is an input" in run_failing_command(command)


@pytest.mark.parametrize("option", ["-n 2", "-m auxiva", "--exclude 1-2"])
def test_diarization_option_rejects_a_conflicting_option_before_reading(option):
    assert "--diarization" in run_failing_command(
        f"separate a.wav --diarization a.rttm {option}", exit_code=2
    )


@pytest.mark.parametrize(
    ("diarization", "sample_rate", "message"),
    [
        (TURNS, None, "needs audio with a sample rate"),
        (TURNS, 48_000, "at least 1 s"),
        ({"a": [(5, 6)]}, 2000, "no turn within"),
        (dict.fromkeys(range(33), TURNS["Ada"]), 2000, "limit is 32"),
        ({"a": [(1, 0)]}, 2000, "start <= end"),
        ([(0, 1)], 2000, "map each speaker"),
    ],
)
def test_separate_rejects_an_unusable_diarization(rng, diarization, sample_rate, message):
    with pytest.raises(ValueError, match=message):
        icasep.separate(rng.laplace(size=(4000, 2)), sample_rate=sample_rate, diarization=diarization)
