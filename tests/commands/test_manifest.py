"""Only a file that is still as icasep wrote it is deleted or replaced, in every command."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.commands import (
    parse_json_lines,
    read_report,
    run_command,
    run_failing_command,
    snapshot_directory,
)

from icasep.commands import manifest, staging
from icasep.commands.batch import executors
from icasep.commands.settings import SeparationSettings
from icasep.errors import OutputError
from icasep.report import storage
from icasep.report.checksums import HTML_TRAILER, REPORT_TRAILER

SEPARATE_COMMAND = "separate mix.wav -m fastica -o out"
CLEAN_COMMAND = "clean mix.csv --rate 100 --unit uV -m fastica --remove 1"
BATCH_COMMAND = "batch mix.wav -m fastica -o out"

pytestmark = pytest.mark.usefixtures("true_sources")


@pytest.fixture(autouse=True)
def thread_executor(monkeypatch):
    monkeypatch.setenv("ICASEP_THREADS", "1")
    monkeypatch.setattr(executors, "open_local_executor", ThreadPoolExecutor)


def edit_file(name):
    """Change one digit, and keep the size and the time stamps."""
    path = Path(name)
    status, content = path.stat(), path.read_bytes()
    index = [*re.finditer(rb"[1-8]", content[: max(len(content) // 2, 200)])][-1].start()
    path.write_bytes(content[:index] + b"9" + content[index + 1 :])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def remove_checksums(directory, has_batch_checksum=False):
    """Convert a result to the form that 0.2.0 wrote."""
    report = read_report(directory)
    del report["checksum"], report["output_checksums"]
    content = json.dumps(report).encode()
    if has_batch_checksum:
        content = REPORT_TRAILER.append_to(
            content[:-1], [Path(directory, name) for name in report["outputs"]]
        )
    Path(directory, "report.json").write_bytes(content)


def write_tracks_result(inputs, directory):
    """Stage what `debleed` would write for `inputs`."""
    inputs, directory = list(map(Path, inputs)), Path(directory)
    names = [path.name for path in inputs]
    input_record = {
        "files": list(map(str, inputs)),
        "from_result": manifest.make_relative_paths(inputs, directory),
    }
    with staging.stage_directory(directory, overwrite=True, inputs=inputs) as staged_directory:
        for path in inputs:
            (staged_directory / path.name).write_text(f"cleaned {path}")
        report = {"icasep_version": "0.3.0", "command": "debleed", "input": input_record, "outputs": names}
        storage.save_result(staged_directory, report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command_line", "name"),
    [
        (SEPARATE_COMMAND, "out/source_03.wav"),
        (SEPARATE_COMMAND, "out/report.json"),
        (f"{SEPARATE_COMMAND} --html", "out/report.html"),
        (f"{SEPARATE_COMMAND} --format npy", "out/sources.npy"),
        (f"{SEPARATE_COMMAND} -n 2", "out/rest.wav"),
        ("separate mix.wav -m auxiva --max-iter 1 -o out", "out/model.npz"),
        (f"{CLEAN_COMMAND} -o a.vhdr", "a.eeg"),
        (f"{CLEAN_COMMAND} -o a.vhdr", "a.vmrk"),
        (f"{CLEAN_COMMAND} -o a.set", "a.fdt"),
        ("mix mix.wav --delay 3 -o a.wav", "a.images.wav"),
        ("mix mix.wav -o a.wav", "a.mixing.json"),
        (BATCH_COMMAND, "out/summary.csv"),
        (f"{BATCH_COMMAND} --joint", "out/joint-model/report.json"),
    ],
)
def test_overwrite_rejects_edited_file_before_fit(monkeypatch, command_line, name):
    if command_line.startswith("clean"):
        pytest.importorskip("mne")
    run_command(command_line, exit_codes=(0, 3))
    run_command(f"{command_line} --overwrite", exit_codes=(0, 3))
    assert not list(Path().rglob("icasep-backup-*"))
    edit_file(name)
    monkeypatch.delattr(SeparationSettings, "fit")
    assert f"{name} has been modified" in run_failing_command(f"{command_line} --overwrite")


def test_overwrite_keeps_edited_file_that_is_not_replaced():
    run_command(SEPARATE_COMMAND)
    edit_file("out/source_03.wav")
    content = Path("out/source_03.wav").read_bytes()
    for _ in range(2):
        result = run_command(f"{SEPARATE_COMMAND} -n 2 --overwrite", exit_codes=(0, 3))
        assert "also has source_03.wav" in result.stderr
    assert Path("out/source_03.wav").read_bytes() == content


def test_stage_directory_rejects_file_edited_during_fit():
    run_command(SEPARATE_COMMAND)

    def edit_during_staging():
        with staging.stage_directory(Path("out"), overwrite=True, inputs=[]) as staged_directory:
            (staged_directory / "source_01.wav").write_text("new")
            edit_file("out/source_01.wav")

    with pytest.raises(OutputError, match="modified"):
        edit_during_staging()


def test_mix_keeps_edited_images_that_are_obsolete():
    run_command("mix mix.wav --delay 3 -o a.wav")
    edit_file("a.images.wav")
    run_command("mix mix.wav -o a.wav --overwrite")
    assert Path("a.images.wav").exists()


@pytest.mark.slow
def test_edited_page_is_not_replaced_or_deleted():
    run_command(SEPARATE_COMMAND)
    run_command("view out")
    edit_file("out/report.html")
    assert "modified" in run_failing_command("view out --overwrite")
    run_command(f"{SEPARATE_COMMAND} --overwrite")
    assert Path("out/report.html").exists()


@pytest.mark.parametrize("option", ["--skip-existing", "--overwrite"])
def test_batch_fails_only_recording_with_edited_output(option):
    shutil.copy("mix.wav", "other.wav")
    run_command(f"{BATCH_COMMAND} other.wav")
    edit_file("out/mix/source_01.wav")
    snapshot = snapshot_directory("out/mix")
    records = parse_json_lines(run_command(f"{BATCH_COMMAND} other.wav {option} --json", exit_codes=(1,)))
    assert {record["files"][0]: "error" in record for record in records} == {
        "mix.wav": True,
        "other.wav": False,
    }
    assert snapshot_directory("out/mix") == snapshot


def test_overwrite_rejects_relocated_result():
    run_command(SEPARATE_COMMAND)
    shutil.copytree("out", "archive/first")
    assert "another directory" in run_failing_command("separate mix.wav -o archive/first --overwrite")


def test_overwrite_replaces_result_of_deleted_input():
    run_command(SEPARATE_COMMAND)
    Path("mix.wav").rename("next.wav")
    run_command("separate next.wav -m jade -o out --overwrite")


@pytest.mark.parametrize("directory", ["first/cleaned", "cleaned"])
def test_overwrite_rejects_tracks_moved_over_originals(directory):
    for session in ("first", "second"):
        Path(session).mkdir()
        Path(session, "a.wav").write_text("original")
    for session in ("second", "first"):
        write_tracks_result([f"{session}/a.wav"], directory)
    for path in Path(directory).iterdir():
        path.replace(Path("first", path.name))

    assert "another directory" in run_failing_command("separate mix.wav -o first --overwrite")
    with pytest.raises(OutputError, match="another directory"):
        write_tracks_result(["second/a.wav"], "first")


def test_overwrite_backs_up_result_without_checksums():
    run_command(SEPARATE_COMMAND)
    remove_checksums("out")
    snapshot = snapshot_directory("out")
    run_command("separate mix.wav -m jade -o out --overwrite")
    assert snapshot_directory("out/icasep-backup-1") == snapshot
    remove_checksums("out")
    run_command(f"{SEPARATE_COMMAND} --overwrite")
    assert snapshot_directory("out/icasep-backup-1") == snapshot


def test_overwrite_rejects_file_newer_than_report_without_checksums():
    run_command(SEPARATE_COMMAND)
    remove_checksums("out")
    os.utime("out/source_01.wav", (0, Path("out/report.json").stat().st_ctime + 1))
    assert "modified" in run_failing_command(f"{SEPARATE_COMMAND} --overwrite")


@pytest.mark.slow
def test_view_backs_up_page_without_checksum():
    run_command(f"{SEPARATE_COMMAND} --html")
    remove_checksums("out")
    page = Path("out/report.html").read_bytes().rpartition(HTML_TRAILER.prefix)[0]
    Path("out/report.html").write_bytes(page)
    run_command("view out --overwrite")
    assert snapshot_directory("out/icasep-backup-1") == {"report.html": page}


def test_overwrite_backs_up_sidecars_without_checksums():
    run_command("mix mix.wav --delay 3 -o out/a.wav")
    Path("out/.a.wav.icasep").unlink()
    snapshot = snapshot_directory("out")
    run_command("mix mix.wav --delay 3 --seed 1 -o out/a.wav --overwrite")
    assert snapshot_directory("out/icasep-backup-1") == snapshot


def test_skip_existing_reuses_result_with_single_checksum():
    run_command(BATCH_COMMAND)
    remove_checksums("out/mix", has_batch_checksum=True)
    assert parse_json_lines(run_command(f"{BATCH_COMMAND} --skip-existing --json"))[0]["skipped"]
