"""Subtraction of back-projected sources from a recording, with a fallback where it amplifies a channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icasep.biosignal.artifact_estimation import MIN_SAMPLE_RATE_HZ, ArtifactEstimator
from icasep.biosignal.back_projection import (
    ArtifactEstimate,
    SourceSelection,
    back_project,
    estimate_combinations,
    estimate_whole,
    subtract_signals,
)
from icasep.biosignal.band_fallback import LimitedArtifact, limit_amplification
from icasep.biosignal.montage import Montage
from icasep.biosignal.time_courses import DRIFT_CUTOFF_HZ
from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import choose_block_length, compute_block_mean, sum_rows
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.filters import apply_highpass
from icasep.dsp.masking import NanFilledSignal, select_intervals
from icasep.dsp.signal import LinearTransformSignal, MappedSignal, Signal, StackedSignal, scale_channels
from icasep.dsp.spool import spool_signal
from icasep.ica.audit.band_power import BandAudit, audit_band_power
from icasep.ica.data import PreprocessedData
from icasep.ica.model import Model
from icasep.ica.scan.data_scan import DataScan

# Assumed if the input states no sample rate.
DEFAULT_BIOSIGNAL_RATE_HZ = 250.0
# High-pass cutoffs to try on the artefact, relative to the fit's. The lower one hardly changes a blink.
RELATIVE_DRIFT_CUTOFFS = (0.05, 0.25)
# The artefact is high-passed if its drift adds more than this fraction (0.1 dB) to a channel's variance.
MAX_DRIFT_INCREASE = 0.023
# A reference channel is protected if less than this fraction of its power would remain.
MIN_REMAINING_FRACTION = 0.05
# A source that lost less than this fraction of its power is kept unchanged.
MIN_REMOVED_FRACTION = 0.005


@dataclass(frozen=True)
class Decomposition:
    """A recording, with a model and the sources that the model gives for it."""

    signal: Signal
    """The channels, in the recording's units."""
    montage: Montage
    sample_rate: float | None
    biosignal_rate: float | None
    """The rate to assume for drift and EEG bands, or None if the recording cannot be from electrodes."""
    data: PreprocessedData
    """In the model's units."""
    model: Model
    sources: Signal
    unit_factors: Array
    """For each channel, the factor from the model's unit to the recording's."""


class RemovedPart(NamedTuple):
    part: str
    """As in `ArtifactEstimate`."""
    power_fraction: float
    """Of the source, measured on what was subtracted."""


class RemovalResult(NamedTuple):
    """The cleaned channels and their audit. The arrays are boolean, of shape (channel_count,)."""

    signal: Signal
    removed_parts: dict[int, RemovedPart]
    """By source index. A selected source of which nothing was subtracted is absent."""
    is_protected: Array
    """Only explicit sources were removed."""
    is_limited: Array
    """A band or segment was left unchanged, because the removal would have amplified it."""
    audit: BandAudit
    """Of the input and `signal`."""


def remove_sources(
    decomposition: Decomposition,
    selection: SourceSelection,
    reference_names: Sequence[str],
    highpass_hz: float | None,
) -> RemovalResult:
    """Subtract the explicit sources exactly, and the artefact in the others unless that amplifies a channel.

    Each channel keeps its mean.

    Parameters
    ----------
    reference_names : sequence of str
        The channels that served as references for `selection`.
    highpass_hz : float or None
        The cutoff that was requested for the fit.
    """
    signal, scan = decomposition.signal, decomposition.data.raw_scan
    model, sources = decomposition.model, decomposition.sources
    is_protected = is_limited = np.zeros(signal.channel_count, bool)
    exact = [estimate_whole(sources, list(selection.explicit_sources))] if selection.explicit_sources else []
    estimates = _estimate_artifacts(decomposition, selection)
    # A transform is not additive in the sources, so the two groups cannot be subtracted separately.
    if model.transform is not None and exact:
        exact, estimates = exact + estimates, []
    if exact or estimates:
        signal = _restore_clipped_samples(signal, scan, decomposition.unit_factors)

    parts = {index: RemovedPart(estimate.part, 1) for estimate in exact for index in estimate.source_indices}
    if exact:
        artifact = scale_channels(back_project(model, sources, exact), decomposition.unit_factors)
        signal = _subtract_artifact(signal, _center_artifact(artifact, scan), scan)
    if estimates:
        is_protected = _find_protected_channels(decomposition, selection, reference_names)
    factors = decomposition.unit_factors * ~is_protected
    while estimates:
        artifact = scale_channels(back_project(model, sources, estimates), factors)
        artifact, is_limited, audit = _limit_artifact(decomposition, signal, artifact, highpass_hz)
        removed_parts = _measure_removed_parts(decomposition, estimates, artifact, factors)
        if not removed_parts:
            break
        estimated_sources = {index for estimate in estimates for index in estimate.source_indices}
        if kept_sources := (estimated_sources & selection.found_sources.keys()) - removed_parts.keys():
            estimates = _exclude_sources(estimates, kept_sources)
            continue
        parts |= removed_parts
        is_audited = signal is decomposition.signal
        signal = _subtract_artifact(signal, artifact, scan)
        if is_audited:
            return RemovalResult(signal, parts, is_protected, is_limited, audit)
        break
    signal = signal if parts else decomposition.signal
    audit = _audit_output(decomposition, decomposition.signal, signal)
    return RemovalResult(signal, parts, is_protected, is_limited, audit)


