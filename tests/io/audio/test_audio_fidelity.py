"""Audio properties that libsndfile alone would misread or lose: bit depths, layouts, tags and bit rates."""

import struct

import mutagen
import numpy as np
import pytest
import soundfile
from helpers.streams import encode_padded_24_bit_wav
from mutagen import id3
from mutagen.flac import FLAC, Picture

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, OutputError
from icasep.io.audio.tags import read_tags
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording

RNG = np.random.default_rng(0)
FRAMES = RNG.uniform(-0.3, 0.3, (12_000, 2))
COVER_ART = RNG.bytes(100_000)
WAVE64_GUID_SUFFIX = bytes.fromhex("f3acd3118cd100c04f8edb8a")
# The length of the first frame at 320 kbit/s and 48 kHz.
XING_FRAME_BYTES = 960
TEXT_TAGS = {
    "title": ["Été"],
    "albumartist": ["Both"],
    "composer": ["One", "Two"],
    "comment": ["c"],
    "custom": ["x"],
}


def write_audio(path, frames=FRAMES, sample_rate=48_000, **options):
    soundfile.write(path, frames, sample_rate, **options)
    return path


def rewrite_scaled(path, suffix=None, gain=0.5):
    """Rewrite a file with its samples scaled, and return the output path and the warning codes."""
    recording, output_path = read_recording([path]), path.with_name("clean" + (suffix or path.suffix))
    warnings = rewrite_recording(recording, InMemorySignal(gain * read_all(recording.signal)), output_path)
    return output_path, [warning.code for warning in warnings]


def build_extensible_fmt(channel_count, byte_width, valid_bits, channel_mask=0, subformat_tag=1):
    frame_bytes = channel_count * byte_width
    fields = struct.pack(
        "<HHIIHH", 0xFFFE, channel_count, 48_000, 48_000 * frame_bytes, frame_bytes, 8 * byte_width
    )
    extension = struct.pack("<HHIH", 22, valid_bits, channel_mask, subformat_tag)
    return fields + extension + bytes.fromhex("000000001000800000aa00389b71")


def write_wav(path, fmt_body, data):
    fmt_chunk = b"fmt " + struct.pack("<I", len(fmt_body)) + fmt_body
    body = b"WAVE" + fmt_chunk + b"data" + struct.pack("<I", len(data)) + data
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


def build_wave64_chunk(chunk_id, body):
    return chunk_id + WAVE64_GUID_SUFFIX + struct.pack("<Q", 24 + len(body)) + body + bytes(-len(body) % 8)


def write_wave64(path, chunks):
    riff_guid = bytes.fromhex("726966662e91cf11a5d628db04c10000")
    path.write_bytes(riff_guid + struct.pack("<Q", 40 + len(chunks)) + b"wave" + WAVE64_GUID_SUFFIX + chunks)
    return path


def make_tones(channel_count):
    """Make tones whose level identifies the channel. At 60 Hz, they pass an LFE channel's low-pass filter."""
    tone = np.sin(np.arange(12_000) * 2 * np.pi * 60 / 48_000)
    return np.outer(tone, 0.1 * np.arange(1, channel_count + 1))


def rank_channels_by_level(path):
    return (np.argsort(np.argsort(soundfile.read(path)[0].std(0))) + 1).tolist()


def read_channel_mask(path):
    return struct.unpack_from("<I", path.read_bytes(), 40)[0]


@pytest.mark.parametrize("byte_width", [4, 8])
def test_wave64_reads_and_rewrites_extensible_floats(tmp_path, byte_width):
    fmt_chunk = build_wave64_chunk(
        b"fmt ", build_extensible_fmt(2, byte_width, 8 * byte_width, subformat_tag=3)
    )
    data_chunk = build_wave64_chunk(b"data", FRAMES.astype(f"<f{byte_width}").tobytes())
    path = write_wave64(tmp_path / "x.w64", fmt_chunk + data_chunk)
    np.testing.assert_allclose(read_all(read_recording([path]).signal).T, FRAMES, atol=1e-7)
    output_path, _ = rewrite_scaled(path)
    np.testing.assert_allclose(read_all(read_recording([output_path]).signal).T, FRAMES / 2, atol=1e-7)


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
def test_wave64_trailing_chunk_is_not_read_as_audio(tmp_path, subtype):
    path = write_audio(tmp_path / "x.w64", subtype=subtype)
    trailing_chunk = build_wave64_chunk(b"list", COVER_ART[:4000])
    write_wave64(path, path.read_bytes()[40:] + trailing_chunk)
    assert read_recording([path]).signal.sample_count == len(FRAMES)
    if subtype == "PCM_16":
        assert rewrite_scaled(path)[0].read_bytes().endswith(trailing_chunk)


