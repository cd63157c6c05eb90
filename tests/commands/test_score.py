"""`icasep score`: SI-SDR, BSS Eval and the Amari index."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import generate_sources, parse_json_lines, run_command, run_failing_command, write_csv


def test_score_applies_min_sdr_to_separated_mixture(source_signals):
    run_command("mix dry -o mix.wav")
    run_command("separate mix.wav -m fastica -o out")
    (record,) = parse_json_lines(
        run_command("score out --reference dry --matrix mix.mixing.json --min-sdr 25 --json")
    )
    assert record["passed"]
    assert record["amari_index"] < 0.03
    assert (
        "Not every source reaches 90 dB"
        in run_command("score out -r dry --min-sdr 90", exit_codes=(3,)).stderr
    )


def test_score_ignores_order_sign_and_scale(source_signals):
    sources = generate_sources()
    write_csv("estimates.csv", (sources + 0.1 * generate_sources(1))[:, [2, 0, 1]] * [5, -1, 0.1], "xyz")
    (record,) = parse_json_lines(run_command("score estimates.csv -r dry --json"))
    assert [(match["estimate"], match["sign"]) for match in record["matches"]] == [
        ("y", -1),
        ("z", 1),
        ("x", 1),
    ]
    assert [match["si_sdr_db"] for match in record["matches"]] == pytest.approx([20] * 3, abs=0.3)


def test_missing_source_fails_any_threshold(source_signals):
    write_csv("estimates.csv", source_signals[:, :2], "xy")
    assert (
        "No estimate is matched to: c"
        in run_command("score estimates.csv -r dry --min-sdr 0", exit_codes=(3,)).stderr
    )


def test_bss_eval_allows_distortion_filter(source_signals):
    write_csv("estimates.csv", source_signals + np.roll(source_signals, 3, 0), "xyz")
    (record,) = parse_json_lines(run_command("score estimates.csv -r dry --bss-eval --json"))
    assert all(match["si_sdr_db"] < 1 and match["sdr_db"] > 25 for match in record["matches"])


def test_score_rejects_invalid_inputs(source_signals):
    write_csv("short.csv", source_signals[:100], "xyz")
    Path("empty").mkdir()
    assert "same length" in run_failing_command("score short.csv -r dry")
    assert "at least 2,048 samples" in run_failing_command("score short.csv -r short.csv --bss-eval")
    assert "no recordings" in run_failing_command("score empty -r dry")


def test_bss_eval_is_scale_invariant(source_signals):
    def compute_sdrs_db(scale):
        estimates = np.c_[generate_sources() + 0.1 * generate_sources(1), np.zeros(8000)]
        write_csv("estimates.csv", estimates * scale, "wxyz")
        write_csv("true.csv", generate_sources() * scale, "abc")
        (record,) = parse_json_lines(run_command("score estimates.csv -r true.csv --bss-eval --json"))
        return [match["sdr_db"] for match in record["matches"]]

    assert compute_sdrs_db(1e-13) == compute_sdrs_db(1) == pytest.approx([20.3] * 3, abs=0.4)


def test_bss_eval_bounds_memory_for_many_sources(rng):
    np.save("many.npy", rng.laplace(size=(4000, 12)))
    tracemalloc.start()
    try:
        run_command("score many.npy -r many.npy --bss-eval --min-sdr 60")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
