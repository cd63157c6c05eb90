"""Blind estimation of the signal-to-interference ratio (SIR) of separated audio.

Each cause of interference has its own statistic. The linear maps from the statistics to decibels were fitted
to the BSS Eval SIR in measured and simulated rooms, with and without noise and surplus speakers.
"""

from enum import Enum
from itertools import combinations
from typing import NamedTuple

import numpy as np

from icasep.acoustics.permutation_alignment.activity import compute_alignment_confidence
from icasep.acoustics.recording import ArrayRecording
from icasep.acoustics.residuals import compute_noise_weights
from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft
from icasep.dsp.subsampling import select_segments
from icasep.errors import WarningRecord
from icasep.formatting import format_option
from icasep.ica.quality.verdict import MIN_RELIABLE_SIR_DB

OVERLAP_FRAME_SECONDS = 0.032
POWER_FRAME_SECONDS = 0.064
COHERENCE_FRAME_SECONDS = 0.128
# The subsample is at most this many frame lengths long, in SEGMENT_COUNT segments.
MAX_FRAME_COUNT = 640
SEGMENT_COUNT = 8


class SirCalibration(NamedTuple):
    """For each measure of interference, SIR = offset - slope · (that measure in dB)."""

    crosstalk_offset_db: float = 0.5
    crosstalk_slope: float = 1.5
    coherence_offset_db: float = -52
    coherence_slope: float = 3
    coherence_floor: float = 3e-4
    misalignment_offset_db: float = -24
    misalignment_slope: float = 2.75
    misalignment_floor: float = 3e-3
    confidence_scale: float = 0.04
    """Of the logistic function from a bin's alignment confidence to its probability of misalignment."""
    postfilter_gain_db: float = 5
    crosstalk_margin_db: float = 28
    """The crosstalk SIR is at least the coherence SIR less this."""
    alignment_margin_db: float = 20
    """The misalignment SIR is at least twice the excess of the other two over this."""
    dominant_power_ratio: float = 10
    """Coherence counts less against an output with more than this many times the other's power."""
    underdetermined_offset_db: float = -2
    underdetermined_slope: float = 1.5
    max_underdetermined_sir_db: float = 16
    """A cap, since the posteriors do not show misaligned frequency bins."""


SIR_CALIBRATION = SirCalibration()


class SirCause(Enum):
    """What limits the SIR. The value is the warning code."""

    CROSSTALK = "crosstalk"
    COHERENCE = "shared_sound"
    MISALIGNMENT = "bands_uncertain"
    NOISE = "noise"
    MORE_SPEAKERS = "more_talkers"
    FEWER_SPEAKERS = "fewer_talkers"


# The SIR in dB that each cause alone would give, of shape (source_count,).
type SirByCause = dict[SirCause, Array]

_MESSAGES = {
    SirCause.CROSSTALK: (
        "Each output has residual crosstalk from the others, caused by long reverberation, noise or "
        "movement. Put the microphones nearer the sources."
    ),
    SirCause.COHERENCE: (
        "Several outputs contain the same signal, so the source count may be wrong. Set it with {option}: "
        "lower if an output is only a weak copy of another, and otherwise higher."
    ),
    SirCause.MISALIGNMENT: (
        "Some frequency bands may be in the wrong output, because the sources are stationary or their "
        "envelopes differ between frequencies."
    ),
    SirCause.NOISE: (
        "The only speaker is little louder than the rest of the sound. If that is a second speaker, give "
        "{option_for_two}, and otherwise record nearer the speaker."
    ),
    SirCause.MORE_SPEAKERS: (
        "More speakers were detected than {option} requests, so some share an output. Omit {option}."
    ),
    SirCause.FEWER_SPEAKERS: (
        "Fewer speakers were detected than {option} requests, so an output is nearly empty. Omit {option}."
    ),
}


