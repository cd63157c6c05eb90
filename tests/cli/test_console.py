"""Terminal output: colour, escaping, encodings and write errors."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import (
    MIXING,
    requires_posix,
    run_command,
    run_failing_command,
    run_in_terminal,
    start_command,
    write_csv,
)


@pytest.mark.slow
@requires_posix
def test_color_requires_terminal_and_respects_no_color(true_sources):
    color_pattern = re.compile(r"\x1b\[(\d+;)*3\d")
    assert color_pattern.search(run_in_terminal("separate mix.wav -m fastica -o a"))
    assert not color_pattern.search(run_in_terminal("separate mix.wav -m fastica -o b", NO_COLOR="1"))
    assert "\x1b" not in run_command("separate mix.wav -m fastica -o c").output


@requires_posix
def test_output_escapes_control_codes_and_ignores_markup(true_sources):
    name = "[red]:smile:\x1b]0;x\x07"
    write_csv(
        f"{name}.csv", np.c_[true_sources @ MIXING.T, np.ones(len(true_sources))], [*"abc", "[/bold]\x1b[2J"]
    )
    output = run_command("separate -m fastica", f"{name}.csv").output + run_failing_command(
        "separate", f"{name}.wav"
    )
    assert output.count("[red]:smile:\\x1b]0;x\\x07") == 2
    assert "[/bold]" in output
    assert "\x1b" not in output


def test_output_escapes_characters_that_stdout_cannot_encode(true_sources):
    write_csv("脳.csv", true_sources, "abc")
    process = start_command("separate 脳.csv -m fastica", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"\u8133" in process.communicate()[0]
    assert process.returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_on_stdout_is_reported_without_traceback(true_sources):
    with Path("/dev/full").open("wb") as full_device:
        process = start_command("separate mix.wav -m fastica --json", stdout=full_device)
    stderr = process.communicate()[1]
    assert (process.returncode, b"No space left" in stderr, b"Traceback" in stderr) == (1, True, False)
