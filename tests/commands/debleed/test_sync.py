"""`debleed --sync`: the timing of the audio, and the metadata that refers to it."""

import re
import shutil
import struct
import subprocess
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
    simulate_recorder,
    write_tracks,
)
from mutagen.flac import FLAC

from icasep.commands.debleed import session
from icasep.dsp.synchronization import ClockModel
from icasep.dsp.synchronization.clock import Gap
from icasep.io.audio.wav_format import build_chunk


@pytest.fixture
def late_start(monkeypatch):
    """Make the second track start exactly 1 s after the first, and return its samples."""
    groups = [{0: ClockModel(), 1: ClockModel(offset_seconds=1)}]
    monkeypatch.setattr(session, "synchronize_tracks", lambda tracks: groups)
    monkeypatch.setattr("icasep.multitrack.tracks.MIN_FIT_SECONDS", np.inf)
    samples = np.random.default_rng(0).integers(-999, 999, 2 * SAMPLE_RATE) / 2**15
    write_tracks([samples, samples])
    return samples


def append_chunks(name, *chunks):
    body = Path(name).read_bytes()[8:] + b"".join(build_chunk(*chunk) for chunk in chunks)
    Path(name).write_bytes(build_chunk(b"RIFF", body))


def build_bext_chunk(seconds):
    return b"bext", b"scene".ljust(338, b"\0") + struct.pack("<Q", seconds * SAMPLE_RATE) + bytes(256)


def build_cue_chunk(indices):
    points = [struct.pack("<II4s8xI", number, index, b"data", index) for number, index in enumerate(indices)]
    return b"cue ", struct.pack("<I", len(points)) + b"".join(points)


def run_sync(name):
    """Return the warnings by code. The tracks of `late_start` count as too short to clean."""
    run_command(f"debleed a.wav {name} --sync -o out", exit_codes=(3,))
    return {warning["code"]: warning["message"] for warning in read_report("out")["warnings"]}


def test_sync_gives_first_clock_and_keeps_format():
    mixture, targets = simulate_microphones(generate_conversation(2, 10))
    write_tracks([mixture[0, : 8 * SAMPLE_RATE]])
    soundfile.write("b.flac", simulate_recorder(mixture[1], 1, drift_ppm=200, sample_rate=11025), 11025)
    result = run_command("debleed a.wav b.flac --sync -o out --html --strict")

    info, (output, _) = soundfile.info("out/b.flac"), soundfile.read("out/b.flac")
    assert (info.samplerate, info.subtype, info.frames) == (11025, "PCM_16", 8 * 11025)
    assert not output[:10_800].any()
    # The offset is known only to within the propagation delay.
    expected = simulate_recorder(targets[1], sample_rate=11025)
    snrs_db = [
        compute_channel_snr_db(expected[12_000 + lag : 86_000 + lag], output[12_000:86_000])
        for lag in range(-110, 110)
    ]
    assert max(snrs_db) > 10
    assert re.search(r"b\.flac: --sync removed (2\.0|1\.9)\d s", result.stderr)


@pytest.mark.parametrize(("first_stamps", "expected_seconds"), [([100], 100), ([], 499)])
def test_sync_updates_time_stamp_and_cue_points(late_start, first_stamps, expected_seconds):
    ixml = b"<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>%d</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>"
    append_chunks("a.wav", *map(build_bext_chunk, first_stamps))
    cue_chunk = build_cue_chunk([10, SAMPLE_RATE + 10])
    append_chunks("b.wav", build_bext_chunk(500), cue_chunk, (b"iXML", ixml % 7), (b"smpl", bytes(36)))
    warnings = run_sync("b.wav")

    content = Path("out/b.wav").read_bytes()
    assert build_chunk(*build_bext_chunk(expected_seconds)) in content
    assert build_chunk(*build_cue_chunk([SAMPLE_RATE + 10])) in content
    assert ixml % (expected_seconds * SAMPLE_RATE) in content
    assert b"smpl" not in content
    assert "not copied: smpl." in warnings["tags_lost"]


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("WAV", "PCM_16"), ("WAVEX", "PCM_32"), ("WAV", "FLOAT"), ("RF64", "PCM_24"), ("AIFF", "PCM_16")],
)
def test_sync_shifts_samples_exactly_in_input_format(late_start, format, subtype):
    name = "c.aiff" if format == "AIFF" else "c.wav"
    soundfile.write(name, late_start, SAMPLE_RATE, subtype, format=format)
    warnings = run_sync(name)

    with soundfile.SoundFile(f"out/{name}") as file:
        assert (file.format, file.subtype) == (format, subtype)
        assert np.array_equal(file.read(), np.pad(late_start[:SAMPLE_RATE], (SAMPLE_RATE, 0)))
    assert warnings.keys() == {"too_short", "trimmed"}


