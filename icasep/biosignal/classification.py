"""Rule-based classification of sources as heart, line, eye, muscle or channel artefacts.

The features are a source's time course, its spectrum and its scalp map (its column of the mixing matrix).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from icasep.biosignal.montage import Montage, build_montage
from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.channels import Channel
from icasep.dsp.signal import InMemorySignal
from icasep.ica.quality.assessment_input import AssessmentInput
lazy from icasep.biosignal.heart_sources import HeartSource, find_body_hearts, find_scalp_hearts
lazy from icasep.biosignal.line_noise import LINE_NOISE, MAINS_FREQUENCIES_HZ, detect_line_noise
lazy from icasep.biosignal.time_courses import DRIFT_CUTOFF_HZ, MAD_TO_STD, TimeCourses, detect_events


class EyeThresholds(NamedTuple):
    delta_band_hz: tuple[int, int] = (1, 4)
    alpha_band_hz: tuple[int, int] = (8, 13)
    min_delta_to_alpha_ratio: float = 4
    min_second_channel_ratio: float = 0.1
    """The second largest amplitude over the largest. An ocular source reaches more than one electrode."""
    max_posterior_y: float = 0.1
    """Electrodes behind this coordinate are posterior."""
    max_posterior_ratio: float = 0.3
    """The median posterior amplitude over the largest amplitude."""
    event_band_hz: tuple[float, float] = (DRIFT_CUTOFF_HZ / 2, 15)
    ringing_seconds: float = 1.5
    """The band-pass filter rings this long on each side of an event."""


class MuscleThresholds(NamedTuple):
    """The density of EEG falls by half or more from `beta_band_hz` to `emg_band_hz`."""

    beta_band_hz: tuple[int, int] = (14, 25)
    emg_band_hz: tuple[int, int] = (30, 45)
    min_flat_ratio: float = 0.6
    """The EMG density over the beta density, for a source that has bursts."""
    min_rising_ratio: float = 1.5
    """The same for a source that has none."""
    min_rim_ratio: float = 1.15
    """The EMG density over the alpha density, for a source that is strongest over a muscle."""
    max_rim_z: float = 0.4
    """Electrodes below this coordinate lie over the muscles of the temples, forehead and neck."""
    burst_quantiles: tuple[float, float] = (0.1, 0.97)
    """Of the EMG power in half seconds."""
    min_burst_ratio: float = 8
    """The ratio of those quantiles. Stationary noise gives about 4."""


class ChannelNoiseThresholds(NamedTuple):
    min_electrode_count: int = 8
    max_second_channel_ratio: float = 0.2
    """The second largest amplitude over the largest. Volume conduction gives any brain source more."""
    min_channel_fraction: float = 0.4
    """Of the power of the source's channel."""
    min_median_channel_ratio: float = 1
    """The source's power in its channel over the median channel's. At a good electrode it is lower."""


EYE = EyeThresholds()
MUSCLE = MuscleThresholds()
CHANNEL_NOISE = ChannelNoiseThresholds()

ARTIFACT_LABELS = ("eye", "heart", "muscle", "line", "channel")
MIN_SAMPLE_RATE_HZ = 50
MIN_MUSCLE_SAMPLE_RATE_HZ = 2 * MUSCLE.emg_band_hz[1]
MIN_DURATION_SECONDS = 4
# Ongoing EEG, with little of the eyes or the muscles. Its median needs only a part of the samples.
BACKGROUND_BAND_HZ = (3, 20)
BACKGROUND_STRIDE = 8
# Blinks may be rare, so they need many segments. A heartbeat needs few.
MAX_SEGMENT_COUNT = 24
MAX_HEART_ONLY_SEGMENT_COUNT = 2


class SourceLabel(NamedTuple):
    label: str | None = None
    """One of `ARTIFACT_LABELS`, or None."""
    reason: str | None = None
    heart: HeartSource | None = None

    def to_dict(self) -> dict[str, str | float | None]:
        return {
            "label": self.label,
            "reason": self.reason,
            "rate_per_minute": round(self.heart.rate_per_minute, 1) if self.heart else None,
            "subject": self.heart.subject if self.heart else None,
        }


type Detections = Iterator[tuple[int, SourceLabel]]
"""Source indices with their labels."""


