"""A significance test for residual coherence between outputs.

Independent outputs are incoherent in every frequency band and at every time. Delays, moving sources and
extra sources all leave local coherence. The STFT is divided into small *tiles*, and the cross-spectra of the
tiles are tested for agreement within three *groupings*: by band, by time, and by long segment.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import compute_windowed_spectra, round_down_to_power_of_two


class CoherenceTestSettings(NamedTuple):
    significance: float = 3.5
    """In standard errors. High, as there are several groupings and a false positive changes the verdict."""
    single_pair_margin: float = 2
    """Added to that for one pair, if the pairs are not significant together."""
    min_frame_length: int = 32
    max_frame_length: int = 64
    max_audio_frame_length: int = 512
    samples_per_frame_length: int = 48
    """Within those limits, the frame length is at most the sample count divided by this."""
    segment_count: int = 8
    tile_power_floor: float = 0.3
    """Relative to the mean. Strong tiles get equal weight; weak ones less, as they share sensor noise."""
    band_power_floor: float = 0.1
    """The same, for equalising the spectrum."""
    power_factors: tuple[int, int, int] = (4, 16, 16)
    """Shared power over coherent power, in each grouping.

    Coherence shows only the weaker copy of a shared source, and only where that source dominates.
    """
    audio_power_factor: int = 4
    """The same in every grouping for audio, in which one source dominates more often."""
    null_shifts: tuple[float, ...] = (0.382, -0.291)
    """Circular shifts of one output, as fractions of its length, that give the null distribution."""


COHERENCE_TEST = CoherenceTestSettings()


class _Tiles(NamedTuple):
    coefficients: Array
    """Of shape (output_count, time_count, band_count, tile_size). Strong tiles have about unit norm."""
    power: Array
    """Of shape (output_count, time_count, band_count), relative to each output's mean."""
    band_power: Array
    """Of shape (band_count,): the power per coefficient that normalisation removed."""


def estimate_coherent_power(outputs: Array, is_audio: bool, test_count: int = 1) -> Array:
    """Estimate the fraction of each output's power that it shares with the others, from their coherence.

    Parameters
    ----------
    outputs : ndarray of shape (output_count, sample_count)
        At unit variance.
    is_audio : bool
    test_count : int
        The number of such tests that the caller makes, which raises the significance level.

    Returns
    -------
    ndarray of shape (output_count,)
        Zero unless the coherence is significant.
    """
    settings = COHERENCE_TEST
    output_count, sample_count = outputs.shape
    frame_length = _choose_frame_length(sample_count, is_audio)
    if sample_count < (settings.segment_count + 1) * frame_length:
        return np.zeros(output_count)
    tiles = _compute_tiles(outputs, frame_length, is_audio)
    significance = math.sqrt(settings.significance**2 + 4 * math.log(test_count))

    # Each array has shape (grouping_count, pair_count).
    statistic, power, variance, scatter = _compute_pair_statistics(tiles, shift_fraction=0).swapaxes(0, 1)
    # A few spikes that coincide by chance agree in all bands, which only the scatter over time reveals.
    variance[1:] = np.maximum(variance, scatter / 4)[1:]
    # The null shifts cost most, and can only increase the standard error.
    if not _is_significant(statistic / np.sqrt(variance + 1e-30), significance).any():
        return np.zeros(output_count)
    shifted = np.mean([_compute_pair_statistics(tiles, shift) for shift in settings.null_shifts], axis=0)
    null_statistic, null_power, _, null_scatter = shifted.swapaxes(0, 1)
    standard_error = np.sqrt((1 + 1 / len(settings.null_shifts)) * np.maximum(variance, null_scatter) + 1e-30)
    is_significant = _is_significant((statistic - null_statistic) / standard_error, significance)

    i, j = np.triu_indices(output_count, 1)
    pair_membership = np.eye(output_count)[i] + np.eye(output_count)[j]
    coherent_power = ((power - null_power) * is_significant) @ pair_membership
    factors = settings.audio_power_factor if is_audio else np.array(settings.power_factors)[:, None]
    shared_power = np.max(factors * coherent_power, axis=0, initial=0)
    return np.asarray(np.minimum(shared_power, _compute_moment_bound(outputs)))


