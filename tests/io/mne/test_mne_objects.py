"""MNE's Raw and Epochs objects as input, and export to its ICA object and to EEGLAB."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import read_report, run_command, run_failing_command
from helpers.mne_data import (
    BLINKS,
    SAMPLE_COUNT,
    SAMPLE_RATE,
    SCALP_CHANNELS,
    compute_blink_correlation,
    get_events,
    get_positions,
    make_eeg_raw,
    mne,
)
from scipy.io import loadmat

import icasep
from icasep.io.mne.instances import convert_mne_instance
from icasep.io.selection import ChannelSelection


def make_meg_raw(rng):
    """Make MEG with an artefact only in the magnetometers, whose values are thirty times smaller."""
    data = rng.normal(size=(18, 5)) @ rng.laplace(size=(5, SAMPLE_COUNT))
    data += 0.3 * rng.normal(size=data.shape)
    data[:6] += 10 * np.outer(rng.normal(size=6), BLINKS)
    info = mne.create_info(18, SAMPLE_RATE, ["mag"] * 6 + ["grad"] * 12)
    return mne.io.RawArray(data * np.repeat([2e-13, 6e-12], [6, 12])[:, None], info)


def assert_ica_matches(ica, raw, sources, mixing):
    """Assert that MNE computes the same sources, and removes the same contribution for two of them."""
    original = raw.get_data(ica.ch_names)
    removed = original - ica.apply(raw.copy(), exclude=[0, 2]).get_data(ica.ch_names)
    assert np.abs(ica.get_sources(raw).get_data()[: sources.shape[1]] - sources.T).max() < 1e-3
    assert (np.abs(removed - mixing[:, [0, 2]] @ sources.T[[0, 2]]).max(1) < 1e-3 * original.std(1)).all()


def test_reduction_weights_channel_kinds_equally(rng):
    result = icasep.separate(raw := make_meg_raw(rng), "fastica", 6)

    assert max(map(compute_blink_correlation, result.sources.T)) > 0.95
    assert max(map(compute_blink_correlation, icasep.separate(raw, "fastica", 0.98).sources.T)) > 0.95
    assert result.to_mne().n_components_ == result.sources.shape[1] == 6
    assert icasep.separate(raw, "fastica", "auto").sources.shape[1] == 6
    assert_ica_matches(result.to_mne(), raw, result.sources, result.mixing)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"n_components": 4}, {"method": "fastica", "units": 3}, {"highpass": 1}]
)
@pytest.mark.parametrize("has_average_reference", [False, True])
def test_to_mne_reproduces_sources_and_their_removal(options, has_average_reference):
    raw = make_eeg_raw()
    if has_average_reference:
        raw.set_eeg_reference(projection=True).apply_proj()
    result = pickle.loads(pickle.dumps(icasep.separate(raw, **options)))
    result.to_mne().save("a-ica.fif")

    assert_ica_matches(mne.preprocessing.read_ica("a-ica.fif"), raw, result.sources, result.mixing)


@pytest.mark.slow
@pytest.mark.parametrize("has_montage", [False, True])
def test_to_mne_plots_and_scores_with_unpositioned_electrode(has_montage):
    pytest.importorskip("matplotlib").use("agg")
    raw = make_eeg_raw(has_montage=has_montage)
    raw.rename_channels({"O1": "X"}).set_channel_types({"VEOG": "eeg"})
    raw.info["chs"][7]["loc"][:] = np.nan
    ica = (result := icasep.separate(raw, "fastica")).to_mne()

    assert_ica_matches(ica, raw, result.sources, result.mixing)
    assert len(ica.plot_components([0, 1], show=False, res=8).axes) == 2
    assert np.abs(ica.score_sources(raw, "VEOG")).argmax() == 0


@pytest.mark.parametrize("name", ["a_raw.fif", "a.edf"])
def test_export_converts_to_mne_and_eeglab_units(name):
    raw = make_eeg_raw().drop_channels(["T7", "VEOG", "STI"])
    if name == "a.edf":
        raw.export(name)
    else:
        raw.save(name)
    raw = mne.io.RawArray(mne.io.read_raw(name).get_data(), raw.info)
    run_command(f"separate {name} -m fastica --format npy -o out")
    run_command("export out -o a-ica.fif")
    run_command("export out -o a.mat")
    Path(name).unlink()
    run_command("export out -o b-ica.fif")
    sources, matrices = np.load("out/sources.npy"), loadmat("a.mat", simplify_cells=True)
    mixing = np.array(read_report("out")["mixing"]) * (1e-6 if name == "a.edf" else 1)

    for ica in map(mne.preprocessing.read_ica, ["a-ica.fif", "b-ica.fif"]):
        assert_ica_matches(ica, raw, sources, mixing)
        assert ica.info["chs"][0]["loc"][1] > 0.06
    activations = matrices["icaweights"] @ matrices["icasphere"] @ raw.get_data(units="uV")
    assert (activations - sources.T).std(1).max() < 1e-3
    assert matrices["labels"].tolist() == raw.ch_names


def test_export_rejects_convolutive_model_and_invalid_name(true_sources):
    run_command("separate mix.wav -m auxiva --max-iter 2 -o out", exit_codes=(0, 3))

    assert "one matrix and its inverse" in run_failing_command("export out -o a-ica.fif")
    assert "ends in -ica.fif" in run_failing_command("export out -o a.fif", exit_code=2)


@pytest.mark.parametrize("preload", [True, False])
def test_clean_returns_new_raw(preload):
    make_eeg_raw().save("a_raw.fif")
    raw = mne.io.read_raw("a_raw.fif", preload=preload)
    cleaned = icasep.clean(raw, like="VEOG")

    assert type(cleaned) is type(raw)
    assert compute_blink_correlation(raw.get_data("Fp1")) > 0.9
    assert compute_blink_correlation(cleaned.get_data("Fp1")) < 0.1
    assert np.array_equal(cleaned.get_data(["T7", "VEOG"]), raw.get_data(["T7", "VEOG"]))
    assert (get_events(cleaned), cleaned.info["bads"], raw.preload) == (get_events(raw), ["T7"], preload)


def test_clean_returns_new_epochs_with_baseline():
    raw = make_eeg_raw()
    epochs = mne.Epochs(
        raw, mne.make_fixed_length_events(raw, duration=2), tmin=0, tmax=1.99, baseline=(0, 0.1)
    )
    cleaned = icasep.clean(epochs, like="VEOG")

    assert (len(cleaned), epochs.preload) == (19, False)
    assert cleaned.get_data("Fp1").std() < 0.5 * epochs.get_data("Fp1").std()
    assert np.abs(cleaned.get_data("Fp1")[..., :11].mean(2)).max() < 1e-15


@pytest.mark.filterwarnings("ignore::icasep.errors.CleaningWarning")
def test_clean_keeps_baseline_mean_of_filtered_epochs():
    events = mne.make_fixed_length_events(raw := make_eeg_raw(), duration=2)
    epochs = mne.Epochs(raw, events, tmin=0, tmax=1.99, baseline=(0, 0.1), preload=True)
    original = epochs.filter(1, None, picks=["eeg", "eog"], method="iir").get_data()
    cleaned = icasep.clean(epochs, method="fastica", remove=1).get_data()

    assert np.array_equal(cleaned[:, [5, 8]], original[:, [5, 8]])
    assert np.abs((cleaned - original)[..., :11].mean(2)).max() < 1e-15


@pytest.mark.parametrize("boundary_sample", [2500, 2501])
def test_eeglab_boundary_marks_discontinuity(boundary_sample):
    raw = make_eeg_raw().set_annotations(
        mne.Annotations((boundary_sample - 0.5) / SAMPLE_RATE, 0, "boundary")
    )

    assert convert_mne_instance(raw, ChannelSelection()).discontinuities == [boundary_sample]


def test_separate_removes_offset_of_each_concatenated_run():
    second_run = make_eeg_raw(1).apply_function(
        lambda samples: samples + 1e-3 * samples[0] / 5e-6, picks="eeg"
    )
    result = icasep.separate(mne.concatenate_raws([make_eeg_raw(), second_run]), "fastica")

    assert max(map(compute_blink_correlation, result.sources[:SAMPLE_COUNT].T)) > 0.99
    assert np.abs(result.sources[:SAMPLE_COUNT].mean(0)).max() < 0.1


def test_clean_accepts_artefact_labels_and_positions():
    raw = make_eeg_raw(has_montage=False)
    Path("cap.csv").write_text(
        "".join(f"E{index},{x},{y},{z}\n" for index, (x, y, z) in enumerate(get_positions(make_eeg_raw())))
    )
    raw.rename_channels({name: f"E{index}" for index, name in enumerate(SCALP_CHANNELS)})
    cleaned = icasep.clean(raw, artefacts=["eye"], positions="cap.csv")

    assert compute_blink_correlation(cleaned.get_data("E0")) < 0.2


def test_separate_rejects_other_mne_types():
    with pytest.raises(icasep.InputError, match="Raw or Epochs, not Evoked"):
        icasep.separate(mne.make_fixed_length_epochs(make_eeg_raw(), 2).average())
