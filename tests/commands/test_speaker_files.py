"""Tests of `speakers.rttm`, `speakers.txt` and `active_segments`."""

from pathlib import Path

import numpy as np
import pytest
from helpers.commands import SAMPLE_RATE, read_report, run_command, run_failing_command, write_wav
from helpers.multitrack import generate_conversation, simulate_microphones, write_tracks
from helpers.rooms import generate_turns, simulate_meeting

from icasep.commands.source_files import read_sources


def read_labels(directory):
    """Return the [start, end] rows of each name in speakers.txt."""
    segments = {}
    for line in Path(directory, "speakers.txt").read_text("utf-8").splitlines():
        start, end, name = line.split("\t")
        segments.setdefault(name, []).append([float(start), float(end)])
    return segments


@pytest.mark.slow
def test_separate_and_apply_write_the_turns_of_their_own_input():
    sources = generate_turns([0, 1, 0, 1, 0, 1])
    write_wav("my talk.wav", simulate_meeting(sources, 3)[0])
    run_command("separate -m room -o out", "my talk.wav")
    labels, report = read_labels("out"), read_report("out")
    assert labels == {source["name"]: source["active_segments"] for source in report["sources"]}
    expected = 1.5 * np.arange(6).reshape(3, 2).T[..., None] + [0, 1.2]
    np.testing.assert_allclose(sorted(labels.values()), expected, atol=0.3)
    assert Path("out/speakers.rttm").read_text("utf-8").startswith("SPEAKER my_talk 1 ")
    assert read_sources([Path("out")]).names == ["source_01", "source_02"]

    write_wav("monologue.wav", simulate_meeting(sources * [[0], [1]], 3)[0])
    run_command("apply out monologue.wav -o applied", exit_codes=(0, 3))
    np.testing.assert_allclose(list(read_labels("applied").values()), expected[1:], atol=0.3)

    Path("out/speakers.txt").write_text("0\t1\tedited\n", "utf-8")
    assert "speakers.txt" in run_failing_command("separate -m room -o out --overwrite", "my talk.wav")


def test_separate_writes_no_speaker_files_for_a_linear_model(true_sources):
    run_command("separate mix.wav -m fastica -o out")
    assert not list(Path("out").glob("speakers.*"))
    assert "active_segments" not in read_report("out")["sources"][0]


@pytest.mark.slow
def test_debleed_labels_are_on_the_first_clock_with_one_name_for_a_stereo_pair():
    first, second = simulate_microphones(generate_conversation(2, 15))[0]
    write_tracks([first, np.array([second, 0.7 * second])[:, 2 * SAMPLE_RATE :], 0 * first])
    run_command("debleed a.wav b.wav c.wav -o out")
    labels, tracks = read_labels("out"), read_report("out")["tracks"]
    assert list(labels) == ["a", "b_1"]
    np.testing.assert_allclose(labels["a"], tracks[0]["active_segments"], atol=1e-3)
    np.testing.assert_allclose(labels["b_1"], np.add(tracks[1]["active_segments"], 2), atol=0.03)
    np.testing.assert_allclose([labels["b_1"][0][0], labels["b_1"][-1][1]], [2.4, 15], atol=0.5)
    assert tracks[3]["active_segments"] == []


def test_debleed_rejects_a_track_named_like_a_speaker_file():
    write_wav("a.wav", np.ones(10))
    Path("a.wav").copy("Speakers.txt")
    assert "unique file name" in run_failing_command("debleed a.wav Speakers.txt -o out")
