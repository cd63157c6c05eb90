"""`icasep.debleed`: the `debleed` command for arrays."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icasep.commands.debleed.options import DebleedOptions, check_total_channel_count
from icasep.commands.debleed.session import Session
from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import CleaningWarning, InputError, OptionError
from icasep.formatting import format_count, use_python_option_names
from icasep.ica.scan.audio_detection import MIN_AUDIO_RATE_HZ
from icasep.io.containers import convert_to_mixture
from icasep.io.recording import FileLayout, Recording
from icasep.registry import OptionSpec, parse_boolean

SAMPLE_RATE_SPEC = OptionSpec("The sample rate of a track, in Hz.", float, MIN_AUDIO_RATE_HZ, 1e6)


@dataclass(frozen=True)
class DebleedResult:
    """The result of `debleed`.

    Attributes
    ----------
    tracks : ndarray, or list of ndarray
        The cleaned tracks, in the form of the input.
    report : dict
        The contents of the command's `report.json`. The inputs are named `track_1`, `reference_1` and so on.
    """

    tracks: Any
    report: dict[str, Any]


@use_python_option_names()
def debleed(
    tracks: Any,
    sample_rate: float | Sequence[float],
    *,
    reference: Any = None,
    max_reduction: float | None = None,
    align: bool = True,
    sync: bool = False,
    dereverb: bool = False,
) -> DebleedResult:
    """Remove from each close microphone's track the sound of the others.

    Parameters
    ----------
    tracks : ndarray, or list of ndarray
        One array for each recorder, of shape (sample_count,) or (sample_count, channel_count), and of any
        length. Integers are PCM, and NaN marks a gap. The arrays are not modified.
    sample_rate : float, or sequence of float
        In Hz: one for all arrays, or one for each track and then one for each reference.
    reference : ndarray, or list of ndarray, optional
        Sound that is only removed from the tracks, such as what a loudspeaker played.
    max_reduction : float, optional
        Lower the bleed by at most this many dB.
    align : bool
        False if the arrays are already synchronous.
    sync : bool
        Whether to return every track on the first one's clock, at its own sample rate.
    dereverb : bool
        Whether to remove late reverberation too.

    Returns
    -------
    DebleedResult

    Raises
    ------
    InputError
        If an array cannot be used.
    OptionError
        If an option is out of range, conflicts with another, or would have no effect.

    Warns
    -----
    CleaningWarning
        For each warning in the report.
    """
    track_arrays, reference_arrays = _to_list(tracks), [] if reference is None else _to_list(reference)
    if not track_arrays:
        raise InputError("tracks is empty. Give an array for each recorder.")
    if any(
        isinstance(array, list | tuple) or np.isscalar(array) for array in track_arrays + reference_arrays
    ):
        raise InputError("Each track must be an array. Read a file first, and pass a list to numpy.asarray.")
    flags = {
        name: _parse_flag(name, value)
        for name, value in {"dereverb": dereverb, "align": align, "sync": sync}.items()
    }
    options = DebleedOptions(max_reduction_db=max_reduction, **flags)
    options.validate(len(track_arrays), len(reference_arrays))
    names = [f"track_{number}" for number, _ in enumerate(track_arrays, 1)]
    names += [f"reference_{number}" for number, _ in enumerate(reference_arrays, 1)]
    rates = _parse_sample_rates(sample_rate, len(names))
    inputs = list(map(_ArrayTrack, names, track_arrays + reference_arrays, rates, strict=True))
    check_total_channel_count(sum(track.recording.signal.channel_count for track in inputs))

    track_count, recordings = len(track_arrays), [track.recording for track in inputs]
    with limit_blas_threads():
        session = Session(recordings[:track_count], recordings[track_count:], options)
        outputs = [
            track.convert_output(session.render_output(index, track.peak_limit).signal)
            for index, track in enumerate(inputs[:track_count])
        ]
    for record in session.report["warnings"]:
        # Level 2 is the decorator.
        warnings.warn(record["message"], CleaningWarning, stacklevel=3)
    return DebleedResult(outputs if isinstance(tracks, list | tuple) else outputs[0], session.report)


class _ArrayTrack:
    """An array as a recording with full scale at 1, and the conversion back to its shape and dtype."""

    def __init__(self, name: str, array: Any, sample_rate: float) -> None:
        array = np.asanyarray(array)
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(
                f"{name} has shape {array.shape}. Give an array of samples, or of samples x channels."
            )
        if array.ndim == 2 and array.shape[1] > len(array):
            raise InputError(
                f"{name} has shape {array.shape}, which is more channels than samples. Arrays are samples x "
                "channels, so transpose it."
            )
        mixture, _, _ = convert_to_mixture(array.reshape(len(array), -1))
        signal = mixture.signal
        self._is_1d = array.ndim == 1
        # Masked samples became NaN, which an integer cannot hold. No PCM format has 64-bit integers.
        is_pcm = array.dtype.kind in "iu" and array.itemsize <= 4 and not np.ma.is_masked(array)
        self._dtype = array.dtype if is_pcm else signal.read(0, 1).dtype
        self._full_scale = 2.0 ** (8 * array.itemsize - 1)
        self._offset = self._full_scale if array.dtype.kind == "u" else 0
        self.peak_limit = 1 - 1 / self._full_scale if is_pcm else np.inf
        if is_pcm:
            signal = MappedSignal(signal, lambda block: (block - self._offset) / self._full_scale)
        self.recording = Recording(
            signal, mixture.channels, sample_rate, files=[Path(name)], format="npy", layout=FileLayout()
        )

    def convert_output(self, signal: Signal) -> Array:
        is_pcm = self._dtype.kind != "f"
        values = read_all(signal, np.float64 if is_pcm else self._dtype)
        if is_pcm:
            values = np.rint(values.clip(-1, self.peak_limit) * self._full_scale + self._offset)
        return np.ascontiguousarray(values[0] if self._is_1d else values.T, self._dtype)


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_flag(name: str, value: Any) -> bool:
    try:
        return parse_boolean(value)
    except ValueError:
        raise OptionError(f"{name} must be True or False, not {value!r}.") from None


def _parse_sample_rates(sample_rate: Any, array_count: int) -> list[float]:
    rates = list(sample_rate) if np.ndim(sample_rate) else [sample_rate] * array_count
    if len(rates) != array_count:
        raise OptionError(
            f"sample_rate has {format_count(len(rates), 'value')} for {format_count(array_count, 'array')}. "
            "Give one number, or one for each track and then one for each reference."
        )
    try:
        return [SAMPLE_RATE_SPEC.validate(rate) for rate in rates]
    except ValueError as valid_values:
        raise OptionError(f"sample_rate must be {valid_values}, not {sample_rate!r}.") from None
