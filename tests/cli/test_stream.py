"""`icasep stream`: formats, errors, signals and terminals."""

import contextlib
import errno
import io
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
import warnings
from pathlib import Path
lazy import fcntl
lazy import pty

import numpy as np
import pytest
import soundfile
from helpers.commands import (
    ICASEP_COMMAND,
    MIXING,
    SAMPLE_RATE,
    compute_correlations,
    generate_sources,
    read_csv,
    read_report,
    read_sources,
    run_command,
    start_command,
    write_csv,
    write_wav,
)
from helpers.streams import encode_padded_24_bit_wav

import icasep
from icasep.io.pipes.base import PipeReader
from icasep.io.pipes.table import TablePipeCodec

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and terminals")


def run_stream_command(options, stdin, exit_code=0):
    return run_command(f"stream {options}", stdin=stdin, exit_codes=(exit_code,))


def encode_wav(signal, subtype="PCM_16", container="WAV"):
    soundfile.write(file := io.BytesIO(), signal, SAMPLE_RATE, subtype, format=container)
    return file.getvalue()


def decode_wav(content):
    return soundfile.read(io.BytesIO(content))[0]


@pytest.fixture
def short_signal(rng):
    """Too few samples for a fit, so they pass through unchanged."""
    return rng.uniform(-1, 1, (1001, 3))


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
def test_stream_preserves_wav_sample_format(short_signal, subtype, container):
    stdout = run_stream_command("", content := encode_wav(short_signal, subtype, container)).stdout_bytes

    assert soundfile.info(io.BytesIO(stdout)).subtype == subtype
    assert (decode_wav(stdout) == decode_wav(content)).all()


@pytest.mark.parametrize("data_size", [0, 0x7FFF_F000, 0x8000_0000, 0xFFFF_FFFF, 600])
def test_stream_reads_past_incorrect_wav_data_size(short_signal, data_size):
    content = bytearray(valid_wav := encode_wav(short_signal))
    content[4:8], content[40:44] = (
        struct.pack("<I", min(data_size + 36, 0xFFFF_FFFF)),
        struct.pack("<I", data_size),
    )

    assert run_stream_command("", bytes(content)).stdout_bytes.endswith(valid_wav[44:])


def test_stream_ignores_chunk_after_wav_data(short_signal):
    content = bytearray(encode_wav(short_signal) + b"LIST\x0c\0\0\0INFO12345678")
    content[4:8] = struct.pack("<I", len(content) - 8)

    assert run_stream_command("", bytes(content)).stdout_bytes.endswith(encode_wav(short_signal)[44:])


def test_stream_writes_raw_samples_for_raw_input(short_signal):
    content = (short_signal * 30_000).astype(">i2")

    assert (
        run_stream_command("--raw s16be 3 --rate 8000 --channels 3,1", content.tobytes()).stdout_bytes
        == content[:, [2, 0]].tobytes()
    )


def test_stream_with_model_matches_separate_and_clean(true_sources):
    run_command("separate mix.wav -o model")
    run_command("clean mix.wav --model model --remove 2 -o clean.wav")
    content = Path("mix.wav").read_bytes()

    assert np.allclose(
        read_sources("model"),
        decode_wav(run_stream_command("--model model", content).stdout_bytes),
        atol=1e-4,
    )
    cleaned = decode_wav(run_stream_command("--model model --keep 1,3", content).stdout_bytes)
    assert np.allclose(soundfile.read("clean.wav")[0], cleaned, atol=1e-4)


def test_stream_output_does_not_overflow_integer_format(true_sources):
    run_command("separate mix.wav -o model --scale peak")
    mixture = soundfile.read("mix.wav")[0]
    outputs = decode_wav(
        run_stream_command("--model model", encode_wav((3 * mixture).clip(-1, 1))).stdout_bytes
    )

    assert np.diag(compute_correlations(read_sources("model"), outputs)).min() > 0.9


