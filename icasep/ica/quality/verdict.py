"""The verdict on a separation, from each source's estimated signal-to-interference ratio (SIR)."""

from collections.abc import Sequence
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, to_decibels
from icasep.ica.audit.lagged_crosstalk import estimate_lagged_crosstalk
from icasep.ica.audit.segments import UnreliableSegment
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.statistics.autocorrelation import is_white
from icasep.ica.statistics.coherence import estimate_coherent_power
from icasep.ica.statistics.noise_detection import is_noise_only
from icasep.registry import MIN_STABILITY

MIN_RELIABLE_SIR_DB = 20
MAX_RELIABLE_ISR = 10 ** (-MIN_RELIABLE_SIR_DB / 10)


class VerdictThresholds(NamedTuple):
    min_useful_sir_db: float = 7
    """If no source reaches this, the separation has failed."""
    sampling_weight: float = 0.75
    """Of the predicted sampling ISR. A sum of a few squared errors is usually below its mean."""
    split_half_weight: float = 0.25
    """Of the split-half ISR, which shows errors that the curvature misses, but is noisy for few outputs."""
    max_biosignal_dependence_isr: float = 0.15
    """Biological sources are never fully independent, yet the strong ones are useful."""
    max_unrated_transform_sir_db: float = 30
    """Signal-dependent gains conceal crosstalk, so the outputs alone support no higher estimate."""
    min_dependent_fraction: float = 0.5
    """Of the sources, for the recording to count as inherently dependent."""
    max_white_fraction: float = 0.25
    """The fraction of white outputs must be below this for the recording to count as inherently dependent."""


VERDICT_THRESHOLDS = VerdictThresholds()


class IsrCause(Enum):
    """The terms of the interference-to-signal ratio (ISR), by their index in `IsrTerms`."""

    UNIDENTIFIABLE = 0
    SAMPLING = 1
    BIAS = 2
    DEPENDENCE = 3


class IsrTerms(NamedTuple):
    """The ISR of each source by cause, as arrays of shape (source_count,). See `SeparationStatistics`."""

    unidentifiable: Array
    sampling: Array
    bias: Array
    dependence: Array

    @property
    def total(self) -> Array:
        """The sum of the errors in the unmixing matrix, or the remaining dependence if that is larger."""
        total: Array = np.maximum(self.unidentifiable + self.sampling + self.bias, self.dependence)
        return total


class Assessment(NamedTuple):
    """The quality of a separation. Arrays have shape (source_count,)."""

    sir_db: Array
    stability: Array
    """From 0 to 1: how closely refits on halves of the samples reproduce each source."""
    is_noise: Array
    isr_terms: IsrTerms
    statistics: SeparationStatistics
    is_input: Array | np.bool = np.False_
    """Whether a source is the input less only noise. The audit sets this and the following fields."""
    is_fragment: Array | np.bool = np.False_
    """Whether a source is only part of a voice."""
    segments: Sequence[UnreliableSegment] = ()
    """Where the sources fail locally."""
    unmixed_sir_db: Array | None = None
    """The SIR without the crosstalk of those segments, if there is any."""

    @property
    def is_reliable(self) -> Array:
        return self._is_reliable_at(self.sir_db)

    @property
    def is_reliable_outside_segments(self) -> Array:
        return self._is_reliable_at(self.sir_db if self.unmixed_sir_db is None else self.unmixed_sir_db)

    def _is_reliable_at(self, sir_db: Array) -> Array:
        is_reliable: Array = (sir_db >= MIN_RELIABLE_SIR_DB) & ~(
            self.is_noise | self.is_input | self.is_fragment
        )
        return is_reliable

    @property
    def verdict(self) -> Literal["separated", "partial", "failed"]:
        """Whether every source is reliable throughout, some source is useful, or none is."""
        if self.is_reliable.all() and not self.segments:
            return "separated"
        is_useful = (self.sir_db >= VERDICT_THRESHOLDS.min_useful_sir_db) | self.is_reliable_outside_segments
        if self.has_dependent_sources:
            is_useful |= self.stability >= MIN_STABILITY
        return "partial" if (is_useful & ~self.is_noise & ~self.is_input).any() else "failed"

    @property
    def has_dependent_sources(self) -> bool:
        """Whether the sources are inherently dependent, as in EEG, so that their SIR cannot be estimated."""
        dependent_fraction = (self.isr_terms.dependence > MAX_RELIABLE_ISR).mean()
        return bool(
            not self.statistics.is_audio
            and dependent_fraction >= VERDICT_THRESHOLDS.min_dependent_fraction
            and is_white(self.statistics.subsample).mean() < VERDICT_THRESHOLDS.max_white_fraction
        )


