"""MP4, M4A, MOV, MKV and WebM files, which ffmpeg creates and inspects independently of icasep."""

import io
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import (
    requires_posix,
    run_failing_command,
    snapshot_directory,
    start_command,
    wait_until,
)
from mutagen.flac import FLAC
from mutagen.mp4 import MP4

from icasep.commands.batch.discovery import is_recording
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, MappedSignal
from icasep.errors import InputError, OptionError, OutputError
from icasep.io import writing
from icasep.io.audio.retimed_copy import write_retimed_copy
from icasep.io.ffmpeg import encoding
from icasep.io.pipes.base import PipeReader
from icasep.io.pipes.detection import open_pipe_codec
from icasep.io.reading import read_recording
from icasep.io.selection import ChannelSelection

SAMPLE_RATE = 48_000
SAMPLE_COUNT = 24_000
IMPULSE_INDEX = 12_000
VIDEO_INPUT = "-f lavfi -i testsrc=duration=1:size=16x16:rate=5"
MP4_SIGNATURE = b"\0\0\0\x1cftypM4A "

requires_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def run_ffmpeg(arguments):
    return subprocess.check_output(["ffmpeg", "-nostdin", "-v", "error", *arguments.split()], timeout=60)


def probe_file(path, entries):
    command = [
        "ffprobe",
        "-v",
        "error",
        "-show_data_hash",
        "md5",
        "-show_entries",
        entries,
        "-of",
        "json",
        path,
    ]
    return json.loads(subprocess.check_output(command))


def write_impulses(channel_count=2):
    """Write impulses.wav, in which channel i has an impulse at `IMPULSE_INDEX + 100 i`, and return it."""
    samples = np.random.default_rng(0).integers(-64, 64, (channel_count, SAMPLE_COUNT)) / 2**15
    samples[range(channel_count), IMPULSE_INDEX + 100 * np.arange(channel_count)] = 0.75
    soundfile.write("impulses.wav", samples.T, SAMPLE_RATE, "FLOAT")
    return samples


def rewrite_halved(path, output_name, **read_options):
    """Write a copy with the selected channels halved. Return the input's recording and the warning codes."""
    recording = read_recording([Path(path)], **read_options)
    halved = MappedSignal(recording.signal, lambda block: block / 2)
    return recording, [
        warning.code for warning in writing.rewrite_recording(recording, halved, Path(output_name))
    ]


@requires_ffmpeg
@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "codec", "start_seconds"), [("mp4", "aac", 0), ("mp4", "aac", 0.25), ("webm", "libopus", 0.25)]
)
def test_rewrite_keeps_length_and_sync_of_lossy_audio(suffix, codec, start_seconds):
    write_impulses()
    video_codec = "libvpx" if suffix == "webm" else "mpeg4"
    run_ffmpeg(
        f"{VIDEO_INPUT} -itsoffset {start_seconds} -i impulses.wav -c:v {video_codec} -c:a {codec} a.{suffix}"
    )
    before, codes = rewrite_halved(f"a.{suffix}", f"b.{suffix}")
    after = read_recording([Path(f"b.{suffix}")])
    assert codes == ["lossy_format"]
    assert (after.layout.origin, after.signal.sample_count) == (
        before.layout.origin,
        before.signal.sample_count,
    )
    assert read_all(after.signal).argmax(1).tolist() == read_all(before.signal).argmax(1).tolist()
    if not start_seconds:
        assert after.signal.sample_count == SAMPLE_COUNT
        assert read_all(after.signal)[0].argmax() == IMPULSE_INDEX