def _estimate_artifacts(decomposition: Decomposition, selection: SourceSelection) -> list[ArtifactEstimate]:
    """Estimate all but the explicit sources: in part for a linear model of a biosignal, otherwise whole."""
    model, sources, sample_rate = (
        decomposition.model,
        decomposition.sources,
        decomposition.biosignal_rate or 0,
    )
    estimates = [estimate_combinations(sources, selection)] if selection.combinations else []
    if not selection.found_sources:
        return estimates
    if model.transform is not None or sample_rate < MIN_SAMPLE_RATE_HZ:
        return [*estimates, estimate_whole(sources, list(selection.found_sources))]
    estimates += ArtifactEstimator(
        sources,
        model.mixing,
        selection.found_sources,
        decomposition.data.scan.valid_intervals,
        sample_rate,
        is_eeg=selection.is_eeg,
    ).estimate()
    # An estimate of events may extend to a source that is already removed whole.
    whole = [index for estimate in estimates if estimate.part == "all" for index in estimate.source_indices]
    for estimate in estimates:
        if estimate.part == "events":
            estimate.weights[[*whole, *selection.explicit_sources]] = 0
    return estimates


def _exclude_sources(estimates: list[ArtifactEstimate], excluded: set[int]) -> list[ArtifactEstimate]:
    """Return `estimates` without their contributions to the source indices `excluded`."""
    remaining = []
    for estimate in estimates:
        if indices := [index for index in estimate.source_indices if index not in excluded]:
            weights = estimate.weights.copy()
            weights[list(excluded)] = 0
            remaining.append(estimate._replace(source_indices=indices, weights=weights))
    return remaining


def _measure_removed_parts(
    decomposition: Decomposition, estimates: list[ArtifactEstimate], artifact: Signal, factors: Array
) -> dict[int, RemovedPart]:
    """Regress the subtracted `artifact` on each source's contribution to the unprotected channels.

    `factors` converts the model's channels to those of `artifact`.
    """
    model, data = decomposition.model, decomposition.data
    parts = {index: estimate.part for estimate in estimates for index in estimate.source_indices}
    if model.transform is not None or not parts:
        return {index: RemovedPart(part, 1) for index, part in parts.items()}
    # Every channel has unit variance in the regression, so that units do not matter.
    patterns = model.mixing * factors[:, None]
    weighted = patterns / (np.vecdot(patterns, patterns)[:, None] + 1e-300)
    projections = (weighted / (np.vecdot(weighted, patterns, axis=0) + 1e-300)).T[list(parts)]
    pair: Signal = StackedSignal(
        [select_channels(decomposition.sources, list(parts)), LinearTransformSignal(artifact, projections)]
    )
    # Drift is not part of the variance that a source explains.
    if decomposition.biosignal_rate and data.scan is not data.raw_scan:
        pair = spool_signal(pair, choose_block_length(artifact))
        pair = apply_highpass(pair, DRIFT_CUTOFF_HZ / decomposition.biosignal_rate)

    def compute_sums(block: Array) -> list[Array]:
        sources, removed = np.split(replace_nonfinite(block), 2)
        return [np.vecdot(sources, removed), np.vecdot(sources, sources)]

    covariances, variances = compute_block_mean(
        select_intervals(pair, data.scan.valid_intervals), compute_sums
    )
    return {
        index: RemovedPart(part, round(min(fraction, 1), 4))
        for (index, part), fraction in zip(parts.items(), (covariances / variances).tolist(), strict=True)
        if fraction >= MIN_REMOVED_FRACTION
    }


