"""The line noise stage of `clean`, which precedes the removal of sources, and its part of the summary."""

from collections.abc import Sequence
from typing import Any

from icasep.biosignal.line_noise import MIN_MAINS_SAMPLE_RATE_HZ, detect_line_noise
from icasep.biosignal.line_noise_removal import LineNoiseRemoval, remove_line_noise
from icasep.biosignal.reference_correlation import has_slow_events
from icasep.commands.clean.references import Reference
from icasep.commands.clean.request import RemovalRequest
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.errors import WarningRecord
from icasep.io.recording import Recording

# The fraction of a reference's power from which hum, rather than its events, decides which sources match.
MIN_MASKING_POWER_FRACTION = 0.2


def remove_requested_line_noise(recording: Recording, request: RemovalRequest) -> LineNoiseRemoval | None:
    if request.includes_line_noise and (recording.sample_rate or 0) >= MIN_MAINS_SAMPLE_RATE_HZ:
        return remove_line_noise(recording)
    return None


def estimate_masking_line_noise(
    recording: Recording, references: Sequence[Reference]
) -> LineNoiseRemoval | None:
    """Estimate the line noise of `recording` if it masks the events of a reference, such as blinks.

    A reference that has hum and no events is a reference for the hum, which must then stay in the sources.
    """
    sample_rate = recording.sample_rate or 0
    if sample_rate < MIN_MAINS_SAMPLE_RATE_HZ:
        return None
    has_events = [
        has_slow_events(remove_reference_line_noise(recording, reference).signal, sample_rate)
        for reference in references
        if (line_noise := detect_line_noise(reference.signal, sample_rate))
        and line_noise.power_fractions[0] >= MIN_MASKING_POWER_FRACTION
    ]
    return remove_line_noise(recording) if has_events and all(has_events) else None


def remove_reference_line_noise(recording: Recording, reference: Reference) -> Reference:
    """Estimate the hum on `reference` alone, since it need not be among the channels of `recording`."""
    channels = make_channels([reference.name])
    removal = remove_line_noise(
        Mixture(reference.signal, channels, recording.sample_rate, discontinuities=recording.discontinuities)
    )
    return reference._replace(signal=removal.signal if removal else reference.signal, excludes_hum=True)


def add_line_noise_summary(
    summary: dict[str, Any], recording: Recording, request: RemovalRequest, removal: LineNoiseRemoval | None
) -> None:
    """Add to `summary` what was removed and what is left, or why nothing was."""
    summary["mains"] = summary["mains_peak"] = None
    if removal and removal.is_empty:
        message = (
            f"Found {removal.frequency_hz} Hz hum, but could not estimate it, so it was not subtracted. "
            "If the recording has many missing values, interpolate them first."
        )
        summary["warnings"].append(WarningRecord("hum_remains", message).to_dict())
    elif removal:
        before_db, after_db = removal.peaks_db.round(1)
        summary["mains"] = removal.frequency_hz
        summary["mains_peak"] = {
            "before_db": float(before_db.max()),
            "before_channel": recording.channel_names[before_db.argmax()],
            "after_db": float(after_db.max()),
            "after_channel": recording.channel_names[after_db.argmax()],
        }
    elif request.includes_line_noise:
        message = "No channel has a stationary spectral line at 50 or 60 Hz"
        if request.mains:
            summary["warnings"].append(WarningRecord("no_hum", f"{message}.").to_dict())
        elif (recording.sample_rate or 0) < MIN_MAINS_SAMPLE_RATE_HZ:
            summary["findings"].append("The sample rate is too low to show hum at 50 or 60 Hz")
        else:
            summary["findings"].append(message)