@requires_ffmpeg
@pytest.mark.slow
def test_rewrite_keeps_other_streams_and_metadata():
    samples = write_impulses()
    Path("text.srt").write_text("1\n00:00:00,000 --> 00:00:00,400\nHello\n")
    Path("tags.txt").write_text(
        ";FFMETADATA1\ntitle=Talk\n[CHAPTER]\nTIMEBASE=1/10\nSTART=1\nEND=4\ntitle=One\n"
    )
    run_ffmpeg(
        f"{VIDEO_INPUT} -i impulses.wav -itsoffset 0.25 -i impulses.wav -i text.srt -i tags.txt "
        "-map_metadata 4 -map 1 -map 0 -map 2 -map 3 -c:v mpeg4 "
        "-c:0 flac -sample_fmt:0 s16 -c:2 aac -ar:2 16000 -ac:2 1 "
        "-metadata:s:0 language=deu -disposition:0 comment -disposition:2 default a.mkv"
    )
    before, codes = rewrite_halved("a.mkv", "b.mkv", channels="1")
    entries = (
        "stream=codec_name,sample_rate,sample_fmt,start_time:stream_disposition:stream_tags=language:chapter:"
        "format_tags=title:packet=stream_index,pts,data_hash"
    )
    expected, actual = probe_file("a.mkv", entries), probe_file("b.mkv", entries)
    for document in (expected, actual):
        packets = [(row["stream_index"], row["pts"], row["data_hash"]) for row in document["packets"]]
        document["packets"] = sorted(packet for packet in packets if packet[0] != 0)
    assert actual == expected
    assert codes == []
    with pytest.raises(OptionError, match=r"lose sync with stream 1 \(mpeg4\)"):
        write_retimed_copy(before.layout, before.layout.full_signal, Path("c.mkv"), int, None)
    assert [item.reason for item in before.skipped] == 2 * ["not selected"] + 2 * ["not audio"]
    assert before.marked_intervals["not_recorded"].starts.tolist() == [SAMPLE_COUNT]
    assert read_all(before.layout.full_signal)[2].argmax() == pytest.approx(2 * IMPULSE_INDEX, abs=150)
    actual_samples = np.frombuffer(run_ffmpeg("-i b.mkv -map 0:0 -f f32le -"), "<f4").reshape(-1, 2).T
    assert np.array_equal(actual_samples, np.rint(samples * [[2**14], [2**15]]) / 2**15)


@requires_ffmpeg
@pytest.mark.slow
def test_rewrite_keeps_surround_order_and_itunes_tags_under_any_file_name():
    samples = write_impulses(6)
    run_ffmpeg("-i impulses.wav -c:a alac -metadata title=Song a.m4a")
    tags = MP4("a.m4a")
    tags["----:com.apple.iTunes:MOOD"] = [b"calm"]
    tags.save()
    path = Path("a.m4a").rename("-concat:50%d.wav" if os.name == "posix" else "-50%d.wav")
    recording, _ = rewrite_halved(path, "-b%d.m4a")
    assert MP4("-b%d.m4a")["----:com.apple.iTunes:MOOD"] == [b"calm"]
    assert np.array_equal(read_all(read_recording([Path("-b%d.m4a")]).signal), samples / 2)
    delayed = np.pad(samples, ((0, 0), (100, 0)))
    assert write_retimed_copy(recording.layout, InMemorySignal(delayed), Path("c.m4a"), int, None) == []
    assert run_ffmpeg("-i c.m4a -f f32le -") == delayed.T.astype("<f4").tobytes()
    assert writing.rewrite_recording(recording, recording.signal, Path("b.flac")) == []
    assert FLAC("b.flac")["title"] == ["Song"]
    assert FLAC("b.flac")["waveformatextensible_channel_mask"] == ["0x003F"]


@requires_ffmpeg
@pytest.mark.slow
def test_rewrite_keeps_camera_streams_or_warns():
    write_impulses()
    options = "-map 0 -map 1 -c:0 mpeg4 -timecode 01:00:00:00"
    run_ffmpeg(
        f"{VIDEO_INPUT} -i impulses.wav -f lavfi -i color=size=16x16:duration=0.04 "
        f"{options} -c:a pcm_s16be -f mov -brand XAVC camera.mp4 "
        f"{options} -c:a alac -map 2 -c:2 png -disposition:2 attached_pic cover.mp4"
    )
    for name, expected_tags in {
        "camera.mp4": "mp4v twos tmcd",
        "cover.mp4": "mp4v alac tmcd [0][0][0][0]",
    }.items():
        assert rewrite_halved(name, "copy.mp4")[1] == []
        streams = probe_file("copy.mp4", "stream=codec_tag_string:stream_tags=timecode")["streams"]
        assert [stream["codec_tag_string"] for stream in streams] == expected_tags.split()
        assert streams[0]["tags"]["timecode"].startswith("01:00:00:0")
        Path("copy.mp4").unlink()
    Path("data.mp4").write_bytes(Path("camera.mp4").read_bytes().replace(b"tmcd", b"mebx"))
    assert rewrite_halved("data.mp4", "copy.mp4")[1] == ["streams_lost"]


