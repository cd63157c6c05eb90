"""Reading and writing audio in every container and subtype, with libsndfile as the reference."""

import io
import os
import struct
import subprocess
import sys
import wave
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

from icasep.dsp.blocks import read_all
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, OutputError
from icasep.io.audio.wav import build_pcm24_header
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording, select_source_format, write_mixture, write_sources


class Encoding(NamedTuple):
    extension: str
    format: str
    subtype: str
    endian: str = "FILE"


FRAMES = np.random.default_rng(0).uniform(-0.5, 0.5, (20_001, 2))
WAV_16 = Encoding("wav", "WAV", "PCM_16")
WAV_ULAW = Encoding("wav", "WAV", "ULAW")
FLAC_24 = Encoding("flac", "FLAC", "PCM_24")
MP3 = Encoding("mp3", "MP3", "MPEG_LAYER_III")
WAV_ENCODINGS = [
    Encoding("wav", "WAV", subtype, endian)
    for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
    for endian in ("FILE", "BIG")
]
OTHER_LOSSLESS_ENCODINGS = [
    Encoding("wav", "WAVEX", "PCM_24"),
    Encoding("wav", "RF64", "PCM_16"),
    Encoding("w64", "W64", "FLOAT"),
    Encoding("aiff", "AIFF", "PCM_24"),
    Encoding("aiff", "AIFF", "PCM_16", "LITTLE"),
    Encoding("aiff", "AIFF", "FLOAT"),
    Encoding("au", "AU", "PCM_16"),
    Encoding("au", "AU", "PCM_16", "LITTLE"),
    Encoding("caf", "CAF", "PCM_24"),
    Encoding("caf", "CAF", "PCM_16", "LITTLE"),
    Encoding("sph", "NIST", "PCM_16"),
    Encoding("flac", "FLAC", "PCM_16"),
    FLAC_24,
]
LOSSLESS_ENCODINGS = WAV_ENCODINGS + OTHER_LOSSLESS_ENCODINGS
LOSSY_ENCODINGS = [
    WAV_ULAW,
    Encoding("wav", "WAV", "IMA_ADPCM"),
    Encoding("ogg", "OGG", "VORBIS"),
    Encoding("opus", "OGG", "OPUS"),
    MP3,
]


def write_audio(directory, encoding=WAV_16, frames=FRAMES, stem="input", sample_rate=16_000):
    buffer = io.BytesIO()
    soundfile.write(buffer, frames, sample_rate, encoding.subtype, encoding.endian, encoding.format)
    path = directory / f"{stem}.{encoding.extension}"
    path.write_bytes(buffer.getvalue())
    return path


def make_stereo_mixture(frames, sample_rate):
    return Mixture(InMemorySignal(frames.T), make_channels(["a", "b"]), sample_rate)


@pytest.mark.parametrize("encoding", LOSSLESS_ENCODINGS + LOSSY_ENCODINGS, ids="-".join)
def test_read_matches_libsndfile_and_rejects_truncation(tmp_path, encoding):
    path = write_audio(tmp_path, encoding)
    recording, expected = read_recording([path]), soundfile.read(path)[0].T
    tolerance = 1e-6 if encoding in LOSSY_ENCODINGS else 0
    np.testing.assert_allclose(read_all(recording.signal), expected, rtol=0, atol=tolerance)
    segments = recording.signal.read_segments(np.array([5, 900]), 3)
    np.testing.assert_allclose(segments, expected[:, [5, 6, 7, 900, 901, 902]], atol=1e-6)
    assert (recording.sample_rate, recording.warnings) == (16_000, [])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="truncated"):
        read_recording([path])


@pytest.mark.parametrize("declared_bytes", [0, 0x7FFF_F000, 0xFFFF_FFFF, 400])
def test_read_recovers_pcm_with_unfinalized_header(tmp_path, declared_bytes):
    path = write_audio(tmp_path)
    data = bytearray(path.read_bytes())
    data[4:8] = struct.pack("<I", min(declared_bytes + 36, 0xFFFF_FFFF))
    data[40:44] = struct.pack("<I", declared_bytes)
    path.write_bytes(data)
    np.testing.assert_allclose(read_all(read_recording([path]).signal).T, FRAMES, atol=1e-4)