def classify_sources(separation: AssessmentInput, channels: Sequence[Channel]) -> list[SourceLabel]:
    """Return a label for each source, which is empty unless the source is an artefact.

    Only a heartbeat is recognised in unknown channels. The other labels need channels known to be on a body.
    """
    labels = [SourceLabel()] * separation.source_count
    sample_rate = separation.sample_rate or 0
    if find_unmet_requirement(sample_rate, separation.outputs.sample_count, separation.has_transform):
        return labels
    montage = build_montage(channels)
    if not montage.is_physiological and (separation.declared_audio or montage.is_other_quantity.all()):
        return labels

    segment_count = (
        MAX_SEGMENT_COUNT
        if montage.is_physiological or montage.is_abdominal
        else MAX_HEART_ONLY_SEGMENT_COUNT
    )
    outputs = TimeCourses.from_signal(separation.outputs, sample_rate, segment_count)
    time_courses = TimeCourses(outputs.values[: separation.source_count], outputs.sample_rate)
    is_active = separation.channel_power > 0
    power_fractions = separation.mixing**2 / np.where(is_active, separation.channel_power, np.inf)[:, None]
    is_other_quantity = montage.is_other_quantity[power_fractions.argmax(0)]

    is_eligible = ~is_other_quantity
    if montage.is_scalp.any():
        mixing = separation.mixing * is_active[:, None]
        hearts, discharges = find_scalp_hearts(time_courses, montage, mixing)
        is_eligible[list(discharges)] = False
    else:
        sources = select_channels(separation.outputs, list(range(separation.source_count)))
        hearts = find_body_hearts(sources, sample_rate, time_courses, montage, is_eligible)

    detections = [(source, _label_heart(heart)) for source, heart in hearts.items()]
    if montage.is_physiological:
        detections += _detect_line_sources(time_courses)
    if montage.is_scalp.any():
        noise_levels = _compute_noise_levels(time_courses, mixing)
        detections += _detect_eye_sources(time_courses, montage, mixing, noise_levels)
        detections += _detect_muscle_sources(time_courses, montage, mixing / noise_levels)
        detections += _detect_channel_sources(time_courses, montage, mixing, noise_levels)
    # The first detector to label a source has priority.
    for source, label in reversed(detections):
        if is_eligible[source]:
            labels[source] = label
    return labels


def find_unmet_requirement(sample_rate: float, sample_count: int, has_transform: bool) -> str | None:
    """Describe what classification needs and the fit lacks. Return None if it lacks nothing."""
    if sample_rate < MIN_SAMPLE_RATE_HZ:
        return f"at least {MIN_SAMPLE_RATE_HZ} samples per second"
    if sample_count < MIN_DURATION_SECONDS * sample_rate:
        return f"at least {MIN_DURATION_SECONDS} seconds"
    return "a linear instantaneous model" if has_transform else None


def has_required_channels(label: str, montage: Montage) -> bool:
    """Test whether `montage` has the positions that the detector of `label` needs."""
    if label == "eye":
        return bool(montage.is_scalp.any() and montage.is_periocular.any())
    return label not in ("muscle", "channel") or bool(montage.is_scalp.any())


def _label_heart(heart: HeartSource) -> SourceLabel:
    reason = f"beats {heart.rate_per_minute:.0f} times a minute"
    if heart.subject:
        reason += ", probably the foetus" if heart.subject == "foetal" else ", probably the mother"
    return SourceLabel("heart", reason, heart)


def _compute_noise_levels(time_courses: TimeCourses, mixing: Array) -> Array:
    """Estimate, for each channel and source, the usual amplitude of all other sources in that channel.

    A scalp map that is divided by these levels does not depend on the gains of the channels.
    """
    rectified = np.abs(time_courses.filter_band(*BACKGROUND_BAND_HZ)[..., ::BACKGROUND_STRIDE])
    contributions = (mixing * np.median(rectified, axis=(1, 2)) * MAD_TO_STD) ** 2
    total = contributions.sum(1, keepdims=True)
    levels: Array = np.sqrt(np.where(total > 0, np.maximum(total - contributions, 1e-6 * total), 1))
    return levels


def _detect_line_sources(time_courses: TimeCourses) -> Detections:
    high_band_power, total_power = (
        time_courses.power_spectra @ (time_courses.frequencies_hz > cutoff_hz)
        for cutoff_hz in (0.9 * min(MAINS_FREQUENCIES_HZ), DRIFT_CUTOFF_HZ)
    )
    candidates = np.flatnonzero(high_band_power > LINE_NOISE.min_dominant_fraction * total_power)
    if not len(candidates):
        return
    concatenated = InMemorySignal(time_courses.values[candidates].reshape(len(candidates), -1))
    if line_noise := detect_line_noise(concatenated, time_courses.sample_rate):
        for index, source in enumerate(candidates.tolist()):
            if line_noise.power_fractions[index] >= LINE_NOISE.min_dominant_fraction:
                yield source, SourceLabel("line", line_noise.describe_source(index))