def assess_separation(separation: AssessmentInput) -> Assessment:
    """Estimate each source's SIR and stability without reference signals, and detect noise-only outputs."""
    is_square = separation.source_count == separation.outputs.channel_count <= len(separation.mixing)
    statistics = SeparationStatistics(
        outputs=separation.outputs,
        is_audio=separation.is_audio,
        source_count=separation.source_count,
        mixing=separation.mixing if is_square else None,
        discarded_power_ratio=separation.discarded_power_ratio,
    )
    isr_terms = _estimate_isr_terms(
        statistics, is_square=is_square, has_method_sir=separation.method_sir_db is not None
    )
    sir_db = _estimate_sir_db(separation, statistics, isr_terms)
    stability = np.minimum(statistics.stability, _compute_max_stability(separation, isr_terms, sir_db))
    is_noise = is_noise_only(
        statistics.subsample[: separation.source_count],
        separation.max_channel_fraction,
        is_audio=statistics.is_audio,
    )
    return Assessment(sir_db.round(1), stability, is_noise, isr_terms, statistics)


def _estimate_isr_terms(
    statistics: SeparationStatistics, *, is_square: bool, has_method_sir: bool
) -> IsrTerms:
    thresholds = VERDICT_THRESHOLDS
    split_half_weight = thresholds.split_half_weight if is_square else 0
    max_dependence = None if statistics.is_audio else thresholds.max_biosignal_dependence_isr
    if has_method_sir:
        # The method's estimate accounts for the dependence that its model allows.
        max_dependence = 0
    return IsrTerms(
        unidentifiable=statistics.unidentifiable_isr,
        sampling=np.maximum(
            thresholds.sampling_weight * statistics.sampling_isr,
            split_half_weight * statistics.split_half_isr,
        ),
        bias=statistics.bias_isr,
        dependence=statistics.dependence_isr.clip(0, max_dependence),
    )


def _estimate_sir_db(
    separation: AssessmentInput, statistics: SeparationStatistics, isr_terms: IsrTerms
) -> Array:
    """Combine the SIR from `isr_terms` with the method's own estimate, if there is one."""
    sir_db: Array = -to_decibels(isr_terms.total.astype(float))
    if separation.method_sir_db is None:
        if not separation.is_instantaneous:
            sir_db = np.minimum(sir_db, VERDICT_THRESHOLDS.max_unrated_transform_sir_db)
        return sir_db

    method_sir_db: Array = np.nan_to_num(separation.method_sir_db.astype(float))
    if separation.is_instantaneous:
        return np.minimum(sir_db, method_sir_db) if separation.has_transform else method_sir_db
    if separation.source_count < 2:
        return method_sir_db
    # Demixing filters are fitted to a subsample, and may not hold for the rest of the recording.
    lagged_crosstalk = estimate_lagged_crosstalk(separation.outputs, statistics.is_audio)
    crosstalk = np.maximum(
        estimate_coherent_power(statistics.subsample, statistics.is_audio), lagged_crosstalk
    )
    return np.asarray(np.minimum(method_sir_db, -to_decibels(crosstalk.astype(float) + 1e-12)))


def _compute_max_stability(separation: AssessmentInput, isr_terms: IsrTerms, sir_db: Array) -> Array:
    """Compute 1 / (1 + ISR) for the interference that split-half refits do not reveal."""
    if separation.has_transform:
        # Only the matrix after the transform is refitted.
        isr = 10 ** (-sir_db / 10)
    else:
        # A refit reproduces an arbitrary rotation only by chance.
        is_independent = isr_terms.dependence < VERDICT_THRESHOLDS.max_biosignal_dependence_isr / 2
        isr = isr_terms.unidentifiable * is_independent
    max_stability: Array = 1 / (1 + isr)
    return max_stability
