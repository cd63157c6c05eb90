"""Reads FIF, BrainVision, EEGLAB and the other formats that MNE supports."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from icasep.errors import IcasepError, InputError
from icasep.io.formats import get_mne_format, get_sidecar_paths
from icasep.io.mne import brainvision, eeglab
from icasep.io.mne.dependency import import_optional, make_missing_module_error, use_quiet_mne
from icasep.io.mne.instances import convert_mne_instance
from icasep.io.recording import Recording
from icasep.io.selection import ChannelSelection

# ANT Neuro and Neuroscan share the suffix .cnt.
ANT_SIGNATURES = (b"RIFF", b"RF64")


def read_mne_file(path: Path, selection: ChannelSelection) -> Recording:
    if selection.transpose:
        raise InputError("--transpose is for tables and .npy files. Leave it out.")
    with open_mne_file(path) as instance:
        return convert_mne_instance(instance, selection, path, get_mne_format(path) or "")


@contextmanager
def open_mne_file(path: Path) -> Iterator[Any]:
    """Yield the file's Raw or Epochs, without preloading it.

    MNE raises arbitrary exception types for a corrupt file, on opening or on reading. They become InputError.
    """
    path.stat()  # Raises FileNotFoundError for the file itself, as distinct from a missing sidecar file.
    if path.suffix.lower() == ".eeg" and (header_path := path.with_suffix(".vhdr")).exists():
        raise InputError(f"it is part of a BrainVision recording. Give its header, {header_path.name}.")
    with use_quiet_mne() as mne:
        try:
            yield _read_instance(mne, path)
        except IcasepError, MemoryError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and error.filename:
                raise InputError(
                    f"its sidecar file {Path(error.filename).name} is missing. Put it in the same directory."
                ) from None
            if isinstance(error, ModuleNotFoundError):
                raise make_missing_module_error(error, "this format", "Install it with pip.") from None
            if isinstance(error, ImportError) or (isinstance(error, OSError) and error.errno):
                raise
            # MNE's Neuroscan reader puts a traceback before its message.
            cause = (
                " ".join(str(error).rpartition("RuntimeError: ")[2].split()).rstrip(".")
                or type(error).__name__
            )
            raise InputError(f"MNE cannot open it as a recording: {cause}.") from None


def is_epochs_path(path: Path) -> bool:
    """Return whether the name follows MNE's convention for a FIF file of epochs."""
    return path.name.lower().removesuffix(".gz").endswith("epo.fif")


def _read_instance(mne: Any, path: Path) -> Any:
    if is_epochs_path(path):
        return mne.read_epochs(path, proj=False, preload=False)
    suffix = path.suffix.lower()
    if suffix in (".vhdr", ".ahdr"):
        brainvision.check_byte_order(path)
    if suffix == ".set" and eeglab.is_hdf5_header(path):
        remedy = "Install pymatreader with h5py, or save the dataset in MATLAB with `-v7`."
        for module_name in ("pymatreader", "h5py"):
            import_optional(module_name, "a MATLAB 7.3 file", remedy)
    if suffix == ".cnt":
        return _read_cnt(mne, path)
    try:
        return mne.io.read_raw(path)
    except TypeError as error:
        # MNE identifies an epoched EEGLAB file only in the text of this error.
        if get_mne_format(path) != "eeglab" or "trials" not in str(error):
            raise
        return mne.read_epochs_eeglab(path)


def _read_cnt(mne: Any, path: Path) -> Any:
    """Select the reader by signature. `mne.io.read_raw` tries both, and discards their errors."""
    with path.open("rb") as file:
        is_ant = file.read(4) in ANT_SIGNATURES
    if not is_ant:
        return mne.io.read_raw_cnt(path)
    import_optional("antio", "an ANT Neuro file", "Run `pip install antio`.")
    return mne.io.read_raw_ant(path)


def list_recording_files(instance: Any, path: Path) -> list[Path]:
    """List every existing file that stores a part of the recording at `path`."""
    # MNE lists neither a marker file nor the data file of epochs. A renamed header refers to the old names.
    references = [*instance.filenames] if hasattr(instance, "filenames") else [eeglab.find_data_file(path)]
    if get_mne_format(path) == "brainvision":
        references.append(brainvision.find_marker_file(path))
    candidates = [path, *get_sidecar_paths(path), *map(Path, filter(None, references))]
    return [candidate for candidate in dict.fromkeys(candidates) if candidate.is_file()]
