"""`clean` end to end: subtraction, file formats, faulty samples and errors."""

import json
from pathlib import Path

import edfio
import numpy as np
import pytest
import soundfile
from helpers import synthetic
from helpers.commands import (
    MIXING,
    SHARED_DATA_DIRECTORY,
    compute_correlations,
    compute_snr_db,
    generate_sources,
    parse_json_lines,
    read_csv,
    read_report,
    read_sources,
    run_command,
    run_failing_command,
    write_csv,
    write_wav,
)
from scipy.signal import butter, lfilter, sosfiltfilt, welch

SAMPLE_RATE = 250
SAMPLE_COUNT = 10_000
TIMES = np.arange(SAMPLE_COUNT) / SAMPLE_RATE
CHANNEL_NAMES = [*"abcdef", "EOG"]


def generate_recording(seed=0):
    """Return brain activity in six channels and an EOG, blinks of two sources, and two unused scalp maps."""
    rng = np.random.default_rng(seed)
    offsets = (TIMES[:, None] - np.arange(1.3, 39, 2.3)) / 0.08
    pulses = np.exp(-(offsets**2))
    blink, blink_derivative = pulses @ rng.uniform(6, 10, 17), (offsets * pulses) @ rng.uniform(-20, 20, 17)
    weights = rng.normal(size=(7, 7))
    brain = (
        generate_sources(seed, SAMPLE_COUNT) @ weights[:3] + 0.01 * rng.normal(size=(SAMPLE_COUNT, 7)) + 40
    )
    blinks = np.outer(blink, [*weights[3, :6], 8]) + np.outer(blink_derivative, [*weights[4, :6], 0])
    return brain, blinks - blinks.mean(0), weights[5:]


def run_clean(mixture, options):
    write_csv("in.csv", mixture, CHANNEL_NAMES)
    (summary,) = parse_json_lines(run_command(f"clean in.csv -o out.csv --overwrite --json {options}"))
    return read_csv("out.csv"), summary


