"""Searches of whole tracks for a first match: at the same speed by waveform, and at others by envelope."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.gcc_phat import apply_phase_transform, estimate_delay, find_block_peaks
from icasep.dsp.synchronization.downmix import ENVELOPE_RATE_HZ, Downmix


class CoarseSearchSettings(NamedTuple):
    sample_rate_hz: int = 2000
    frame_length: int = 128
    probe_seconds: int = 4
    probe_count: int = 16
    peaks_per_probe: int = 64
    candidate_count: int = 3
    min_range_seconds: float = 1
    lag_tolerance_seconds: float = 0.03
    max_drift: float = 500e-6
    """In seconds per second. More drift smears a probe's correlation peak."""


class SpeedSearchSettings(NamedTuple):
    max_speed_difference: float = 0.055
    coarse_step: float = 0.005
    fine_step: float = 400e-6
    max_seconds: int = 1200
    """Only this much of the start of each track is searched."""
    envelope_probe_seconds: int = 6
    envelope_probe_count: int = 12
    candidate_count: int = 3
    waveform_probe_seconds: float = 1
    waveform_radius_seconds: float = 0.1
    min_peak_to_rms: float = 8


COARSE_SEARCH = CoarseSearchSettings()
SPEED_SEARCH = SpeedSearchSettings()


def find_candidate_lags(
    first: Downmix, second: Downmix, first_range: tuple[float, float], second_range: tuple[float, float]
) -> list[float]:
    """Return the lags with the most votes, best first, between a range of `first` and one of `second`."""
    settings, sample_rate = COARSE_SEARCH, COARSE_SEARCH.sample_rate_hz
    target = apply_phase_transform(first.resample_range(*first_range, sample_rate), settings.frame_length)
    source = apply_phase_transform(second.resample_range(*second_range, sample_rate), settings.frame_length)
    probe_length = min(settings.probe_seconds * sample_rate, source.sample_count // 4)
    starts = np.linspace(0, source.sample_count - probe_length, settings.probe_count).astype(int)
    probes = np.stack([source.read(start, start + probe_length)[0] for start in starts.tolist()])
    heights, offsets = find_block_peaks(probes, target)

    # Music repeats, so each probe votes for several lags.
    strongest = np.argsort(-heights, axis=0)[: settings.peaks_per_probe]
    votes = np.take_along_axis(heights, strongest, 0) ** 2
    times = np.broadcast_to(starts / sample_rate, votes.shape).ravel()
    lags = np.take_along_axis(offsets, strongest, 0).ravel() / sample_rate - times
    tolerance = settings.lag_tolerance_seconds + settings.max_drift * np.abs(times[:, None] - times)
    is_consistent = np.abs(lags[:, None] - lags) < tolerance
    support = (is_consistent.reshape(-1, *votes.shape) * votes).max(1).sum(1) + votes.ravel()

    candidates: list[float] = []
    while support.any() and len(candidates) < settings.candidate_count:
        best = int(support.argmax())
        candidates.append(float(lags[best]) + first_range[0] - second_range[0])
        support[is_consistent[best]] = 0
    return candidates


def estimate_rate_ratio(first: Downmix, second: Downmix) -> float | None:
    """Estimate how much faster the clock of `second` ran, to within `fine_step`. Return None for no match.

    Stretched probes of its envelope are located in that of `first`. At the best matches, the waveform
    confirms the speed.
    """
    settings = SPEED_SEARCH
    best_peak_to_rms, best_ratio = settings.min_peak_to_rms, None
    for first_time, second_time, coarse_ratio in _match_envelopes(first, second):
        half_seconds, radius = settings.waveform_probe_seconds / 2, settings.waveform_radius_seconds
        _, window, _ = first.read_whitened(first_time - half_seconds - radius, 2 * (half_seconds + radius))
        steps = np.arange(-1.5 * settings.coarse_step, 1.5 * settings.coarse_step, settings.fine_step)
        for ratio in (coarse_ratio + steps).tolist():
            start = second_time / ratio - half_seconds
            _, probe, _ = second.correct_speed(ratio).read_whitened(start, 2 * half_seconds)
            if (peak_to_rms := estimate_delay(probe, window).peak_to_rms) > best_peak_to_rms:
                best_peak_to_rms, best_ratio = peak_to_rms, ratio
    return best_ratio


def _match_envelopes(first: Downmix, second: Downmix) -> list[tuple[float, float, float]]:
    """Return the time in `first`, the time in `second` and the rate ratio of the probes that match best."""
    settings = SPEED_SEARCH
    target, source = (track.compute_onsets(settings.max_seconds) for track in (first, second))
    half_length = min(settings.envelope_probe_seconds * ENVELOPE_RATE_HZ // 2, source.shape[1] // 4)
    limit = settings.max_speed_difference
    ratios = 1 + np.arange(-limit, limit + settings.coarse_step / 2, settings.coarse_step)
    stretched_frames = ratios[:, None] * np.arange(-half_length, half_length + 1)
    fft_length = 1 << (target.shape[1] + 2 * half_length).bit_length()
    target_spectra = np.fft.rfft(target, fft_length, norm="ortho")
    frames = np.arange(source.shape[1])

    matches = []
    for center in np.linspace(half_length, len(frames) - half_length, settings.envelope_probe_count).tolist():
        probes: Array = np.array(
            [np.interp(center + stretched_frames, frames, band) for band in source], "f4"
        )
        probes /= np.linalg.norm(probes, axis=(0, 2), keepdims=True) + 1e-12
        cross_spectra = np.vecdot(
            np.fft.rfft(probes, fft_length, norm="ortho"), target_spectra[:, None], axis=0
        )
        correlation = np.fft.irfft(cross_spectra, norm="ortho")[:, : target.shape[1]]
        ratio_index, frame = np.unravel_index(correlation.argmax(), correlation.shape)
        first_time, second_time = float(frame + half_length) / ENVELOPE_RATE_HZ, center / ENVELOPE_RATE_HZ
        matches.append((correlation.max(), (first_time, second_time, float(ratios[ratio_index]))))
    return [match for _, match in sorted(matches, reverse=True)[: settings.candidate_count]]
