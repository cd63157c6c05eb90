"""Conversion of a convolutive candidate fit to a stream's next separator."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal
from icasep.dsp.stft import Stft
from icasep.ica.statistics.metrics import compute_si_sdr
from icasep.streaming.candidate import THRESHOLDS, CandidateFit
from icasep.streaming.matching import standardize_clipped
from icasep.streaming.subband_filters import SubbandFilterSeparator, fit_filters


def propose_filters(candidate: CandidateFit, stft: Stft) -> SubbandFilterSeparator | None:
    """Return subband filters that approximate the candidate, or None if they are no improvement."""
    current = candidate.current_separator
    current_references = current.reference_channels if isinstance(current, SubbandFilterSeparator) else {}
    references = _select_reference_channels(candidate, current_references)
    separator = _approximate_model(candidate, references, stft)

    if not current_references:
        margin_db = THRESHOLDS.min_gain_db
    elif candidate.is_recent_window:
        # It has seen less data than the current filters, so it replaces them only if they have lost a source.
        return separator if candidate.current_sdr_db.min() < THRESHOLDS.lost_source_sdr_db else None
    elif len(references) < len(current_references):
        # The filters of a speaker who has paused are still useful.
        margin_db = 2 * THRESHOLDS.min_gain_db
    else:
        margin_db = 0
    return separator if candidate.has_sir_gain(separator.sir_db, margin_db) else None


def _select_reference_channels(candidate: CandidateFit, current_references: dict[int, int]) -> dict[int, int]:
    """Map each assigned output to a reference channel, with hysteresis: a change alters level and timbre."""
    model = candidate.fit.model
    output_indices = candidate.output_match.output_indices.tolist()
    references = dict(zip(output_indices, model.reference_channels.tolist(), strict=True))
    channel_power = np.maximum(np.diag(candidate.fit.data.covariance), 1e-300)
    power_fractions = model.mixing**2 / channel_power[:, None]
    for output_index, fractions in zip(output_indices, power_fractions.T, strict=True):
        if output_index in current_references:
            current_channel, new_channel = current_references[output_index], references[output_index]
            if THRESHOLDS.reference_switch_ratio * fractions[current_channel] > fractions[new_channel]:
                references[output_index] = current_channel
    return references


def _approximate_model(
    candidate: CandidateFit, references: dict[int, int], stft: Stft
) -> SubbandFilterSeparator:
    """Fit filters whose outputs are the source images at the reference channels."""
    model, mixture = candidate.fit.model, candidate.decimated_mixture
    decimation_factor = candidate.schedule.decimation_factor
    output_indices = candidate.output_match.output_indices.tolist()
    source_order = np.argsort(output_indices)
    targets = np.array(
        [_compute_image(candidate, index, references[output_indices[index]]) for index in source_order],
        np.float32,
    )
    # An unassigned output uses the channel that has its index.
    channel_indices = [references.get(index, index) for index in range(candidate.output_count)]
    selection = np.eye(len(mixture), dtype=np.float32)[channel_indices][:, model.is_channel_used]
    is_unassigned = ~np.isin(range(candidate.output_count), output_indices)
    microphones = (mixture - model.mean[:, None])[model.is_channel_used].astype(np.float32)
    decimated_stft = Stft(stft.frame_length // decimation_factor, stft.hop_length // decimation_factor)
    filters = fit_filters(microphones, targets, selection, is_unassigned, decimated_stft)
    separator = SubbandFilterSeparator(
        filters, selection, stft, model.is_channel_used, model.mean, references
    )

    outputs = standardize_clipped(separator.filter_segment(mixture, decimation_factor)[~is_unassigned])
    correlations = np.vecdot(outputs, standardize_clipped(targets)) / targets.shape[1]
    separator.sir_db = np.minimum(candidate.assessment.sir_db[source_order], compute_si_sdr(correlations))
    return separator


def _compute_image(candidate: CandidateFit, source_index: int, channel_index: int) -> Array:
    """Compute one source's contribution to one channel."""
    model = candidate.fit.model
    assert model.transform is not None
    if channel_index == model.reference_channels[source_index]:
        return np.asarray(candidate.sources[source_index] * model.mixing[channel_index, source_index])
    transform_outputs = LinearTransformSignal(
        InMemorySignal(candidate.sources[[source_index]]), np.linalg.pinv(model.unmixing)[:, [source_index]]
    )
    image = model.transform.inverse_transform_channel(transform_outputs, channel_index)
    return np.asarray(read_all(image, np.float32)[0])
