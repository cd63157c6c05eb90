"""Reads and writes NumPy's .npy format: one real array of samples x channels. Pickles are never loaded."""

import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges, map_blocks
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import Signal, StackedSignal
from icasep.errors import InputError, OutputError, WarningRecord
from icasep.io.byte_source import ByteSource
from icasep.io.channel_labels import make_unique_names
from icasep.io.housekeeping import find_housekeeping_channels
from icasep.io.pcm import InterleavedPcmSignal, SampleFormat
from icasep.io.recording import FileLayout, Recording
from icasep.io.selection import MAX_CHANNEL_COUNT, ChannelSelection

MAX_HEADER_BYTES = 1 << 14

type DType = np.dtype[np.generic]


@dataclass
class NpyLayout(FileLayout):
    """Where the columns of a .npy file are stored, and in which type."""

    stored_signals: list[InterleavedPcmSignal]
    """One signal for all the columns if they are interleaved, or else one for each."""
    selected_columns: list[int]
    dtype: DType
    is_transposed: bool

    def read_raw(self, start: int, stop: int) -> Array:
        """Read shape (stop - start, column_count) in the file's dtype, as float64 cannot hold every int64."""
        blocks = [
            np.frombuffer(signal.read_bytes(start, stop), self.dtype).reshape(-1, signal.channel_count)
            for signal in self.stored_signals
        ]
        return np.hstack(blocks)


def read_npy(path: Path, byte_source: ByteSource, selection: ChannelSelection) -> Recording:
    """Open a 1-D or 2-D array of integers or floats, without loading it into memory."""
    stored_signals, dtype = _open_array(byte_source, selection.transpose)
    all_columns = StackedSignal(stored_signals) if len(stored_signals) > 1 else stored_signals[0]
    names = make_unique_names([""] * all_columns.channel_count)
    # A model that needs every column was fitted to them all.
    keeps_all_columns = selection.holds_sources or set(selection.model_names or ()) == set(names)
    columns = [] if keeps_all_columns else list(range(len(names)))
    roles = find_housekeeping_channels([""] * len(names), columns, partial(select_channels, all_columns))
    selection, warnings = selection.adapt_to_roles(names, roles)
    selected_columns, skipped = selection.resolve_indices(names, roles)
    return Recording(
        select_channels(all_columns, selected_columns),
        make_channels([names[column] for column in selected_columns]),
        files=[path],
        format="npy",
        layout=NpyLayout(stored_signals, selected_columns, dtype, selection.transpose),
        byte_source=byte_source,
        skipped=skipped,
        warnings=warnings,
    )


