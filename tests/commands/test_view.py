"""`icasep view` and `--html`: the writing of report.html."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import (
    MIXING,
    compute_correlations,
    read_sources,
    run_command,
    run_failing_command,
    write_csv,
)


def read_embedded_audio(directory):
    encoded_clips = re.findall(
        r'src="data:audio/wav;base64,([^"]*)"', Path(directory, "report.html").read_text("utf-8")
    )
    return np.stack([soundfile.read(io.BytesIO(base64.b64decode(clip)))[0] for clip in encoded_clips], 1)


def test_view_embeds_mixture_and_sources_without_input_file(true_sources):
    run_command("separate mix.wav -m fastica -o out")
    mixture = soundfile.read("mix.wav")[0]
    Path("mix.wav").unlink()
    run_command("view out")
    clips = read_embedded_audio("out")
    assert compute_correlations(clips[:, :1], mixture).max() > 0.9999
    assert np.diag(compute_correlations(clips[:, 1:], read_sources("out"))).min() > 0.9999
    assert "rebuilt from the sources" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize("options", ["--format npy -m amuse", "--format edf --rate 100 -m fastica -n 1"])
def test_view_shows_spectra_and_no_players_for_non_audio(true_sources, options):
    mixture = true_sources @ MIXING.T
    mixture[5, 0] = np.nan
    write_csv("gap.csv", mixture, "abc")
    run_command(f"separate gap.csv -o out {options}", exit_codes=(0, 3))
    run_command("view out/report.json")
    html = Path("out/report.html").read_text("utf-8")
    assert "Spectrum" in html
    assert "<audio" not in html


def test_view_replaces_only_generated_page_with_overwrite(true_sources):
    run_command("separate mix.wav -m auxiva --max-iter 1 -o out --html", exit_codes=(0, 3))
    assert "--overwrite" in run_failing_command("view out")
    run_command("view out --overwrite")
    Path("out/source_02.wav").unlink()
    assert "source_02.wav" in run_failing_command("view out --overwrite")
    Path("out/report.html").write_text("user data")
    assert "not part of a result" in run_failing_command("view out --overwrite")
    assert "report.json" in run_failing_command("view .")


def test_rendering_error_names_page_instead_of_directory(true_sources, monkeypatch):
    monkeypatch.setattr("icasep.report.html.templating.TEMPLATE_DIRECTORY", Path("missing"))
    assert re.search(
        "Cannot render report.html: .*page.html",
        run_failing_command("separate mix.wav -m fastica -o out --html"),
    )
