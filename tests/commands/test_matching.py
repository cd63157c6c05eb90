"""`batch --match`: source order and sign from a reference result."""

from pathlib import Path

import numpy as np
import pytest
from helpers.batch import BATCH_COMMAND
from helpers.commands import (
    MIXING,
    compute_correlations,
    generate_sources,
    read_report,
    read_sources,
    run_command,
    run_failing_command,
    write_csv,
    write_wav,
)


@pytest.mark.slow
def test_match_orders_and_signs_sources_like_reference():
    Path("in").mkdir()
    sources = {
        "a": generate_sources(1) * [3, 2, 1],
        "b": generate_sources(2) * [1, 2, 9],
        "c": generate_sources(3) * [1, 5, 0],
    }
    # The first source is loudest in another channel, and with the other sign, in recording b.
    mixing = {name: MIXING.copy() for name in sources}
    for name, weight in zip(sources, (0.9, 1.1, 0.9), strict=True):
        mixing[name][:, 0] = 1, 0.1, -weight
        write_csv(f"in/{name}.csv", sources[name] @ mixing[name].T, "xyz")
    run_command("separate in/a.csv -m fastica -o reference")
    run_command(f"{BATCH_COMMAND} -j 1 --match reference")
    expected = compute_correlations(sources["a"], read_sources("reference")).round()
    np.testing.assert_array_equal(compute_correlations(sources["b"], read_sources("out/b")).round(), expected)
    np.testing.assert_array_equal(
        compute_correlations(sources["c"][:, :2], read_sources("out/c")).round(), expected[:2, :2]
    )
    report = read_report("out/b")
    assert report["matched"]["sources"] == [1, 2, 3]
    expected_sources = (sources["b"] @ mixing["b"].T - report["mean"]) @ np.transpose(report["unmixing"])
    np.testing.assert_allclose(expected_sources, read_sources("out/b"), atol=1e-4)
    assert "Copy that directory" in run_failing_command(f"{BATCH_COMMAND} --match out/a --overwrite")


@pytest.mark.slow
def test_match_supports_convolutive_model():
    for name, levels in (("a", [2, 1]), ("b", [1, 2])):
        rng = np.random.default_rng(ord(name))
        sources = rng.normal(size=(16_000, 2)) * np.repeat(rng.random((20, 2)) ** 3, 800, 0) * levels
        write_wav(f"in/{name}.wav", sources + 0.6 * np.roll(sources[:, ::-1], 3, 0))
    run_command("separate in/a.wav -m auxiva --frame 256 -o reference", exit_codes=(0, 3))
    run_command("batch in/b.wav -m auxiva --frame 256 -o out --match reference", exit_codes=(0, 3))
    assert np.abs(np.diag(compute_correlations(sources**2, read_sources("out/b") ** 2))).min() > 0.2
    assert read_report("out/b")["matched"]["sources"] == [1, 2]
