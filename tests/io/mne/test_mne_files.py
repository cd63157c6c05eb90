"""FIF, BrainVision and EEGLAB files through the commands, with MNE as the reference reader."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import (
    REPOSITORY_ROOT,
    read_report,
    run_command,
    run_failing_command,
    snapshot_directory,
)
from helpers.mne_data import (
    SCALP_CHANNELS,
    compute_blink_correlation,
    get_events,
    get_positions,
    make_eeg_raw,
    mne,
)
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatlabFunction

from icasep.commands.batch import executors
from icasep.io.mne import eeglab

read_raw = mne.io.read_raw
CLEAN_COMMAND = "clean -m fastica --like VEOG"


@pytest.fixture
def raw(working_directory):
    make_eeg_raw().save("in_raw.fif")
    return read_raw("in_raw.fif", preload=True)


@pytest.mark.parametrize(
    ("name", "has_date"),
    [("out_raw.fif", True), ("out_raw.fif.gz", False), ("out.vhdr", True), ("out.set", False)],
)
def test_clean_keeps_events_positions_and_unselected_channels(name, has_date):
    (raw := make_eeg_raw(has_date=has_date)).save("in_raw.fif")
    stderr = run_command(f"{CLEAN_COMMAND} in_raw.fif -o new/{name}").stderr
    cleaned = read_raw(f"new/{name}")

    assert compute_blink_correlation(raw.get_data("Fp1")) > 0.9
    assert compute_blink_correlation(cleaned.get_data("Fp1")) < 0.1
    assert cleaned.ch_names == raw.ch_names
    assert np.allclose(cleaned.get_data(["T7", "VEOG", "STI"]), raw.get_data(["T7", "VEOG", "STI"]), 1e-6, 0)
    assert get_events(cleaned) == get_events(raw) == [(113, 0, "go, left"), (2000, 200, "BAD_yawn")]
    assert np.allclose(get_positions(cleaned), get_positions(raw), atol=1e-5)
    assert np.isnan(cleaned.get_data("Fp1", reject_by_annotation="NaN")).sum() == 200
    if "fif" in name:
        assert cleaned.info["bads"] == ["T7"]
    else:
        assert "cannot mark T7 as bad" in stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in_raw.fif", "in.vhdr", "in.set"])
def test_separate_excludes_bad_intervals_and_keeps_events(raw, name):
    run_command(f"clean -m fastica in_raw.fif -o copy/{name}")
    run_command(f"separate -m fastica copy/{name} -o out --channels Fp1-C4,Pz,O1")
    run_command("view out")

    assert read_report("out")["input"]["left_out"]["annotated"]["ranges"] == [[2001, 2200]]
    assert np.allclose(read_report("out")["input"]["positions"][0], get_positions(raw)[0], atol=1e-5)
    assert get_events(sources := read_raw("out/sources_raw.fif")) == get_events(raw)
    assert sources.first_samp == read_raw(f"copy/{name}").first_samp
    assert sources.info["meas_date"] + timedelta(seconds=sources.first_time) == datetime(
        2020, 1, 2, 0, 0, 5, tzinfo=UTC
    )
    assert compute_blink_correlation(sources.get_data("source_01")) > 0.99


def test_separate_selects_only_good_data_channels(raw):
    run_command("separate -m fastica in_raw.fif -o out")

    assert read_report("out")["input"]["channels"] == [name for name in SCALP_CHANNELS if name != "T7"]
    assert [item["what"] for item in read_report("out")["input"]["skipped"]] == ["T7", "VEOG", "STI"]


def test_brainvision_keeps_input_headers_and_resolution(raw):
    run_command("clean -m fastica in_raw.fif -o a.vhdr")
    header = (
        Path("a.vhdr").read_text("utf-8").replace("IEEE_FLOAT_32", "INT_16").replace(",,1,µV", ",Cz,0.1,µV")
    )
    Path("a.vhdr").write_text(header + "\n[Comment]\nAmplifier 7\n", "utf-8")
    np.rint(10 * np.fromfile("a.eeg", "<f4")).astype("<i2").tofile("a.eeg")
    run_command(f"{CLEAN_COMMAND} a.vhdr --channels Fp1-C4,Pz,O1 -o b.vhdr")

    assert all(text in Path("b.vhdr").read_text("utf-8") for text in ("Amplifier 7", "Fp1,Cz,0.1"))
    assert np.array_equal(read_raw("b.vhdr").get_data("T7"), read_raw("a.vhdr").get_data("T7"))
    assert compute_blink_correlation(read_raw("b.vhdr").get_data("Fp1")) < 0.1


def test_eeglab_keeps_input_fields(raw):
    raw.drop_channels(["T7", "STI"]).export("a.set")
    fields = {name: value for name, value in loadmat("a.set").items() if name[0] != "_"}
    savemat("a.set", fields | {"history": "pop_reref", "icaact": np.ones((2, 5)), "etc": {"a": {}, "b": 7}})
    run_command(f"{CLEAN_COMMAND} a.set --channels 1-7 -o b.set")
    cleaned = loadmat("b.set", simplify_cells=True)["EEG"]

    assert (cleaned["history"], cleaned["icaact"].size) == ("pop_reref", 0)
    assert cleaned["etc"]["b"] == 7
    assert compute_blink_correlation(read_raw("b.set").get_data("Fp1")) < 0.1


def test_eeglab_drops_matlab_functions_from_header(raw, monkeypatch):
    raw.drop_channels(["T7", "STI"]).export("a.set")
    # SciPy reads a MATLAB function but cannot write one, so the reader is patched to return it.
    function_field = {"etc": MatlabFunction(np.zeros(1))}
    monkeypatch.setattr(
        eeglab, "loadmat", lambda *args, **options: loadmat(*args, **options) | function_field
    )
    run_command("clean -m fastica a.set -o b.set")

    assert loadmat("b.set", simplify_cells=True)["EEG"]["etc"].size == 0


@pytest.mark.parametrize(
    ("name", "reader_name"), [("-epo.fif", "read_epochs"), (".set", "read_epochs_eeglab")]
)
def test_clean_rewrites_epochs_files(raw, name, reader_name):
    epochs = mne.make_fixed_length_epochs(
        raw.set_annotations(None).drop_channels(["T7", "STI"]), 2
    ).load_data()
    if name == ".set":
        epochs.export("a.set")
    else:
        epochs.save(f"a{name}")
    run_command(f"{CLEAN_COMMAND} a{name} --channels 1-7 -o b{name}")
    cleaned = getattr(mne, reader_name)(f"b{name}")

    assert len(cleaned) == 20
    assert compute_blink_correlation(cleaned.get_data("Fp1")) < 0.1
    assert "Epochs cannot be written" in run_failing_command(f"{CLEAN_COMMAND} a{name} -o c.vhdr")
    if name == ".set":
        Path("b.set").rename("renamed.set")
        assert "b.fdt is part of the input" in run_failing_command(
            f"{CLEAN_COMMAND} renamed.set -o b.set --overwrite"
        )
    assert "ends in -epo.fif" in run_failing_command(f"{CLEAN_COMMAND} a{name} -o c.fif")
    assert "ends in _raw.fif" in run_failing_command(f"{CLEAN_COMMAND} in_raw.fif -o c-epo.fif")


def test_brainvision_keeps_positions_with_untyped_eog_and_warns_of_losses(raw):
    raw.set_channel_types({"VEOG": "eeg"}).save("a_raw.fif")
    raw.rename_channels({"VEOG": "X"}).set_eeg_reference(projection=True).save("b_raw.fif")
    eog_stderr, lossy_stderr = (
        run_command(f"clean -m fastica {stem}_raw.fif --channels 1-5 -o {stem}.vhdr").stderr for stem in "ab"
    )

    assert np.allclose(get_positions(read_raw("a.vhdr")), get_positions(raw), atol=1e-5)
    assert all(text in lossy_stderr and text not in eog_stderr for text in ("no positions", "projectors"))


def test_clean_converts_to_and_from_edf(raw):
    raw.drop_channels(["T7", "VEOG", "STI"]).save("few_raw.fif")
    assert "holds only the channels" not in run_command("clean -m fastica few_raw.fif -o a.edf").stderr
    assert np.allclose(read_raw("a.edf").get_data(), raw.get_data(), atol=2e-8)
    raw.export("b.edf")
    run_command("clean -m fastica b.edf -o b_raw.fif")

    assert np.allclose(read_raw("b_raw.fif").get_data(), read_raw("b.edf").get_data(), 1e-5, 1e-12)
    assert get_events(read_raw("b_raw.fif")) == get_events(read_raw("b.edf")) != []


def test_output_never_overwrites_input_sidecar_files(raw):
    run_command("clean -m fastica in_raw.fif -o a.vhdr")
    Path("b.fdt").write_text("existing file")
    shutil.copy("a.vhdr", "renamed.vhdr")

    assert "b.fdt exists" in run_failing_command(f"{CLEAN_COMMAND} in_raw.fif -o b.set")
    assert "part of the input" in run_failing_command(f"{CLEAN_COMMAND} renamed.vhdr -o a.vhdr --overwrite")
    assert "a.vhdr is an input" in run_failing_command(f"{CLEAN_COMMAND} a.vhdr -o a.vhdr")
    original_files = snapshot_directory()
    run_command(f"{CLEAN_COMMAND} in_raw.fif -o a.vhdr --overwrite")
    changed_names = {
        name for name, content in snapshot_directory().items() if original_files[name] != content
    }
    assert changed_names == {"a.eeg", ".a.vhdr.icasep"}


def test_output_through_symlink_is_readable_by_mne(raw):
    Path("store").mkdir()
    Path("a.vhdr").symlink_to("store/b.vhdr")
    run_command(f"{CLEAN_COMMAND} in_raw.fif -o a.vhdr")

    assert compute_blink_correlation(read_raw("a.vhdr").get_data("Fp1")) < 0.1


def test_output_never_overwrites_renamed_marker_file(raw):
    run_command("clean -m fastica in_raw.fif -o a.vhdr")
    Path("a.vhdr").write_bytes(Path("a.vhdr").read_bytes().replace(b"a.vmrk", b"b.vmrk"))
    Path("a.vmrk").rename("b.vmrk")

    assert "b.vmrk is not part of a result" in run_failing_command(
        f"{CLEAN_COMMAND} a.vhdr -o b.vhdr --overwrite"
    )


def test_errors_name_cause_of_invalid_input(raw):
    run_command("clean -m fastica in_raw.fif -o a.vhdr")
    Path("broken.fif").write_bytes(Path("in_raw.fif").read_bytes()[:300])

    assert "Give its header, a.vhdr" in run_failing_command("separate a.eeg")
    assert "MNE cannot open it" in run_failing_command("separate broken.fif")
    assert "lower case" in run_failing_command("clean in_raw.fif -o B.VHDR")
    assert "is for tables" in run_failing_command("separate in_raw.fif --transpose")
    assert "no such file" in run_failing_command("separate none.set")
    assert "Leave out --rate" in run_failing_command("separate in_raw.fif --rate 50", exit_code=2)
    Path("ansi.vhdr").write_text(Path("a.vhdr").read_text("utf-8").replace("UTF-8", "ANSI"), "cp1252")
    assert "cannot encode" in run_failing_command("clean -m fastica ansi.vhdr -o 脳.vhdr")
    Path("a.eeg").unlink()
    assert "a.eeg is missing" in run_failing_command("separate a.vhdr")


def test_missing_mne_error_gives_install_command(raw, monkeypatch):
    monkeypatch.setitem(sys.modules, "mne", None)

    assert 'pip install ".[mne]"' in run_failing_command("separate in_raw.fif")
    assert 'pip install ".[mne]"' in run_failing_command(
        "clean -o a.vhdr", REPOSITORY_ROOT / "sample_data/eeg.edf"
    )


def test_package_import_does_not_import_mne():
    script = "import sys, icasep.cli, icasep; icasep.clean, icasep.separate; sys.exit('mne' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY_ROOT).returncode == 0


def test_batch_lists_only_recordings_and_detects_changed_data_file(raw, monkeypatch):
    monkeypatch.setattr(executors, "open_local_executor", ThreadPoolExecutor)
    run_command("clean -m fastica in_raw.fif -o study/a.vhdr")
    raw.save("study/long_raw.fif", split_size=1_160_000)
    raw.save("study/long_raw-9.fif")
    mne.write_trans("study/head-trans.fif", mne.Transform("head", "mri"))
    assert Path("study/long_raw-1.fif").exists()
    run_command(command := "batch study -m fastica -j 1 -o out --skip-existing", exit_codes=(0, 3))
    first_fingerprint = read_report("out/a")["fingerprint"]
    (2 * np.fromfile("study/a.eeg", "<f4")).tofile("study/a.eeg")
    run_command(command, exit_codes=(0, 3))

    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".summary.csv.icasep",
        "a",
        "long_raw",
        "long_raw-9",
        "summary.csv",
    ]
    assert read_report("out/a")["fingerprint"] != first_fingerprint


@pytest.mark.parametrize(("value", "is_refused"), [("YES", True), ("NO", False)])
def test_brainvision_refuses_big_endian_samples(raw, value, is_refused):
    run_command("clean -m fastica in_raw.fif -o a.vhdr")
    header = Path("a.vhdr").read_text("utf-8")
    Path("a.vhdr").write_text(
        header.replace("[Binary Infos]", f"[Binary Infos]\nUseBigEndianOrder={value}"), "utf-8"
    )

    result = run_command("clean -m fastica a.vhdr -o b.vhdr", exit_codes=(int(is_refused),))

    assert ("UseBigEndianOrder=YES" in result.stderr) == is_refused


@pytest.mark.parametrize(
    ("name", "content", "package"),
    [("a.set", b"MATLAB 7.3".ljust(124) + b"\0\2IM", "pymatreader"), ("a.cnt", b"RIFF\0\0\0\0CNT ", "antio")],
    ids=["set", "cnt"],
)
def test_reader_error_names_missing_package(name, content, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    Path(name).write_bytes(content)

    assert f"The package {package} is needed" in run_failing_command(f"separate {name}")


@pytest.mark.parametrize("target", ["icasep.io.mne.dependency.import_module", "mne.io.read_raw"])
def test_library_load_failure_gives_one_line(raw, target, monkeypatch):
    def fail_import(*_):
        raise ImportError("libscipy.so: failed to map segment from shared object")

    monkeypatch.setattr(target, fail_import)

    assert "Cannot load a library: libscipy.so" in run_failing_command("separate in_raw.fif")


@pytest.mark.parametrize("has_montage", [True, False])
def test_brainvision_warns_if_eog_will_be_read_as_eeg(has_montage, working_directory):
    make_eeg_raw(has_montage=has_montage).save("in_raw.fif")

    output = run_command(f"{CLEAN_COMMAND} in_raw.fif -o out.vhdr").output

    assert ("VEOG will be read as EEG" in output) == (
        read_raw("out.vhdr").get_channel_types("VEOG") == ["eeg"]
    )
    assert ("will be read as EEG" in output) != has_montage
