"""Which recordings a batch finds, and where their results go."""

from pathlib import Path

import pytest
from helpers.batch import BATCH_COMMAND, write_recordings
from helpers.commands import generate_sources, requires_posix, run_command, run_failing_command, write_wav

from icasep.commands.batch import discovery


@pytest.mark.parametrize("colliding_path", ["take0.csv", "TAKE0.flac", "take0/inner.wav"])
def test_output_collisions_are_rejected_before_any_job(colliding_path):
    write_recordings(2)
    Path("in/day0", colliding_path).parent.mkdir(exist_ok=True)
    Path("in/day0", colliding_path).touch()
    assert "would both be written" in run_failing_command(BATCH_COMMAND)
    assert len(discovery.map_output_directories([Path("in")], ["take?.wav"], Path("out"))) == 2


def test_map_output_directories_mirrors_and_deduplicates_paths():
    write_recordings(2)
    paths = [Path("in/day0"), Path("in/day1/take0.wav"), Path("in/day0/../day0/take0.wav")]
    directories = discovery.map_output_directories(paths, [], Path("out"))
    assert list(directories.values()) == [Path("out/day0/take0"), Path("out/day1/take0")]


@requires_posix
def test_map_output_directories_follows_symlinks_without_cycles():
    write_recordings(1)
    write_wav("elsewhere/take.wav", generate_sources())
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/day0/up").symlink_to("..")
    assert list(discovery.map_output_directories([Path("in")], [], Path("out"))) == [
        Path("in/day0/take0.wav"),
        Path("in/linked/take.wav"),
    ]


def test_map_output_directories_excludes_previous_results():
    write_recordings(2)
    run_command("batch in -o in -m fastica -j 1")
    for output_root in ("in", "in/results", "out"):
        assert len(discovery.map_output_directories([Path("in")], [], Path(output_root))) == 2
