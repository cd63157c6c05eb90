"""Blind estimates of each output's interference-to-signal ratio (ISR) and stability.

`auto` compares candidate fits by them, and the verdict reports them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from icasep.dsp.arrays import Array, split_segments, standardize_rows
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.subsampling import select_active_segments, select_stratified_samples
from icasep.ica.audit.lagged_crosstalk import estimate_lagged_crosstalk
from icasep.ica.quality.local_optimum import NEWTON_TOLERANCE, LocalOptimum, find_local_optimum
from icasep.ica.quality.split_half import INTERLEAVED_SEGMENT_COUNT, refit_split_halves
from icasep.ica.schedule import select_schedule
from icasep.ica.statistics.autocorrelation import compute_ar1_residuals, estimate_common_ar1_coefficient
from icasep.ica.statistics.dependence import (
    DEPENDENCE_THRESHOLD,
    estimate_dependence,
    estimate_median_dependence,
)
from icasep.ica.whitening import compute_rotation_to_channels

SEGMENT_SAMPLES = 4096
MIN_SEGMENT_COUNT = 8
SUBSAMPLE_VALUES = 1 << 18
LIKELIHOOD_SAMPLES = MIN_SEGMENT_COUNT * SEGMENT_SAMPLES
REFIT_SAMPLES_PER_OUTPUT = 512
# The typical ISR that an arbitrary rotation leaves from each other source, in the best-matching output.
ARBITRARY_ROTATION_ISR = 0.25
# Above this median dependence, the optimum that a refit reaches depends on its start and source models.
MULTIPLE_OPTIMA_DEPENDENCE = DEPENDENCE_THRESHOLD / 4


@dataclass(frozen=True)
class SeparationStatistics:
    """Statistics of a set of outputs, computed on first use. Each ISR has shape (source_count,)."""

    outputs: Signal
    """Of shape (output_count, sample_count), at about unit variance."""
    is_audio: bool
    source_count: int | None = None
    """If given, the remaining outputs are residual dimensions."""
    mixing: Array | None = None
    """Of shape (channel_count, output_count)."""
    discarded_power_ratio: float = 0
    """The variance of the strongest discarded principal component over that of the weakest retained one."""

    @property
    def subsample(self) -> Array:
        """Segments from throughout the outputs, of shape (output_count, length), at unit variance."""
        return self._subsample_and_power[0]

    @cached_property
    def likelihood_subsample(self) -> Array:
        """A part of `subsample`. The likelihood costs more per sample than dependence, and needs fewer."""
        stride = self.subsample.shape[1] // LIKELIHOOD_SAMPLES
        if stride < 2:
            return self.subsample
        segments = split_segments(self.subsample, SEGMENT_SAMPLES)[:, ::stride]
        return standardize_rows(segments.reshape(len(segments), -1))

    @cached_property
    def median_dependence(self) -> float:
        """A fast estimate of the dependence between the uncorrected outputs."""
        return estimate_median_dependence(self.subsample, self.is_audio)

    @cached_property
    def optimum(self) -> LocalOptimum:
        """The likelihood optimum nearest to the outputs."""
        return find_local_optimum(self._likelihood_input, self.is_audio)

    @property
    def unidentifiable_isr(self) -> Array:
        """The ISR from indistinguishable sources. Only its power distinguishes a residual dimension."""
        from_sources, from_residuals = np.hsplit(
            self.optimum.pairwise_errors.is_unidentifiable[: self.source_count],
            [self.source_count or self.outputs.channel_count],
        )
        isr: Array = ARBITRARY_ROTATION_ISR * (
            from_sources.sum(1) + self.discarded_power_ratio**2 * from_residuals.any(1)
        )
        return isr

    @property
    def sampling_isr(self) -> Array:
        """The ISR from the finite sample count, as predicted by the curvature of the likelihood."""
        isr: Array = self._sample_fraction * self._identifiable_variance.sum(1)
        return isr[: self.source_count]

    @property
    def split_half_isr(self) -> Array:
        """The ISR from the finite sample count, as measured by the difference between split-half refits."""
        first, second, *_ = self._split_half_unmixings
        # Each half has twice the error variance of the whole, and the two errors add.
        isr: Array = self._sample_fraction * _compute_isr(first @ np.linalg.pinv(second)) / 4
        return isr[: self.source_count]

    @property
    def bias_isr(self) -> Array:
        """The ISR from the distance to the optimum, which a better method would remove."""
        correction, variance = self.optimum.correction, self._identifiable_variance
        applies_correction = select_schedule(len(correction)).applies_correction
        isr = _compute_isr(np.linalg.pinv(correction) if applies_correction else correction)
        # The correction includes sampling error, from the subsample and from refitting the source models.
        fraction = self._sample_fraction
        null_isr = (1.5 - fraction) * variance.sum(1) + 1.5 * (1 - fraction) * np.linalg.norm(
            variance, axis=1
        )
        return np.asarray(np.maximum(isr - null_isr, 0)[: self.source_count])

    @cached_property
    def dependence_isr(self) -> Array:
        """The ISR that remains at the optimum because the mixture is not square and instantaneous."""
        correction = self.optimum.trusted_correction[: self.source_count].astype(np.float32)
        outputs = self._likelihood_input if self._ar1_coefficient else self.subsample
        applies_correction = select_schedule(len(outputs)).applies_correction
        dependence = estimate_dependence(
            standardize_rows(correction @ outputs) if applies_correction else outputs[: self.source_count],
            self.is_audio,
        )
        crosstalk = estimate_lagged_crosstalk(LinearTransformSignal(self.outputs, correction), self.is_audio)
        return np.asarray(np.maximum(dependence, crosstalk))

    @property
    def stability(self) -> Array:
        """From 0 to 1: the mean squared correlation of each source with its best match from each half."""
        y = self.likelihood_subsample
        covariance = y @ y.T / y.shape[1]
        squared_correlations = [
            (w @ covariance) ** 2 / np.vecdot(w @ covariance, w)[:, None] for w in self._split_half_unmixings
        ]
        stability: Array = np.nan_to_num(np.max(squared_correlations, axis=1).mean(0)).clip(0, 1)
        return stability[: self.source_count]

    @cached_property
    def _subsample_and_power(self) -> tuple[Array, float]:
        """The standardised subsample, and its mean power before standardisation."""
        segment_count = max(
            SUBSAMPLE_VALUES // self.outputs.channel_count // SEGMENT_SAMPLES, MIN_SEGMENT_COUNT
        )
        subsample = select_active_segments(self.outputs, segment_count, SEGMENT_SAMPLES)
        values = np.ascontiguousarray(subsample.read(0, subsample.sample_count), np.float32)
        return standardize_rows(values), float(np.vdot(values, values)) / values.size

    @cached_property
    def _ar1_coefficient(self) -> float:
        """The coefficient of an AR(1) filter common to all the outputs, or 0."""
        return 0 if self.is_audio else estimate_common_ar1_coefficient(self.likelihood_subsample)

    @cached_property
    def _likelihood_input(self) -> Array:
        """`likelihood_subsample`, or its residuals if there is a common AR(1) filter."""
        if self._ar1_coefficient:
            return compute_ar1_residuals(self.likelihood_subsample, self._ar1_coefficient)
        return self.likelihood_subsample

    @cached_property
    def _sample_fraction(self) -> float:
        """The length of `likelihood_subsample` over the effective length of the outputs."""
        subsample, power = self._subsample_and_power
        # A subsample of high power represents only the active part of the recording.
        effective_count = max(self.outputs.sample_count / max(power, 1), subsample.shape[1])
        return float(self.likelihood_subsample.shape[1] / effective_count)

    @cached_property
    def _identifiable_variance(self) -> Array:
        errors = self.optimum.pairwise_errors
        return np.where(errors.is_unidentifiable, 0, errors.variance)

    @cached_property
    def _split_half_unmixings(self) -> list[Array]:
        """Unmixing matrices for the outputs, in pairs that were fitted to disjoint halves."""
        outputs, optimum = self._likelihood_input, self.optimum
        output_count, errors = len(outputs), optimum.pairwise_errors
        may_restart = select_schedule(output_count).refits_from_channels
        median_isr = np.median(self.dependence_isr)
        if may_restart and self.mixing is not None and median_isr > MULTIPLE_OPTIMA_DEPENDENCE:
            # Many dependent sources have many optima, and a refit that starts at one would stay there.
            return _refit_halves_from_channels(self.outputs, self.mixing)

        max_error = max(errors.variance.max(), (errors.split_half_difference**2).max())
        if max_error < NEWTON_TOLERANCE**2 and self.dependence_isr.max() < NEWTON_TOLERANCE**2:
            # This near a sharp optimum, one Newton step is a complete refit.
            difference = errors.split_half_difference
            return [optimum.correction + sign * difference @ optimum.correction for sign in (-1, 1)]

        unmixings = refit_split_halves(outputs, optimum.trusted_correction, optimum.source_models)
        if self.is_audio or not any(optimum.source_models) or median_isr < MULTIPLE_OPTIMA_DEPENDENCE:
            return unmixings
        # For dependent sources each kind of source model has its own optimum. The kind that produced the
        # outputs stays nearest to them.
        density_unmixings = refit_split_halves(outputs, np.eye(output_count), [None] * output_count)
        return max(unmixings, density_unmixings, key=lambda pair: np.abs(pair).max(1).sum())


def _refit_halves_from_channels(outputs: Signal, mixing: Array) -> list[Array]:
    """Refit density models to split halves, starting from the whitened channels instead of the outputs."""
    output_count = outputs.channel_count
    sample_count = min(REFIT_SAMPLES_PER_OUTPUT * output_count, LIKELIHOOD_SAMPLES)
    subsample = select_stratified_samples(outputs, sample_count)
    initial_unmixing = compute_rotation_to_channels(mixing)
    shifts = [0]
    if outputs.sample_count < 4 * subsample.sample_count:
        # Which optimum a short half reaches is partly random, so a short recording is split in two ways.
        shifts.append(subsample.sample_count // (2 * INTERLEAVED_SEGMENT_COUNT))
    return [
        *refit_split_halves(np.roll(subsample.values, shift, 1), initial_unmixing, [None] * output_count)
        for shift in shifts
    ]


def _compute_isr(gains: Array) -> Array:
    """Compute, for each row, the power of all its gains except the largest, over that of the largest."""
    power = gains**2
    isr: Array = power.sum(1) / power.max(1) - 1
    return isr
