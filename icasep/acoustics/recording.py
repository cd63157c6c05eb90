"""The part of a microphone array recording to which filters are fitted, and the frame lengths it supports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from icasep.acoustics.frame_lengths import FRAME_LENGTHS, MAX_ACOUSTIC_RATE_HZ, create_stft
from icasep.acoustics.segment_selection import join_with_fades, limit_duration
from icasep.acoustics.wpe import apply_wpe
from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, Signal
from icasep.dsp.stft import Stft, decimate_signal
from icasep.errors import InputError, OptionError
from icasep.formatting import format_option
from icasep.ica.data import DEFAULT_AUDIO_RATE_HZ, PreprocessedData
from icasep.ica.optimize.iteration import Iterate, IterationRunner, OptimizeResult
from icasep.ica.whitening import select_independent_channels

MIN_SAMPLE_RATE_HZ = 2000
MIN_SAMPLES = 1024
# A filter needs this many non-overlapping frames per dimension.
MIN_FRAMES_PER_DIMENSION = 3
# The number of frames from which statistics over time are estimated.
MIN_STATISTICS_FRAMES = 32
# A longer signal slows the fit and does not improve it.
MAX_FIT_SECONDS = 60
# Bounds the memory of a fit, but never to fewer than MIN_FIT_SAMPLES.
MAX_FIT_VALUES = 1 << 23
MIN_FIT_SAMPLES = 1 << 17
# This sample rate preserves nearly all the power of speech.
SPEECH_RATE_HZ = 14_000
# Cutting out a gap that is shorter than the reverberation does more harm than interpolating it.
MAX_INTERPOLATED_GAP_SECONDS = 0.1
# Dimensions kept beyond the source count, to absorb noise and late reverberation.
EXTRA_DIMENSION_COUNT = 1


@dataclass(frozen=True)
class ArrayRecording:
    """The linearly independent channels ("microphones"), standardised and limited in duration.

    Attributes
    ----------
    signal : Signal of shape (microphone_count, sample_count)
        The fitted samples, in memory.
    full_rate_signal : Signal
        The selected segments before decimation, computed when read.
    sample_rate : float
        Of `signal`, in hertz.
    decimation_factor : int
        The input's sample rate over that of `signal`.
    selection : ndarray of shape (microphone_count, channel_count)
        Selects the microphones and scales them to unit variance.
    expansion : ndarray of shape (channel_count, microphone_count)
        Every channel as a combination of the microphones.
    source_count : int
        The number of sources to estimate.
    is_below_duration_limit : bool
        Whether a longer input would have given a longer `signal`.
    """

    signal: Signal
    full_rate_signal: Signal
    sample_rate: float
    decimation_factor: int
    selection: Array
    expansion: Array
    source_count: int
    is_below_duration_limit: bool

    @property
    def sample_count(self) -> int:
        return self.signal.sample_count

    @property
    def microphone_count(self) -> int:
        return len(self.selection)

    @property
    def microphone_gains(self) -> Array:
        """The factor by which each microphone was scaled."""
        gains: Array = self.selection.max(1)
        return gains

    @property
    def dimension_count(self) -> int:
        """The number of principal components to keep in each frequency bin."""
        return _count_dimensions(self.microphone_count, self.source_count)

    @property
    def max_frame_length(self) -> int:
        return self.sample_count // (MIN_FRAMES_PER_DIMENSION * self.dimension_count)

    def limit_memory(self) -> Self:
        """Shorten the signal until its `WhitenedStft`, with dimension_count² values per bin, fits."""
        values_per_sample = max(self.dimension_count**2, self.microphone_count)
        max_sample_count = max(MAX_FIT_VALUES // values_per_sample, MIN_FIT_SAMPLES)
        if self.sample_count <= max_sample_count:
            return self
        signal = _load_signal(limit_duration(self.signal, self.sample_rate, max_sample_count))
        return replace(self, signal=signal, is_below_duration_limit=False)

    def restore_sample_rate(self) -> Self:
        """Undo the decimation, and shorten the signal to keep its sample count."""
        sample_rate = self.sample_rate * self.decimation_factor
        signal = _load_signal(limit_duration(self.full_rate_signal, sample_rate, self.sample_count))
        return replace(self, signal=signal, sample_rate=sample_rate, decimation_factor=1)

    def remove_reverberation(self, prediction_filters: Array) -> Self:
        """Subtract the late reverberation that the filters of `fit_wpe` predict."""
        return replace(
            self,
            full_rate_signal=apply_wpe(self.full_rate_signal, prediction_filters, self.decimation_factor),
            signal=_load_signal(apply_wpe(self.signal, prediction_filters)),
        )

    def require_determined(self, method: str) -> None:
        """Raise `OptionError` if there are more sources than microphones."""
        if self.source_count > self.dimension_count:
            raise OptionError(
                f"{method} cannot find {self.source_count} sources with {self.dimension_count} independent "
                f"channels. Request fewer with {format_option('n_components')}, or use the room method."
            )

    def select_stft(
        self, seconds: float, frame: int | str = "auto", min_frame_count: int = MIN_STATISTICS_FRAMES
    ) -> Stft:
        """Select an STFT for `signal`.

        Parameters
        ----------
        seconds : float
            The preferred frame duration. The nearest of `FRAME_LENGTHS` that the signal supports is used.
        frame : int or "auto"
            The user's frame length, in samples of the input, which overrides `seconds`.
        min_frame_count : int
            The number of non-overlapping frames that the signal must hold, if `frame` is "auto".
        """
        if isinstance(frame, str):
            max_length = min(self.max_frame_length, self.sample_count // min_frame_count)
            lengths = FRAME_LENGTHS[: max(1, np.count_nonzero(max_length >= FRAME_LENGTHS))]
            return create_stft(lengths[np.abs(np.log(lengths / (seconds * self.sample_rate))).argmin()])
        max_length = self.max_frame_length * self.decimation_factor
        if frame > max_length:
            raise OptionError(
                f"A frame of {frame} samples is too long for this recording. "
                f"Set {format_option('frame')} to at most {max_length}, or to auto."
            )
        return create_stft(max(frame // self.decimation_factor, int(FRAME_LENGTHS[0])))

    def compute_microphone_powers(self, stft: Stft) -> Array:
        """Compute each microphone's mean power per frame of `stft`, summed over the frequency bins."""
        x = self.signal.read(0, self.sample_count)
        scale = stft.frame_length / 2 / stft.hop_length / stft.count_frames(self.sample_count)
        return np.asarray(np.vecdot(x, x) * scale)

    def build_transform_fields(self, stft: Stft, responses: Array) -> dict[str, Any]:
        """Build the constructor arguments that every `SourceImageTransform` takes."""
        return {
            "selection": self.selection,
            "expansion": self.expansion,
            "frame_length": np.array(stft.frame_length),
            "responses": responses.astype(np.complex64),
        }

    def build_details(self, stft: Stft, reference_indices: Array) -> dict[str, Any]:
        """Build the report's `details`, in samples of the input and with channels numbered from 1."""
        channel_numbers = {1 + int(self.selection[index].argmax()) for index in reference_indices}
        return {
            "fitted_samples": self.sample_count * self.decimation_factor,
            "frame": stft.frame_length * self.decimation_factor,
            "reference_channels": sorted(channel_numbers),
        }

    def run_stage[State](
        self,
        runner: IterationRunner,
        iterates: Iterator[Iterate[State]],
        initial_state: State,
        stage: str,
        iteration_count: int | None = None,
    ) -> OptimizeResult[State]:
        """Iterate to the tolerance. Completing `iteration_count` iterations also counts as convergence."""
        return runner.run(islice(iterates, iteration_count), initial_state, self.sample_count, stage=stage)


