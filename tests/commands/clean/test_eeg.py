"""`clean` on synthetic EEG: artefacts are removed, and brain activity is preserved."""

from pathlib import Path

import edfio
import numpy as np
import pytest
from helpers.commands import (
    compute_snr_db,
    parse_json_lines,
    read_csv,
    read_report,
    run_command,
    run_failing_command,
    write_csv,
)
from helpers.eeg import (
    BLINKS,
    ELECTRODES,
    EMG_BURSTS,
    OCULAR_MAP,
    POSITIONS,
    SACCADES,
    SAMPLE_COUNT,
    SAMPLE_RATE,
    TIMES,
    apply_bandpass,
    generate_alpha,
    generate_background,
    generate_brain_activity,
    generate_ecg,
    generate_noise,
    make_scalp_map,
)

from icasep.biosignal.artifact_estimation import ArtifactEstimator
from icasep.biosignal.back_projection import estimate_whole

BRAIN = generate_brain_activity()
ARTIFACTS = {
    "eye": np.outer(150 * BLINKS, OCULAR_MAP),
    "heart": np.outer(100 * generate_ecg(70), POSITIONS[:, 0]),
    "muscle": np.outer(30 * EMG_BURSTS, make_scalp_map("T7")),
    "line": np.outer(20 * np.sin(2 * np.pi * 50 * TIMES), 1 + POSITIONS[:, 1]),
    "channel": np.outer(30 * np.random.default_rng(5).laplace(size=SAMPLE_COUNT), make_scalp_map("T8", 0.01)),
}
FIT_OPTIONS = f"--rate {SAMPLE_RATE} -m fastica"


def run_clean(mixture, options, names=ELECTRODES):
    write_csv("in.csv", mixture, names)
    (summary,) = parse_json_lines(
        run_command(f"clean in.csv -o out.csv --overwrite --json {FIT_OPTIONS} {options}", exit_codes=(0, 3))
    )
    return read_csv("out.csv"), summary


def center_columns(values):
    return values - values.mean(0)


@pytest.mark.slow
@pytest.mark.parametrize("label", ARTIFACTS)
def test_artefacts_removes_only_requested_label(label):
    expected = BRAIN + ARTIFACTS["heart" if label == "eye" else "eye"]
    output, summary = run_clean(expected + ARTIFACTS[label], f"--artefacts {label}")
    assert compute_snr_db(center_columns(expected), center_columns(output)) > 18
    assert [source["label"] for source in summary["removed"]] == [label] * (label != "line")
    assert bool(summary["mains"]) == (label == "line")


def test_artefacts_muscle_preserves_low_frequencies():
    expected = BRAIN + np.outer(4 * generate_alpha(7), make_scalp_map("T7"))
    output, _ = run_clean(expected + ARTIFACTS["muscle"], "--artefacts muscle")
    assert compute_snr_db(apply_bandpass(expected, 8, 11)[:, 5], apply_bandpass(output, 8, 11)[:, 5]) > 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["--like Fp1", "--like F7-F8", "--artefacts eye,heart,muscle,line,channel"]
)
def test_clean_without_artifacts_copies_input_and_does_not_warn(options):
    _, summary = run_clean(BRAIN, options)
    assert Path("out.csv").read_bytes() == Path("in.csv").read_bytes()
    assert summary["findings"]
    assert not {"nothing_alike", "no_hum"} & {warning["code"] for warning in summary["warnings"]}


def test_like_keeps_alpha_source_that_reaches_eog():
    _, summary = run_clean(
        np.c_[BRAIN, 10 * generate_alpha(10) + 0.05 * generate_noise(3)], "--like EOG", [*ELECTRODES, "EOG"]
    )
    assert not summary["removed"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("ECG", "--artefacts heart"), ("chest", "--like chest")])
def test_clean_protects_auxiliary_channel(name, options):
    mixture = np.c_[BRAIN + ARTIFACTS["heart"], 900 * generate_ecg(70) + generate_noise(3)]
    output, summary = run_clean(mixture, options, [*ELECTRODES, name])
    np.testing.assert_array_equal(output[:, -1], read_csv("in.csv")[:, -1])
    assert summary["spared"] == [name]
    assert compute_snr_db(center_columns(BRAIN), center_columns(output[:, :-1])) > 20


