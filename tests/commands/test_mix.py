"""`icasep mix`: test mixtures and their ground truth."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import (
    MIXING,
    SAMPLE_RATE,
    compute_snr_db,
    generate_sources,
    parse_json_lines,
    run_command,
    run_failing_command,
    snapshot_directory,
    write_csv,
    write_wav,
)


def read_mixing_record(name):
    return json.loads(Path(f"{name}.mixing.json").read_text())


def test_mix_saves_matrix_that_reproduces_unclipped_mixture(source_signals):
    write_csv("matrix.csv", 9 * MIXING, "abc")
    run_command("mix dry --matrix matrix.csv -o mix.wav")
    mixture, mixing = soundfile.read("mix.wav")[0], np.array(read_mixing_record("mix")["mixing"])
    np.testing.assert_allclose(mixture, source_signals @ mixing.T, atol=1e-6)
    np.testing.assert_allclose(mixing / mixing[0, 0], MIXING)
    assert np.abs(mixture).max() < 0.99


def test_mix_applies_snr_sensors_and_seed(source_signals):
    for directory, seed in (("a", 1), ("b", 1), ("c", 2)):
        run_command(f"mix dry --snr 20 --sensors 5 --seed {seed} -o {directory}/mix.wav")
    assert snapshot_directory("a") == snapshot_directory("b") != snapshot_directory("c")
    noiseless = source_signals @ np.array(read_mixing_record("a/mix")["mixing"]).T
    assert compute_snr_db(noiseless, soundfile.read("a/mix.wav")[0]) == pytest.approx(20, abs=0.2)


def test_mix_delays_sources_and_writes_images(source_signals):
    run_command("mix dry --delay 7 -o mix.wav")
    mixture, record = soundfile.read("mix.wav")[0], read_mixing_record("mix")
    for channel, weights, delays in zip(mixture.T, record["mixing"], record["delays"], strict=True):
        expected = sum(
            weight * np.roll(source, delay)
            for weight, source, delay in zip(weights, source_signals.T, delays, strict=True)
        )
        np.testing.assert_allclose(channel[7:], expected[7:], atol=1e-6)
    np.testing.assert_allclose(soundfile.read("mix.images.wav")[0].sum(1), mixture[:, 0], atol=1e-6)


def test_mix_convolves_impulse_responses(source_signals):
    responses = np.random.default_rng(0).uniform(-1, 1, (2, 40, 2))
    for name, response in zip("pq", responses, strict=True):
        soundfile.write(f"{name}.wav", response, SAMPLE_RATE, "DOUBLE")
    run_command("mix dry/a.wav dry/b.wav --response p.wav --response q.wav -o mix.wav")
    images = np.stack(
        [np.convolve(source_signals[:, i], responses[i, :, 1])[: len(source_signals)] for i in (0, 1)], 1
    )
    assert np.linalg.lstsq(images, soundfile.read("mix.wav")[0][:, 1])[1] < 1e-8


def test_mix_rejects_invalid_inputs_and_options(source_signals):
    write_wav("fast.wav", source_signals[:, 0], 16000)
    write_csv("matrix.csv", MIXING[:, :2], "ab")
    assert "at least two" in run_failing_command("mix dry/a.wav -o mix.wav")
    assert "Resample" in run_failing_command("mix dry fast.wav -o mix.wav")
    assert "2 columns for 3 sources" in run_failing_command("mix dry --matrix matrix.csv -o mix.wav")
    assert "is an input" in run_failing_command("mix dry -o dry/a.wav --overwrite")
    assert "--overwrite" in run_failing_command("mix dry -o fast.wav")
    assert "gives no format" in run_failing_command("mix dry -o mixture", exit_code=2)
    assert "file" in run_failing_command("mix dry -o -", exit_code=2)
    assert "--snr" in run_failing_command("mix dry -o mix.wav --snr nan", exit_code=2)


def test_overwrite_removes_only_previous_images(source_signals):
    run_command("mix dry --delay 3 -o mix.wav")
    run_command("mix dry --delay 4 -o mix.wav --overwrite")
    assert "is an input" in run_failing_command("mix mix.images.wav -o mix.wav --overwrite")
    run_command("mix dry -o mix.wav --overwrite")
    assert not Path("mix.images.wav").exists()
    Path("mix.images.wav").write_text("user data")
    run_command("mix dry -o mix.wav --overwrite")
    assert "mix.images.wav is not part" in run_failing_command("mix dry --delay 3 -o mix.wav --overwrite")
    Path("mix.mixing.json").write_text("{}")
    assert "mix.mixing.json has been modified" in run_failing_command("mix dry -o mix.wav --overwrite")


def test_mix_reports_writer_warnings():
    write_wav("dry.wav", generate_sources(sample_count=8009), 256)
    (record,) = parse_json_lines(run_command("mix dry.wav -o mix.edf --json"))
    assert [warning["code"] for warning in record["warnings"]] == ["padded"]
