"""The `icasep clean` command line on the HTML page, as a shell would run it."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import MIXING, run_command, run_failing_command
lazy from helpers.mne_data import make_eeg_raw, mne

from icasep.commands.html_report import suggest_cleaned_filename

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


def read_page(result_directory="out"):
    return Path(result_directory, "report.html").read_text("utf-8")


def read_command_arguments(result_directory="out"):
    """Return the arguments after `icasep`, with source 1 selected, as split and expanded by a shell."""
    markup = re.search(r'<code id="command">icasep (.*?)</code>', read_page(result_directory))[1]
    line = html.unescape(markup.replace('<b id="numbers"></b>', "1"))
    return subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True).splitlines()


@requires_posix
def test_clean_command_runs_from_another_directory_after_a_move(true_sources, monkeypatch):
    Path("study").mkdir()
    Path("study/it's.csv").write_text(Path("mix.csv").read_text().replace("a,b,c", "я,b,c"), "koi8-r")
    run_command("separate study/it's.csv -m fastica --encoding koi8-r --rate 50 -o study/out")
    monkeypatch.setenv("HOME", str(home := Path("someone").resolve()))
    monkeypatch.chdir(Path("study").rename(home) / "out")
    run_command("view .")
    assert "someone" not in read_page(".")
    assert "source_01" in run_command("", *read_command_arguments(".")).stdout
    assert Path("it's.clean.csv").exists()


@requires_posix
def test_clean_command_repeats_transpose_option(true_sources):
    np.save("rows.npy", MIXING @ true_sources.T)
    run_command("separate rows.npy --transpose -m fastica -o out --html")
    assert "--transpose" in read_command_arguments()
    run_command("", *read_command_arguments())
    assert Path("rows.clean.npy").exists()


@requires_posix
def test_clean_command_fails_after_refit(true_sources):
    run_command("separate mix.csv -m fastica -o out --html")
    shutil.copy("out/report.html", ".")
    run_command("separate mix.csv -m jade -o out --overwrite")
    assert "no longer contains model" in run_failing_command("", *read_command_arguments("."))
    assert "--model too" in run_failing_command("clean mix.csv --model-id 1 --remove 1 -o x.csv", exit_code=2)


@requires_posix
def test_clean_command_has_placeholders_for_piped_input(true_sources):
    run_command("separate - -m fastica -o out --html", stdin=Path("mix.csv").read_bytes())
    assert "Replace INPUT" in read_page()
    replacements = {"INPUT": "mix.csv", "OUTPUT": "x.csv"}
    run_command("", *(replacements.get(argument, argument) for argument in read_command_arguments()))
    assert Path("x.csv").exists()


@requires_posix
def test_clean_command_accepts_file_without_suffix(true_sources):
    shutil.copy("mix.csv", "log")
    run_command("separate log -m fastica -o out --html")
    arguments = read_command_arguments()
    run_command("", *arguments)
    assert Path(arguments[-1]).read_text().startswith("a,b,c")


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize(("filename", "is_epoched"), [("a_raw.fif.gz", False), ("a-epo.fif", True)])
def test_clean_command_keeps_mne_filename_suffix(filename, is_epoched):
    raw = make_eeg_raw()
    (mne.make_fixed_length_epochs(raw, 2, preload=True) if is_epoched else raw).save(filename)
    run_command(f"separate {filename} -m fastica -o out --html", exit_codes=(0, 3))
    run_command("view out --overwrite")
    arguments = read_command_arguments()
    run_command("", *arguments)

    assert arguments[-1].endswith(filename)
    read_file = mne.read_epochs if is_epoched else mne.io.read_raw
    assert read_file(arguments[-1]).ch_names == raw.ch_names


def test_suggest_cleaned_filename_uses_fif_for_read_only_format():
    assert suggest_cleaned_filename(Path("run.GDF")) == "run.clean_raw.fif"
