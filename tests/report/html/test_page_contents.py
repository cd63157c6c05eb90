"""The data, images and links in the separation page, without a browser."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.commands import (
    MIXING,
    compute_correlations,
    generate_sources,
    read_report,
    run_command,
    write_csv,
)
from PIL import Image

from icasep.biosignal.positions import compute_scalp_positions
from icasep.dsp.channels import Channel, make_channels
from icasep.report.html import time_courses, topography


def read_page():
    return Path("out/report.html").read_text("utf-8")


def read_page_data():
    return json.loads(re.search(r'type="application/json">(.*?)</script>', read_page())[1])


def decode_int16(encoded):
    return np.frombuffer(base64.b64decode(encoded["base64"]), "<i2") * encoded["scale"]


def read_time_courses():
    return np.stack([decode_int16(source["detail"]) for source in read_page_data()["sources"]], 1)


@pytest.mark.slow
@pytest.mark.parametrize("is_legacy_report", [False, True])
def test_page_shows_highpassed_sources(is_legacy_report):
    sources = generate_sources()
    mixture = sources @ MIXING.T + np.linspace(0, 1, len(sources))[:, None] ** 2 * [900, -400, 700]
    mixture[4000:4005, 1] = np.nan
    write_csv("drift.csv", mixture, "abc")
    command = "separate drift.csv -m fastica --rate 100 --highpass 0.5 -o out"
    if is_legacy_report:
        run_command(command)
        report = read_report("out")
        del report["input"]["highpass"]  # As in 0.1.0.
        Path("out/report.json").write_text(json.dumps(report))
        run_command("view out")
    else:
        run_command(f"{command} --html")

    plotted, data = read_time_courses(), read_page_data()
    assert np.abs(compute_correlations(plotted, sources)).max(1).min() > 0.98
    np.testing.assert_allclose(plotted.std(0), 1, atol=0.02)
    assert data["excludedRanges"] == [[4000, 4005]]
    assert "may drift more than this preview" in read_page()
    remixed_channel = plotted @ data["channels"][0]["weights"]
    assert np.std(remixed_channel - sources @ MIXING[0]) < 0.2


def test_page_removes_step_that_was_excluded_from_fit():
    sources = generate_sources()
    step = (np.arange(len(sources)) > 3100)[:, None] * [90, -40, 70]
    write_csv("step.csv", sources @ MIXING.T + step, "abc")
    run_command("separate step.csv --rate 100 -o out --html")

    metadata = read_report("out")["input"]
    assert (metadata["highpass"], list(metadata["left_out"])) == (None, ["steps"])
    outside_step = np.r_[:2800, 3400 : len(sources)]
    correlations = compute_correlations(read_time_courses()[outside_step], sources[outside_step])
    assert np.abs(correlations).max(1).min() > 0.98


def test_page_embeds_one_segment_and_full_envelope_of_long_recording(true_sources, monkeypatch):
    monkeypatch.setattr(time_courses, "MAX_TOTAL_SAMPLE_COUNT", 6000)
    run_command("separate mix.csv -m fastica -o out --html")

    data = read_page_data()
    start = data["detail"]["start"]
    correlations = compute_correlations(read_time_courses(), true_sources[start : start + 2000])
    assert np.abs(correlations).max(1).min() > 0.99
    for source in data["sources"]:
        assert len(decode_int16(source["minimum"])) * data["samplesPerColumn"] == len(true_sources)
        view_start, view_length = source["initialView"]
        assert start <= view_start <= start + 2000 - view_length


def test_page_links_every_output_file(true_sources):
    run_command("separate mix.wav -m auxiva --max-iter 1 -o out --html", exit_codes=(0, 3))
    linked_names = re.findall(r'href="\./([^"]*)', read_page())
    assert {*linked_names, "report.html"} == {path.name for path in Path("out").iterdir()}


def test_page_includes_uplot_license(true_sources):
    run_command("separate mix.csv -m fastica -o out --html")
    assert "Leon Sorokin\n\nPermission is hereby granted" in read_page()


def test_find_typical_peak_ignores_single_outlier(rng):
    samples = rng.normal(size=40_000)
    blink_indices = [3000, 9100, 20_500, 31_000, 38_000]
    samples[blink_indices] = [11, -14, 12, 15, 13]
    samples[15_000] = 500
    assert time_courses.find_typical_peak(samples, 800) in blink_indices


def test_normalize_channel_units_converts_units_and_balances_quantities():
    channels = [Channel(name, unit) for name, unit in zip("abcde", ["uV", "mV", "uV", "T", "T"], strict=True)]
    mixing = np.array([[20, 1], [0.05, 0.001], [1, 10], [1e-14, 9e-13], [1e-14, 1e-13]])
    assert np.abs(topography.normalize_channel_units(mixing, channels)).argmax(0).tolist() == [1, 3]


def test_scalp_map_has_nose_up_and_right_ear_on_right(rng):
    names = ["Fp1", "Fp2", "F7", "F8", "Cz", "T7", "T8", "O1", "O2", "pulse"]
    positions = np.nan_to_num(compute_scalp_positions(make_channels(names)))
    mixing = np.exp(4 * positions @ positions[[3, 7]].T)  # Centred on F8 and O1.
    write_csv("eeg.csv", rng.laplace(size=(4000, 2)) * [3, 1] @ mixing.T, names)
    run_command("separate eeg.csv -m fastica --rate 128 -o out --html")

    images = re.findall(r'aria-label="Scalp map of [^>]*>\s*<image [^>]*base64,([^"]*)', read_page())
    assert len(images) == 4
    for image, expected_quadrant in zip(images, [(0, 1), (1, 0)], strict=False):
        magnitudes = np.abs(np.asarray(Image.open(io.BytesIO(base64.b64decode(image)))) - 127.5)
        quadrant_sums = magnitudes.reshape(2, 64, 2, 64).sum((1, 3))
        assert np.unravel_index(quadrant_sums.argmax(), (2, 2)) == expected_quadrant
