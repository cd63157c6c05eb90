"""The files of `debleed`: which ones `--overwrite` replaces, their names, and their closing."""

import sys
from contextlib import chdir
from pathlib import Path

import pytest
from helpers.commands import run_command, run_failing_command
from helpers.multitrack import generate_conversation, simulate_microphones, write_tracks

pytestmark = pytest.mark.slow
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or arbitrary bytes in names")


@pytest.fixture(autouse=True)
def track_files(working_directory):
    write_tracks(simulate_microphones(generate_conversation(2, 8))[0])


def test_overwrite_rejects_edited_track_before_reading():
    run_command("debleed a.wav b.wav -o out")
    Path("out/b.wav").write_text("edited")
    Path("a.wav").write_text("unreadable")
    assert "b.wav has been modified" in run_failing_command("debleed a.wav b.wav -o out --overwrite")


def test_overwrite_rejects_tracks_moved_over_originals():
    Path("first").mkdir()
    with chdir("first"):
        for name in ("a.wav", "b.wav"):
            Path("..", name).copy(name)
        run_command("debleed a.wav b.wav -o ../cleaned")
        for path in Path("../cleaned").iterdir():
            path.replace(path.name)
    assert "another directory" in run_failing_command("debleed a.wav b.wav -o first --overwrite")


@requires_linux
def test_debleed_page_links_to_latin_1_filename():
    path = Path("a.wav").rename(b"caf\xe9.wav".decode(errors="surrogateescape"))
    run_command(f"debleed {path} b.wav -o out --html")
    assert 'href="./caf%E9.wav"' in Path("out/report.html").read_text("utf-8")


@requires_linux
def test_debleed_closes_staged_files_before_rename(monkeypatch):
    def check_and_replace(source, destination):
        assert not [link for link in Path("/proc/self/fd").iterdir() if link.resolve().is_relative_to(source)]
        source.rename(destination)

    monkeypatch.setattr(Path, "replace", check_and_replace)
    run_command("debleed a.wav b.wav -o out --html")
