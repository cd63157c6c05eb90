"""`debleed` end to end: file formats, the report, overwriting and errors."""

import base64
import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import (
    SAMPLE_RATE,
    parse_json_lines,
    read_report,
    run_command,
    run_failing_command,
    snapshot_directory,
    write_csv,
)
from helpers.multitrack import (
    compute_channel_snr_db,
    generate_conversation,
    generate_speech,
    simulate_microphones,
    simulate_recorder,
    write_tracks,
)

from icasep.commands import manifest


@pytest.fixture
def microphones():
    """The contents of a.wav and b.wav, and their targets."""
    mixture, targets = simulate_microphones(generate_conversation(2, 8))
    write_tracks(mixture)
    return mixture, targets


def test_debleed_preserves_format_length_and_timestamp(microphones):
    mixture, targets = microphones
    wav_bytes = Path("a.wav").read_bytes()
    bext_chunk = bytes(338) + struct.pack("<Q", 172_800_000) + bytes(256)
    body = b"WAVEbext" + struct.pack("<I", len(bext_chunk)) + bext_chunk + wav_bytes[12:]
    Path("a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    with soundfile.SoundFile("guest.flac", "w", 11025, 1, "PCM_16") as file:
        file.title = "Guest"
        file.write(simulate_recorder(mixture[1], 1, drift_ppm=25, sample_rate=11025))
    stdout = run_command("debleed a.wav guest.flac -o out").stdout

    input_bytes, output_bytes = Path("a.wav").read_bytes(), Path("out/a.wav").read_bytes()
    assert len(output_bytes) == len(input_bytes)
    assert output_bytes.partition(b"data")[0] == input_bytes.partition(b"data")[0]
    with soundfile.SoundFile("out/guest.flac") as file:
        assert (file.title, file.samplerate, file.subtype) == ("Guest", 11025, "PCM_16")
        expected = simulate_recorder(targets[1], 1, drift_ppm=25, sample_rate=11025)
        assert compute_channel_snr_db(expected, file.read()) > 22
    assert re.search(r"guest\.flac +-1\d dB +-\d\d dB +(1\.00|0\.99)\d s +2[45]\.\d ppm", stdout)


def test_debleed_does_not_attenuate_file_with_full_scale_peaks(microphones):
    mixture, _ = microphones
    write_tracks((mixture / np.quantile(np.abs(mixture), 0.999)).clip(-1, 1), subtype="PCM_16")

    assert "lowered" not in run_command("debleed a.wav b.wav -o out").stderr


def test_debleed_preserves_nan_samples(microphones):
    mixture, targets = microphones
    mixture[0, 100:110] = np.nan
    run_command("debleed -o out", *write_tracks(mixture, subtype="FLOAT"))
    output = soundfile.read("out/a.wav")[0]

    (warning,) = read_report("out")["warnings"]
    assert warning["code"] == "gaps"
    assert warning["message"].startswith("a.wav: NaN or infinite values in 10 samples, first at 0.01")
    assert np.flatnonzero(np.isnan(output)).tolist() == list(range(100, 110))
    assert compute_channel_snr_db(targets[0, 1000:], output[1000:]) > 22


def test_debleed_reports_and_copies_unrelated_file(microphones):
    soundfile.write("other.wav", 0.05 * generate_speech(2, 10)[:, None] * [1, 1], SAMPLE_RATE)
    result = run_command("debleed other.wav a.wav b.wav -o out --strict --json", exit_codes=(3,))

    (summary,) = parse_json_lines(result)
    assert [track["state"] for track in summary["tracks"]] == ["no_shared_sound"] * 2 + ["cleaned"] * 2
    assert len(summary["warnings"]) == 1
    assert "other.wav shares no sound with a.wav, b.wav" in result.stderr
    assert Path("out/other.wav").read_bytes() == Path("other.wav").read_bytes()


def test_debleed_accepts_silent_track_and_advises_converting_lossy_track(microphones):
    soundfile.write("silent.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    soundfile.write("b.ogg", microphones[0][1], SAMPLE_RATE)
    run_command("debleed a.wav b.ogg silent.wav -o out --strict")

    assert read_report("out")["tracks"][2]["state"] == "silent"
    (warning,) = read_report("out")["warnings"]
    assert "use WAV instead" in warning["message"]


def test_debleed_fails_on_too_short_tracks(microphones):
    result = run_command("debleed -o out", *write_tracks(microphones[0][:, :2000]), exit_codes=(3,))

    assert "Too short" in result.stderr


def test_debleed_page_uses_one_gain_and_escapes_file_names(microphones):
    Path("a.wav").rename("<i>&.wav")
    run_command("debleed <i>&.wav b.wav -o out --html")
    page = Path("out/report.html").read_text("utf-8")

    clips = re.findall(r'src="data:audio/wav;base64,([^"]*)', page)
    before, after, _, _ = (soundfile.read(io.BytesIO(base64.b64decode(clip)))[0] for clip in clips)
    solo, pause = slice(0, 2 * SAMPLE_RATE), slice(round(3.3 * SAMPLE_RATE), round(4.7 * SAMPLE_RATE))
    assert after[solo].std() == pytest.approx(before[solo].std(), rel=0.02)
    assert after[pause].std() < 0.1 * before[pause].std()
    assert "<i>" not in page
    assert read_report("out")["outputs"] == [
        "<i>&.wav",
        "b.wav",
        "speakers.rttm",
        "speakers.txt",
        "report.html",
    ]


def test_debleed_overwrites_only_previous_result(microphones, monkeypatch):
    run_command("debleed a.wav b.wav -o out -q")
    first_snapshot = snapshot_directory("out")
    monkeypatch.setenv("ICASEP_THREADS", "1")
    assert "--overwrite" in run_failing_command("debleed a.wav b.wav -o out")
    run_command("debleed a.wav b.wav -o out --overwrite")
    assert snapshot_directory("out") == first_snapshot
    assert "is an input" in run_failing_command("debleed a.wav b.wav -o . --overwrite")
    assert "--html" in run_failing_command("view out")
    assert "format_version" not in read_report("out")
    Path("out/report.json").write_bytes(Path("out/report.json").read_bytes()[:100])
    assert manifest.has_damaged_report(Path("out"))
    Path("out/report.json").unlink()
    assert "not part of a result" in run_failing_command("debleed a.wav b.wav -o out --overwrite")


def test_debleed_rejects_invalid_inputs(microphones):
    Path("second").mkdir()
    Path("second/A.WAV").write_bytes(Path("b.wav").read_bytes())
    write_csv("table.csv", microphones[0].T[:100], "ab")

    assert "one channel" in run_failing_command("debleed a.wav -o out")
    assert "unique file name" in run_failing_command("debleed a.wav second/A.WAV -o out")
    assert "not audio" in run_failing_command("debleed a.wav table.csv -o out")
    assert "needs files" in run_failing_command("debleed - -o out", exit_code=2)
    assert "directory" in run_failing_command("debleed a.wav b.wav -o -", exit_code=2)
    (summary,) = parse_json_lines(run_command("debleed a.wav none.wav -o out --json", exit_codes=(1,)))
    assert "no such file" in summary["error"]
