"""The table of file formats, and format detection.

Readers and writers are named as "module:function" within `icasep.io`, and imported only when used.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

SIGNATURE_BYTES = 256
# An audio header stores an integer sample rate, which may differ from the true rate by this fraction.
MAX_RATE_ROUNDING_ERROR = 0.005
MAX_AUDIO_RATE_HZ = 2**31 - 1
MAX_FLAC_RATE_HZ = 655_350
# At a higher rate, libsndfile's Vorbis encoder crashes instead of returning an error.
MAX_VORBIS_RATE_HZ = 200_000


class FormatFamily(NamedTuple):
    """Formats that share a reader, which distinguishes them."""

    signature: bytes | None
    """A regular expression for the first bytes of a file."""
    reader: str
    """(path, byte_source, selection) -> Recording."""
    rewriter: str
    """(recording, layout, signal, path) -> warnings. Writes a copy of the input with new samples."""
    source_format: str | None = None
    """The default format of separated sources; None for the input's format."""


class FileFormat(NamedTuple):
    """A format's file names, writers and limits."""

    family: FormatFamily
    suffixes: tuple[str, ...]
    writer: str | None = None
    """(mixture, file, format, input_layout) -> warnings. Writes a new file."""
    mono_writer: str | None = None
    """(signal, sample_rate, paths). Present if sources are conventionally written as one file each."""
    is_streamable: bool = True
    """Whether the writer never seeks, and so can write to a pipe."""
    requires_sample_rate: bool = True
    supports_sample_rate: Callable[[float], bool] = lambda sample_rate: True
    is_source_format: bool = False
    """Whether it is a choice of --format."""
    sidecar_suffixes: tuple[str, ...] = ()
    """The suffixes of the files that accompany the main file."""

    @property
    def is_audio(self) -> bool:
        """Whether it is an audio format, whose samples must be within full scale."""
        return self.family is AUDIO_FAMILY


NPY_FAMILY = FormatFamily(rb"\x93NUMPY", "npy:read_npy", "npy:rewrite_npy")
EDF_FAMILY = FormatFamily(
    rb"\xffBIOSEMI|0 {7}[^\r\n]{160}\d\d\.\d\d\.\d\d[^\r\n]{80}",
    "edf.reading:read_edf",
    "edf.writing:rewrite_edf",
)
# An MP4 or QuickTime file starts with an `ftyp` box, and a Matroska or WebM file with an EBML header.
CONTAINER_SIGNATURE = rb"\0...ftyp|\x1a\x45\xdf\xa3"
AUDIO_FAMILY = FormatFamily(
    rb"(RIF[FX]|RF64)....WAVE|riff\x2e\x91|fLaC|OggS\0|FORM....AIF|NIST_1A|caff\0|ID3[\2-\4]"
    rb"|\.snd|dns\..{3}\0"
    # MPEG frame sync. FF FE is omitted because it is also the UTF-16 byte order mark.
    rb"|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|" + CONTAINER_SIGNATURE,
    "audio.reading:read_audio",
    "audio.rewriting:rewrite_audio",
    source_format="wav",
)
TABLE_FAMILY = FormatFamily(None, "table.reading:read_table", "table.rewriting:rewrite_table")
# MNE opens files itself, by name. This reader therefore takes no byte source, and the writer takes a path.
MNE_FAMILY = FormatFamily(None, "mne.reading:read_mne_file", "", source_format="fif")

# MNE's read-only formats, except those whose suffix a table is likely to have.
MNE_FILE_SUFFIXES = (
    ".ahdr",
    ".cdt",
    ".cnt",
    ".con",
    ".gdf",
    ".lay",
    ".nedf",
    ".ns3",
    ".nxe",
    ".snirf",
    ".sqd",
)
MNE_DIRECTORY_SUFFIXES = (".ds", ".mefd", ".mff")


def _is_audio_rate(sample_rate: float, max_rate: int = MAX_AUDIO_RATE_HZ) -> bool:
    rounding_error = abs(round(sample_rate) - sample_rate)
    return rounding_error <= MAX_RATE_ROUNDING_ERROR * sample_rate and sample_rate <= max_rate


def _is_flac_rate(sample_rate: float) -> bool:
    """FLAC stores a rate that exceeds 16 bits in units of 10 Hz."""
    rounded_rate = round(sample_rate)
    return _is_audio_rate(sample_rate, MAX_FLAC_RATE_HZ) and (
        rounded_rate < 1 << 16 or rounded_rate % 10 == 0
    )


_make_table_format = partial(
    FileFormat, TABLE_FAMILY, writer="table.writing:write_table", requires_sample_rate=False
)
_make_edf_format = partial(FileFormat, EDF_FAMILY, writer="edf.writing:write_edf", is_source_format=True)
_make_mne_format = partial(FileFormat, MNE_FAMILY, writer="mne.writing:write_mne_file", is_streamable=False)
_make_libsndfile_format = partial(
    FileFormat,
    AUDIO_FAMILY,
    writer="audio.writing:write_audio",
    is_streamable=False,
    supports_sample_rate=_is_audio_rate,
)