def estimate_sir_by_cause(
    recording: ArrayRecording, outputs: Signal, *, has_postfilter: bool = False, is_diarized: bool = False
) -> SirByCause:
    """Estimate the SIR that each cause alone would give each source.

    Parameters
    ----------
    outputs : Signal of shape (output_count, sample_count)
        Of the demixing filters.
    has_postfilter : bool
        Whether the filters were also aligned by direction, and `PostfilterTransform` follows them.
    is_diarized : bool
        Whether diarisation counted and ordered the speakers, so that their outputs share only noise.
    """
    calibration, source_count = SIR_CALIBRATION, recording.source_count
    powers = compute_power(_compute_subsample_stft(recording, outputs, POWER_FRAME_SECONDS))
    if len(powers) == 1:
        noise_power = np.vdot(powers[0], compute_noise_weights(powers[0])) + 1e-30
        return {
            SirCause.NOISE: to_decibels(powers.mean(2).sum(1) / noise_power) + calibration.postfilter_gain_db
        }

    leakage, bin_powers = _estimate_leakage_bound(powers)
    leaked = np.einsum("mnf,mf,mn->m", leakage, bin_powers, 1 - np.eye(len(powers))) / bin_powers.sum(1)
    crosstalk_db = calibration.crosstalk_offset_db - calibration.crosstalk_slope * to_decibels(
        leaked[:source_count]
    )
    if has_postfilter:
        crosstalk_db = crosstalk_db + calibration.postfilter_gain_db
    if is_diarized:
        return {SirCause.CROSSTALK: crosstalk_db}

    misalignment_db = _estimate_misalignment_sir(powers, bin_powers)[:source_count]
    coherence_db = _estimate_coherence_sir(
        _compute_subsample_stft(recording, outputs, COHERENCE_FRAME_SECONDS)[:source_count]
    )
    if has_postfilter:
        # Stationary sources defeat the leakage bound, yet incoherent outputs are well separated. Such good
        # filters imply weak reverberation, in which directions align the bins that activity cannot.
        crosstalk_db = np.maximum(crosstalk_db, coherence_db.min() - calibration.crosstalk_margin_db)
        excess_db = min(crosstalk_db.min(), coherence_db.min()) - calibration.alignment_margin_db
        misalignment_db = np.maximum(misalignment_db, 2 * excess_db)
    return {
        SirCause.CROSSTALK: crosstalk_db,
        SirCause.COHERENCE: coherence_db,
        SirCause.MISALIGNMENT: misalignment_db,
    }


def combine_sir_estimates(
    sir_by_cause: SirByCause, is_below_duration_limit: bool
) -> tuple[Array, list[WarningRecord]]:
    """Sum the interference of all causes, and warn of the main one if any source is unreliable."""
    sir_db = -to_decibels(np.sum([10 ** (-cause_db / 10) for cause_db in sir_by_cause.values()], axis=0))
    if not sir_db.min() < MIN_RELIABLE_SIR_DB:
        return sir_db, []
    main_cause = min(sir_by_cause, key=lambda cause: sir_by_cause[cause].min())
    message = _MESSAGES[main_cause].format(
        option=format_option("n_components"), option_for_two=format_option("n_components", 2)
    )
    if is_below_duration_limit and main_cause in (SirCause.CROSSTALK, SirCause.MISALIGNMENT):
        message += " A longer recording may help."
    return sir_db, [WarningRecord(main_cause.value, message)]


def estimate_underdetermined_sir(posteriors: Array, power: Array) -> Array:
    """Estimate each source's SIR in dB from how certain its posteriors are in the high-power bins.

    `posteriors` has shape (source_count, bin_count, frame_count), and `power` (bin_count, frame_count).
    """
    calibration = SIR_CALIBRATION
    target_power = np.sum(posteriors * posteriors * power, axis=(1, 2))
    interference_power = np.sum(posteriors * power, axis=(1, 2)) - target_power
    isr_db = -to_decibels(target_power / (interference_power + 1e-30))
    sir_db: Array = np.minimum(
        calibration.underdetermined_offset_db - calibration.underdetermined_slope * isr_db,
        calibration.max_underdetermined_sir_db,
    )
    return sir_db