@pytest.mark.parametrize(
    ("text", "expected_suffix"),
    [
        ("1.5 -2\n3 nan\n0 1\n", "1.5 -2.0\n3.0 nan\n0.0 1.0\n"),
        ("\ufeffa;b\r\n1,5;2\r\n;4\r\n0;1", "source_01;source_02\n1,5;2,0\n;4,0\n0,0;1,0\n"),
        ("\ufeff1,2\n3,1\n0,5\n", "1.0,2.0\n3.0,1.0\n0.0,5.0\n"),
        ('"1,5","2,5"\n"3,5","0,5"\n"0,5","1,5"\n', "1.5,2.5\n3.5,0.5\n0.5,1.5\n"),
        ("a;b\n1;2\n0;4\n5;1\n2;2\n7;7\n1,5;2\n", "1.5;2.0\n"),
        (
            "# board 7\ntime,a,b,marker,note\n0.00,1,2,0,=x\n0.01,0,1,0,y\n"
            "# paused\n0.02,5,0,0,y\n0.03,1,1,0,y\n0.04,2,1,3,y\n",
            "time,marker,note,source_01,source_02\n0.00,0,'=x,1.0,2.0\n0.01,0,y,0.0,1.0\n0.02,0,y,5.0,0.0\n"
            "0.03,0,y,1.0,1.0\n0.04,3,y,2.0,1.0\n",
        ),
    ],
)
def test_stream_preserves_table_dialect(text, expected_suffix):
    assert run_stream_command("", text.encode()).stdout.endswith(expected_suffix)


def test_stream_skips_truncated_first_row():
    result = run_stream_command("", b"5,7\n" + b"1,2,3\n0,5,1\n" * 4)

    assert result.stdout == "1.0,2.0,3.0\n0.0,5.0,1.0\n" * 4
    assert "Line 1 has too few cells" in result.stderr


def test_stream_matches_columns_by_name_and_unit_and_keeps_layout():
    mixture = generate_sources() @ MIXING.T
    write_csv("fit.csv", mixture, ["a (uV)", "b (uV)", "c (uV)"])
    write_csv(
        "live.csv",
        np.c_[mixture[:, 2] / 1000, mixture[::-1, 0], mixture[:, :2]],
        ["c (mV)", "other", "a (uV)", "b (uV)"],
    )
    run_command("separate fit.csv -o model")
    run_command("clean live.csv --model model --remove 1 -o clean.csv")
    Path("out.csv").write_text(
        stdout := run_stream_command("--model model --remove 1", Path("live.csv").read_bytes()).stdout
    )

    assert stdout.startswith("c (mV),other,a (uV),b (uV)\n")
    assert np.allclose(read_csv("out.csv"), read_csv("clean.csv"), atol=1e-4)


