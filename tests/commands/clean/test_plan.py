"""Which sources the options of `clean` select."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import synthetic
from helpers.commands import compute_correlations, read_csv, read_sources, run_command, write_csv
from helpers.eeg import SAMPLE_RATE, generate_ecg

from icasep.commands.clean.plan import _find_reference_beats
from icasep.commands.clean.references import Reference
from icasep.dsp.signal import InMemorySignal


@pytest.mark.slow
def test_remove_numbers_sources_as_separate_does(rng):
    drift = 3 * synthetic.standardize(rng.normal(size=(10_000, 4)).cumsum(0))
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 4)) + drift
    write_csv("in.csv", mixture, "abcd")
    run_command("separate in.csv --rate 250 -o fit")
    run_command("clean in.csv --rate 250 --remove 3 -o out.csv")
    removed = np.diff(mixture - read_csv("out.csv"), axis=0)[:, :1]

    assert abs(compute_correlations(removed, np.diff(read_sources("fit")[:, -4:], axis=0))[0, 2]) > 0.999


def test_artefacts_muscle_warns_at_low_sample_rate(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_eeg_like(rng, 4))
    write_csv("in.csv", mixture, ["Fp1", "Fp2", "Cz", "O1"])
    output = run_command("clean in.csv --rate 64 --artefacts muscle -o out.csv").output

    assert "Could not look for muscle" in output
    assert "No source is labelled" not in output


def test_find_reference_beats_tracks_ecg_when_no_source_is_labelled():
    reference = Reference("ECG", InMemorySignal(generate_ecg(60)[None]), is_scalp=False, is_ecg=True)
    decomposition = SimpleNamespace(sample_rate=SAMPLE_RATE, biosignal_rate=SAMPLE_RATE)
    beat_seconds = _find_reference_beats(reference, [0], decomposition, {"sources": [{"label": None}]})

    assert np.diff(beat_seconds).mean() == pytest.approx(1, abs=0.03)