def _open_array(byte_source: ByteSource, transpose: bool) -> tuple[list[InterleavedPcmSignal], DType]:
    """Validate the array's size, and return signals that read its columns in place."""
    shape, is_column_major, dtype, data_offset = _read_header(byte_source)
    sample_count, channel_count = (*shape, 1)[:2]
    if transpose:
        sample_count, channel_count, is_column_major = channel_count, sample_count, not is_column_major
    if channel_count > MAX_CHANNEL_COUNT:
        raise InputError(
            f"it has {channel_count:,} channels, and the limit is {MAX_CHANNEL_COUNT:,}. "
            f"If it is transposed, {'leave out' if transpose else 'pass'} --transpose."
        )
    column_bytes = sample_count * dtype.itemsize
    data_end = data_offset + channel_count * column_bytes
    if byte_source.size < data_end:
        raise InputError(
            f"it is truncated: its header declares {sample_count:,} x {channel_count} values. "
            "Copy or save it again."
        )
    if byte_source.read(data_end, len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
        raise InputError("it holds several arrays, one after another. Save each in a separate file.")
    sample_format = SampleFormat(">" if dtype.str[0] == ">" else "<", dtype.kind, dtype.itemsize)
    if not is_column_major:
        return [
            InterleavedPcmSignal(byte_source, data_offset, sample_format, channel_count, sample_count)
        ], dtype
    offsets = range(data_offset, data_end, column_bytes)
    return [
        InterleavedPcmSignal(byte_source, offset, sample_format, 1, sample_count) for offset in offsets
    ], dtype


def _read_header(byte_source: ByteSource) -> tuple[tuple[int, ...], bool, DType, int]:
    """Return the shape, whether the order is Fortran's, the dtype and the offset of the data."""
    header = io.BytesIO(byte_source.read(0, MAX_HEADER_BYTES))
    try:
        is_version_1 = npy_format.read_magic(header) == (1, 0)
        parse_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        shape, is_column_major, dtype = parse_header(header)
    except Exception:  # NumPy propagates the errors of Python's tokenizer and parser.
        raise InputError("its .npy header is truncated or damaged. Save it again with numpy.save.") from None
    if dtype.kind not in "iuf" or len(shape) not in (1, 2) or min(shape) < 1:
        raise InputError(f"it holds {dtype} of shape {shape}. Save real numbers, as samples x channels.")
    return shape, is_column_major, dtype, header.tell()


def write_npy(
    mixture: Mixture, file: IO[bytes], format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    """Write a float64 array of shape (sample_count, channel_count)."""
    signal = mixture.signal
    _write_header(file, np.dtype(np.float64), signal)
    file.writelines(map_blocks(signal, lambda block: np.ascontiguousarray(block.T, np.float64).data))
    return []


def rewrite_npy(recording: Recording, layout: NpyLayout, signal: Signal, path: Path) -> list[WarningRecord]:
    """Copy the input with `signal` in its selected columns, widening the dtype if the values require it."""
    all_columns = StackedSignal(layout.stored_signals)
    dtype = _select_output_dtype(layout, all_columns, signal)

    def encode_block(start: int, stop: int) -> memoryview:
        values = layout.read_raw(start, stop).astype(dtype, copy=False)
        new_values = signal.read(start, stop).T
        is_changed = np.isfinite(new_values) & (new_values != recording.signal.read(start, stop).T)
        selected = values[:, layout.selected_columns]
        np.copyto(selected, new_values if dtype.kind == "f" else np.rint(new_values), "unsafe", is_changed)
        values[:, layout.selected_columns] = selected
        return np.ascontiguousarray(values).data

    with path.open("wb") as file:
        _write_header(file, dtype, all_columns, is_transposed=layout.is_transposed)
        file.writelines(map_block_ranges(all_columns, encode_block))
    if dtype == layout.dtype:
        return []
    return [WarningRecord("range_widened", f"The result does not fit in {layout.dtype}, so it is {dtype}.")]


def _select_output_dtype(layout: NpyLayout, all_columns: Signal, signal: Signal) -> DType:
    """Return the first dtype that spans the range of `signal` and holds the unselected columns exactly."""
    unselected_columns = np.setdiff1d(range(all_columns.channel_count), layout.selected_columns)

    def is_representable(dtype: DType, start: int, stop: int) -> bool:
        return _is_in_range(signal.read(start, stop), dtype) and (
            dtype == layout.dtype
            or _is_exact_cast(layout.read_raw(start, stop)[:, unselected_columns], dtype)
        )

    candidates: list[DType] = [layout.dtype, np.dtype(np.float64)]
    if layout.dtype.kind == "u":
        candidates.append(np.dtype(np.int64))
    for dtype in candidates:
        if all(map_block_ranges(all_columns, partial(is_representable, dtype))):
            return dtype
    raise OutputError(
        f"The result does not fit in {layout.dtype}, and another type would alter the unselected columns. "
        "Write csv, which holds only the selected ones."
    )


def _is_in_range(values: Array, dtype: DType) -> bool:
    """Whether every finite value is within the range of `dtype`, after rounding if it is an integer type."""
    if dtype.kind == "f":
        is_outside = np.abs(values) > np.finfo(dtype.str).max
    else:
        values, limits = np.rint(values, dtype=float), np.iinfo(dtype.str)
        is_outside = (values < limits.min) | (values >= float(limits.max + 1))
    return not (is_outside & np.isfinite(values)).any()


def _is_exact_cast(values: Array, dtype: DType) -> bool:
    with np.errstate(invalid="ignore"):
        converted: Array = values.astype(dtype)
        is_reversible = np.array_equal(converted.astype(values.dtype), values, equal_nan=True)
        # A cast between signed and unsigned integers is reversible even where it wraps around.
        return is_reversible and np.array_equal(converted < 0, values < 0)


def _write_header(file: IO[bytes], dtype: DType, signal: Signal, *, is_transposed: bool = False) -> None:
    """Describe interleaved samples. Declared in Fortran order, the same bytes are the transposed array."""
    shape = signal.sample_count, signal.channel_count
    header = {
        "descr": dtype.str,
        "fortran_order": is_transposed,
        "shape": shape[::-1] if is_transposed else shape,
    }
    npy_format.write_array_header_1_0(file, header)