@pytest.mark.slow
@pytest.mark.parametrize("has_xing_header", [True, False])
def test_mp3_keeps_cover_art_and_bit_rate(tmp_path, has_xing_header):
    path = write_audio(
        tmp_path / "x.mp3", np.tile(FRAMES, (9, 1)), compression_level=0, bitrate_mode="CONSTANT"
    )
    if not has_xing_header:
        path.write_bytes(path.read_bytes()[XING_FRAME_BYTES:])
    tag = id3.ID3()
    tag.add(id3.APIC(mime="image/png", data=COVER_ART))
    tag.save(path, v1=2)
    assert 0 <= read_recording([path]).signal.sample_count - 9 * len(FRAMES) < 3000
    output = mutagen.File(rewrite_scaled(path)[0])
    assert (output.tags.getall("APIC")[0].data, round(output.info.bitrate, -3)) == (COVER_ART, 320_000)


def test_mp3_concatenation_is_detected_without_xing_header(tmp_path):
    first = write_audio(tmp_path / "a.mp3", compression_level=0, bitrate_mode="CONSTANT").read_bytes()
    second = write_audio(tmp_path / "b.mp3", sample_rate=32_000).read_bytes()
    path = tmp_path / "x.mp3"
    path.write_bytes(first[XING_FRAME_BYTES:] + second)
    with pytest.raises(InputError, match="joined end to end"):
        read_recording([path])


@pytest.mark.parametrize("bit_depth", [12, 20, 32])
def test_flac_error_names_unsupported_bit_depth(tmp_path, bit_depth):
    file = FLAC(path := write_audio(tmp_path / "x.flac"))
    file.info.bits_per_sample = bit_depth
    file.save()
    with pytest.raises(InputError, match=f"FLAC of {bit_depth} bits.*flac -d"):
        read_recording([path])


@pytest.mark.parametrize(("byte_width", "valid_bits"), [(4, 24), (2, 12)])
def test_rewrite_keeps_padding_bits_zero_at_full_scale(tmp_path, byte_width, valid_bits):
    padding_bits = 8 * byte_width - valid_bits
    input_words = np.rint(FRAMES * 2 ** (valid_bits - 1)).astype(f"<i{byte_width}") << padding_bits
    path = write_wav(
        tmp_path / "x.wav", build_extensible_fmt(2, byte_width, valid_bits), input_words.tobytes()
    )
    output_path, codes = rewrite_scaled(path, gain=7)
    output_words = np.frombuffer(output_path.read_bytes()[68:], f"<i{byte_width}")
    assert codes == ["level_lowered"]
    assert not (output_words % (1 << padding_bits)).any()
    np.testing.assert_allclose(soundfile.read(output_path)[0], FRAMES / 0.3, atol=3e-3)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_conversion_reorders_surround_channels_between_ogg_and_wav(tmp_path, subtype):
    frames = make_tones(6)
    frames[:, 5] *= 1.2
    wav_path, codes = rewrite_scaled(write_audio(tmp_path / "x.ogg", frames, subtype=subtype), ".wav")
    assert rank_channels_by_level(wav_path) == [1, 3, 2, 6, 4, 5]
    assert (read_channel_mask(wav_path), codes) == (0x3F, [])
    ogg_path, _ = rewrite_scaled(wav_path.rename(tmp_path / "x.wav"), ".ogg")
    assert rank_channels_by_level(ogg_path) == [1, 2, 3, 4, 5, 6]


def test_conversion_keeps_channel_mask_or_warns(tmp_path):
    data = (128 * make_tones(4) + 128).astype("u1").tobytes()
    path = write_wav(tmp_path / "x.wav", build_extensible_fmt(4, 1, 8, 0x107), data)
    assert read_channel_mask(rewrite_scaled(path)[0]) == 0x107
    assert rewrite_scaled(path, ".aiff")[1] == ["layout_lost"]
    flac_path = rewrite_scaled(path, ".flac")[0].rename(tmp_path / "x.flac")
    assert FLAC(rewrite_scaled(flac_path)[0])["WAVEFORMATEXTENSIBLE_CHANNEL_MASK"] == ["0x0107"]
    assert read_channel_mask(rewrite_scaled(flac_path, ".wav")[0]) == 0x107


def test_conversion_rejects_implicit_lfe_for_unassigned_channels(tmp_path):
    with pytest.raises(OutputError, match="subwoofer"):
        rewrite_scaled(write_audio(tmp_path / "x.wav", make_tones(6)), ".ogg")


@pytest.fixture
def tagged_path(tmp_path):
    path = write_audio(tmp_path / "tagged.flac")
    file, picture = FLAC(path), Picture()
    picture.type, picture.mime, picture.data = 3, "image/png", COVER_ART
    file.update(TEXT_TAGS)
    file.add_picture(picture)
    file.save()
    return path


@pytest.mark.parametrize("first_suffix", [".flac", ".ogg", ".mp3", ".wav", ".aiff"])
@pytest.mark.parametrize("second_suffix", [None, ".flac", ".mp3"])
def test_tags_and_pictures_are_kept_across_formats(tagged_path, first_suffix, second_suffix):
    path, _ = rewrite_scaled(tagged_path, first_suffix)
    output_path, codes = rewrite_scaled(path.rename(path.with_stem("x")), second_suffix)
    tags = read_tags(read_recording([output_path]).layout)
    assert {name: tags.text.get(name) for name in TEXT_TAGS} == TEXT_TAGS
    assert [(picture.type, picture.data) for picture in tags.pictures] == [(3, COVER_ART)]
    assert set(codes) <= {"lossy_format"}