def _find_protected_channels(
    decomposition: Decomposition, selection: SourceSelection, reference_names: Sequence[str]
) -> Array:
    """Flag the auxiliary channels, and the references off the scalp of which almost nothing would remain."""
    model, montage = decomposition.model, decomposition.montage
    if model.transform is not None:
        return np.zeros(len(montage.names), bool)
    contributions = model.mixing**2
    removed_power = contributions[:, [*selection.explicit_sources, *selection.found_sources]].sum(1)
    is_mostly_removed = removed_power > (1 - MIN_REMAINING_FRACTION) * contributions.sum(1)
    is_reference = np.isin(montage.names, reference_names)
    is_protected: Array = montage.is_auxiliary | (is_reference & is_mostly_removed & ~montage.is_scalp)
    return is_protected


def _restore_clipped_samples(signal: Signal, scan: DataScan, unit_factors: Array) -> Signal:
    """Add the estimated excess to clipped samples, since the sources to be subtracted are not clipped."""
    if not (scan.clipping and scan.faulty_intervals):
        return signal

    def restore_block(block: Array) -> Array:
        x, polarity, repaired, clipped = np.split(block, 4)
        return np.where(polarity != 0, x + (repaired - clipped) * unit_factors[:, None], x)

    stacked = StackedSignal([signal, scan.clipping.polarity, scan.repaired_signal, scan.signal])
    return MappedSignal(stacked, restore_block, signal.channel_count)


def _audit_output(decomposition: Decomposition, before: Signal, after: Signal) -> BandAudit:
    sample_rate = decomposition.sample_rate or DEFAULT_BIOSIGNAL_RATE_HZ
    return audit_band_power(
        StackedSignal([before, after]), sample_rate, decomposition.data.scan.valid_intervals
    )


def _limit_artifact(
    decomposition: Decomposition, signal: Signal, artifact: Signal, highpass_hz: float | None
) -> LimitedArtifact:
    """Centre `artifact`, and drop the drift, bands and segments whose subtraction would amplify `signal`.

    W was not fitted below `highpass_hz`, so W x holds an arbitrary mixture of every channel's drift.
    """
    scan = decomposition.data.raw_scan

    def audit_subtraction(subtrahend: Signal) -> BandAudit:
        return _audit_output(decomposition, signal, _subtract_artifact(signal, subtrahend, scan))

    centered = _center_artifact(artifact, scan)
    audit = audit_subtraction(centered)
    for factor in RELATIVE_DRIFT_CUTOFFS:
        before, after = audit.band_power
        is_amplified = after[:, 0] - before[:, 0] > MAX_DRIFT_INCREASE * before.sum(1)
        if decomposition.biosignal_rate and is_amplified.any():
            cutoff = factor * (highpass_hz or DRIFT_CUTOFF_HZ) / decomposition.biosignal_rate
            centered = _center_artifact(apply_highpass(artifact, cutoff), scan)
            audit = audit_subtraction(centered)
    return limit_amplification(centered, audit, audit_subtraction)


def _center_artifact(artifact: Signal, scan: DataScan) -> Signal:
    """Subtract the mean, which is not zero if the model was fitted to another recording."""
    valid_samples = select_intervals(artifact, scan.valid_intervals)
    (mean,) = compute_block_mean(valid_samples, lambda block: [sum_rows(replace_nonfinite(block))])
    return MappedSignal(artifact, lambda block: block - mean[:, None])


def _subtract_artifact(signal: Signal, artifact: Signal, scan: DataScan) -> Signal:
    """Digital silence, such as padding, contains no source and stays unchanged."""
    if silence := scan.get_exclusions("silence"):
        artifact = NanFilledSignal(artifact, silence)
    return subtract_signals(signal, MappedSignal(artifact, replace_nonfinite))
