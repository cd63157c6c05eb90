"""Sparse component analysis: the `sparse` method, for an instantaneous mixture of more sources than channels.

The source directions come from single-source zones of the STFT, or from the onsets of a panned mix. The local
Gaussian model then divides each time-frequency bin among the sources.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from icasep.acoustics.detection.delays import DELAY_Z_SCORE_THRESHOLD, compute_delay_z_score
from icasep.acoustics.detection.directions import (
    DirectionPeak,
    SingleSourceZones,
    count_directions,
    find_direction_peaks,
    find_single_source_zones,
    shift_to_mean,
)
from icasep.acoustics.detection.panning import (
    NO_POSITIONS,
    PanPositions,
    estimate_pan_positions,
    estimate_reverb_ratio,
    may_have_three_positions,
)
from icasep.dsp.arrays import Array, compute_cosine_distance, normalize_rows, to_decibels
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft
from icasep.errors import InputError, OptionError, WarningRecord
from icasep.formatting import format_option
from icasep.ica.data import DEFAULT_AUDIO_RATE_HZ, PreprocessedData, detect_audio
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.quality.verdict import MIN_RELIABLE_SIR_DB
from icasep.ica.result import MethodResult
lazy from icasep.acoustics.local_gaussian.model import compute_past_power, create_stft_pair
lazy from icasep.acoustics.local_gaussian.separation import estimate_signal_to_error
lazy from icasep.acoustics.transforms.panned import (
    MAX_FRAME_SAMPLES,
    MAX_SOURCE_COUNT,
    PannedTransform,
    ReverberantPannedTransform,
)

FRAME_SECONDS = 0.128
MIN_PREFERRED_FRAME_SAMPLES = 256
MIN_FRAME_COUNT = 16
SUBSAMPLE_VALUES = 1 << 20
MAX_ZONE_COUNT = 2000
MAX_PEAK_COUNT = 2 * MAX_SOURCE_COUNT


class SparseThresholds(NamedTuple):
    min_singular_value_ratio: float = 0.05
    """A dimension that the directions span more weakly than this is left to noise."""
    min_reverb_fraction: float = 0.02
    """Reverberation with a smaller fraction of the power is not modelled."""
    max_distinct_cosine: float = 0.99
    """A peak with a higher cosine to another is the same direction."""
    sir_slope: float = 1.2
    """The SIR over the initial signal-to-error ratio, in dB: the refinements gain most where that is high."""
    max_unclear_sir_db: float = 3
    """The cap for a source without a clear direction."""


SPARSE_THRESHOLDS = SparseThresholds()
UNDERDETERMINED_WARNING = WarningRecord(
    "fewer_channels",
    "With more sources than channels, each output has residual crosstalk from the others. "
    "More channels would help.",
)
BLURRED_WARNING = WarningRecord(
    "blurred_directions",
    "Reverberation or overlap blurs the pan positions, so each output has residual crosstalk from the "
    "others. A mix with less reverberation would separate better.",
)
DELAY_WARNING = WarningRecord(
    "delayed_directions",
    "The sources reach the channels at different times, so they have no fixed directions. "
    "Use the room method.",
)


def solve(
    data: PreprocessedData, runner: IterationRunner, *, source_count: int | None, frame: int | str
) -> MethodResult:
    """Estimate the source directions, and return a matrix if they are independent, or else a transform.

    Parameters
    ----------
    source_count : int or None
        None counts the directions.
    frame : int or "auto"
        The length of the longer STFT frame, in samples.
    """
    frame_length = _select_frame_length(data, frame)
    long_stft, stft = create_stft_pair(frame_length)
    whitened = runner.cache.load(data.contiguous_whitened)
    max_frame_count = max(SUBSAMPLE_VALUES // (data.dimension_count * stft.hop_length), MIN_FRAME_COUNT)
    spectra = stft.compute_subsampled_stft(whitened, max_frame_count, frames_per_segment=16)
    zones = find_single_source_zones(spectra, MAX_ZONE_COUNT)
    peaks = find_direction_peaks(zones, MAX_PEAK_COUNT)
    peaks.sort(key=lambda peak: (not peak.is_clear, -peak.vote_fraction * peak.sharpness))
    is_stereo_audio = len(data.mean) == 2 and detect_audio(data, runner.cache)
    positions, panned_count = (
        find_panned_sources(data, source_count) if is_stereo_audio else (NO_POSITIONS, 0)
    )
    is_panned = panned_count > 0
    has_delays = compute_delay_z_score(whitened) > DELAY_Z_SCORE_THRESHOLD

    # Sharp peaks are more precise than pan positions, but reverberation gives a sustained note its own peak.
    is_blurred = False
    if is_panned:
        pan_directions = normalize_rows((data.whitening.matrix @ positions.directions[:, :panned_count]).T)
        sharp_peaks = [] if has_delays else _match_clear_peaks(pan_directions, peaks, zones)
        is_blurred = not sharp_peaks
        peaks = sharp_peaks or [
            DirectionPeak(direction, 0, 0, is_clear=True, is_stationary=False) for direction in pan_directions
        ]
        warnings: list[WarningRecord] = []
    else:
        peaks, warnings = _select_peaks(peaks, whitened, spectra, source_count, has_delays=has_delays)
    initial = np.array([peak.direction for peak in peaks])
    # Blurred zones would pull a direction away from that of the onsets.
    iterates = iter([Iterate(initial, 0, 0)]) if is_blurred else _iterate_mean_shift(zones, initial)
    rows, status = runner.run(iterates, initial, min(spectra.shape[2] * stft.hop_length, data.sample_count))
    directions = rows.T

    mixing = data.covariance @ data.whitening.matrix.T @ directions
    details = {"frame": long_stft.frame_length, "count": len(peaks), "directions": _format_directions(mixing)}
    basis, singular_values, _ = np.linalg.svd(directions, full_matrices=False)
    basis = basis[:, singular_values > SPARSE_THRESHOLDS.min_singular_value_ratio * singular_values[0]]
    if len(peaks) == basis.shape[1]:
        return MethodResult(np.linalg.pinv(directions), status, warnings=warnings, details=details)

    spectra = np.tensordot(basis.T.astype(np.float32), spectra, 1)
    transform = PannedTransform(
        basis.T @ data.whitening.matrix, basis.T @ directions, mixing, np.array(frame_length)
    )
    # Dry sources that are seldom alone resemble reverberation, so it is modelled only with other evidence.
    if is_panned or has_delays:
        transform = _add_reverb_model(transform, np.sqrt(np.diag(data.covariance)), stft, spectra)
    sir_db = _estimate_sir(estimate_signal_to_error(stft, spectra, transform.model), peaks)
    if not warnings and sir_db.min() < MIN_RELIABLE_SIR_DB:
        warnings = [BLURRED_WARNING if is_blurred else UNDERDETERMINED_WARNING]
    result = MethodResult(np.eye(len(peaks)), status, transform, mixing, sir_db, warnings, details)
    return (
        positions.count_distribution.flag_doubtful_count(result) if is_panned and not source_count else result
    )


def find_panned_sources(data: PreprocessedData, source_count: int | None) -> tuple[PanPositions, int]:
    """Find the pan positions of a stereo mix, and how many of them are sources.

    The count is 0 unless the mix has more than two sources, and enough positions for any `source_count`.
    """
    stereo, sample_rate = data.contiguous_centered, data.sample_rate or DEFAULT_AUDIO_RATE_HZ
    if len(data.mean) != 2 or source_count in (1, 2) or not may_have_three_positions(stereo, sample_rate):
        return NO_POSITIONS, 0
    positions = estimate_pan_positions(stereo, sample_rate)
    count = source_count or positions.count_distribution.most_probable_count
    return positions, count if 2 < count <= min(len(positions.degrees), MAX_SOURCE_COUNT) else 0


def _select_frame_length(data: PreprocessedData, frame: int | str) -> int:
    """Validate `frame`, or select two or three times a power of two, for which the FFT is fast."""
    if isinstance(frame, str):
        preferred = max(
            FRAME_SECONDS * (data.sample_rate or DEFAULT_AUDIO_RATE_HZ), MIN_PREFERRED_FRAME_SAMPLES
        )
        preferred = min(preferred, data.sample_count / MIN_FRAME_COUNT, MAX_FRAME_SAMPLES)
        lengths = [factor << exponent for factor in (2, 3) for exponent in range(4, 14)]
        frame = min(lengths, key=lambda length: abs(math.log(length / preferred)))
    if frame > MAX_FRAME_SAMPLES:
        raise OptionError(
            f"{format_option('frame')} must be at most {MAX_FRAME_SAMPLES} samples for sparse, not {frame}."
        )
    _, short_stft = create_stft_pair(frame)
    if data.sample_count < 4 * short_stft.frame_length:
        raise InputError(
            f"{data.sample_count} samples are too few for sparse with frames of {frame} samples. "
            f"Use a longer recording or a shorter {format_option('frame')}."
        )
    return frame


def _match_clear_peaks(
    directions: Array, peaks: list[DirectionPeak], zones: SingleSourceZones
) -> list[DirectionPeak]:
    """Select the nearest clear peak to each row of `directions`, or none unless each has its own nearby."""
    cosines = np.abs([directions @ peak.direction * peak.is_clear for peak in peaks]).reshape(
        -1, len(directions)
    )
    if (cosines.max(0, initial=0) < np.cos(zones.peak_separation)).any():
        return []
    indices = np.unique(cosines.argmax(0))
    return [peaks[index] for index in indices] if len(indices) == len(directions) else []


def _select_peaks(
    peaks: list[DirectionPeak],
    whitened: Signal,
    spectra: Array,
    source_count: int | None,
    *,
    has_delays: bool,
) -> tuple[list[DirectionPeak], list[WarningRecord]]:
    """Select one peak per source from `peaks`, the best first, adding unclear ones if there are too few."""
    option = format_option("n_components")
    clear_count = sum(peak.is_clear for peak in peaks)
    source_count = source_count or min(max(clear_count, count_directions(whitened)), MAX_SOURCE_COUNT)
    if source_count > MAX_SOURCE_COUNT:
        raise InputError(
            f"sparse finds at most {MAX_SOURCE_COUNT} sources, not {source_count}. "
            f"Request fewer with {option}."
        )
    if len(peaks) < source_count:
        peaks = peaks + _find_unclear_peaks(spectra, peaks)
    if len(peaks) < source_count:
        raise InputError(
            f"The recording shows only {len(peaks)} directions, not {source_count}. "
            f"Request fewer with {option}."
        )
    peaks = peaks[:source_count]
    if has_delays:
        return [peak._replace(is_clear=False) for peak in peaks], [DELAY_WARNING]
    if clear_count >= source_count:
        return peaks, []
    message = (
        f"{clear_count} of {source_count} sources have a clear direction. sparse needs sources that "
        f"are often alone in time and frequency. Lower {option}, or omit it with the auto method."
    )
    return peaks, [WarningRecord("unclear_directions", message)]


def _find_unclear_peaks(spectra: Array, known_peaks: list[DirectionPeak]) -> list[DirectionPeak]:
    """Find further directions in all zones that are not silent."""
    zones = find_single_source_zones(spectra, MAX_ZONE_COUNT, require_purity=False)
    known_directions = np.array([peak.direction for peak in known_peaks]).reshape(-1, len(spectra))
    return [
        peak._replace(is_clear=False)
        for peak in find_direction_peaks(zones, MAX_PEAK_COUNT)
        if np.all(np.abs(known_directions @ peak.direction) < SPARSE_THRESHOLDS.max_distinct_cosine)
    ]


def _iterate_mean_shift(zones: SingleSourceZones, directions: Array) -> Iterator[Iterate[Array]]:
    """Refine the rows of `directions`. The objective is the mean |cosine| of a zone to the nearest one."""
    if not len(zones.power):
        yield Iterate(directions, 0, 0)
        return
    while True:
        previous, directions = directions, shift_to_mean(zones, directions)
        objective = np.abs(directions @ zones.directions.T).max(0).mean()
        yield Iterate(directions, math.sqrt(2 * compute_cosine_distance(directions, previous)), objective)


def _add_reverb_model(
    transform: PannedTransform, channel_std: Array, stft: Stft, spectra: Array
) -> PannedTransform:
    """Add reverberation, if significant, that is uncorrelated between channels and follows their levels."""
    axes, std, _ = np.linalg.svd(transform.whitening * channel_std, full_matrices=False)
    isotropic = np.tensordot((axes / std).T.astype(np.float32), spectra, 1)
    power = compute_moving_average(compute_power(spectra).sum(0), 1, (-2, -1))
    past_power = compute_past_power(power, stft, int(transform.frame_length))
    diffuse_factor = axes * std * np.sqrt(estimate_reverb_ratio(isotropic, past_power))
    if np.sum(diffuse_factor**2) > SPARSE_THRESHOLDS.min_reverb_fraction:
        return ReverberantPannedTransform(**vars(transform), diffuse_factor=diffuse_factor)
    return transform


def _format_directions(mixing: Array) -> list[list[float]]:
    """Convert the columns to sorted unit vectors whose largest entry is positive, for the report."""
    scaled = mixing / mixing[np.abs(mixing).argmax(0), np.arange(mixing.shape[1])]
    return sorted((scaled / np.linalg.norm(scaled, axis=0)).T.tolist(), reverse=True)


def _estimate_sir(signal_to_error: Array, peaks: list[DirectionPeak]) -> Array:
    sir_db = SPARSE_THRESHOLDS.sir_slope * to_decibels(signal_to_error)
    is_clear = [peak.is_clear for peak in peaks]
    capped: Array = np.where(is_clear, sir_db, np.minimum(sir_db, SPARSE_THRESHOLDS.max_unclear_sir_db))
    return capped