def load_recording(
    data: PreprocessedData, runner: IterationRunner, source_count: int | None, *, is_speech: bool = False
) -> ArrayRecording:
    """Select the microphones and the segments to fit, and read them into memory.

    Parameters
    ----------
    source_count : int or None
        None stands for one source per microphone.
    is_speech : bool
        Whether to save memory by decimation before shortening. The caller must then call `limit_memory`
        before it creates a `WhitenedStft`. The high-pass filter is bypassed too, since noise suppression
        needs the noise power at every frequency.
    """
    if data.sample_count < MIN_SAMPLES:
        raise InputError(
            f"{data.sample_count} samples are too few to fit filters: at least {MIN_SAMPLES} are needed. "
            "Use a longer recording, or a method without delays such as fastica."
        )
    rank = data.whitening.rank
    source_count = source_count or rank
    sample_rate = min(
        max(data.sample_rate or DEFAULT_AUDIO_RATE_HZ, MIN_SAMPLE_RATE_HZ), MAX_ACOUSTIC_RATE_HZ
    )
    indices, expansion = select_independent_channels(data.covariance, rank)
    std = np.sqrt(np.diag(data.covariance))[indices]
    selection = np.eye(len(expansion))[indices] / std[:, None]

    duration_limit = MAX_FIT_SECONDS * max(sample_rate, DEFAULT_AUDIO_RATE_HZ)
    values_per_sample = rank if is_speech else rank * _count_dimensions(rank, source_count)
    memory_limit = max(MAX_FIT_VALUES // values_per_sample, MIN_FIT_SAMPLES)
    decimation_factor = 1
    if is_speech:
        required_factor = math.ceil(min(duration_limit, data.sample_count) / memory_limit)
        decimation_factor = max(min(required_factor, int(sample_rate / SPEECH_RATE_HZ)), 1)
    max_sample_count = int(min(duration_limit, memory_limit * decimation_factor))

    scan = data.raw_scan if is_speech else data.scan
    long_gaps = scan.faulty_intervals.drop_shorter_than(int(MAX_INTERPOLATED_GAP_SECONDS * sample_rate))
    excluded = (~scan.valid_intervals - scan.faulty_intervals) | long_gaps
    microphones = join_with_fades(
        LinearTransformSignal(scan.repaired_signal, selection, scan.mean), ~excluded
    )
    runner.report_progress("listening")
    full_rate_signal = limit_duration(microphones, sample_rate, max_sample_count)
    return ArrayRecording(
        signal=_load_signal(decimate_signal(full_rate_signal, decimation_factor)),
        full_rate_signal=full_rate_signal,
        sample_rate=sample_rate / decimation_factor,
        decimation_factor=decimation_factor,
        selection=selection,
        expansion=expansion * std,
        source_count=source_count,
        is_below_duration_limit=microphones.sample_count < max_sample_count,
    )


def _count_dimensions(microphone_count: int, source_count: int) -> int:
    return min(microphone_count, source_count + EXTRA_DIMENSION_COUNT)


def _load_signal(signal: Signal) -> Signal:
    return InMemorySignal(read_all(signal, np.float32))
