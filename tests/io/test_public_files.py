"""Reads third-party recordings, if they are available next to the checkout."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from icasep.dsp.blocks import read_all
from icasep.errors import InputError
from icasep.io.reading import read_recording

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="the public data is absent")
EXPECTED_RATES = {"muse_lsl_p300.csv": 256, "scope_rigol_2ch.csv": 50_000, "scope_keysight_2ch.csv": 1e9}


def test_public_files_have_expected_shape_and_rate():
    expected_shapes = json.loads((DATA_DIRECTORY / "expected.json").read_text())
    for name, (sample_count, min_channel_count, max_channel_count) in expected_shapes.items():
        recording = read_recording([DATA_DIRECTORY / name])
        expected_rate = EXPECTED_RATES.get(Path(name).name, recording.sample_rate)
        assert recording.signal.sample_count == sample_count, name
        assert min_channel_count <= recording.signal.channel_count <= max_channel_count, name
        assert recording.sample_rate == pytest.approx(expected_rate, 1e-3)


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_unusual_wav_files_match_scipy_or_are_rejected():
    errors_by_keyword = dict.fromkeys(["eof", "incomplete"], "truncated")
    errors_by_keyword |= {f"S-{bits}bit": "32 bits" for bits in (36, 45, 53, 64)}
    for path in (DATA_DIRECTORY / "formats" / "wav").rglob("*.wav"):
        if expected_errors := [error for keyword, error in errors_by_keyword.items() if keyword in path.name]:
            with pytest.raises(InputError, match=expected_errors[0]):
                read_recording([path])
        elif "ulaw" not in path.name:
            reference_path = path.with_stem(path.stem.removesuffix("-inconsistent").removesuffix("-rf64"))
            _, samples = wavfile.read(reference_path)
            full_scale = 1 if samples.dtype.kind == "f" else 2.0 ** (8 * samples.itemsize - 1)
            expected = samples.reshape(len(samples), -1) / full_scale - (samples.dtype.kind == "u")
            np.testing.assert_array_equal(read_all(read_recording([path]).signal).T, expected, path.name)
