"""Atomic output: staging, locking, and which files may be replaced."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.commands import (
    REPOSITORY_ROOT,
    requires_posix,
    run_command,
    run_failing_command,
    snapshot_directory,
    start_command,
)

from icasep.commands import locking
from icasep.commands.staging import check_output_directory, stage_directory, stage_file
from icasep.errors import OutputError
from icasep.report.checksums import HTML_TRAILER
from icasep.report.storage import save_result


def write_result(directory, names, content, *, overwrite=False, inputs=(), error=None):
    """Stage a result whose files all contain `content`, and raise `error`, if any, before the commit."""
    with stage_directory(directory, overwrite=overwrite, inputs=inputs) as staged_directory:
        for name in names:
            (staged_directory / name).write_text(content)
        save_result(staged_directory, {"icasep_version": "0.3.0", "outputs": names, "content": content})
        if error:
            raise error


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_text() for path in directory.rglob("*")
    }


@pytest.fixture
def previous_result(tmp_path):
    write_result(tmp_path / "out", ["source_01.wav", "source_02.wav"], "old")
    (tmp_path / "out" / "notes.txt").write_text("user data")
    return tmp_path / "out"


def test_overwrite_replaces_only_managed_files(previous_result):
    (previous_result / "report.html").write_bytes(
        HTML_TRAILER.append_to(b'<meta name="generator" content="icasep">')
    )
    with pytest.raises(OutputError, match="--overwrite"):
        check_output_directory(previous_result, False, [])
    write_result(previous_result, ["source_01.wav"], "new", overwrite=True)
    tree = read_tree(previous_result)
    assert tree.keys() == {"source_01.wav", "report.json", "notes.txt"}
    assert (tree["source_01.wav"], tree["notes.txt"]) == ("new", "user data")


def test_stage_directory_accepts_empty_directory(tmp_path):
    write_result(tmp_path, ["sources.csv"], "new")
    assert read_tree(tmp_path).keys() == {"sources.csv", "report.json"}


@pytest.mark.parametrize("name", ["report.json", "source_01.wav"])
def test_overwrite_rejects_user_file_with_reserved_name(tmp_path, name):
    (tmp_path / name).write_text("[]")
    with pytest.raises(OutputError, match="does not replace it"):
        check_output_directory(tmp_path, True, [], ["source_01.wav"])


def test_overwrite_ignores_listed_files_outside_directory(previous_result):
    (outside_file := previous_result.parent / "keep.txt").write_text("user data")
    (previous_result / "report.json").write_text(
        json.dumps(
            {
                "icasep_version": "0.1.0",
                "outputs": ["source_01.wav", "source_02.wav", "../keep.txt", str(outside_file)],
            }
        )
    )
    write_result(previous_result, [], "new", overwrite=True)
    assert outside_file.exists()


def test_overwrite_rejects_input_behind_symlink(previous_result):
    (link := previous_result.parent / "link.wav").symlink_to(previous_result / "source_02.wav")
    with pytest.raises(OutputError, match="is an input"):
        check_output_directory(previous_result, True, [link])
    with (
        pytest.raises(OutputError, match="is an input"),
        stage_file(link, overwrite=True, inputs=[link.resolve()]),
    ):
        pass


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), OutputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
@pytest.mark.parametrize("target", ["out", "new/deep/out"])
def test_stage_directory_changes_nothing_on_error(previous_result, error, expected_type, target):
    snapshot = read_tree(previous_result.parent)
    with pytest.raises(expected_type):
        write_result(previous_result.parent / target, ["source_01.wav"], "new", overwrite=True, error=error)
    assert read_tree(previous_result.parent) == snapshot


@pytest.mark.parametrize("rename_count", range(1, 6))
def test_interrupt_between_renames_restores_previous_result(previous_result, monkeypatch, rename_count):
    snapshot, countdown = read_tree(previous_result), iter(range(rename_count - 1, -99, -1))

    def replace_and_interrupt(source, destination):
        os.replace(source, destination)  # noqa: PTH105
        if next(countdown) == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_result(previous_result, ["source_01.wav"], "new", overwrite=True)
    assert read_tree(previous_result) == snapshot


@pytest.mark.slow
@pytest.mark.parametrize("rename_count", range(5))
def test_kill_between_renames_loses_no_data_and_next_run_cleans_up(previous_result, rename_count):
    script = f"""
import os
from pathlib import Path
from icasep.commands.staging import stage_directory
from icasep.report.storage import save_result
countdown = iter(range({rename_count}, -1, -1))
Path.replace = lambda source, target: os.replace(source, target) if next(countdown) else os._exit(9)
with stage_directory(Path({str(previous_result)!r}), overwrite=True, inputs=[]) as staged:
    (staged / "source_03.wav").write_text("new")
    save_result(staged, dict(icasep_version="0.3.0", outputs=["source_03.wav"]))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert (previous_result / "report.json").exists() == (rename_count == 0)
    assert list(read_tree(previous_result).values()).count("old") == 2
    write_result(previous_result, ["sources.csv"], "again", overwrite=True)
    assert read_tree(previous_result).keys() == {"sources.csv", "report.json", "notes.txt"}


def test_check_output_directory_rejects_unwritable_paths(previous_result, monkeypatch):
    with pytest.raises(OutputError, match="not a directory"):
        check_output_directory(previous_result / "notes.txt" / "out", False, [])
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(OutputError, match="read-only"):
        check_output_directory(previous_result / "new", False, [])