def test_read_rejects_compressed_wav_with_unfinalized_header(tmp_path):
    path = write_audio(tmp_path, WAV_ULAW, np.tile(FRAMES, (3, 1)))
    data = bytearray(path.read_bytes())
    size_offset = data.index(b"data") + 4
    data[4:8] = struct.pack("<I", size_offset + 396)
    data[size_offset : size_offset + 4] = struct.pack("<I", 400)
    path.write_bytes(data)
    with pytest.raises(InputError, match="ignore_length"):
        read_recording([path])


def test_read_decodes_all_of_mp3_without_xing_header(tmp_path):
    path = write_audio(tmp_path, MP3, np.vstack([FRAMES, np.zeros((100_000, 2))]))
    data = path.read_bytes()
    second_frame_offset = data.index(data[:2], data.index(b"Xing") + 150)
    path.write_bytes(data[second_frame_offset:])
    assert read_recording([path]).signal.sample_count >= 120_000


@pytest.mark.parametrize(
    "appended_frames", [FRAMES[:9000], np.tile(FRAMES, (2, 1))], ids=["shorter", "longer"]
)
@pytest.mark.parametrize("encoding", [WAV_16, *OTHER_LOSSLESS_ENCODINGS, *LOSSY_ENCODINGS], ids="-".join)
def test_read_rejects_concatenated_files(tmp_path, encoding, appended_frames):
    path = write_audio(tmp_path, encoding)
    path.write_bytes(
        path.read_bytes() + write_audio(tmp_path, encoding, appended_frames, "second").read_bytes()
    )
    with pytest.raises(InputError, match="joined end to end"):
        read_recording([path])


def test_read_rejects_concatenated_streams_and_mixed_formats(tmp_path):
    wav, flac, mp3 = (write_audio(tmp_path, encoding).read_bytes() for encoding in (WAV_16, FLAC_24, MP3))
    streamed_wav = wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:]
    path = tmp_path / "concatenated"
    for data in (2 * streamed_wav, wav + flac, flac + wav, mp3 + flac):
        path.write_bytes(data)
        with pytest.raises(InputError, match="joined end to end"):
            read_recording([path])


@pytest.mark.parametrize("format", ["CAF", "W64"])
def test_read_rejects_header_repeated_by_pipe_writer(tmp_path, format):
    """On a pipe, sox writes an empty file's header twice, then the samples, then the header again."""
    soundfile.write(path := tmp_path / "piped", FRAMES[:0], 8000, "PCM_16", format=format)
    header = path.read_bytes()
    path.write_bytes(2 * header + bytes(4000) + header)
    with pytest.raises(InputError, match="Pipe WAV"):
        read_recording([path])


def test_read_ignores_id3v1_tag_after_flac(tmp_path):
    path = write_audio(tmp_path, FLAC_24)
    path.write_bytes(path.read_bytes() + b"TAG" + bytes(125))
    assert read_recording([path]).signal.sample_count == len(FRAMES)


def test_read_combines_mono_files_and_rejects_mismatched_ones(tmp_path):
    left = write_audio(tmp_path, frames=FRAMES[:, 0], stem="left")
    right = write_audio(tmp_path, FLAC_24, FRAMES[:, 1], "right")
    recording = read_recording([left, right], model_names=["right", "left"])
    np.testing.assert_allclose(read_all(recording.signal).T, FRAMES[:, ::-1], atol=1e-4)
    path_by_message = {
        "short.wav shares no sound": write_audio(tmp_path, frames=FRAMES[:9, 0], stem="short"),
        "16000 Hz but .*slow.wav has 500 Hz": write_audio(
            tmp_path, frames=FRAMES[:, 0], stem="slow", sample_rate=500
        ),
        "icasep batch": write_audio(tmp_path, frames=FRAMES[::-1]),
        "no such file": tmp_path / "absent.wav",
        "it is a directory": tmp_path,
    }
    for expected_message, path in path_by_message.items():
        with pytest.raises(InputError, match=expected_message):
            read_recording([left, path])


