"""Results saved by released versions. They are never regenerated: every later release must load them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import REPOSITORY_ROOT, read_report, run_command

from icasep.registry import TRANSFORM_CLASSES
from icasep.report.storage import load_result, select_format_version

RESULT_DIRECTORIES = sorted(path.parent for path in REPOSITORY_ROOT.glob("tests/stored/*/*/report.json"))

parametrize_results = pytest.mark.parametrize(
    "directory", RESULT_DIRECTORIES, ids=lambda path: f"{path.parent.name}-{path.name}"
)


@pytest.mark.slow
@parametrize_results
def test_apply_reproduces_stored_sources(directory):
    run_command("apply -o out --format npy", directory, directory.parent / "mixture.wav", exit_codes=(0, 3))
    expected_sources = np.loadtxt(directory / "every_128th_sample.csv", delimiter=",")
    stored_report, report = json.loads((directory / "report.json").read_bytes()), read_report("out")

    np.testing.assert_allclose(np.load("out/sources.npy")[::128], expected_sources, atol=1e-3)
    assert report.keys() >= stored_report.keys()
    expected_gains = [source["gain"] for source in stored_report["sources"]]
    assert [source["gain"] for source in report["sources"]] == expected_gains
    for key in ("mixing", "unmixing", "history", "details"):
        assert report[key] == stored_report[key]


def test_stored_results_cover_every_model_kind_in_its_format_version():
    kinds = {read_report(directory)["model"] for directory in RESULT_DIRECTORIES}
    # No release has written a guided result yet.
    assert kinds == {"linear", *TRANSFORM_CLASSES} - {"guided"}
    for directory in RESULT_DIRECTORIES:
        _, model = load_result(directory)
        assert directory.parent.name == f"v{select_format_version(model)}"


@pytest.mark.slow
@parametrize_results
def test_view_renders_stored_result(directory):
    copy = shutil.copytree(directory, Path("copy"))
    np.save(copy / "sources.npy", np.loadtxt(directory / "every_128th_sample.csv", delimiter=","))
    run_command("view copy")

    page = (copy / "report.html").read_text("utf-8")
    assert page.count('class="card source"') == len(read_report(copy)["sources"])
