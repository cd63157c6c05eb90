"""The running verdict on a stream's latest sources."""

import numpy as np

from icasep.dsp.arrays import standardize_rows
from icasep.dsp.signal import InMemorySignal
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.quality.verdict import Assessment, assess_separation
from icasep.streaming.sample_buffer import RecentSources
from icasep.streaming.schedule import MIN_FIT_BLOCK_COUNT, StreamSchedule


def assess_recent_sources(recent: RecentSources, schedule: StreamSchedule) -> Assessment | None:
    """Assess the valid samples. Return None if there are too few, or a source is constant."""
    sources = recent.sources[:, np.isfinite(recent.sources).all(0)]
    source_count, sample_count = sources.shape
    if sample_count < MIN_FIT_BLOCK_COUNT * schedule.block_length or not np.ptp(sources, axis=1).all():
        return None
    return assess_separation(
        AssessmentInput(
            outputs=InMemorySignal(standardize_rows(sources).astype(np.float32)),
            mixing=np.eye(source_count),
            channel_power=np.ones(source_count),
            sample_count=sample_count,
            sample_rate=schedule.sample_rate,
            declared_audio=schedule.is_audio if schedule.sample_rate else None,
            has_transform=not recent.is_instantaneous,
            is_instantaneous=recent.is_instantaneous,
            method_sir_db=recent.method_sir_db,
        )
    )
