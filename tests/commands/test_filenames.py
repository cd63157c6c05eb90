"""File names that are not UTF-8."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers.commands import run_command, run_failing_command

LATIN_1_STEM = b"caf\xe9".decode(errors="surrogateescape")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in names")


def test_mix_escapes_latin_1_name_of_source(source_signals):
    shutil.copy("dry/a.wav", f"{LATIN_1_STEM}.wav")
    run_command(f"mix {LATIN_1_STEM}.wav dry/b.wav --delay 3 -o out.csv")
    assert Path("out.images.csv").read_text("utf-8").count("caf\\udce9") == 1


@pytest.mark.parametrize("suffix", [".vhdr", ".set"])
def test_output_with_sidecars_rejects_latin_1_name_before_reading(suffix):
    assert "cannot store" in run_failing_command(f"clean missing.csv --remove 1 -o {LATIN_1_STEM}{suffix}")