def compute_overlap(recording: ArrayRecording, outputs: Signal) -> float:
    """Compute Σ_{m≠n} |y_m| |y_n| / Σ_n |y_n|², which is low for outputs disjoint in time and frequency."""
    power = compute_moving_average(
        compute_power(_compute_subsample_stft(recording, outputs, OVERLAP_FRAME_SECONDS)), 2
    )
    return float(np.sum(np.sqrt(power).sum(0) ** 2) / (power.sum() + 1e-30) - 1)


def _compute_subsample_stft(recording: ArrayRecording, outputs: Signal, frame_seconds: float) -> Array:
    frame_length = recording.select_stft(frame_seconds).frame_length
    hop_length = frame_length // 2
    subsample = select_segments(outputs, SEGMENT_COUNT, MAX_FRAME_COUNT * frame_length // SEGMENT_COUNT)
    # Frames that cross either end are omitted, since the discontinuity has power at every frequency.
    return Stft(frame_length, hop_length).compute_stft(subsample, 1, subsample.sample_count // hop_length)


def _estimate_leakage_bound(powers: Array) -> tuple[Array, Array]:
    """Bound the fraction of output m that leaks from output n by 1 / E{v_n / v_m}, for v of unit mean.

    The bound holds because an output's power cannot fall below what leaks into it.

    Returns
    -------
    leakage : ndarray of shape (output_count, output_count, bin_count)
    bin_powers : ndarray of shape (output_count, bin_count)
    """
    v = compute_moving_average(powers, 2) + np.float32(1e-20)
    bin_powers = v.mean(2)
    v = (v / bin_powers[..., None] + np.float32(1e-6)).swapaxes(0, 1)
    return np.moveaxis(v.shape[2] / ((1 / v) @ v.mT), 0, -1), bin_powers.astype(float)


def _estimate_misalignment_sir(powers: Array, bin_powers: Array) -> Array:
    """Estimate the SIR from the expected fraction of each output's power in misaligned frequency bins."""
    calibration = SIR_CALIBRATION
    probability = 1 / (1 + np.exp(compute_alignment_confidence(powers) / calibration.confidence_scale))
    fraction = bin_powers @ probability / bin_powers.sum(1) + calibration.misalignment_floor
    sir_db: Array = calibration.misalignment_offset_db - calibration.misalignment_slope * to_decibels(
        fraction
    )
    return sir_db


def _estimate_coherence_sir(spectra: Array) -> Array:
    """Estimate the SIR from the phase coherence of the outputs, in the bins where two have equal power.

    Their phases are independent there unless both contain the same signal. The statistic is the squared mean
    phasor, less its expected value under independence.
    """
    calibration = SIR_CALIBRATION
    bin_powers = compute_power(spectra).mean(2) + np.float32(1e-20)
    y = spectra * bin_powers[..., None] ** -0.5
    total_power = compute_power(y).sum(0) + np.float32(1e-6)
    audibility = total_power / (total_power + np.float32(0.1))
    coherence = np.zeros(len(y))
    for i, j in combinations(range(len(y)), 2):
        phasor = y[i] * y[j].conj() * (2 / total_power)
        phasor *= compute_power(phasor) * audibility
        # Overlapping frames are correlated whatever the sources.
        adjacent_terms = sum(2 * np.vecdot(phasor[:, lag:], phasor[:, :-lag]).real for lag in (1, 2))
        excess = compute_power(phasor.sum(1)) - compute_power(phasor).sum(1) - adjacent_terms
        bin_weights = (bin_powers[i] * bin_powers[j].astype(float)) ** 0.125
        # What a weak output shares with a strong one is the strong one's source.
        power_ratio = bin_powers[j].sum() / bin_powers[i].sum()
        attribution = (
            np.minimum(calibration.dominant_power_ratio * np.array([power_ratio, 1 / power_ratio]), 1) ** 2
        )
        coherence[[i, j]] += attribution * np.average(excess / audibility.sum(1) ** 2, weights=bin_weights)
    floored = np.maximum(coherence, 0) + calibration.coherence_floor
    sir_db: Array = calibration.coherence_offset_db - calibration.coherence_slope * to_decibels(floored)
    return sir_db
