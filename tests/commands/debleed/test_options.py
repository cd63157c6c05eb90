"""The options of `debleed`: references, the reduction limit, alignment and dereverberation."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import SAMPLE_RATE, read_report, run_command, run_failing_command
from helpers.multitrack import (
    compute_channel_snr_db,
    generate_conversation,
    generate_speech,
    simulate_microphones,
    write_tracks,
)
from scipy.signal import oaconvolve

from icasep.commands.debleed import session
from icasep.multitrack import tracks
from icasep.multitrack.states import ChannelResult, ChannelState


@pytest.fixture(autouse=True)
def microphones(working_directory):
    """The contents of a.wav and b.wav, and their targets."""
    mixture, targets = simulate_microphones(generate_conversation(2, 8))
    write_tracks(mixture)
    return mixture, targets


def get_warning_codes():
    return [warning["code"] for warning in read_report("out")["warnings"]]


def test_reference_is_aligned_and_removed_but_not_written(microphones):
    mixture, targets = microphones
    Path("far").mkdir()
    soundfile.write("far/a.wav", np.pad(mixture[1], (2 * SAMPLE_RATE, 0)), SAMPLE_RATE)
    stdout = run_command("debleed a.wav --reference far/a.wav -o out --html --strict").stdout

    report = read_report("out")
    assert report["outputs"] == ["a.wav", "speakers.rttm", "speakers.txt", "report.html"]
    assert [track["state"] for track in report["tracks"]] == ["cleaned", "reference"]
    assert report["options"]["reference"] == [report["tracks"][1]["file"]]
    assert report["input"]["alignment"][1]["offset_seconds"] == pytest.approx(-2, abs=0.02)
    assert compute_channel_snr_db(targets[0], soundfile.read("out/a.wav")[0]) > 20
    assert "Wrote 1 file," in stdout


@pytest.mark.parametrize("arguments", ["a.wav b.wav", "a.wav"])
def test_reference_warns_if_no_track_contains_it(arguments):
    soundfile.write("other.wav", 0.05 * generate_speech(2, 8), SAMPLE_RATE)
    result = run_command(f"debleed {arguments} --reference other.wav -o out --strict", exit_codes=(3,))

    assert get_warning_codes() == ["reference_not_found"]
    assert "No track was found to contain other.wav" in result.stderr


def test_max_reduction_limits_gain_and_no_align_skips_search(microphones, monkeypatch):
    mixture, targets = microphones
    monkeypatch.delattr(session, "synchronize_tracks")
    run_command("debleed a.wav b.wav --max-reduction 6 --no-align -o out")

    output = soundfile.read("out/a.wav")[0]
    gain_db = compute_channel_snr_db(targets[0], output) - compute_channel_snr_db(targets[0], mixture[0])
    assert gain_db == pytest.approx(6, abs=1)
    expected = {"dereverb": False, "reference": [], "max_reduction": 6, "align": False, "sync": False}
    assert read_report("out")["options"] == expected
    assert get_warning_codes() == []


def test_dereverb_cleans_mono_track_and_reports_level():
    dry = 0.03 * generate_conversation(2, 8)[0]
    times = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    tail = np.random.default_rng(0).normal(size=len(times)) * np.exp(-8 * times) * (times > 0.07)
    wet = dry + 0.4 * oaconvolve(dry, tail / np.linalg.norm(tail))[: len(dry)]
    write_tracks([wet])
    stdout = run_command("debleed a.wav --dereverb -o out --html --strict").stdout

    output = soundfile.read("out/a.wav")[0]
    assert compute_channel_snr_db(dry, output) > compute_channel_snr_db(dry, wet) + 1
    level_db = read_report("out")["tracks"][0]["reverberation_removed_db"]
    assert level_db == pytest.approx(-compute_channel_snr_db(output, wet), abs=0.2)
    for text in (stdout, Path("out/report.html").read_text("utf-8")):
        assert re.search(rf"(?s)Reverb removed.*{level_db:.0f} dB", text)


def test_separate_names_debleed_for_mono_dereverberation():
    assert "icasep debleed FILE --dereverb" in run_failing_command("separate a.wav --dereverb")
    assert "debleed" not in run_failing_command("separate a.wav")


def test_debleed_advises_separate_for_distant_microphones(monkeypatch):
    results = [ChannelResult(ChannelState.NOT_CLOSE)] * 2
    monkeypatch.setattr(tracks, "estimate_crosstalk", lambda *arguments: (None, results, []))
    result = run_command("debleed a.wav b.wav --no-align -o out --strict", exit_codes=(3,))

    assert get_warning_codes() == ["not_close"]
    assert "`icasep separate`" in result.stderr


def test_debleed_page_starts_with_outcome_files_and_next_step():
    stdout = run_command("debleed a.wav b.wav -o out --html").stdout
    first_section = Path("out/report.html").read_text("utf-8").split("<section")[1]

    (outcome,) = re.findall(r"Verdict: separated \((bleed lowered by .* in 2 of 2 channels)\)", stdout)
    for text in (outcome, 'href="./a.wav"', 'href="./report.json"', "in place of the originals"):
        assert text in first_section


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.wav b.wav --sync --no-align", "only one of them"),
        ("a.wav --reference b.wav --sync", "there is only one"),
        ("a.wav --no-align --dereverb", "no effect on one track"),
        ("a.wav --dereverb --max-reduction 6", "the only channel"),
        ("a.wav b.wav --max-reduction 0", "positive number"),
        ("a.wav b.wav --max-reduction nan", "positive number"),
        ("a.wav --reference ./a.wav", "given twice"),
        ("a.wav --reference b.wav --reference b.wav", "given twice"),
        ("a.wav --reference -", "needs a file"),
    ],
)
def test_debleed_rejects_conflicting_options(arguments, message):
    assert message in run_failing_command(f"debleed {arguments} -o out", exit_code=2)


def test_debleed_never_overwrites_reference():
    Path("out").mkdir()
    Path("b.wav").rename("out/a.wav")

    assert "is an input" in run_failing_command("debleed a.wav --reference out/a.wav -o out --overwrite")


def test_debleed_rejects_too_many_channels_before_reading_more():
    soundfile.write("wide.wav", np.zeros((200, 128)), SAMPLE_RATE)
    missing_names = [f"{index}.wav" for index in range(129)]

    assert "at least 129 channels" in run_failing_command("debleed wide.wav a.wav missing.wav -o out")
    assert "at least 129 channels" in run_failing_command("debleed -o out", *missing_names)