@pytest.mark.slow
def test_like_accepts_difference_of_channels():
    common_mode = 30 * generate_background(3)
    mixture = np.c_[
        BRAIN + np.outer(60 * SACCADES, make_scalp_map("F7") - make_scalp_map("F8")),
        common_mode + 20 * SACCADES,
        common_mode - 20 * SACCADES,
    ]
    output, summary = run_clean(mixture, "--like left-eye-right", [*ELECTRODES, "left-eye", "right"])
    assert ["left-eye-right" in source["why"] for source in summary["removed"]] == [True]
    assert compute_snr_db(center_columns(BRAIN), center_columns(output[:, :-2])) > 18
    assert "no channel" in run_failing_command("clean in.csv -o other.csv --like right-wrong")


def test_like_removes_only_combination_of_weakly_correlated_sources(rng):
    sources, mixing = rng.laplace(size=(SAMPLE_COUNT, 9)), rng.normal(size=(9, 9))
    output, summary = run_clean(
        np.c_[sources @ mixing, sources.sum(1)], "--like j --channels 1-9", "abcdefghij"
    )
    assert {source["part"] for source in summary["removed"]} == {"sum"}
    assert compute_snr_db((sources - sources.mean(1, keepdims=True)) @ mixing, output[:, :9]) > 22


def test_like_ignores_excluded_samples():
    mixture = BRAIN + ARTIFACTS["eye"]
    for start in (1400, 4200, 5400):
        mixture[start : start + 300] += 150 * np.random.default_rng(start).normal(size=(300, len(ELECTRODES)))
    _, summary = run_clean(mixture, "--like Fp1 --exclude 7-8.5,21-22.5,27-28.5")
    assert [source["label"] for source in summary["removed"]] == ["eye"]


@pytest.mark.slow
def test_like_keeps_alpha_sources_with_unknown_channel_names():
    mixture = BRAIN + np.outer(12 * generate_alpha(90), make_scalp_map("O1", 0.9))
    names = [f"E{number}" for number in range(len(ELECTRODES))]
    assert not run_clean(mixture, "--like E10 --like E7", names)[1]["removed"]
    assert len(run_clean(mixture + 3 * ARTIFACTS["eye"], "--like E0", names)[1]["removed"]) == 1


def test_like_removes_resonance_of_motion_sensors():
    mixture = np.transpose([generate_alpha(10 * seed) for seed in range(4)]) @ (np.eye(4) + 0.2)
    assert run_clean(mixture, "--like acc_a", [f"acc_{letter}" for letter in "abcd"])[1]["removed"]


def test_like_resolves_electrode_name():
    _, summary = run_clean(
        BRAIN + ARTIFACTS["eye"], "--like fp1-O1", [f"EEG {electrode}-Ref" for electrode in ELECTRODES]
    )
    assert ["EEG Fp1-Ref-EEG O1-Ref" in source["why"] for source in summary["removed"]] == [True]


@pytest.mark.parametrize(("sample_rate", "requirement"), [(40, "50 samples per second"), (1000, "4 seconds")])
def test_artefacts_warns_of_unmet_requirement(sample_rate, requirement):
    _, summary = run_clean(BRAIN[:2000], f"--artefacts eye,heart,line --rate {sample_rate}")
    assert any(
        f"eye or heart: labels need at least {requirement}" in warning["message"]
        for warning in summary["warnings"]
    )
    assert any("too low" in finding for finding in summary["findings"]) == (sample_rate < 100)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["cap.tsv", "cap.locs"])
def test_positions_file_replaces_standard_names(file_name):
    names = [f"E{number}" for number in range(len(ELECTRODES))]
    rows = ["name\tx\ty\tz", "REF\tn/a\tn/a\tn/a"] if file_name == "cap.tsv" else []
    for name, (x, y, z) in zip(names, POSITIONS, strict=True):
        polar = f"1 {np.degrees(np.arctan2(x, y))} {np.degrees(np.arccos(z)) / 144}\t{name}.."
        rows.append(f"{name}\t{90 * x}\t{90 * y}\t{90 * z}" if file_name == "cap.tsv" else polar)
    Path(file_name).write_text("\n".join(rows))
    _, summary = run_clean(BRAIN + ARTIFACTS["eye"], "--artefacts eye", names)
    assert "no_positions" in [warning["code"] for warning in summary["warnings"]]

    result = run_command(f"separate in.csv {FIT_OPTIONS} --positions {file_name} -o fit", exit_codes=(0, 3))
    assert "(eye): blinks" in result.stdout
    reported_positions = np.array(read_report("fit")["input"]["positions"])
    np.testing.assert_allclose(
        reported_positions / np.linalg.norm(reported_positions, axis=1, keepdims=True), POSITIONS, atol=1e-9
    )
    run_command(
        f"clean in.csv --rate {SAMPLE_RATE} --model fit --artefacts eye -o again.csv", exit_codes=(0, 3)
    )
    assert compute_snr_db(center_columns(BRAIN), center_columns(read_csv("again.csv"))) > 18


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("--artefacts blink", 2, "any of eye, heart"),
        ("--artefacts eye", 1, "--rate"),
        ("--positions absent.tsv", 1, "Cannot read absent.tsv"),
        ("--positions mix.wav", 1, "has no positions"),
        ("--positions nan.tsv", 1, "has no positions"),
        ("--positions cap.tsv", 1, "the same names"),
    ],
)
def test_clean_rejects_invalid_label_and_position_options(true_sources, options, exit_code, message):
    Path("cap.tsv").write_text("Cz 0 0 1")
    Path("nan.tsv").write_text("Cz NaN NaN NaN")
    assert message in run_failing_command(f"clean mix.csv -o out.csv {options}", exit_code=exit_code)