@pytest.mark.slow
def test_remove_subtracts_sources_as_numbered_by_separate(true_sources):
    run_command("separate mix.csv -m fastica -n 2 -o fit", exit_codes=(0, 3))
    expected = read_csv("mix.csv") - np.outer(
        read_sources("fit")[:, 1], np.array(read_report("fit")["mixing"])[:, 1]
    )
    for options in ("-m fastica -n 2 --remove 2", "--model fit --remove 2", "--model fit --keep 1"):
        result = run_command(f"clean mix.csv -o out.csv --overwrite {options}", exit_codes=(0, 3))
        assert "source_02" in result.stdout
        np.testing.assert_allclose(read_csv("out.csv"), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mix.wav", "mix.csv"])
@pytest.mark.parametrize("options", ["", "--keep 1-3", "--mains --rate 8000"])
def test_clean_with_empty_selection_copies_input(true_sources, name, options):
    assert "Removed nothing" in run_command(f"clean {name} -m fastica -o out/{name} {options}").stdout
    assert Path("out", name).read_bytes() == Path(name).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--rate 250", "--channels 1-6 -m fastica"])
def test_like_removes_every_source_of_blink(options):
    brain, blinks, _ = generate_recording()
    output, summary = run_clean(brain + blinks, f"--like EOG {options}")
    assert compute_snr_db(brain[:, :6], output[:, :6]) > 22
    assert ["EOG" in source["why"] for source in summary["removed"]] == [True, True]
    np.testing.assert_allclose(output.mean(0), (brain + blinks).mean(0), atol=1e-9)


@pytest.mark.slow
def test_like_finds_blinks_despite_drift():
    brain, blinks, _ = generate_recording(1)
    drift = 100 * np.sin(TIMES[:, None] * np.linspace(0.1, 0.9, 7) + np.arange(7))
    output, summary = run_clean(brain + blinks + drift, "--like EOG --rate 250")
    highpassed = sosfiltfilt(butter(4, 1, "high", fs=SAMPLE_RATE, output="sos"), [brain, output], axis=1)
    assert compute_snr_db(*highpassed[:, 500:-500, :6]) > 18
    assert summary["highpass"] == 1


@pytest.mark.slow
def test_clean_does_not_spread_drift_of_one_channel():
    brain, blinks, _ = generate_recording(1)
    brain[:, 6] += 50 * TIMES
    output, _ = run_clean(brain + blinks, "--like EOG --rate 250")
    assert compute_snr_db(brain[:, :6], output[:, :6]) > 8


@pytest.mark.slow
def test_like_finds_artifact_below_drift_cutoff():
    brain, _, weights = generate_recording(2)
    brain[:, 6] = 0.1 * np.random.default_rng(0).normal(size=SAMPLE_COUNT)
    respiration = 5 * np.sin(2 * np.pi * 0.2 * TIMES)
    output, _ = run_clean(brain + np.outer(respiration, [*weights[0, :6], 5]), "--like EOG --rate 250")
    assert compute_snr_db(brain[:, :6], output[:, :6]) > 20


@pytest.mark.slow
@pytest.mark.parametrize("frequency", [50, 59.9])
def test_mains_removes_harmonics_at_any_phase(frequency):
    brain, _, weights = generate_recording()
    hum = sum(
        np.sin(2 * np.pi * harmonic * frequency * TIMES[:, None] + 3 * weights[harmonic - 1]) / harmonic
        for harmonic in (1, 2)
    )
    output, summary = run_clean(brain + hum, "--mains --rate 250")
    assert summary["mains"] == round(frequency)
    assert compute_snr_db(brain, output) > 22


def test_mains_removes_hum_from_mixed_sources(true_sources):
    mixture = true_sources @ MIXING.T
    write_csv(
        "in.csv", mixture + 0.7 * np.sin(2 * np.pi * 50 * TIMES[: len(mixture), None] + [0, 1, 2]), "abc"
    )
    stdout = run_command("clean in.csv --mains --rate 250 -m fastica -o out.csv", exit_codes=(0, 3)).stdout
    assert "50 Hz hum" in stdout
    assert compute_snr_db(mixture, read_csv("out.csv")) > 18


def test_mains_alone_fits_no_model():
    brain, _, _ = generate_recording()
    hum = 3 * np.sin(2 * np.pi * 50 * TIMES[:, None])
    write_csv("in.csv", brain[:, :1] + hum, "a")
    summary = json.loads(run_command("clean in.csv --mains --rate 250 --strict --json -o out.csv").stdout)
    fitted = run_clean(brain + hum, "--mains --rate 250 -m fastica")[1]

    assert summary.keys() == fitted.keys()
    assert (summary["method"], fitted["method"]) == (None, "fastica")
    assert summary["mains_peak"]["before_db"] > 20 > 3 > summary["mains_peak"]["after_db"]
    assert max(min(each["power_change"][0]["bands_db"]) for each in (summary, fitted)) < -3


def test_mains_is_not_subtracted_again_with_source():
    brain, _, _ = generate_recording()
    output, _ = run_clean(
        brain + 30 * np.sin(2 * np.pi * 50 * TIMES[:, None]), "--mains --remove 1 --rate 250 -m fastica"
    )
    assert np.abs(np.exp(2j * np.pi * 50 * TIMES) @ output).max() < 0.1 * len(TIMES)


def test_mains_ignores_sustained_note(true_sources):
    true_sources[:, 0] = np.sin(2 * np.pi * 1000 * np.arange(len(true_sources)) / 8000)
    write_wav("in.wav", true_sources @ MIXING.T)
    assert "Removed nothing" in run_command("clean in.wav --mains -m fastica -o out.wav").stdout


def test_clean_does_not_spread_gap_or_glitch():
    brain, blinks, _ = generate_recording()
    mixture = brain + blinks
    mixture[1000, 0], mixture[2000, 1] = np.nan, 1e5
    output, summary = run_clean(mixture, "--like EOG -m fastica")
    np.testing.assert_allclose(output[[1000, 2000], :6], (mixture - blinks)[[1000, 2000], :6], atol=0.5)
    assert np.isnan(output).sum() == 1
    assert "interpolated" in [warning["code"] for warning in summary["warnings"]]


def test_clean_preserves_table_layout(true_sources):
    rows = [
        f"{index / 100:.2f};{a:.6f};{b:.6f};{c:.6f};rest"
        for index, (a, b, c) in enumerate(true_sources @ MIXING.T)
    ]
    before = ["# Run 4", "time;a;b;c;label", *(row.replace(".", ",") for row in rows)]
    Path("in.csv").write_text("\n".join(before))
    run_command("clean in.csv -m fastica --remove 1 -o out.csv")
    after = Path("out.csv").read_text().split("\n")
    assert after[:2] == before[:2]
    assert after[2] != before[2]
    assert [row.split(";")[::4] for row in after] == [row.split(";")[::4] for row in before]


def test_clean_preserves_edf_header_annotations_and_slower_reference():
    brain, blinks, _ = generate_recording()
    signals = [
        edfio.EdfSignal(channel[::step], SAMPLE_RATE // step, label=name, physical_dimension="uV")
        for channel, name, step in zip((brain + blinks).T, CHANNEL_NAMES, [1] * 6 + [2], strict=True)
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(3, None, "eyes open")]).write("in.edf")
    run_command("clean in.edf --like eog -o out.edf")
    before, after = edfio.read_edf("in.edf"), edfio.read_edf("out.edf")
    assert (after.labels, after.annotations) == (before.labels, before.annotations)
    assert after.signals[0].physical_dimension == "uV"
    np.testing.assert_array_equal(after.signals[6].data, before.signals[6].data)
    assert compute_snr_db(brain[:, :6], np.array([signal.data for signal in after.signals[:6]]).T) > 20


def test_remove_with_convolutive_model_subtracts_source_image():
    rng = np.random.default_rng(0)
    sources = 0.02 * rng.normal(size=(32_000, 2)) * np.repeat(rng.random((40, 2)) ** 3, 800, 0)
    images = [
        np.c_[sources[:, 0], np.roll(sources[:, 0], 3)],
        np.c_[np.roll(sources[:, 1], 5), 0.7 * sources[:, 1]],
    ]
    soundfile.write("in.wav", sum(images), 8000, "PCM_24")
    run_command("clean in.wav -m auxiva --frame 256 --remove 1 -o out.wav", exit_codes=(0, 3))
    assert soundfile.info("out.wav").subtype == "PCM_24"
    assert max(compute_snr_db(image, soundfile.read("out.wav")[0]) for image in images) > 12


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("--remove 4", 1, "has only 3 sources"),
        ("--remove 0", 2, "from 1"),
        ("--remove blink", 2, "from 1"),
        ("--keep ,", 2, "names no source"),
        ("--remove 1 --keep 2", 2, "Give one"),
        ("--like EOG", 1, "--like: there is no channel 'EOG'"),
        ("--mains", 1, "--rate"),
        ("--model fit --seed 1", 2, "--method, --seed would not be used"),
        ("--remove 1 -o mix.wav", 1, "--overwrite"),
        ("--remove 1 -o mix.csv --overwrite", 1, "is an input"),
    ],
)
def test_clean_rejects_invalid_options(true_sources, options, exit_code, message):
    assert message in run_failing_command(
        f"clean mix.csv -m fastica -o out.csv {options}", exit_code=exit_code
    )


