"""`icasep separate`, end to end."""

import io
import signal
import subprocess
from pathlib import Path

import edfio
import numpy as np
import pytest
import soundfile
from helpers.commands import (
    MIXING,
    compute_correlations,
    parse_json_lines,
    read_report,
    read_sources,
    requires_posix,
    run_command,
    run_failing_command,
    snapshot_directory,
    start_command,
    write_csv,
    write_wav,
)


@pytest.mark.parametrize("filename", ["mix.wav", "mix.csv"])
def test_separate_recovers_and_summarizes_sources_by_default(true_sources, filename):
    output = run_command(f"separate {filename}").stdout
    assert np.abs(compute_correlations(true_sources, read_sources("separated/mix"))).max(1).min() > 0.995
    for expected_text in (
        "3 channels",
        "source_03",
        "Kurtosis",
        "converged",
        "Verdict: separated",
        "separated/mix",
    ):
        assert expected_text in output


@pytest.mark.parametrize("options", ["fastica", "fastica --whitening symmetric", "fastica -n 2", "amuse"])
def test_report_matrices_reproduce_source_files(true_sources, options):
    run_command(f"separate mix.wav -o out -m {options}", exit_codes=(0, 3))
    report = {key: np.array(value) for key, value in read_report("out").items()}
    unmixing = report["whitened_unmixing"] / np.sqrt(report["eigenvalues"]) @ report["eigenvectors"].T
    np.testing.assert_allclose(unmixing, report["unmixing"], atol=1e-9)
    gains = [source["gain"] for source in report["sources"]]
    expected = (soundfile.read("mix.wav")[0] - report["mean"]) @ unmixing.T * gains
    np.testing.assert_allclose(read_sources("out"), expected, atol=1e-5)


@pytest.mark.parametrize("scale", ["input", "unit", "peak"])
def test_separate_does_not_clip_audio(true_sources, scale):
    run_command(f"separate mix.wav -m fastica -o out --scale {scale}")
    peaks = np.abs(read_sources("out")).max(0)
    assert peaks.max() < 0.99
    assert scale == "input" or peaks.min() > 0.97
    assert soundfile.info("out/source_01.wav").subtype == "PCM_24"


@pytest.mark.slow
@pytest.mark.parametrize("format", ["wav", "flac", "csv", "npy", "edf", "bdf"])
def test_separate_output_is_independent_of_thread_count(true_sources, format, monkeypatch):
    for thread_count in "12":
        monkeypatch.setenv("ICASEP_THREADS", thread_count)
        run_command(f"separate mix.wav -m fastica -o {thread_count} --format {format}")
    assert snapshot_directory("1") == snapshot_directory("2")


def test_separate_joins_mono_files_and_rejects_unrelated_recordings(true_sources):
    for name, channel in zip("abc", (true_sources @ MIXING.T).T, strict=True):
        write_wav(f"{name}.wav", channel)
    run_command("separate a.wav b.wav c.wav -m fastica -o out")
    assert read_report("out")["input"]["channels"] == ["a", "b", "c"]
    write_wav("other.wav", true_sources[::-1] @ MIXING.T)
    assert "icasep batch" in run_failing_command("separate mix.wav other.wav")


def test_json_prints_one_record_on_success_and_failure(true_sources):
    (record,) = parse_json_lines(run_command("separate mix.wav -m fastica -o out --json"))
    assert (record["files"], record["output"], record["verdict"]) == (["mix.wav"], "out", "separated")
    (record,) = parse_json_lines(run_command("separate none.wav --json", exit_codes=(1,)))
    assert record["files"] == ["none.wav"]
    assert "no such file" in record["error"]


def test_quiet_prints_nothing_and_verbose_prints_each_iteration(true_sources):
    assert run_command("separate mix.wav -m fastica -o a -q").output == ""
    assert (
        run_command("separate mix.wav -m fastica -o b -v").stderr.count("change")
        == read_report("b")["iterations"]
    )


