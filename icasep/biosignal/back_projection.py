"""Back-projection of whole sources, or of estimates of the artefact in them, to the channels.

References
----------
T.-P. Jung et al., "Removing electroencephalographic artifacts by blind source separation",
Psychophysiology 37(2), 2000.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import LinearTransformSignal, MappedSignal, Signal, StackedSignal
from icasep.dsp.spool import spool_signal
from icasep.errors import OptionError
from icasep.formatting import format_option
from icasep.ica.model import Model

# Blocks are long enough for the overlap of STFT frames to cost little, and short enough for many channels.
PROJECTION_BLOCK_VALUES = 1 << 19


class FoundSource(NamedTuple):
    """A source that has a requested label, or matches a reference."""

    reason: str
    label: str | None = None
    beat_seconds: Sequence[float] = ()


class SourceCombination(NamedTuple):
    """A weighted sum of sources that matches a reference. Only that sum is removed from them."""

    reference_name: str
    weights: Array
    """Of shape (source_count,)."""


@dataclass
class SourceSelection:
    """What to remove. The keys are source indices, and no source is in both dicts."""

    explicit_sources: dict[int, str] = field(default_factory=dict)
    """Given by number, with the reason. They are removed whole and from every channel, whatever the audit."""
    found_sources: dict[int, FoundSource] = field(default_factory=dict)
    """Only their artefact is removed."""
    combinations: list[SourceCombination] = field(default_factory=list)
    is_eeg: bool = False
    """Whether the sources are expected to contain brain activity."""


class ArtifactEstimate(NamedTuple):
    """The signal `weights @ components`, to be subtracted from the sources."""

    part: str
    """`all`, `events`, `slow`, `fast`, `beats` or `sum`."""
    source_indices: list[int]
    """The sources that it is reported for."""
    components: Signal
    weights: Array
    """Of shape (source_count, component_count)."""


def estimate_whole(sources: Signal, indices: list[int]) -> ArtifactEstimate:
    rows = np.eye(sources.channel_count)[indices]
    return ArtifactEstimate("all", indices, LinearTransformSignal(sources, rows), rows.T)


def estimate_combinations(sources: Signal, selection: SourceSelection) -> ArtifactEstimate:
    """Estimate `selection.combinations`, without the sources that are selected singly."""
    weights = np.array([combination.weights for combination in selection.combinations])
    weights[:, [*selection.explicit_sources, *selection.found_sources]] = 0
    indices = np.flatnonzero(weights.any(0)).tolist()
    return ArtifactEstimate("sum", indices, LinearTransformSignal(sources, weights), np.linalg.pinv(weights))


def back_project(model: Model, sources: Signal, estimates: Sequence[ArtifactEstimate]) -> Signal:
    """Compute the contribution of `estimates` to each channel, in the model's units.

    For a model with a transform, it is the difference of the reconstructions with and without them.
    """
    if model.transform is not None and not model.transform.preserves_reverberation:
        raise OptionError(
            f"A model fitted with {format_option('dereverb')} cannot remove the reverberation of a source. "
            "Clean without it."
        )
    components = StackedSignal([estimate.components for estimate in estimates])
    weights = np.hstack([estimate.weights for estimate in estimates])
    block_length = PROJECTION_BLOCK_VALUES // len(model.mixing)
    if model.transform is None:
        return LinearTransformSignal(spool_signal(components, block_length), model.mixing @ weights)
    remaining_sources = subtract_signals(sources, LinearTransformSignal(components, weights))
    difference = subtract_signals(model.remix(sources), model.remix(remaining_sources))
    return spool_signal(difference, block_length, np.float32)


def subtract_signals(minuend: Signal, subtrahend: Signal) -> Signal:
    channel_count = minuend.channel_count
    stacked = StackedSignal([minuend, subtrahend])
    return MappedSignal(stacked, lambda block: block[:channel_count] - block[channel_count:], channel_count)