def _detect_eye_sources(
    time_courses: TimeCourses, montage: Montage, mixing: Array, noise_levels: Array
) -> Detections:
    """Detect slow sources that are strongest near the eyes and have blinks or saccades."""
    is_posterior = montage.is_scalp & (montage.positions[:, 1] < EYE.max_posterior_y) & mixing.any(1)
    if is_posterior.any():
        # An average reference adds an offset, of the opposite sign to the forehead's, to every electrode.
        offsets = np.median(mixing[is_posterior], axis=0)
        forehead_signs = np.sign(mixing[montage.is_periocular & montage.is_scalp]).sum(0)
        offsets[offsets * forehead_signs >= 0] = 0
        mixing = mixing - np.outer(montage.is_scalp & mixing.any(1), offsets)
    amplitudes = np.abs(mixing) / noise_levels * (montage.is_scalp | montage.is_periocular)[:, None]
    peak_channels, peak_amplitudes = amplitudes.argmax(0), amplitudes.max(0)
    delta_density = time_courses.compute_density(*EYE.delta_band_hz)
    is_slow = delta_density > EYE.min_delta_to_alpha_ratio * time_courses.compute_density(*EYE.alpha_band_hz)
    is_widespread = np.sum(amplitudes > EYE.min_second_channel_ratio * peak_amplitudes, axis=0) > 1
    is_candidate = montage.is_periocular[peak_channels] & is_slow
    is_candidate &= (montage.kinds[peak_channels] == "eog") | is_widespread
    if is_posterior.any():
        is_candidate &= (
            np.median(amplitudes[is_posterior], axis=0) < EYE.max_posterior_ratio * peak_amplitudes
        )

    for source in np.flatnonzero(is_candidate).tolist():
        if _has_ocular_events(time_courses, source):
            channel_name = montage.names[peak_channels[source]]
            yield source, SourceLabel("eye", f"blinks or eye movements, strongest at {channel_name}")


def _has_ocular_events(time_courses: TimeCourses, source: int) -> bool:
    """Test for pulses (blinks) or steps (saccades). Frontal slow waves have neither."""
    segments = time_courses.filter_band(*EYE.event_band_hz, source)
    values, slopes = segments.ravel(), np.gradient(segments, axis=1).ravel()
    # A single event is no evidence, so the largest is excluded with its ringing.
    distance_to_largest = np.abs(np.arange(len(values)) - np.abs(values).argmax())
    is_included = distance_to_largest > EYE.ringing_seconds * time_courses.sample_rate
    return any(detect_events(series[is_included], is_scalp=True).any() for series in (values, slopes))


def _detect_muscle_sources(time_courses: TimeCourses, montage: Montage, scalp_maps: Array) -> Detections:
    """Detect a rising spectrum, or a flat one with bursts. Sensor noise is flat too, but stationary."""
    if time_courses.sample_rate < MIN_MUSCLE_SAMPLE_RATE_HZ:
        return
    emg_density = time_courses.compute_density(*MUSCLE.emg_band_hz)
    density_ratios = emg_density / time_courses.compute_density(*MUSCLE.beta_band_hz)
    is_on_rim = montage.positions[np.abs(scalp_maps).argmax(0), 2] < MUSCLE.max_rim_z
    alpha_ratios = emg_density / time_courses.compute_density(*EYE.alpha_band_hz)
    is_rising = (density_ratios > MUSCLE.min_rising_ratio) | (
        is_on_rim & (alpha_ratios > MUSCLE.min_rim_ratio)
    )
    low_hz = MUSCLE.emg_band_hz[0]
    for source in np.flatnonzero(density_ratios > MUSCLE.min_flat_ratio).tolist():
        emg = time_courses.filter_band(*MUSCLE.emg_band_hz, source)
        half_seconds = split_segments(emg, int(time_courses.sample_rate / 2))
        baseline_power, burst_power = np.quantile(
            np.vecdot(half_seconds, half_seconds), MUSCLE.burst_quantiles
        )
        if burst_power > MUSCLE.min_burst_ratio * baseline_power:
            yield source, SourceLabel("muscle", f"has bursts of power above {low_hz} Hz")
        elif is_rising[source]:
            yield source, SourceLabel("muscle", f"is stronger above {low_hz} Hz than below")


def _detect_channel_sources(
    time_courses: TimeCourses, montage: Montage, mixing: Array, noise_levels: Array
) -> Detections:
    """Detect strong sources that are confined to one sensor, among the sensors of each kind."""
    source_power = time_courses.filter_band(DRIFT_CUTOFF_HZ).var((1, 2))
    for kind in np.unique(montage.kinds[montage.is_scalp]):
        channels = np.flatnonzero(montage.is_scalp & (montage.kinds == kind) & mixing.any(1))
        if len(channels) < CHANNEL_NOISE.min_electrode_count:
            continue
        contributions = mixing[channels] ** 2 * source_power
        relative_power = contributions / noise_levels[channels] ** 2
        second_largest, largest = np.sort(relative_power, axis=0)[-2:]
        is_focal = second_largest < CHANNEL_NOISE.max_second_channel_ratio**2 * largest
        channel_power = contributions.sum(1, keepdims=True)
        min_power = np.maximum(
            CHANNEL_NOISE.min_channel_fraction * channel_power,
            CHANNEL_NOISE.min_median_channel_ratio * np.median(channel_power),
        )
        is_strong = (contributions > min_power).any(0)
        for source in np.flatnonzero(is_focal & is_strong & ~time_courses.has_alpha_peak).tolist():
            name = montage.names[channels[relative_power[:, source].argmax()]]
            yield source, SourceLabel("channel", f"is only in {name}, and is much of its power")
