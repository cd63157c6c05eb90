"""Reading and rewriting .npy files."""

import numpy as np
import pytest

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, OutputError
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording

SAMPLES = np.random.default_rng(0).laplace(size=(2, 50))


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "f2", "i2", "u1", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_rewrite_npy_preserves_dtype(tmp_path, dtype, order):
    values = np.array(np.abs(SAMPLES.T) * 10, dtype, order=order)
    np.save(path := tmp_path / "input.npy", values)
    recording = read_recording([path], channels="2")
    np.testing.assert_array_equal(read_all(recording.signal)[0], values[:, 1])
    rewrite_recording(recording, InMemorySignal(read_all(recording.signal) + 1), tmp_path / "copy.npy")
    values[:, 1] += 1
    np.testing.assert_array_equal(np.load(tmp_path / "copy.npy"), values, strict=True)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        read_recording([path])


def test_rewrite_npy_widens_instead_of_wrapping(tmp_path):
    np.save(tmp_path / "input.npy", np.ones((50, 2), "i1"))
    (warning,) = rewrite_recording(
        read_recording([tmp_path / "input.npy"]), InMemorySignal(SAMPLES * 1000), tmp_path / "copy.npy"
    )
    assert warning.code == "range_widened"
    np.testing.assert_array_equal(np.load(tmp_path / "copy.npy"), SAMPLES.T * 1000)


@pytest.mark.parametrize("values", [np.array([{}]), SAMPLES + 0j, SAMPLES[None], np.ones((2, 100_001), "i1")])
def test_read_npy_rejects_unsupported_arrays(tmp_path, values):
    np.save(tmp_path / "input.npy", values)
    with pytest.raises(InputError, match=r"samples x channels|--transpose"):
        read_recording([tmp_path / "input.npy"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_rewrite_npy_preserves_unselected_columns(tmp_path, order, dtype):
    values = np.array(np.c_[1_700_000_000_123_456_789 + np.arange(50), np.arange(50)], dtype, order=order)
    np.save(path := tmp_path / "input.npy", values)
    recording = read_recording([path], channels="2")
    rewrite_recording(recording, InMemorySignal(SAMPLES[:1] * 1000), copy := tmp_path / "copy.npy")
    assert np.load(copy).T.tolist() == [values[:, 0].tolist(), np.rint(SAMPLES[0] * 1000).tolist()]
    with pytest.raises(OutputError, match="would alter"):
        rewrite_recording(recording, InMemorySignal(SAMPLES[:1] * 1e30), copy)


def test_read_npy_rejects_concatenated_arrays(tmp_path):
    with (path := tmp_path / "input.npy").open("wb") as file:
        np.save(file, SAMPLES.T)
        np.save(file, SAMPLES.T)
    with pytest.raises(InputError, match="several arrays"):
        read_recording([path])