def test_sync_restores_pause_and_summary_lists_parts(late_start, monkeypatch):
    groups = [{0: ClockModel(), 1: ClockModel(gaps=(Gap(1, 0.5),))}]
    monkeypatch.setattr(session, "synchronize_tracks", lambda tracks: groups)
    append_chunks("b.wav", build_cue_chunk([10, SAMPLE_RATE + 10]))
    stdout = run_command("debleed a.wav b.wav --sync --html -o out", exit_codes=(3,)).stdout

    pause_length = SAMPLE_RATE // 2
    expected = np.insert(late_start, SAMPLE_RATE, np.zeros(pause_length))[: len(late_start)]
    assert np.array_equal(soundfile.read("out/b.wav")[0], expected)
    assert (
        build_chunk(*build_cue_chunk([10, SAMPLE_RATE + pause_length + 10])) in Path("out/b.wav").read_bytes()
    )
    for text in (stdout, Path("out/report.html").read_text("utf-8")):
        assert "b.wav has 2 parts, with the offsets 0.000 s from 0:00, 0.500 s from 0:01" in text


def test_sync_keeps_unset_time_stamp_and_drops_id3_chapters(late_start):
    append_chunks("b.wav", build_bext_chunk(0), (b"id3 ", b"ID3\4CHAP"))

    assert "not copied: id3." in run_sync("b.wav")["tags_lost"]
    assert build_chunk(*build_bext_chunk(0)) in Path("out/b.wav").read_bytes()


def test_sync_reads_no_chunks_from_audio_of_unfinalized_file(late_start):
    header, _, samples = Path("b.wav").read_bytes().partition(b"data")
    header = build_chunk(b"RIFF", header[8:] + build_chunk(b"data", b""))
    Path("b.wav").write_bytes(header + build_chunk(b"smpl", bytes(1)) + samples[4:])

    assert "tags_lost" not in run_sync("b.wav")


def test_sync_warns_of_dropped_aiff_markers(late_start):
    soundfile.write("b.aiff", late_start, SAMPLE_RATE)
    body = Path("b.aiff").read_bytes()[8:] + b"MARK" + struct.pack(">IH", 2, 0)
    Path("b.aiff").write_bytes(b"FORM" + struct.pack(">I", len(body)) + body)

    assert "MARK" in run_sync("b.aiff")["tags_lost"]


def test_sync_removes_timed_tags(late_start):
    soundfile.write("b.flac", late_start, SAMPLE_RATE)
    file = FLAC("b.flac")
    file.update({"title": "Guest", "chapter001": "00:00:00.500"})
    file.save()

    assert "chapter001" in run_sync("b.flac")["tags_lost"]
    assert FLAC("out/b.flac").keys() == ["title"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_sync_accepts_video_only_as_first_track(late_start):
    inputs = ["-f", "lavfi", "-i", "color=size=16x16:duration=1", "-i", "a.wav"]
    subprocess.run(["ffmpeg", "-v", "error", *inputs, "-c:v", "mpeg4", "-c:a", "alac", "a.mp4"], check=True)

    assert "Give that file first" in run_failing_command("debleed b.wav a.mp4 --sync -o out", exit_code=2)
    run_command("debleed a.mp4 b.wav --sync --html -o out", exit_codes=(3,))
    assert not soundfile.read("out/b.wav", SAMPLE_RATE)[0].any()


def test_sync_pads_silent_track_and_warns_of_unrelated_track():
    write_tracks([0.05 * generate_speech(0, 3), 0.05 * generate_speech(1, 2), np.zeros(SAMPLE_RATE)])
    run_command("debleed a.wav b.wav c.wav --sync -o out")

    assert [warning["code"] for warning in read_report("out")["warnings"]][1:] == ["not_synchronized"]
    assert Path("out/b.wav").read_bytes() == Path("b.wav").read_bytes()
    assert soundfile.info("out/c.wav").duration == 3