def _choose_frame_length(sample_count: int, is_audio: bool) -> int:
    settings = COHERENCE_TEST
    length = round_down_to_power_of_two(max(sample_count // settings.samples_per_frame_length, 1))
    max_length = settings.max_audio_frame_length if is_audio else settings.max_frame_length
    return min(max(length, settings.min_frame_length), max_length)


def _compute_tiles(outputs: Array, frame_length: int, is_audio: bool) -> _Tiles:
    """Group the STFT into tiles of two frames by two or four bins, and normalise them."""
    settings = COHERENCE_TEST
    frames = sliding_window_view(outputs, frame_length, axis=1)[:, :: frame_length // 2]
    frame_count = frames.shape[1] // (2 * settings.segment_count) * 2 * settings.segment_count
    spectra = compute_windowed_spectra(frames[:, :frame_count])[..., :-1]

    bins_per_band = 4 if frame_length > 64 else 2
    band_power = np.mean(np.abs(spectra) ** 2, axis=(0, 1)).reshape(-1, bins_per_band).mean(1)
    # Signals other than audio are equalised, since nearly all their power is in a few bands.
    equalizer = np.ones_like(band_power) if is_audio else band_power + np.float32(settings.band_power_floor)
    spectra /= np.sqrt(equalizer).repeat(bins_per_band)

    band_count = frame_length // 2 // bins_per_band
    tiles = spectra.reshape(len(outputs), -1, 2, band_count, bins_per_band).swapaxes(2, 3)
    tiles = tiles.reshape(*tiles.shape[:3], -1)
    power = compute_moving_average(np.vecdot(tiles, tiles).real, 1, (1, 2))
    mean_power = power.mean((1, 2), keepdims=True) + np.float32(1e-20)
    return _Tiles(
        coefficients=tiles / np.sqrt(power + settings.tile_power_floor * mean_power)[..., None],
        power=power / mean_power,
        band_power=equalizer * mean_power.mean() / tiles.shape[3],
    )


def _compute_pair_statistics(tiles: _Tiles, shift_fraction: float) -> Array:
    """Measure the agreement of every pair, with its second output shifted in time by `shift_fraction`.

    Returns
    -------
    ndarray of shape (grouping_count, 4, pair_count)
        The results of `_measure_agreement` by band, by time and by segment.
    """
    coefficients, power, band_power = tiles
    i, j = np.triu_indices(len(coefficients), 1)
    shift = int(shift_fraction * power.shape[1])
    shifted_coefficients, shifted_power = np.roll(coefficients, shift, 1), np.roll(power, shift, 1)
    cross_spectra = np.array(
        [
            np.vecdot(shifted_coefficients[second], coefficients[first])
            for first, second in zip(i, j, strict=True)
        ]
    )
    floor = COHERENCE_TEST.tile_power_floor
    weights = (
        (power[i] + floor) * (shifted_power[j] + floor) / (1 + band_power * (power[i] + shifted_power[j]))
    )
    # Of shape (2, pair_count, time_count, band_count): normalised, and weighted by power.
    by_time = np.array([cross_spectra, cross_spectra * (band_power * np.sqrt(weights))])
    by_segment = by_time.reshape(2, len(i), COHERENCE_TEST.segment_count, -1, len(band_power)).mean(3)
    return np.array([_measure_agreement(*grouping) for grouping in (by_time.mT, by_time, by_segment)])


def _measure_agreement(cross_spectra: Array, weighted_cross_spectra: Array) -> Array:
    """Measure how far the tiles of each group share one coherence.

    Both arguments have shape (pair_count, group_count, tile_count).

    Returns
    -------
    ndarray of shape (4, pair_count)
        The test statistic; the coherent power; the statistic's variance if the tiles have independent phases;
        and its variance as estimated from the scatter of the groups.
    """
    tile_count = cross_spectra.shape[2]
    group_statistics = _sum_nonadjacent_products(cross_spectra)
    power = _sum_nonadjacent_products(weighted_cross_spectra).mean(1) / ((tile_count - 1) * (tile_count - 2))
    variance = _sum_nonadjacent_products(np.abs(cross_spectra) ** 2).sum(1)
    scatter = np.vecdot(group_statistics, group_statistics)
    return np.array([group_statistics.sum(1), power, variance, scatter], float)


def _sum_nonadjacent_products(tiles: Array) -> Array:
    """Compute Σ c_m c_n* over |m - n| > 1 along the last axis. Adjacent tiles overlap, so they correlate."""
    adjacent = np.vecdot(tiles, tiles) + 2 * np.vecdot(tiles[..., 1:], tiles[..., :-1])
    products: Array = np.abs(tiles.sum(2)) ** 2 - adjacent.real
    return products


def _is_significant(z_scores: Array, significance: float) -> Array:
    """Test z-scores of shape (grouping_count, pair_count), pooled over the pairs and individually."""
    # An extra source affects every pair slightly, so a significant pooled score admits all the pairs.
    is_pooled_significant = z_scores.sum(1, keepdims=True) > significance * math.sqrt(z_scores.shape[1])
    return np.asarray(is_pooled_significant | (z_scores > significance + COHERENCE_TEST.single_pair_margin))


def _compute_moment_bound(outputs: Array) -> Array:
    """Bound each output's interference-to-signal ratio by E{y⁴} - E{y³}² ≥ 1 + 4 ISR.

    Two-valued signals with a common symbol clock are coherent although independent, and their bound is zero.
    """
    y, sample_count = outputs, outputs.shape[1]
    third_moment, fourth_moment = np.vecdot(y * y, y) / sample_count, np.vecdot(y * y, y * y) / sample_count
    bound: Array = (fourth_moment - third_moment**2 - 1).clip(0) / 4
    return bound
