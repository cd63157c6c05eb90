"""Guided separation of a whole recording, in overlapping windows that are fitted independently."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from icasep.acoustics.frame_lengths import FRAME_LENGTHS, HOPS_PER_FRAME
from icasep.acoustics.guided.mixture import SILENCE_POWER_RATIO, estimate_guided_images
from icasep.acoustics.guided.refinement import RefinedImages, refine_images
from icasep.acoustics.projection_back import select_reference_microphones
from icasep.acoustics.recording import MAX_FIT_VALUES, SPEECH_RATE_HZ
from icasep.acoustics.transforms.guided import GuidedTransform
from icasep.acoustics.transforms.postfilter import compute_high_band_gain
from icasep.acoustics.wpe import WPE_FRAME_SECONDS, apply_wpe, fit_wpe
from icasep.dsp.activity import detect_activity, get_frame_length, measure_speech_power
from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.blocks import read_all
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.resampling import SlicedSignal, resample_signal
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, Signal, StackedSignal
from icasep.dsp.spool import spool_blocks, spool_signal
from icasep.dsp.stft import Stft, StftFilteredSignal, decimate_signal
from icasep.errors import WarningRecord
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.quality.verdict import MIN_RELIABLE_SIR_DB
from icasep.ica.result import MethodResult
from icasep.ica.whitening import select_independent_channels

MAX_WINDOW_SECONDS = 64
# This fraction of the longest window, at each end, is only context.
CONTEXT_FRACTION = 1 / 8
CROSSFADE_SECONDS = 0.1
# A speaker may be active this far beyond a turn, for imprecise boundaries and reverberation.
TURN_MARGIN_SECONDS = 0.4
MIXTURE_FRAME_SECONDS = 0.256
FILTER_FRAME_SECONDS = 1.536
SHORT_FRAME_SECONDS = 0.128
MIN_FRAMES_PER_WINDOW = 12
# The fraction of the decimated band that the resampler passes unchanged.
PASSBAND_FRACTION = 0.9
NOISE_QUANTILE = 0.05
# If more of the speech is outside every turn, the diarisation is incomplete or misaligned.
MAX_UNLABELLED_FRACTION = 0.05
# At most about half of the predicted error is crosstalk. The rest is noise and distortion.
SIR_OFFSET_DB = 3


def solve(
    data: PreprocessedData, runner: IterationRunner, turns: Mapping[str, IntervalSet], *, dereverb: bool
) -> MethodResult:
    """Separate the speakers of `turns`, which holds the samples in which each one speaks, in that order."""
    scan, sample_rate = data.raw_scan, data.sample_rate
    assert sample_rate
    indices, _ = select_independent_channels(data.covariance, data.whitening.rank)
    std = np.sqrt(np.diag(data.covariance))[indices]
    selection = np.eye(len(scan.mean))[indices] / std[:, None]
    microphones = LinearTransformSignal(scan.repaired_signal, selection, scan.mean, np.float32)
    power = measure_speech_power(microphones, sample_rate)
    reference_index = _select_reference(power)
    guide = [intervals.dilate(round(TURN_MARGIN_SECONDS * sample_rate)) for intervals in turns.values()]

    factor = max(int(sample_rate / SPEECH_RATE_HZ), 1)
    separator = _WindowedSeparator(
        decimate_signal(microphones, factor),
        sample_rate / factor,
        [IntervalSet(each.signal_length // factor, each.ranges // factor) for each in guide],
        reference_index,
        dereverb=dereverb,
    )
    outputs = spool_blocks(separator.iterate_blocks(runner), len(guide), np.float32)
    if factor > 1:
        outputs = _restore_high_band(outputs, select_channels(microphones, [reference_index]), factor)

    gains = np.zeros((len(scan.mean), len(guide)))
    gains[indices[reference_index]] = std[reference_index]
    sir_db, warnings = _assess_outputs(
        separator.relative_errors, _measure_unlabelled_fraction(power[reference_index], guide, sample_rate)
    )
    return MethodResult(
        np.eye(len(guide)),
        "converged",
        GuidedTransform(gains),
        sir_db=sir_db,
        warnings=warnings,
        details={"speakers": list(turns), "reference_channels": [int(indices[reference_index]) + 1]},
        transform_outputs=outputs,
    )


class _WindowedSeparator:
    """Separates one window at a time, and accumulates the predicted errors."""

    def __init__(
        self,
        microphones: Signal,
        sample_rate: float,
        guide: list[IntervalSet],
        reference_index: int,
        *,
        dereverb: bool,
    ) -> None:
        self._microphones, self._sample_rate, self._guide = microphones, sample_rate, guide
        self._reference_index, self._dereverb = reference_index, dereverb
        self._energy, self._error_energy = np.full((2, len(guide)), 1e-30)

    @property
    def relative_errors(self) -> Array:
        errors: Array = self._error_energy / self._energy
        return errors

    def iterate_blocks(self, runner: IterationRunner) -> Iterator[Array]:
        """Yield consecutive blocks of the speakers' images."""
        microphones, sample_count = self._microphones, self._microphones.sample_count
        max_length = min(MAX_WINDOW_SECONDS * self._sample_rate, MAX_FIT_VALUES / microphones.channel_count)
        context = int(CONTEXT_FRACTION * max_length)
        window_count = max(math.ceil((sample_count - 2 * context) / (max_length - 2 * context)), 1)
        fade_length, previous = round(CROSSFADE_SECONDS * self._sample_rate), np.empty((len(self._guide), 0))
        for start, stop in pairwise(np.linspace(0, sample_count, window_count + 1).astype(int).tolist()):
            runner.report_progress("separating", done=f"{start / sample_count:.0%}")
            first, last = max(start - context, 0), min(stop + context, sample_count)
            images = np.zeros((len(self._guide), last - first), np.float32)
            turns = [intervals.crop(first, last) for intervals in self._guide]
            window = microphones.read(first, last)
            if (indices := [index for index, each in enumerate(turns) if each]) and window.any():
                images[indices], errors = self._separate_window(window, [turns[index] for index in indices])
                energy = np.vecdot(images, images)[indices]
                self._energy[indices] += energy
                self._error_energy[indices] += errors * energy
            block = images[:, start - first : stop - first]
            overlap = block[:, : previous.shape[1]]
            overlap += (previous - overlap) * np.linspace(1, 0, previous.shape[1])
            previous = images[:, stop - first :][:, :fade_length].copy()
            yield block

    def _separate_window(self, window: Array, turns: list[IntervalSet]) -> RefinedImages:
        sample_count = window.shape[1]

        def create_stft(seconds: float, hops_per_frame: int) -> Stft:
            target_length = min(seconds * self._sample_rate, sample_count / MIN_FRAMES_PER_WINDOW)
            length = int(FRAME_LENGTHS[np.abs(np.log(FRAME_LENGTHS / target_length)).argmin()])
            return Stft(length, length // hops_per_frame)

        if self._dereverb:
            filters = fit_wpe(InMemorySignal(window), create_stft(WPE_FRAME_SECONDS, HOPS_PER_FRAME))
            window = read_all(apply_wpe(InMemorySignal(window), filters), np.float32)
        stft = create_stft(MIXTURE_FRAME_SECONDS, 2)
        guide = np.zeros((len(turns), stft.count_frames(sample_count)), bool)
        for row, intervals in zip(guide, turns, strict=True):
            # Frame t is centred on sample t · hop_length.
            for start, stop in (intervals.ranges // stft.hop_length).tolist():
                row[start : stop + 1] = True
        spectra = estimate_guided_images(
            stft.compute_stft(InMemorySignal(window)), guide, self._reference_index
        )
        return refine_images(
            window,
            stft.compute_istft(spectra, 0, 0, sample_count),
            self._reference_index,
            create_stft(FILTER_FRAME_SECONDS, HOPS_PER_FRAME),
            create_stft(SHORT_FRAME_SECONDS, 2),
        )


def _select_reference(power: Array) -> int:
    """Select one microphone for all speakers by its signal-to-noise ratio, from its power in each frame."""
    power = power[:, power.sum(0) >= SILENCE_POWER_RATIO * power.sum(0).mean()]
    mean_power = power.mean(1) + 1e-30
    speech_power = (mean_power - np.quantile(power, NOISE_QUANTILE, axis=1)).clip(0)
    # Above 20 dB, the quantile is reverberation more than noise.
    return int(select_reference_microphones(speech_power[:, None], 1.01 * mean_power)[0])


def _restore_high_band(outputs: Signal, reference: Signal, factor: int) -> Signal:
    """Upsample `outputs`, and give each the share of the reference's high band that it has just below."""
    upsampled = SlicedSignal(resample_signal(outputs, factor), 0, reference.sample_count)
    stft = Stft(512 * factor, 256 * factor)
    edge = int(PASSBAND_FRACTION * stft.bin_count / factor)

    def extend_band(spectra: Array) -> Array:
        images, microphone = spectra[:-1], spectra[-1:]
        images[:, edge:] = microphone[:, edge:] * compute_high_band_gain(
            images[:, :edge], microphone[:, :edge]
        )
        return images

    extended = StftFilteredSignal(
        StackedSignal([upsampled, reference]), stft, extend_band, outputs.channel_count
    )
    return spool_signal(extended, 1 << 18, np.float32)


def _measure_unlabelled_fraction(power: Array, guide: list[IntervalSet], sample_rate: float) -> float:
    """Measure the fraction of the speech in a microphone's frames that is outside every turn."""
    frame_length = get_frame_length(sample_rate)
    speech = detect_activity(power, power, frame_length / sample_rate)
    labelled = IntervalSet(len(power), np.vstack([each.ranges for each in guide]) // frame_length)
    return (speech - labelled).sample_count / max(speech.sample_count, 1)


def _assess_outputs(relative_errors: Array, unlabelled_fraction: float) -> tuple[Array, list[WarningRecord]]:
    """Estimate each speaker's SIR from the predicted error, and warn of the cause if one is low."""
    sir_db = (SIR_OFFSET_DB - to_decibels(relative_errors)).round(1)
    option = format_option("diarization")
    if unlabelled_fraction > MAX_UNLABELLED_FRACTION:
        message = (
            f"{unlabelled_fraction:.0%} of the speech is outside every turn of {option}, so it is in no "
            "source. Check that the file is for this recording, starts with it, and lists every speaker."
        )
        sir_db = np.minimum(sir_db, -to_decibels(np.array(unlabelled_fraction)))
        return sir_db, [WarningRecord("unlabelled_speech", message)]
    message = (
        "Some sources have residual crosstalk or noise, caused by long reverberation, loud noise, movement "
        f"or too few microphones. Check the turns in {option}, or use more or nearer microphones."
    )
    return sir_db, [WarningRecord("crosstalk", message)] if sir_db.min() < MIN_RELIABLE_SIR_DB else []