@requires_ffmpeg
@pytest.mark.slow
def test_read_fills_timestamp_gap_up_to_a_limit():
    write_impulses()
    for name, seconds in {"short": 0.5, "long": 1000}.items():
        shift = f"asetnsamples=480,asetpts=PTS+gte(N\\,4800)*{seconds}/TB"
        run_ffmpeg(f"-i impulses.wav -af {shift} -c:a pcm_s16le {name}.mkv")
    samples = read_all(read_recording([Path("short.mkv")]).signal)
    assert samples[0].argmax() == IMPULSE_INDEX + SAMPLE_RATE // 2
    assert not samples[:, 4800:28_800].any()
    with pytest.raises(InputError, match="timestamps span 1,00"):
        read_recording([Path("long.mkv")])


@requires_ffmpeg
@pytest.mark.slow
def test_read_rejects_unusable_files():
    write_impulses()
    run_ffmpeg(f"{VIDEO_INPUT} -i impulses.wav -map 0 -c:v mpeg4 silent.mp4 -map 1 -c:a flac whole.mkv")
    data = Path("whole.mkv").read_bytes()
    Path("truncated.mkv").write_bytes(data[: len(data) * 3 // 4])
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile whole.mkv\n")
    for name, message in {
        "silent.mp4": "no audio stream",
        "truncated.mkv": "truncated or corrupt",
        "playlist.mp4": "not MP4, M4A, MOV, MKV or WebM",
    }.items():
        with pytest.raises(InputError, match=message):
            read_recording([Path(name)])


@requires_ffmpeg
@pytest.mark.slow
def test_output_check_reports_missing_encoder(monkeypatch):
    write_impulses()
    run_ffmpeg("-i impulses.wav a.m4a")
    monkeypatch.setitem(encoding.ENCODER_BY_CODEC, "aac", "absent")
    with pytest.raises(OutputError, match=r"cannot encode stream 0 \(aac\)"):
        writing.check_recording_output(read_recording([Path("a.m4a")]), Path("b.m4a"))


@requires_ffmpeg
@pytest.mark.slow
def test_container_is_read_from_standard_input(monkeypatch):
    samples = write_impulses()
    run_ffmpeg("-i impulses.wav -c:a alac a.m4a")
    with Path("a.m4a").open("rb") as file:
        codec = open_pipe_codec(PipeReader(file), ChannelSelection(), None, None)
        assert np.array_equal(np.hstack(list(codec.read_blocks())), samples)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("a.m4a").read_bytes())))
    assert np.array_equal(read_all(read_recording([Path("-")]).signal), samples)


@requires_posix
@pytest.mark.slow
def test_interrupt_kills_ffmpeg(tmp_path):
    Path("a.m4a").write_bytes(MP4_SIGNATURE)
    Path("ffprobe").write_text(f"#!/bin/sh\necho $$ > new; mv new pid; exec {shutil.which('sleep')} 60\n")
    Path("ffprobe").chmod(0o755)
    with start_command(
        "separate a.m4a", env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ) as process:
        wait_until(Path("pid").exists)
        process.send_signal(signal.SIGINT)
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)
    assert snapshot_directory().keys() == {"a.m4a", "ffprobe", "pid"}


def test_read_reports_missing_ffmpeg(monkeypatch, tmp_path):
    Path("a.m4a").write_bytes(MP4_SIGNATURE)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on the PATH. Install FFmpeg" in run_failing_command("separate a.m4a")


def test_clean_refuses_to_convert_to_a_container(true_sources):
    message = run_failing_command("clean mix.wav --remove 1 -o mix.m4a", exit_code=2)
    assert "only as a cleaned copy of one .m4a file" in message


def test_batch_discovers_containers():
    assert all(is_recording(Path(f"a.{suffix}")) for suffix in ("mp4", "m4a", "MOV", "mkv", "webm"))