def test_strict_fails_without_convergence(true_sources):
    command_line = "separate mix.wav -m fastica --tol 0 --max-iter 20 --overwrite -o out"
    assert "did not converge" in run_command(command_line).stderr
    run_command(command_line, "--strict", exit_codes=(3,))
    assert not read_report("out")["converged"]


def test_separate_writes_inseparable_sources_with_exit_status_3():
    write_csv("noise.csv", np.random.default_rng(0).normal(size=(4000, 3)) @ MIXING.T, "abc")
    run_command("separate noise.csv -m fastica -o out", exit_codes=(3,))
    assert read_report("out")["verdict"] == "failed"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("-m amuse --contrast exp", "amuse does not use --contrast"),
        ("-m fastica --alpha 3", "from 1 to 2"),
        ("-n many", "-n must be"),
        ("-m none", "'none' is not one of"),
        ("--rate nan", "--rate must be"),
        ("--highpass 4000", "below half"),
        ("-o - --json", "both need standard output"),
        ("-o - --html", "needs an output directory"),
    ],
)
def test_separate_rejects_invalid_options(true_sources, options, expected_message):
    assert expected_message in run_failing_command(f"separate mix.wav {options}", exit_code=2)


def test_separate_rejects_invalid_input_without_writing(true_sources):
    write_wav("mono.wav", true_sources[:, 0])
    Path("cut.wav").write_bytes(b"RIFF")
    assert "only one channel" in run_failing_command("separate mono.wav")
    assert "cut.wav" in run_failing_command("separate cut.wav")
    assert "--rate" in run_failing_command("separate mix.csv --format wav")
    assert "not a directory" in run_failing_command("separate mix.wav -o mono.wav/out")


def test_overwrite_replaces_only_managed_files(true_sources):
    run_command("separate mix.wav -m fastica -o out")
    Path("out/notes.txt").write_text("user data")
    assert "--overwrite" in run_failing_command("separate mix.wav -m fastica -o out")
    run_command("separate mix.csv -m fastica -o out --overwrite")
    assert set(snapshot_directory("out")) == {"notes.txt", "report.json", "sources.csv"}
    assert "is an input" in run_failing_command("separate out/sources.csv -m fastica -o out --overwrite")
    Path("out/source_01.wav").write_text("user data")
    assert "does not replace it" in run_failing_command("separate mix.wav -m fastica -o out --overwrite")


@pytest.mark.slow
def test_separate_reads_stdin_and_writes_stdout(true_sources):
    process = start_command("separate - -m fastica -o -", stdin=subprocess.PIPE)
    stdout, stderr = process.communicate(Path("mix.wav").read_bytes())
    assert b"Verdict" in stderr
    assert set(snapshot_directory()) == {"mix.wav", "mix.csv"}
    run_command("separate - -m fastica", stdin=Path("mix.wav").read_bytes())
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(stdout))[0], read_sources("separated/stdin"))


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interruption_preserves_previous_result(true_sources, signal_number):
    run_command("separate mix.wav -m fastica -o out")
    snapshot = snapshot_directory()
    process = start_command("separate mix.wav -m fastica --tol 0 --max-iter 1000000 -o out --overwrite -v")
    process.stderr.readline()
    process.send_signal(signal_number)
    stderr = process.communicate()[1]
    assert (process.returncode, b"Traceback" in stderr) == (130, False)
    assert snapshot_directory() == snapshot


def test_repeated_channels_options_are_concatenated(true_sources):
    run_command("separate mix.csv -m fastica --channels c --channels a,b -o out")
    assert read_report("out")["input"]["channels"] == ["c", "a", "b"]


def test_single_channel_error_lists_skipped_channels(true_sources):
    high_rate_signal, low_rate_signal = (
        edfio.EdfSignal(true_sources[:200, 0], 100, label="a"),
        edfio.EdfSignal(true_sources[:20, 1], 10, label="b"),
    )
    edfio.Edf([high_rate_signal, low_rate_signal]).write("uneven.edf")
    assert "Skipped: b (sampled at 10 Hz, not 100). Resample" in run_failing_command("separate uneven.edf")
    assert "Skipped: b (not selected), c" in run_failing_command("clean mix.csv --channels a -o out.csv")