@pytest.mark.parametrize("encoding", LOSSLESS_ENCODINGS, ids="-".join)
def test_rewrite_keeps_format_and_unselected_channels(tmp_path, encoding):
    path = write_audio(tmp_path, encoding)
    recording, output_path = read_recording([path], channels="2"), path.with_stem("output")
    rewrite_recording(recording, recording.signal, output_path)
    assert output_path.read_bytes() == path.read_bytes()
    assert rewrite_recording(recording, InMemorySignal(-read_all(recording.signal)), output_path) == []
    np.testing.assert_array_equal(soundfile.read(output_path)[0], soundfile.read(path)[0] * [1, -1])
    info = soundfile.info(output_path)
    assert (info.format, info.subtype) == (encoding.format, encoding.subtype)


def test_rewrite_attenuates_to_prevent_clipping(tmp_path):
    recording = read_recording([write_audio(tmp_path)])
    warnings = rewrite_recording(recording, InMemorySignal(4 * FRAMES.T), tmp_path / "output.wav")
    assert [warning.code for warning in warnings] == ["level_lowered"]
    np.testing.assert_allclose(soundfile.read(tmp_path / "output.wav")[0], 2 * FRAMES, atol=2e-4)


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_write_sources_gives_mono_24_bit_files_with_nan_as_silence(tmp_path, format):
    sources = np.tile(FRAMES, (9, 1)).T.astype(np.float32)
    sources[:, 70:90] = np.nan
    names, _ = write_sources(
        InMemorySignal(sources), read_recording([write_audio(tmp_path)]), tmp_path, format
    )
    assert names == [f"source_01.{format}", f"source_02.{format}"]
    for name, source in zip(names, sources, strict=True):
        assert soundfile.info(tmp_path / name).subtype == "PCM_24"
        actual = soundfile.read(tmp_path / name)[0]
        np.testing.assert_allclose(actual, np.nan_to_num(source), atol=2**-24, rtol=0)
    if format == "wav":
        with wave.open(str(tmp_path / names[0])) as file:
            assert file.getnframes() == sources.shape[1]


def test_write_mixture_rejects_clipping(tmp_path):
    with pytest.raises(OutputError, match="clip"):
        write_mixture(make_stereo_mixture(3 * FRAMES, 8000), tmp_path / "mix.wav")


@pytest.mark.parametrize(
    ("extension", "max_rate", "unsupported_rate"), [("ogg", 200_000, 200_001), ("flac", 655_350, 96_001)]
)
def test_write_mixture_rejects_unsupported_sample_rate(tmp_path, extension, max_rate, unsupported_rate):
    path = tmp_path / f"mix.{extension}"
    write_mixture(make_stereo_mixture(FRAMES, max_rate), path)
    assert read_recording([path]).sample_rate == max_rate
    with pytest.raises(InputError, match="cannot represent a sample rate"):
        write_mixture(make_stereo_mixture(FRAMES, unsupported_rate), path)


def test_pcm24_header_uses_rf64_beyond_4_gib(tmp_path):
    sample_count, path = 500_000_000, tmp_path / "long.wav"
    header = build_pcm24_header(3, sample_count, 48_000)
    path.write_bytes(header)
    os.truncate(path, len(header) + 9 * sample_count)
    assert (soundfile.info(path).format, soundfile.info(path).frames) == ("RF64", sample_count)
    assert read_recording([path]).signal.read(sample_count - 2, sample_count).shape == (3, 2)


def test_select_source_format_requires_sample_rate_for_audio(tmp_path):
    np.save(tmp_path / "x.npy", FRAMES)
    assert select_source_format(read_recording([tmp_path / "x.npy"], sample_rate=100), "wav") == "wav"
    with pytest.raises(InputError, match="--rate"):
        select_source_format(read_recording([tmp_path / "x.npy"]), "wav")


def test_wav_from_stdin_to_stdout_imports_no_slow_modules(tmp_path):
    script = """
import sys
from pathlib import Path
from icasep.io import reading, writing
recording = reading.read_recording([Path("-")])
writing.write_sources_to_stdout(recording.signal, recording, "wav")
assert not {"scipy", "pyarrow", "orjson", "edfio", "charset_normalizer", "mutagen"} & set(sys.modules)
"""
    path = write_audio(tmp_path, frames=np.c_[FRAMES, FRAMES[:, 0]])
    process = subprocess.run(
        [sys.executable, "-c", script], input=path.read_bytes(), capture_output=True, check=True
    )
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(process.stdout))[0], soundfile.read(path)[0])