# The containers that ffmpeg reads. They are written only as a copy of an input.
CONTAINER_FORMATS = {
    "mp4": FileFormat(AUDIO_FAMILY, (".mp4", ".m4v")),
    "m4a": FileFormat(AUDIO_FAMILY, (".m4a", ".m4b")),
    "mov": FileFormat(AUDIO_FAMILY, (".mov",)),
    "mkv": FileFormat(AUDIO_FAMILY, (".mkv", ".mka")),
    "webm": FileFormat(AUDIO_FAMILY, (".webm",)),
}
FORMATS = {
    "wav": FileFormat(
        AUDIO_FAMILY,
        (".wav", ".wave", ".bwf", ".rf64"),
        writer="audio.wav:write_wav",
        mono_writer="audio.wav:write_mono_wav",
        supports_sample_rate=_is_audio_rate,
        is_source_format=True,
    ),
    "flac": _make_libsndfile_format(
        (".flac",),
        mono_writer="audio.writing:write_mono_flac",
        supports_sample_rate=_is_flac_rate,
        is_source_format=True,
    ),
    "csv": _make_table_format((".csv", ".txt", ".dat"), is_source_format=True),
    "npy": FileFormat(
        NPY_FAMILY, (".npy",), "npy:write_npy", requires_sample_rate=False, is_source_format=True
    ),
    "edf": _make_edf_format((".edf",)),
    "bdf": _make_edf_format((".bdf",)),
    "tsv": _make_table_format((".tsv",)),
    "ogg": _make_libsndfile_format(
        (".ogg", ".oga"), supports_sample_rate=partial(_is_audio_rate, max_rate=MAX_VORBIS_RATE_HZ)
    ),
    "mp3": _make_libsndfile_format((".mp3",)),
    "aiff": _make_libsndfile_format((".aiff", ".aif", ".aifc")),
    "w64": _make_libsndfile_format((".w64",)),
    "caf": _make_libsndfile_format((".caf",)),
    "au": _make_libsndfile_format((".au", ".snd")),
    "opus": FileFormat(AUDIO_FAMILY, (".opus",)),
    "nist": FileFormat(AUDIO_FAMILY, (".sph",)),
    **CONTAINER_FORMATS,
    "fif": _make_mne_format((".fif",), is_source_format=True),
    "brainvision": _make_mne_format((".vhdr",), sidecar_suffixes=(".vmrk", ".eeg")),
    "eeglab": _make_mne_format((".set",), sidecar_suffixes=(".fdt",)),
    "mne": FileFormat(MNE_FAMILY, MNE_FILE_SUFFIXES + MNE_DIRECTORY_SUFFIXES),
}
FORMAT_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
"""Suffixes are in lower case, with the dot."""
WRITABLE_SUFFIXES = [suffix for suffix, name in FORMAT_BY_SUFFIX.items() if FORMATS[name].writer]
SOURCE_FORMATS = [name for name, format in FORMATS.items() if format.is_source_format]

# Common unsupported inputs. Each signature maps to a description and a remedy, for the error message.
UNSUPPORTED_SIGNATURES = {
    rb"PK\x03\x04": ("a spreadsheet, .npz or zip archive", "Export the table as CSV, or unpack it"),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook", "Export the table as CSV"),
    rb"\x1f\x8b": ("compressed with gzip", "Unpack it"),
    rb"MATLAB [57]\.\d MAT": ("a MATLAB file", "Export the matrix as CSV or EDF"),
    rb"\x30\x26\xb2\x75|\xff[\xf1\xf9]|RIFF....AVI ": (
        "raw AAC, WMA, WMV or AVI",
        "Convert it with `ffmpeg -i INPUT OUTPUT.wav`",
    ),
    rb"(\xef\xbb\xbf)?Brain ?Vision[\w ,-]* (Header|Marker) File": (
        "part of a BrainVision recording",
        "Name its .vhdr file",
    ),
    rb"\0\0\0\x64\0\0\0\x1f": ("a FIF file, which MNE opens only by name", "Give it the suffix .fif"),
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull`"),
}


def get_mne_format(path: Path) -> str | None:
    """Return the format's name if MNE reads files of this name, and otherwise None."""
    suffix = ".fif" if path.name.lower().endswith(".fif.gz") else path.suffix.lower()
    # A .eeg file is either a Nihon Kohden recording or a BrainVision data file.
    name = "mne" if suffix == ".eeg" else FORMAT_BY_SUFFIX.get(suffix)
    return name if name and FORMATS[name].family is MNE_FAMILY else None


def get_sidecar_paths(path: Path) -> list[Path]:
    name = get_mne_format(path)
    return [path.with_suffix(suffix) for suffix in FORMATS[name].sidecar_suffixes] if name else []


def detect_family(first_bytes: bytes, suffix: str) -> FormatFamily:
    """Identify a file by its signature, or else by its suffix. An unidentified file is treated as a table."""
    for format in FORMATS.values():
        if format.family.signature and re.match(format.family.signature, first_bytes, re.DOTALL):
            return format.family
    return FORMATS[FORMAT_BY_SUFFIX.get(suffix.lower(), "csv")].family


def is_container(first_bytes: bytes, suffix: str) -> bool:
    """Return whether ffmpeg reads this audio file. As in `detect_family`, a signature takes precedence."""
    if re.match(AUDIO_FAMILY.signature or b"", first_bytes, re.DOTALL):
        return re.match(CONTAINER_SIGNATURE, first_bytes, re.DOTALL) is not None
    return FORMAT_BY_SUFFIX.get(suffix.lower()) in CONTAINER_FORMATS


def load_function(reference: str) -> Callable[..., Any]:
    """Import a reader or writer, given as "module:function" within `icasep.io`."""
    function: Callable[..., Any] = resolve_name(f"icasep.io.{reference}")
    return function