def test_stage_file_commits_on_exit_and_requires_overwrite(tmp_path):
    path = tmp_path / "new" / "clean.csv"
    with stage_file(path, overwrite=False, inputs=[]) as staged_path:
        staged_path.write_text("first")
        assert (staged_path.name, path.parent.exists()) == (path.name, False)
    with pytest.raises(OutputError, match="--overwrite"), stage_file(path, overwrite=False, inputs=[]):
        pass
    assert read_tree(tmp_path) == {"new": False, "new/clean.csv": "first"}


@pytest.mark.parametrize("name", ["report.html", "model.npz"])
def test_overwrite_preserves_user_file_that_only_new_result_lists(previous_result, name):
    (previous_result / name).write_text("user data")
    with pytest.raises(OutputError, match="does not replace it"):
        write_result(previous_result, [name], "new", overwrite=True)
    write_result(previous_result, ["sources.csv"], "new", overwrite=True)
    assert (previous_result / name).read_text() == "user data"


def test_overwrite_preserves_listed_page_without_signature(tmp_path):
    write_result(tmp_path, ["report.html"], "page")
    (tmp_path / "report.html").write_text("user data")
    write_result(tmp_path, ["sources.csv"], "new", overwrite=True)
    assert (tmp_path / "report.html").read_text() == "user data"


def test_overwrite_rejects_report_of_another_tool(tmp_path):
    (tmp_path / "report.json").write_text(json.dumps({"format_version": 1, "outputs": ["results.csv"]}))
    with pytest.raises(OutputError, match="does not replace it"):
        check_output_directory(tmp_path, True, [])


def test_empty_report_does_not_allow_replacing_other_files(previous_result):
    (previous_result / "report.json").write_text("")
    with pytest.raises(OutputError, match="does not replace it"):
        write_result(previous_result, ["source_01.wav"], "new", overwrite=True)


def test_overwrite_replaces_stored_result_and_page_from_view(true_sources):
    shutil.copytree(REPOSITORY_ROOT / "tests/stored/v1/room", "out")
    run_command("separate mix.csv -m fastica -o out --overwrite")
    run_command("view out")
    run_command("separate mix.csv -m jade -o out --overwrite")
    assert {path.name for path in Path("out").iterdir()} == {
        "every_128th_sample.csv",
        "report.json",
        "sources.csv",
        "icasep-backup-1",
    }
    assert snapshot_directory("out/icasep-backup-1").keys() == {"report.json", "model.npz"}


@pytest.mark.parametrize("name", ["out", "new/out"])
def test_lock_rejects_second_run_and_first_completes(previous_result, name):
    with stage_directory(
        directory := previous_result.parent / name, overwrite=True, inputs=[]
    ) as staged_directory:
        (staged_directory / "sources.csv").write_text("first")
        directory.mkdir(parents=True, exist_ok=True)
        with pytest.raises(OutputError, match="Another run"):
            write_result(directory, ["source_01.wav"], "second", overwrite=True)
    assert read_tree(directory).keys() - {"notes.txt"} == {"sources.csv"}
    assert not list(previous_result.parent.rglob(".icasep*"))


def test_lock_excludes_another_process_from_file(true_sources):
    with stage_file(Path("clean.csv"), overwrite=True, inputs=[]) as staged_path:
        staged_path.write_text("first")
        assert (
            b"Another run"
            in start_command("clean mix.csv -m fastica --remove 1 -o clean.csv").communicate()[1]
        )
    assert Path("clean.csv").read_text() == "first"


@requires_posix
def test_lock_on_unlinked_file_is_rejected(tmp_path, monkeypatch):
    lock_file = locking.lock_file
    monkeypatch.setattr(
        locking, "lock_file", lambda path, **options: path.unlink() or lock_file(path, **options)
    )
    with pytest.raises(OutputError, match="Another run"):
        write_result(tmp_path / "out", [], "new")


@requires_posix
@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOTSUP, 524])
def test_stage_directory_works_without_lock_support(tmp_path, monkeypatch, error_number):
    def raise_unsupported(*_):
        raise OSError(error_number, "No locks available")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    write_result(tmp_path, [], "new")
    assert read_tree(tmp_path).keys() == {"report.json"}


@requires_posix
def test_replaced_file_keeps_permission_bits(previous_result):
    for path in (paths := [previous_result / "notes.txt", previous_result / "source_01.wav"]):
        path.chmod(0o400)
    write_result(previous_result, ["source_01.wav"], "new", overwrite=True)
    with stage_file(paths[0], overwrite=True, inputs=[]) as staged_path:
        staged_path.write_text("new")
    assert [(path.stat().st_mode & 0o777, path.read_text()) for path in paths] == [(0o400, "new")] * 2


@requires_posix
@pytest.mark.parametrize(
    "command_line", ["separate mix.wav", "clean mix.wav --remove 1", "mix mix.wav", "batch mix.wav"]
)
@pytest.mark.parametrize("target", ["loop.wav", "loop.wav/out.wav"])
def test_symlink_loop_is_reported(true_sources, command_line, target):
    Path("loop.wav").symlink_to("loop.wav")
    assert "symbolic links" in run_failing_command(f"{command_line} -o {target} --overwrite")


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize(
    ("command_line", "stream", "mode"),
    [
        ("clean - --remove 1 -o mix.csv --overwrite", "stdin", "r"),
        ("clean /dev/stdin --remove 1 -o mix.csv --overwrite", "stdin", "r"),
        ("separate mix.csv -o -", "stdout", "a"),
    ],
)
def test_redirected_input_is_not_overwritten(true_sources, command_line, stream, mode):
    snapshot = snapshot_directory()
    with Path("mix.csv").open(mode) as file:
        assert b"an input" in start_command(command_line, **{stream: file}).communicate()[1]
    assert snapshot_directory() == snapshot
