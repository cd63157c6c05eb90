"""The speaker count: a trained network scores each candidate model, and a softmax compares the scores."""

import numpy as np

from icasep.acoustics.detection.network import load_network
from icasep.acoustics.detection.source_count import CountDistribution
from icasep.acoustics.detection.speaker_models import SpeakerModels
from icasep.dsp.arrays import Array


def estimate_speaker_count(models: SpeakerModels) -> CountDistribution:
    """Estimate the probability of each count, up to that of the largest candidate."""
    logits = load_network("speakers").compute_logits(
        build_network_input(models.candidate_features, models.recording_features)
    )
    odds = np.exp(logits - logits.max())
    return CountDistribution(np.r_[0, odds / odds.sum()])


def build_network_input(candidate_features: Array, recording_features: Array) -> Array:
    """Build one row per candidate. Each includes the next candidate, which must add no speaker."""
    indices = np.arange(len(candidate_features))
    rows: Array = np.c_[
        candidate_features,
        candidate_features[np.minimum(indices + 1, indices[-1])],
        np.tile(recording_features, (len(indices), 1)),
        indices[:, None] == [0, 1, indices[-1]],
    ]
    return rows.astype(np.float32)
