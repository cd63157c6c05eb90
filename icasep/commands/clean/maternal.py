"""`--artefacts maternal`: subtraction of the mother's heartbeat from abdominal ECG, which needs no fit."""

from itertools import compress

import numpy as np

from icasep.biosignal.back_projection import subtract_signals
from icasep.biosignal.band_fallback import limit_amplification
from icasep.biosignal.beat_subtraction import MIN_BEAT_COUNT, estimate_beat_artifact
from icasep.biosignal.beat_tracking import compute_rate
from icasep.biosignal.classification import find_unmet_requirement
from icasep.biosignal.fetal_ecg import MIN_FETAL_RATE_PER_MINUTE, find_maternal_beats, has_hidden_fetal_heart
from icasep.biosignal.montage import build_montage
from icasep.commands.clean.summary import CleaningSummary, describe_power_change
from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal, scale_channels
from icasep.errors import InputError, OptionError, WarningRecord
from icasep.formatting import format_count, format_option
from icasep.ica.audit.band_power import BandAudit, audit_band_power
from icasep.io.recording import Recording

# A lead stays unchanged if a band's power gain exceeds this after the fallback, whose fades can leak a tone.
MAX_BAND_GAIN = 2
# Shares of a lead's power. If it loses the first, an increase below the second does not count, since a
# filter's stopband has almost no power.
MIN_REMOVED_SHARE, MIN_BAND_INCREASE = 0.1, 1e-4


def check_maternal_input(recording: Recording) -> None:
    """Raise `InputError` if `recording`, which has a sample rate, cannot be abdominal ECG."""
    option = format_option("artefacts", "maternal")
    if requirement := find_unmet_requirement(
        recording.sample_rate or 0, recording.signal.sample_count, False
    ):
        raise InputError(f"{option} needs {requirement}.")
    if build_montage(recording.channels).is_scalp.any():
        raise InputError(
            f"{option} is for abdominal ECG, but the recording has scalp channels. Use "
            f"{format_option('artefacts', 'heart')}, or select the abdominal leads with "
            f"{format_option('channels')}."
        )


def reject_fit_options(names: list[str]) -> None:
    """Raise `OptionError` if a run that needs no sources was given the options `names` for them."""
    if names:
        raise OptionError(
            f"{format_option('artefacts', 'maternal')} needs no fit, so "
            f"{', '.join(map(format_option, names))} would not be used."
        )


def remove_maternal_ecg(
    recording: Recording, signal: Signal, summary: CleaningSummary
) -> tuple[Signal, CleaningSummary]:
    """Subtract the mother's beats from `signal`, which is `recording` without what `summary` lists."""
    sample_rate, montage = recording.sample_rate or 0, build_montage(recording.channels)
    is_lead = ~montage.is_other_quantity & [not channel.bad for channel in recording.channels]
    leads = MappedSignal(signal, lambda block: np.where(is_lead[:, None], block, np.nan))
    beat_seconds = find_maternal_beats(leads, sample_rate)
    warnings = [item for item in summary["warnings"] if item["code"] != "only_maternal"]
    if warning := _build_warning(leads, sample_rate, beat_seconds):
        warnings.append(warning.to_dict())
    maternal, findings, limited_names = None, summary["findings"], set(summary["limited"])
    if len(beat_seconds) >= MIN_BEAT_COUNT:
        artifact = estimate_beat_artifact(leads, beat_seconds, sample_rate)
        signal, is_limited = _subtract_beats(signal, artifact, sample_rate)
        limited_names.update(compress(montage.names, is_limited))
        rate = compute_rate(beat_seconds)
        maternal = {"rate_per_minute": round(rate, 1), "event_times": beat_seconds.round(3).tolist()}
        findings = [
            *findings,
            f"Subtracted the mother's heartbeat: {format_count(len(beat_seconds), 'beat')}, {rate:.0f}/min",
        ]

    audit = _audit_output(recording.signal, signal, sample_rate)
    before, after = np.nansum(audit.band_power, axis=(1, 2))
    return signal, summary | describe_power_change(montage.names, audit, has_bands=True) | {
        "maternal": maternal,
        "verdict": summary["verdict"] or ("separated" if maternal else "partial"),
        "findings": findings,
        "limited": [name for name in montage.names if name in limited_names],
        "variance_removed": float(max(1 - after / before, 0)) if before else 0,
        "warnings": warnings,
    }


def _subtract_beats(signal: Signal, artifact: Signal, sample_rate: float) -> tuple[Signal, Array]:
    """Subtract `artifact` except where it amplifies a band. Return the output and `is_limited` by channel."""

    def audit_subtraction(subtrahend: Signal) -> BandAudit:
        return _audit_output(signal, subtract_signals(signal, subtrahend), sample_rate)

    limited = limit_amplification(artifact, audit_subtraction(artifact), audit_subtraction)
    before, after = limited.audit.band_power
    total = before.sum(1, keepdims=True)
    min_increase = MIN_BAND_INCREASE * total * (after.sum(1, keepdims=True) < (1 - MIN_REMOVED_SHARE) * total)
    is_amplified = (after > MAX_BAND_GAIN * before + min_increase).any(1)
    output = subtract_signals(signal, scale_channels(limited.artifact, 1.0 * ~is_amplified))
    return output, limited.is_limited | is_amplified


def _audit_output(before: Signal, after: Signal, sample_rate: float) -> BandAudit:
    return audit_band_power(StackedSignal([before, after]), sample_rate, ~IntervalSet(before.sample_count))


def _build_warning(leads: Signal, sample_rate: float, beat_seconds: Array) -> WarningRecord | None:
    if len(beat_seconds) < MIN_BEAT_COUNT:
        return WarningRecord(
            "no_heartbeat", f"No channel has a heartbeat. Check that the sample rate is {sample_rate:g} Hz."
        )
    rate = compute_rate(beat_seconds)
    if rate > MIN_FETAL_RATE_PER_MINUTE and not has_hidden_fetal_heart(leads, sample_rate, rate):
        return WarningRecord(
            "maybe_foetal",
            f"The subtracted heart beats {rate:.0f} times a minute, and no faster one remains, so it may "
            "be the foetus's. If the input was already cleaned, separate the input instead.",
        )
    return None
