"""Selection of each source's model, and of the MDCT frame length, by minimum entropy."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, standardize_rows
from icasep.dsp.blocks import BLOCK_VALUES
from icasep.dsp.mdct import compute_mdct
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.subsampling import select_segments
from icasep.dsp.threads import map_parallel, map_row_chunks
from icasep.ica.source_models.local_variance import LocalVariance
from icasep.ica.source_models.spacing_entropy import estimate_entropy

type SourceModel = LocalVariance | None
"""None stands for the density model, which ignores the order of the samples."""

# In samples.
FRAME_LENGTHS = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)
MIN_FRAME_COUNT = 12
# A stationary spectrum is averaged over about this many frames.
FRAMES_PER_BLOCK = 48


class ModelSelectionSettings(NamedTuple):
    """The candidates that are compared."""

    time_frequency_widths: tuple[int, ...] = (1, 4, 32)
    """Tile widths in MDCT bins."""
    spectrum_widths: tuple[int, ...] = (1, 4, 16)
    """Tile widths in MDCT bins."""
    loudness_widths: tuple[int, ...] = (8, 32, 128)
    """Tile widths in samples."""
    min_tile_count: int = 4
    """Along the only axis on which a spectrum or loudness model varies."""
    min_gain_standard_errors: float = 1.5
    """The entropy that a variance model must save over the density model, in nats times √N."""
    min_compared_frame_length: int = 512
    """If the longest possible frame is shorter, it is taken without a comparison."""
    compared_frame_count: int = 4
    """The number of frame lengths that are compared, counting from the longest possible."""
    compared_output_count: int = 4
    """The number of outputs on which they are compared."""


SETTINGS = ModelSelectionSettings()


def list_frame_lengths(sample_count: int) -> list[int]:
    """List the frame lengths for which `sample_count` samples give enough frames."""
    return [length for length in FRAME_LENGTHS if MIN_FRAME_COUNT * length <= sample_count]


def select_frame_length(whitened: Signal, unmixing: Array) -> int | None:
    """Select the frame length at which the outputs W z are sparsest; None if z is too short for any."""
    frame_lengths = list_frame_lengths(whitened.sample_count)
    if max(frame_lengths, default=0) < SETTINGS.min_compared_frame_length:
        return max(frame_lengths, default=None)
    subsample = select_segments(whitened, segment_count=4, segment_length=8192)
    rows = unmixing[: SETTINGS.compared_output_count].astype(np.float32)
    outputs = LinearTransformSignal(subsample, rows).read(0, subsample.sample_count)

    def estimate_mean_entropy(frame_length: int) -> float:
        power = _normalize_power(compute_mdct(outputs, frame_length) ** 2)
        models = LocalVariance("time-frequency", frame_length, 1), LocalVariance("spectrum", frame_length, 1)
        return float(np.min([model.estimate_entropy(power) for model in models], axis=0).mean())

    candidates = frame_lengths[-SETTINGS.compared_frame_count :]
    _, best_length = min(zip(map_parallel(estimate_mean_entropy, candidates), candidates, strict=True))
    return best_length


def select_source_models(
    outputs: Array, coefficients: Array | None, frame_length: int, *, include_density: bool = True
) -> list[SourceModel]:
    """Select the model under which each output has the lowest entropy.

    Parameters
    ----------
    outputs : ndarray of shape (source_count, sample_count)
    coefficients : ndarray of shape (source_count, bin_count), or None
        The MDCT of `outputs`, if it has been computed already.
    frame_length : int
    include_density : bool
        Whether the density model is a candidate.
    """

    def select_for_rows(rows: slice) -> list[SourceModel]:
        bins = compute_mdct(outputs[rows], frame_length) if coefficients is None else coefficients[rows]
        return _compare_models(outputs[rows], bins, frame_length, include_density=include_density)

    rows_per_chunk = max(BLOCK_VALUES // outputs.shape[1], 1)
    return [*models for models in map_row_chunks(select_for_rows, len(outputs), rows_per_chunk)]


def _compare_models(
    outputs: Array, coefficients: Array, frame_length: int, *, include_density: bool
) -> list[SourceModel]:
    source_count, sample_count = outputs.shape
    sample_power = _normalize_power(outputs * outputs)
    bin_power = _normalize_power(coefficients * coefficients)
    frames = bin_power.reshape(source_count, -1, frame_length)
    blocks = np.array_split(frames, max(frames.shape[1] // FRAMES_PER_BLOCK, 1), axis=1)

    def estimate_model_entropy(model: LocalVariance) -> Array:
        if not model.is_stationary:
            return model.estimate_entropy(bin_power if model.is_spectral else sample_power)
        mean: Array = np.mean(
            [model.estimate_entropy(block.reshape(source_count, -1)) for block in blocks], axis=0
        )
        return mean

    variance_models = _list_variance_models(frame_length, sample_count)
    entropies = [estimate_model_entropy(model) for model in variance_models]
    candidates: list[SourceModel] = [*variance_models]
    if include_density:
        margin = SETTINGS.min_gain_standard_errors / np.sqrt(sample_count)
        candidates.append(None)
        entropies.append(estimate_entropy(standardize_rows(outputs)) - margin)
    return [candidates[index] for index in np.argmin(entropies, axis=0)]


def _list_variance_models(frame_length: int, sample_count: int) -> list[LocalVariance]:
    time_frequency = [width for width in SETTINGS.time_frequency_widths if width <= frame_length]
    spectrum = [
        width for width in SETTINGS.spectrum_widths if SETTINGS.min_tile_count * width <= frame_length
    ]
    loudness = [
        width for width in SETTINGS.loudness_widths if SETTINGS.min_tile_count * width <= sample_count
    ]
    return [
        *(LocalVariance("time-frequency", frame_length, width) for width in time_frequency),
        *(LocalVariance("spectrum", frame_length, width) for width in spectrum),
        *(LocalVariance("loudness", width, width) for width in loudness),
    ]


def _normalize_power(power: Array) -> Array:
    """Scale each row to a mean of one, in place.

    The samples and their MDCT cover slightly different intervals, whose levels must not affect the entropy.
    """
    power /= np.maximum(power.mean(1, keepdims=True), 1e-30)
    return power