@pytest.mark.skipif(not SHARED_DATA_DIRECTORY.exists(), reason="needs the public recordings")
def test_clean_removes_blinks_and_hum_from_real_eeg_and_keeps_alpha():
    path = SHARED_DATA_DIRECTORY / "eeg/eeglab_sample.edf"
    run_command("clean --like FPz --mains -o out.edf", path)
    mixture, output = (
        np.array([signal.data for signal in edfio.read_edf(edf_path).signals])
        for edf_path in (path, "out.edf")
    )
    highpassed = sosfiltfilt(butter(4, 1, "high", fs=128, output="sos"), [mixture, output])
    blink_seconds = np.array(
        [4.1, 24.9, 42.8, 73.1, 92.1, 135.5, 162.5, 165.9, 168.2, 171.2, 179.5, 183.4, 208.2, 224.0]
    )
    blink_indices = np.rint(blink_seconds * 128).astype(int)[:, None] + np.arange(-12, 13)
    before, after = np.abs(highpassed[:, 0, blink_indices]).max(2)
    assert before.min() > 120
    assert after.max() < 90
    assert np.median(after / before) < 0.25
    power = welch(np.array([mixture[-3:], output[-3:]]), 128, nperseg=256)[1].sum(1)
    assert power[1, 16:25].sum() / power[0, 16:25].sum() == pytest.approx(1, abs=0.05)
    assert power[1, 120] < 0.05 * power[0, 120]
    reference_unmixing = read_csv(SHARED_DATA_DIRECTORY / "eeg/eeglab_sample_reference_unmixing.csv")
    reference_blinks = reference_unmixing[2] @ highpassed[0]
    removed = highpassed[0, 0] - highpassed[1, 0]
    assert abs(compute_correlations(reference_blinks[:, None], removed[:, None]).item()) > 0.95


def test_clean_rejects_unwritable_suffix(true_sources):
    assert "gives no format" in run_failing_command(
        "clean mix.wav -m fastica --remove 1 -o out.opus", exit_code=2
    )