@pytest.mark.parametrize("extension", ["flac", "ogg", "mp3"])
def test_tags_may_have_empty_values(tmp_path, extension):
    file = mutagen.File(path := write_audio(tmp_path / f"x.{extension}"), easy=True)
    file["title"], file["artist"] = "", "Someone"
    file.save()
    assert mutagen.File(rewrite_scaled(path)[0], easy=True)["artist"] == ["Someone"]


def test_tags_warn_if_output_format_cannot_store_them(tagged_path):
    for suffix in (".caf", ".w64", ".au"):
        assert rewrite_scaled(tagged_path, suffix)[1] == ["tags_lost"]
        assert rewrite_scaled(write_audio(tagged_path.with_name("untagged.flac")), suffix)[1] == []


def test_tags_warn_if_corrupt_but_not_for_unfinalized_header(tmp_path):
    file = mutagen.File(ogg_path := write_audio(tmp_path / "x.ogg"))
    file["metadata_block_picture"] = "not a picture"
    file.save()
    assert "tags_lost" in rewrite_scaled(ogg_path)[1]
    aiff_path = write_audio(tmp_path / "x.aiff")
    data = bytearray(aiff_path.read_bytes())
    data[4:8] = bytes(4)
    aiff_path.write_bytes(data)
    assert rewrite_scaled(aiff_path, ".wav")[1] == []


def test_tags_are_read_from_wav_info_chunk(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "x.wav", "w", 8000, 2) as file:
        file.artist = "Someone"
        file.write(FRAMES)
    assert FLAC(rewrite_scaled(path, ".flac")[0])["artist"] == ["Someone"]


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.1, 0.8])
@pytest.mark.parametrize(("extension", "subtype"), [("mp3", None), ("ogg", "VORBIS"), ("ogg", "OPUS")])
def test_rewrite_keeps_bit_rate(tmp_path, extension, subtype, level):
    options = {"bitrate_mode": "CONSTANT"} if extension == "mp3" else {}
    path = tmp_path / f"x.{extension}"
    write_audio(path, np.tile(FRAMES, (4, 1)), subtype=subtype, compression_level=level, **options)
    expected = mutagen.File(path).info.bitrate
    actual = mutagen.File(rewrite_scaled(path)[0]).info.bitrate
    assert actual == pytest.approx(expected, rel=0.15 if subtype == "OPUS" else 0.01)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".caf"])
@pytest.mark.parametrize(("scale", "expected_code"), [(500, "level_lowered"), (1e-9, "level_raised")])
def test_conversion_normalizes_floats_to_full_scale(tmp_path, suffix, scale, expected_code):
    output_path, codes = rewrite_scaled(
        write_audio(tmp_path / "x.w64", scale * FRAMES, subtype="FLOAT"), suffix
    )
    assert codes == [expected_code]
    np.testing.assert_allclose(soundfile.read(output_path)[0], FRAMES / 0.3, atol=1e-3)


def test_conversion_attenuates_mp3_that_decodes_above_full_scale(tmp_path):
    output_path, codes = rewrite_scaled(write_audio(tmp_path / "x.mp3", np.sign(FRAMES)), ".wav", gain=1)
    assert codes == ["level_lowered"]
    assert np.abs(soundfile.read(output_path)[0]).max() > 0.999


@pytest.mark.parametrize(
    ("shift", "mask"), [(0, -1), (0, 0xFF_FFFF), (8, -1)], ids=["signed", "zero", "high"]
)
def test_padded_24_bit_wav_keeps_level(tmp_path, shift, mask):
    (path := tmp_path / "in.wav").write_bytes(
        encode_padded_24_bit_wav((FRAMES * 2**23).astype(int) << shift & mask)
    )
    output_path, _ = rewrite_scaled(path)

    assert np.allclose(read_all(read_recording([path]).signal).T, FRAMES, atol=1e-6)
    assert np.allclose(read_all(read_recording([output_path]).signal).T, FRAMES / 2, atol=1e-6)


def test_little_endian_au_is_detected_without_suffix(tmp_path):
    path = write_audio(tmp_path / "in", format="AU", endian="LITTLE")

    assert np.allclose(read_all(read_recording([path]).signal).T, FRAMES, atol=1e-4)


@pytest.mark.parametrize("suffix", [".flac", ".ogg"])
def test_rewrite_is_reproducible_with_tag_order(tmp_path, suffix):
    names = [f"tag_{letter}" for letter in "qwertzuiop"]
    file = mutagen.File(path := write_audio(tmp_path / f"in{suffix}"))
    file.update(dict.fromkeys(names, "value"))
    file.save()
    output_path, _ = rewrite_scaled(path)

    assert [name for name, _ in mutagen.File(output_path).tags if name in names] == names
    assert output_path.read_bytes() == rewrite_scaled(path)[0].read_bytes()
