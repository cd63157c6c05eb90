"""Low-latency demixing by FIR filters in each STFT bin (a convolutive transfer function).

    y[f, t] = Σ_k W_k[f] x[f, t - k]

The filters are a weighted least-squares approximation of a model whose frames are longer than the latency.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.acoustics.transforms.postfilter import compute_high_band_gain
from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal, MappedSignal, Signal
from icasep.dsp.stft import Stft, stack_taps
from icasep.dsp.threads import map_parallel

# Taps x microphones, per output and frequency bin. The cost of the fit grows with its square.
MAX_COEFFICIENT_COUNT = 32
MIN_TAP_COUNT = 2
MIN_FRAMES_PER_COEFFICIENT = 8
DIAGONAL_LOADING = 1e-4
# The limit on an output's power, relative to the recent peak power of its reference microphone.
MAX_POWER_GAIN = 1.5
# Frames above this multiple of the power quantile are down-weighted, so that a burst cannot dominate the fit.
MAX_FRAME_POWER_RATIO = 4
FRAME_POWER_QUANTILE = 0.8
# Time-frequency bins per parallel task.
BATCH_BIN_COUNT = 1 << 13
EPSILON = np.float32(1e-30)


def fit_filters(
    mixture: Array, targets: Array, reference_selection: Array, is_unassigned: Array, stft: Stft
) -> Array:
    """Fit subband filters that map `mixture` to `targets`.

    An unassigned output is its reference microphone minus the prediction of it from the microphones that
    are no unassigned output's reference. A speaker who has not spoken yet therefore appears there.

    Parameters
    ----------
    mixture : ndarray of shape (microphone_count, sample_count)
    targets : ndarray of shape (source_count, sample_count)
        The signals of the assigned outputs, in order.
    reference_selection : ndarray of shape (output_count, microphone_count)
        One-hot rows that select each output's reference microphone.
    is_unassigned : ndarray of shape (output_count,)
        The outputs that have no target.
    stft : Stft

    Returns
    -------
    ndarray of shape (bin_count, output_count, microphone_count, tap_count)
        The last tap applies to the current frame.
    """
    frame_count = stft.count_frames(mixture.shape[1])
    coefficient_count = min(MAX_COEFFICIENT_COUNT, frame_count // MIN_FRAMES_PER_COEFFICIENT)
    tap_count = max(coefficient_count // len(mixture), MIN_TAP_COUNT)
    spectra = _compute_padded_stft(stft, mixture, tap_count)

    filters = np.zeros((stft.bin_count, *reference_selection.shape, tap_count), np.complex64)
    filters[:, ~is_unassigned] = _solve_least_squares(spectra, _compute_padded_stft(stft, targets, 1))
    filters[:, is_unassigned, :, -1] = reference_selection[is_unassigned, None]
    is_predictor = ~reference_selection[is_unassigned].any(0)
    if is_unassigned.any() and is_predictor.any():
        references = np.tensordot(reference_selection[is_unassigned], spectra[..., tap_count - 1 :], 1)
        prediction_filters = _solve_least_squares(spectra[is_predictor], references)
        filters[:, np.flatnonzero(is_unassigned)[:, None], is_predictor] = -prediction_filters
    return filters


def _compute_padded_stft(stft: Stft, samples: Array, tap_count: int) -> Array:
    """Compute the STFT with `tap_count - 1` extra frames at the start."""
    return stft.compute_stft(InMemorySignal(samples), 1 - tap_count)


def _solve_least_squares(spectra: Array, targets: Array) -> Array:
    """Solve each bin's weighted normal equations. The padding of `spectra` determines the tap count."""
    frame_count = targets.shape[2]
    tap_count = spectra.shape[2] - frame_count + 1
    power = sliding_window_view(compute_power(spectra).sum((0, 1)), tap_count).max(1)
    max_power = MAX_FRAME_POWER_RATIO * np.quantile(power, FRAME_POWER_QUANTILE)
    frame_weights = np.minimum(max_power / (power + EPSILON), 1)
    band_width = max(BATCH_BIN_COUNT // frame_count, 1)

    def solve_band(first_bin: int) -> Array:
        band = slice(first_bin, first_bin + band_width)
        regressors = stack_taps(spectra[:, band].swapaxes(0, 1), spectra.shape[2] - tap_count + 1, tap_count)
        weighted = (regressors.conj() * frame_weights).mT
        covariance = regressors @ weighted
        diagonal = np.einsum("fii->fi", covariance)
        diagonal += DIAGONAL_LOADING * diagonal + EPSILON
        cross_covariance = targets[:, band].swapaxes(0, 1) @ weighted
        return np.asarray(np.linalg.solve(covariance.mT, cross_covariance.mT).mT)

    filters = np.concatenate(map_parallel(solve_band, range(0, spectra.shape[1], band_width)))
    return filters.reshape(*filters.shape[:2], len(spectra), tap_count)


def _apply_filters(filters: Array, spectra: Array) -> Array:
    """Convert padded spectra to outputs of shape (output_count, bin_count, frame_count)."""
    tap_count = filters.shape[3]
    frame_count = spectra.shape[2] - tap_count + 1
    x = np.ascontiguousarray(spectra.swapaxes(0, 1))
    y = sum(filters[..., tap] @ x[..., tap : tap + frame_count] for tap in range(tap_count))
    return np.asarray(y).swapaxes(0, 1)


class SubbandFilterSeparator:
    """Applies the result of `fit_filters`, one hop at a time.

    The filters may cover only the lowest bins of `stft`. The microphones are the channels marked in
    `is_channel_used`. `reference_channels` maps the index of each assigned output to the channel whose
    level and timbre it has.
    """

    def __init__(
        self,
        filters: Array,
        reference_selection: Array,
        stft: Stft,
        is_channel_used: Array,
        mean: Array,
        reference_channels: dict[int, int],
    ) -> None:
        self.filters = filters
        self.stft = stft
        self.is_channel_used = is_channel_used
        self.mean = mean
        self.reference_channels = reference_channels
        self.assigned_outputs = np.array(sorted(reference_channels))
        self.sir_db = np.full(len(reference_channels), np.inf)
        """For each source, the upper bound set by the fitted model and by the approximation of it."""
        self._reference_selection = reference_selection
        self._tap_count = filters.shape[3]
        self._stop_frame = -1
        self._input_spectra = self._output_spectra = np.empty(0)

    def filter_segment(self, mixture: Array, decimation_factor: int) -> Array:
        """Filter a whole segment, decimated by `decimation_factor`, with no gain limit or high band."""
        stft = Stft(
            self.stft.frame_length // decimation_factor,
            self.stft.hop_length // decimation_factor,
            len(self.filters),
        )
        spectra = _apply_filters(
            self.filters, _compute_padded_stft(stft, self._center_microphones(mixture), self._tap_count)
        )
        return stft.compute_istft(spectra, 0, 0, mixture.shape[1])

    def read_outputs(self, mixture: Signal, start: int, stop: int) -> Array:
        """Compute one hop. If it follows the previous call's hop, only one new frame is transformed."""
        stft = self.stft
        microphones = MappedSignal(mixture, self._center_microphones, int(self.is_channel_used.sum()))
        first_frame, stop_frame = start // stft.hop_length, stft.count_frames(stop)
        if self._stop_frame == stop_frame - 1:
            new_input = stft.compute_stft(microphones, stop_frame - 1, stop_frame)
            self._input_spectra = np.dstack([self._input_spectra[..., 1 - self._tap_count :], new_input])
            new_output = self._compute_output_spectra(self._input_spectra)
            self._output_spectra = np.dstack([self._output_spectra[..., 1:], new_output])
        else:
            self._input_spectra = stft.compute_stft(
                microphones, first_frame + 1 - self._tap_count, stop_frame
            )
            self._output_spectra = self._compute_output_spectra(self._input_spectra)
        self._stop_frame = stop_frame
        is_valid = np.isfinite(mixture.read(start, stop)[self.is_channel_used]).all(0)
        return np.where(is_valid, stft.compute_istft(self._output_spectra, first_frame, start, stop), np.nan)

    def _center_microphones(self, mixture: Array) -> Array:
        return replace_nonfinite(mixture[self.is_channel_used] - self.mean[self.is_channel_used, None])

    def _compute_output_spectra(self, spectra: Array) -> Array:
        bin_count = len(self.filters)
        outputs = _apply_filters(self.filters, spectra[:, :bin_count])
        references = np.tensordot(self._reference_selection, spectra, 1)

        # Sound from a position that was absent from the fit could otherwise be strongly amplified.
        reference_power = _sum_bin_power(references[:, :bin_count])
        peak_power = sliding_window_view(reference_power, self._tap_count, 2).max(3)
        power_gain = np.minimum(MAX_POWER_GAIN * peak_power / (_sum_bin_power(outputs) + EPSILON), 1)
        outputs = outputs * np.sqrt(power_gain)
        if bin_count == spectra.shape[1]:
            return np.asarray(outputs)

        references = references[..., self._tap_count - 1 :]
        gains = compute_high_band_gain(outputs, references[:, :bin_count])
        return np.hstack([outputs, references[:, bin_count:] * gains])


def _sum_bin_power(spectra: Array) -> Array:
    power: Array = compute_power(spectra).sum(1, keepdims=True)
    return power