def test_summary_gives_power_change_by_band():
    mixture = BRAIN + ARTIFACTS["eye"]
    cleaned, summary = run_clean(mixture, "--artefacts eye")
    change = summary["power_change"][0]

    assert summary["band_edges_hz"] == [0, 1, 4, 8, 13, 30, 45, 65, 100]
    assert change["total_db"] == pytest.approx(
        10 * np.log10(cleaned[:, 0].var() / mixture[:, 0].var()), abs=1
    )
    assert change["bands_db"][1] < -3
    assert change["bands_db"][4] == pytest.approx(0, abs=1)


def test_like_keeps_unnamed_eeg_with_one_alpha_source():
    sources = [generate_alpha(0), *(generate_background(10 * seed) for seed in range(1, 4))]
    _, summary = run_clean(np.transpose(sources) @ (np.eye(4) + 0.7), "--like a", "abcd")

    assert not summary["removed"]


def test_summary_gives_share_that_was_subtracted():
    # On four channels, the source that finds the blinks holds brain activity too.
    columns = [0, 1, 5, 6]
    mixture = (BRAIN + ARTIFACTS["eye"])[:, columns]
    cleaned, summary = run_clean(mixture, "--artefacts eye", [ELECTRODES[index] for index in columns])
    (source,) = summary["removed"]

    assert (source["part"], source["share"] < 0.98) == ("events", True)
    assert summary["variance_removed"] == pytest.approx(
        1 - cleaned.var(0).sum() / mixture.var(0).sum(), abs=0.03
    )


def test_summary_does_not_report_what_fallback_discarded(monkeypatch):
    def estimate_opposite(estimator):
        yield estimate_whole(estimator._sources, [0])._replace(weights=-np.eye(len(ELECTRODES), 1))

    monkeypatch.setattr(ArtifactEstimator, "estimate", estimate_opposite)
    _, summary = run_clean(BRAIN + ARTIFACTS["eye"], "--artefacts eye")

    assert (summary["removed"], summary["variance_removed"]) == ([], 0)
    assert summary["limited"]
    assert Path("out.csv").read_bytes() == Path("in.csv").read_bytes()
    assert "Kept source_01" in summary["findings"][0]


@pytest.mark.slow
def test_clean_does_not_subtract_source_reported_as_kept(monkeypatch):
    estimate_muscle = ArtifactEstimator._estimate_muscle

    def clean_with_muscle_gain(gain):
        def estimate_scaled(estimator, indices):
            estimate = estimate_muscle(estimator, indices)
            return estimate._replace(weights=gain * estimate.weights)

        monkeypatch.setattr(ArtifactEstimator, "_estimate_muscle", estimate_scaled)
        return run_clean(BRAIN + ARTIFACTS["eye"] + ARTIFACTS["muscle"], "--artefacts eye,muscle")

    actual, summary = clean_with_muscle_gain(0.002)

    assert any(finding.startswith("Kept") for finding in summary["findings"])
    assert np.array_equal(actual, clean_with_muscle_gain(0)[0])


def test_terminal_output_gives_change_of_every_channel():
    write_csv("in.csv", BRAIN + ARTIFACTS["eye"], ELECTRODES)
    stdout = run_command(f"clean in.csv -o out.csv {FIT_OPTIONS} --artefacts eye", exit_codes=(0, 3)).stdout

    assert all(name in stdout.partition("Change (dB)")[2] for name in ELECTRODES)


@pytest.mark.slow
def test_model_supplies_its_unit():
    write_csv("in.csv", BRAIN, ELECTRODES)
    run_command(f"separate in.csv {FIT_OPTIONS} --unit uV -o fit", exit_codes=(0, 3))
    run_command(f"clean in.csv --rate {SAMPLE_RATE} --model fit --remove 1 -o out.edf", exit_codes=(0, 3))

    assert edfio.read_edf("out.edf").signals[0].physical_dimension == "uV"
