"""A refit that may replace a stream's separator, and the thresholds for accepting it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import read_all
from icasep.ica.quality.verdict import Assessment
from icasep.ica.statistics.metrics import compute_si_sdr
from icasep.pipeline.fit import FitResult
from icasep.streaming.kalman_tracker import detrend_blocks
from icasep.streaming.matching import OutputMatch, Separator, compute_outputs, match_outputs
from icasep.streaming.schedule import StreamSchedule


class AcceptanceThresholds(NamedTuple):
    """When a candidate replaces the current separator, and in which form."""

    min_audio_block_count: int = 16
    """Shorter audio may hold one speaker whom the fit has split in two, so it needs a `separated` verdict."""
    min_gain_nats: float = 0.02
    """The log-likelihood per sample and source that an uncertain matrix must gain."""
    min_gain_db: float = 3
    """The mean gain required for a change between a matrix and filters."""
    lost_source_sdr_db: float = 3
    """An output has no higher SI-SDR than this after its source has moved."""
    reference_switch_ratio: float = 1.5
    """A source changes reference microphone only if its power fraction there is this many times larger."""
    max_amplification: float = 5
    """Over the strongest channel. A matrix fitted to high-passed data may amplify the drift beyond this."""
    min_tracked_rms: float = 0.3
    """A unit-variance source with a lower RMS after per-block detrending is too slow to track."""


THRESHOLDS = AcceptanceThresholds()


@dataclass(frozen=True)
class CandidateFit:
    """A fit to a stream's history, with what is needed to compare it with the current separator."""

    mixture: Array
    """Whole update blocks, of shape (channel_count, sample_count)."""
    decimated_mixture: Array
    """The same at the sample rate of the fit."""
    fit: FitResult
    assessment: Assessment
    current_separator: Separator
    schedule: StreamSchedule
    output_count: int
    is_recent_window: bool
    """Whether `mixture` is only the latest part of the history."""

    @property
    def is_separated(self) -> bool:
        return self.assessment.verdict == "separated"

    @cached_property
    def sources(self) -> Array:
        return replace_nonfinite(read_all(self.fit.sources, np.float32))

    @cached_property
    def output_match(self) -> OutputMatch:
        """The current separator's output that holds each source."""
        decimation_factor = self.schedule.decimation_factor
        outputs = compute_outputs(self.current_separator, self.decimated_mixture, decimation_factor)
        block_length = self.schedule.block_length // decimation_factor
        return match_outputs(
            detrend_blocks(self.sources, block_length), detrend_blocks(outputs, block_length)
        )

    @property
    def current_sdr_db(self) -> Array:
        """The SI-SDR of the current outputs, with the candidate's sources as references."""
        return compute_si_sdr(self.output_match.correlations)

    def has_sir_gain(self, sir_db: Array, margin_db: float) -> bool:
        """Whether the current outputs differ from the candidate by more than its own error, `sir_db`."""
        return bool(np.mean(sir_db - self.current_sdr_db) > margin_db)