def test_stream_writes_valid_rows_and_saves_before_reporting_malformed_row(true_sources):
    result = run_stream_command(
        "--save saved_model", Path("mix.csv").read_bytes() + b"1,oops,3\n4,5,6\n", exit_code=1
    )

    assert len(result.stdout.splitlines()) == 8001
    assert "at line 8002, column 2 (b) holds 'oops'" in result.stderr
    assert read_report("saved_model")["input"]["channels"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "stdin", "exit_code", "message"),
    [
        ("", b"", 1, "it is empty"),
        ("", b"RIFF\0\0\0\0WAVEfmt \x10\0", 1, "damaged or truncated"),
        ("", b"RIFF\0\0\0\0WAVEdata\0\0\0\0", 1, "no channels"),
        ("", encode_wav(np.eye(2), "ULAW"), 1, "not plain integers"),
        ("", encode_wav(np.eye(2), container="FLAC"), 1, "neither WAV, AU nor rows"),
        ("", bytes(100), 1, "with --raw"),
        ("", b"a,b\n", 1, "no rows of numbers"),
        ("", b"a,b\n1,2\n0,1\n5,1\n2,2\n3\n", 1, "at line 6, the count of cells is 1"),
        ("", b"1,2\n0,1\n5,1\n2,2\n" + b"1" * (2 << 20), 1, "a line is longer"),
        ("", b"a,b,c\n" + b"1,2,x\n0,1,x\n" * 3 + b'1,2,"x\ny"\n', 1, "at line 8, a quoted cell runs past"),
        ("--raw s16le 2 --rate 8000", encode_wav(np.eye(2)), 1, "Leave out --raw"),
        ("--raw s16le 2", b"", 2, "Give --rate"),
        ("--remove 1", b"", 2, "give --model"),
        ("--model m --save s", b"", 2, "--save would not be used"),
        ("--save -", b"", 2, "Give its name"),
        ("--channels a,c", b"a,b,c\n" + b"1,2,x\n0,1,y\n" * 3, 1, "holds no numbers"),
        ("--overwrite", b"", 2, "--save"),
        ("--save ..", b"", 1, "is not empty. Choose another output directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_stream_reports_one_error_for_invalid_input(options, stdin, exit_code, message):
    stderr = run_stream_command(options, stdin, exit_code).stderr

    assert stderr.count("Error:") == 1
    assert message in " ".join(stderr.split())


@pytest.mark.parametrize("fault", ["duplicate-channel", "outliers"])
def test_stream_reports_unfittable_history_after_writing_all_audio(fault):
    mixture = generate_sources(sample_count=3 * SAMPLE_RATE) @ MIXING.T
    if fault == "outliers":
        mixture, options = np.where(np.arange(len(mixture))[:, None] % 7, mixture, 1e30), ""
    else:
        mixture, options = mixture[:, [0, 0, 1]], "--channels 1,2"
    result = run_stream_command(f"--save saved_model {options}", encode_wav(mixture, "FLOAT"), exit_code=1)

    assert result.stderr.startswith("Error: No model was saved")
    assert len(decode_wav(result.stdout_bytes)) == len(mixture)
    assert not Path("saved_model").exists()


def test_stream_reports_numerical_failure_of_final_fit(true_sources, monkeypatch):
    monkeypatch.setattr("icasep.streaming.final_fit.fit_mixture", lambda *_: np.linalg.inv(np.zeros((2, 2))))

    assert (
        "No model was saved"
        in run_stream_command("--save saved_model", Path("mix.csv").read_bytes(), exit_code=1).stderr
    )


def test_stream_accepts_signaling_nan_without_warning():
    signaling_nans = np.full((50, 2), 0x7FA0_0000, "<u4").tobytes()

    with warnings.catch_warnings(action="error"):
        assert run_stream_command("--raw f32le 2 --rate 8000", signaling_nans).stdout_bytes == bytes(400)


def test_stream_writes_non_extensible_stereo_float_header_for_sox():
    stdout = run_stream_command("", encode_wav(np.eye(2), "FLOAT")).stdout_bytes

    assert struct.unpack_from("<IH", stdout, 16) == (18, 3)


@pytest.mark.slow
@requires_posix
def test_stream_saves_despite_duplicate_signal(true_sources):
    process = start_command("stream --save saved_model -q", stdin=subprocess.PIPE)
    process.stdin.write(b"".join(Path("mix.csv").read_bytes().splitlines(keepends=True)[:600]))
    process.stdin.flush()
    assert all(process.stdout.readline() for _ in range(600))
    for _ in range(2):
        process.terminate()
        time.sleep(0.01)

    assert process.communicate() == (b"", b"")
    assert read_report("saved_model")


@requires_posix
def test_stream_aborts_save_on_signal_after_debounce_period(monkeypatch):
    monkeypatch.setattr(sys.modules["icasep.cli.stream"], "SIGNAL_DEBOUNCE_SECONDS", -1)
    monkeypatch.setattr(
        "icasep.cli.stream_session.StreamSession.save_model", lambda _: signal.raise_signal(signal.SIGINT)
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)

    assert "Aborted" in run_stream_command("--save saved_model", b"1,2\n0,5\n", exit_code=1).stderr


@requires_posix
def test_stream_does_not_rewrite_header_in_append_mode(short_signal):
    Path("in.wav").write_bytes(content := encode_wav(short_signal[:, :2]))
    with Path("in.wav").open("rb") as input_file, Path("out.wav").open("ab") as output_file:
        start_command("stream", stdin=input_file, stdout=output_file).communicate()

    assert Path("out.wav").read_bytes() == content


@requires_posix
@pytest.mark.parametrize(
    ("stream_name", "message"), [("stdin", b"Nothing is piped"), ("stdout", b"go to the terminal")]
)
def test_stream_rejects_terminal_as_audio_input_or_output(short_signal, stream_name, message):
    controller_descriptor, terminal_descriptor = pty.openpty()
    process = start_command("stream", **{"stdin": subprocess.PIPE, stream_name: terminal_descriptor})
    stderr = process.communicate(encode_wav(short_signal[:10]) if process.stdin else None)[1]
    os.close(controller_descriptor)
    os.close(terminal_descriptor)

    assert message in stderr


@pytest.mark.slow
@requires_posix
def test_stream_exits_silently_on_sigint_with_full_output_pipe():
    read_descriptor, write_descriptor = os.pipe()
    process = start_command(
        "stream", stdin=subprocess.PIPE, stdout=write_descriptor, env=os.environ | {"PYTHONUNBUFFERED": ""}
    )
    process.stdin.write(b"1,2\n0,5\n" * 4)
    process.stdin.flush()
    os.read(read_descriptor, 100)
    time.sleep(0.05)
    fcntl.fcntl(write_descriptor, fcntl.F_SETFL, os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while os.write(write_descriptor, bytes(1)):
            pass
    fcntl.fcntl(write_descriptor, fcntl.F_SETFL, 0)
    process.stdin.write(b"1,2\n")
    process.stdin.flush()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    time.sleep(0.05)
    os.close(read_descriptor)
    os.close(write_descriptor)

    assert process.communicate() == (None, b"")
    assert process.returncode == 130


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize(
    ("redirection", "message"),
    [(">&-", b"is closed"), (">> mix.csv", b"redirected to an input file"), ("> /dev/full", b"No space")],
)
def test_stream_reports_one_error_for_unwritable_output(true_sources, redirection, message):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    command_line = (
        f"PYTHONUNBUFFERED= {subprocess.list2cmdline(ICASEP_COMMAND)} stream < mix.csv {redirection}"
    )
    completed = subprocess.run(["bash", "-c", command_line], capture_output=True, check=False)

    assert (completed.returncode, completed.stderr.count(b"\n")) == (1, 1)
    assert message in completed.stderr


def test_stream_saves_model_when_output_disk_is_full(true_sources, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(TablePipeCodec, "encode_block", raise_disk_full)

    assert (
        "No space"
        in run_stream_command("--save saved_model", Path("mix.csv").read_bytes(), exit_code=1).stderr
    )
    assert read_report("saved_model")


@pytest.mark.slow
@requires_posix
def test_stream_writes_rows_before_eof_and_saves_on_sigint(true_sources):
    lines = Path("mix.csv").read_bytes().splitlines(keepends=True)
    process = start_command("stream --save saved_model -q", stdin=subprocess.PIPE)
    for start in range(0, 5000, 100):
        process.stdin.write(b"".join(lines[start : start + 100]))
        process.stdin.flush()
        assert all(process.stdout.readline() for _ in range(100))
    process.send_signal(signal.SIGINT)

    assert process.wait() == 130
    assert process.communicate() == (b"", b"")
    run_command("apply saved_model mix.csv -o out")
    assert np.abs(np.diag(compute_correlations(true_sources, read_sources("out")))).min() > 0.99


@requires_posix
def test_stream_exits_silently_on_broken_pipe(rng):
    write_wav("long.wav", rng.standard_normal((10 * SAMPLE_RATE, 2)))
    with Path("long.wav").open("rb") as file:
        process = start_command("stream", stdin=file)
    process.stdout.read(100)
    process.stdout.close()

    assert process.stderr.read() == b""
    assert process.wait() == 0


@pytest.mark.slow
@requires_posix
def test_stream_shows_running_verdict_on_terminal(true_sources):
    controller_descriptor, terminal_descriptor = pty.openpty()
    with Path("mix.csv").open("rb") as file:
        process = start_command(
            "stream", stdin=file, stderr=terminal_descriptor, env=os.environ | {"TERM": "xterm"}
        )
    process.communicate()

    assert b"Verdict: separated (3 of 3 sources reliable; estimated SIR" in os.read(
        controller_descriptor, 1 << 16
    )
    os.close(controller_descriptor)
    os.close(terminal_descriptor)


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize(
    ("producer", "consumer"),
    [
        (
            "sox mix.wav -t raw - | sox -t raw -r 8000 -c 3 -e signed -b 16 - -t wav -",
            "| sox -t wav - out.wav",
        ),
        ("ffmpeg -i mix.wav -c pcm_s24le -f wav -", "| ffmpeg -i - out.wav"),
        ("ffmpeg -i mix.wav -f wav -", "> out.wav"),
    ],
)
def test_stream_works_in_sox_and_ffmpeg_pipelines(producer, consumer):
    if not shutil.which(program := producer.split()[0]):
        pytest.skip(f"needs {program}")
    sources = generate_sources(sample_count=5 * SAMPLE_RATE)
    write_wav("mix.wav", sources @ MIXING.T)
    command_line = (
        f"set -o pipefail; {producer} | {subprocess.list2cmdline(ICASEP_COMMAND)} stream {consumer}"
    )
    subprocess.run(["bash", "-c", command_line], check=True, capture_output=True, stdin=subprocess.DEVNULL)
    content, outputs = Path("out.wav").read_bytes(), soundfile.read("out.wav")[0]

    assert struct.unpack_from("<I", content, 4)[0] == len(content) - 8
    assert len(outputs) == len(sources)
    assert np.abs(np.diag(compute_correlations(sources[-SAMPLE_RATE:], outputs[-SAMPLE_RATE:]))).min() > 0.99


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("endian", ["BIG", "LITTLE"])
def test_stream_preserves_au_format(short_signal, subtype, endian):
    soundfile.write(file := io.BytesIO(), short_signal, SAMPLE_RATE, subtype, endian, "AU")
    content = file.getvalue()
    stdout = run_stream_command("", content[:8] + b"\xff" * 4 + content[12:]).stdout_bytes

    assert (stdout[:4], soundfile.info(io.BytesIO(stdout)).subtype) == (content[:4], subtype)
    assert (decode_wav(stdout) == decode_wav(content)).all()


@pytest.mark.parametrize(
    ("options", "fields", "message"),
    [
        ("", (24, 0, 1, 8000, 2), "not plain integers"),
        ("", (24, 0, 3, 8000, 0), "0 channels"),
        ("", (24, 0, 3, 0, 2), "at 0 Hz"),
        ("", (8, 0, 3, 8000, 2), "AU header is damaged"),
        ("--raw s16be 2 --rate 8000", (24, 0, 3, 8000, 2), "Leave out --raw"),
    ],
)
def test_stream_rejects_invalid_au(options, fields, message):
    assert message in run_stream_command(options, struct.pack(">4s5I", b".snd", *fields), exit_code=1).stderr


def test_stream_rejects_rate_that_header_cannot_store(short_signal):
    assert "cannot represent" in run_stream_command("--rate 1e10", encode_wav(short_signal), 2).stderr


def test_stream_keeps_level_of_s24_le(short_signal):
    words = (short_signal[:, :2] * 2**23).astype(int)
    stdout = run_stream_command("", encode_padded_24_bit_wav(words)).stdout_bytes

    assert (decode_wav(stdout) == words / 2**23).all()
    assert "not in the low bytes" in run_stream_command("", encode_padded_24_bit_wav(words << 8), 1).stderr


@pytest.fixture
def interrupt_after_first_read(monkeypatch):
    """Send SIGINT between the first read of the samples and their use."""
    read_available = PipeReader.read_available

    def read_and_interrupt(reader):
        if reader.is_interrupted:
            return b""
        data = read_available(reader)
        signal.raise_signal(signal.SIGINT)
        return data

    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(PipeReader, "read_available", read_and_interrupt)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--model model", "--model model --remove 1"])
def test_stream_writes_delayed_audio_on_sigint(true_sources, interrupt_after_first_read, options):
    if options:
        run_command("separate mix.wav -m auxiva -o model", exit_codes=(0, 3))
    stdout = run_stream_command(options, Path("mix.wav").read_bytes(), exit_code=130).stdout_bytes

    assert len(decode_wav(stdout)) == len(true_sources)


def test_stream_writes_complete_rows_on_sigint(interrupt_after_first_read):
    result = run_stream_command("", b"a,b\n1.5,2.5\n0.5,5.5\n1.5,2", exit_code=130)

    assert (result.stdout.splitlines()[1:], result.stderr) == (["1.5,2.5", "0.5,5.5"], "")


def test_stream_exits_silently_on_sigint_within_header(interrupt_after_first_read):
    assert not run_stream_command("", b"a_long_name,b\n", exit_code=130).stderr


def test_stream_errors_name_flags_in_command_and_keywords_in_python():
    assert "-n must be" in run_stream_command("-n 3", b"1,2\n0,5\n", exit_code=2).stderr
    with pytest.raises(icasep.OptionError, match="n_components"):
        icasep.Stream(2, n_components=3)
