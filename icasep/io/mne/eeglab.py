"""The EEGLAB header (.set), a MAT-file that refers to a separate data file (.fdt)."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatlabFunction, MatlabOpaque, matfile_version

from icasep.io.mne.annotations import extract_events
from icasep.io.mne.dependency import import_optional
from icasep.io.mne.sidecar import VOLTS_PER_MICROVOLT, DataFile

# The field of `EEG.etc` in which EEGLAB's EDF importer stores [year, month, day, hour, minute, second].
START_TIME_FIELD = "T0"


def is_hdf5_header(path: Path) -> bool:
    """Return whether `path` is a MAT-file of version 7.3."""
    return bool(matfile_version(str(path))[0] == 2)


def is_copyable_header(path: Path | None) -> bool:
    """Return whether `path` is a .set file that SciPy can rewrite, which excludes MAT-file version 7.3."""
    return path is not None and path.suffix.lower() == ".set" and matfile_version(str(path))[0] == 1


def write_header(instance: Any, path: Path, input_path: Path | None) -> DataFile:
    """Write the .set file, as a copy of the input's if possible."""
    data_path, is_copy = path.with_suffix(".fdt"), is_copyable_header(input_path)
    fields = _read_fields(input_path) if input_path and is_copy else _build_fields(instance, path)
    fields |= {
        "data": data_path.name,
        "datfile": data_path.name,
        "filename": path.name,
        "icaact": np.empty((0, 0)),  # Stored ICA activations would belong to the old samples.
    }
    savemat(str(path), {"EEG": fields}, appendmat=False, long_field_names=True)
    return DataFile(data_path, np.full(len(instance.ch_names), VOLTS_PER_MICROVOLT), is_copy)


def find_data_file(header_path: Path) -> Path | None:
    """Return the path of the .fdt file, or None if the samples are embedded in the header."""
    data = _read_fields(header_path)["data"] if is_copyable_header(header_path) else None
    return header_path.parent / data.item() if data is not None and data.dtype.kind == "U" else None


def restore_start_time(raw: Any, header_path: Path | None) -> None:
    """If `raw` is from a .set file with a start time, which MNE does not read, set its `meas_date`."""
    if not is_copyable_header(header_path):
        return
    variables = loadmat(str(header_path), appendmat=False, variable_names=["EEG", "etc"], simplify_cells=True)
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        *fields, seconds = variables.get("EEG", variables)["etc"][START_TIME_FIELD]
        year, month, day, hour, minute = map(int, fields)
        start_minute = datetime(year, month, day, hour, minute, tzinfo=UTC)
        raw.set_meas_date(start_minute + timedelta(seconds=float(seconds)))


def _read_fields(path: Path) -> dict[str, Any]:
    """Read the fields of the EEG struct, which EEGLAB saves either as one variable or as one each."""
    variables: dict[str, Any] = loadmat(str(path), appendmat=False, mat_dtype=True)
    if "EEG" in variables:
        variables = {name: variables["EEG"][0, 0][name] for name in variables["EEG"].dtype.names}
    return {
        name: _replace_unwritable(value) for name, value in variables.items() if not name.startswith("__")
    }


def _replace_unwritable(value: Any) -> Any:
    """Recursively replace what SciPy reads but cannot write: functions, objects and empty structs."""
    if isinstance(value, MatlabFunction | MatlabOpaque):
        return np.empty((0, 0))
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        cell_arrays = [value[name] for name in value.dtype.names] if value.dtype.names else [value]
        for cells in cell_arrays:
            for index, cell in np.ndenumerate(cells):
                if cell is None:  # SciPy's representation of a struct without fields.
                    return {}
                cells[index] = _replace_unwritable(cell)
    return value


def _build_fields(raw: Any, path: Path) -> dict[str, Any]:
    """Export one sample to `path` with eeglabio, and return the fields with the recording's true length."""
    sample_rate = raw.info["sfreq"]
    x, y, z = np.array([channel["loc"][:3] for channel in raw.info["chs"]]).T
    # EEGLAB's x axis points to the nose, and its y axis to the left ear.
    positions = np.column_stack([y, -x, z])
    annotations = None
    if events := extract_events(raw):
        onsets, durations, descriptions = zip(*events, strict=True)
        annotations = [list(descriptions), np.array(onsets) / sample_rate, np.array(durations) / sample_rate]
    import_optional("eeglabio.raw").export_set(
        str(path),
        np.zeros((len(raw.ch_names), 1)),
        sample_rate,
        raw.ch_names,
        ch_locs=positions if np.nan_to_num(positions).any() else None,
        annotations=annotations,
        ch_types=[kind.upper() for kind in raw.get_channel_types()],
    )
    fields = _read_fields(path) | {"pnts": float(raw.n_times), "xmax": (raw.n_times - 1) / sample_rate}
    if raw.info["meas_date"]:
        start_time = raw.info["meas_date"] + timedelta(seconds=raw.first_time)
        seconds = start_time.second + start_time.microsecond / 1e6
        fields["etc"] = {START_TIME_FIELD: np.array([*start_time.timetuple()[:5], seconds])}
    return fields