@pytest.mark.parametrize(("option", "removed"), [("--remove", [1, 2]), ("--keep", [3])])
def test_repeated_list_options_accumulate(true_sources, option, removed):
    (summary,) = parse_json_lines(
        run_command(f"clean mix.csv -m fastica -o out.csv --json {option} 1 {option} 2")
    )
    assert [source["number"] for source in summary["removed"]] == removed


@pytest.mark.parametrize("options", ["", "--remove 1"])
def test_output_suffix_selects_delimiter(true_sources, options):
    write_csv("in.csv", np.c_[TIMES[:8000], true_sources @ MIXING.T], ["time", *"abc"])
    assert "holds only" not in run_command(f"clean in.csv -m fastica -o out.tsv {options}").stderr
    run_command("clean out.tsv -m fastica -n 2 -o back.csv", exit_codes=(0, 3))
    assert Path("out.tsv").read_text().startswith("time\ta\tb\tc\n")
    assert Path("back.csv").read_text() == Path("out.tsv").read_text().replace("\t", ",")
    result = run_command("clean in.csv -m fastica --channels a,b -o two.tsv", exit_codes=(0, 3))
    assert "holds only" in result.stderr


@pytest.mark.parametrize("name", ["ecg", "EKG ECG"])
def test_like_suggests_closest_channel_name(name):
    write_csv(
        "in.csv",
        np.tile(generate_sources(sample_count=99), 4),
        [*(f"EEG {number}" for number in range(11)), "ECG ECG"],
    )
    message = run_failing_command("clean in.csv -o out.csv --like", name)
    assert "Closest: 'ECG ECG' (12)" in message
    assert "Cannot read" not in message


@pytest.mark.parametrize("ar_coefficient", [0, 0.95])
def test_clean_does_not_spread_clipping(ar_coefficient, rng):
    sources = lfilter([1], [1, -ar_coefficient], rng.laplace(size=(20_000, 3)) ** [3, 1, 1], axis=0)
    sources = (sources - sources.mean(0)) / sources.std(0) * [6, 1, 1]
    mixture, expected = sources @ MIXING.T, sources[:, 1:] @ MIXING[:, 1:].T
    limit = np.quantile(np.abs(mixture[:, 0]), 0.98)
    is_clipped = np.abs(mixture[:, 0]) >= limit
    mixture[:, 0] = mixture[:, 0].clip(-limit, limit)
    np.save("clipped.npy", mixture)
    run_command("clean clipped.npy --remove 1 -o out.npy")
    before, after = (
        np.sqrt(np.mean((output - expected)[is_clipped] ** 2, 0)) for output in (mixture, np.load("out.npy"))
    )

    assert (after < (0.25 if ar_coefficient else 0.6) * before).all()


def test_clean_rejects_model_that_needs_flat_channel(true_sources):
    np.save("fit.npy", true_sources @ MIXING.T)
    np.save("flat.npy", true_sources @ MIXING.T * [1, 0, 1])
    run_command("separate fit.npy -m fastica -o model")

    assert "needs channel_2" in run_failing_command("clean flat.npy --model model --remove 1 -o out.npy")


@pytest.mark.parametrize(
    "corrupt",
    [lambda values: values + 5000 * (np.arange(200) == 9), lambda values: values.clip(-10, 10)],
    ids=["glitch", "clipping"],
)
def test_clean_does_not_spread_faults_in_excluded_interval(corrupt):
    mixture, results = generate_sources() @ np.r_[MIXING, [[1, 1, -1]]].T, []
    mixture[2000:2200] *= 8
    for channel in mixture[2000:2200, 1].copy(), corrupt(mixture[2000:2200, 1]):
        mixture[2000:2200, 1] = channel
        np.save("x.npy", mixture)
        run_command("clean x.npy -m fastica --rate 100 --exclude 19-23 --remove 1 -o out.npy --overwrite")
        results.append(np.load("out.npy")[:, [0, 2, 3]])
    errors = np.abs(results[1] - results[0]).max(1)
    # At the sample of a glitch, every channel is interpolated.
    assert errors[2009] < 30
    assert np.delete(errors, 2009).max() < 0.1


def test_clean_preserves_zero_padding(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng)) + 5
    write_csv("in.csv", np.pad(mixture, ((0, 1000), (0, 0))), "abc")
    run_command("clean in.csv --remove 1 -o out.csv")

    assert not read_csv("out.csv")[-1000:].any()
