"""The `active_segments` of the sources in a report."""

from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.model import Model
from icasep.ica.quality.verdict import Assessment
lazy from icasep.dsp.activity import find_active_segments, measure_speech_power

# An unreliable source that typically has less than this fraction of an equal share of the sources' power is
# their reverberation and noise, as an output beyond the true speaker count is.
MIN_RELATIVE_SHARE = 2 / 3


def add_active_segments(
    records: list[dict[str, Any]],
    model: Model,
    sources: Signal,
    data: PreprocessedData,
    assessment: Assessment,
) -> None:
    """Add `active_segments` to the record of each source, if the sources are speakers with a time axis."""
    if not (model.has_speakers and data.sample_rate) or data.declared_audio is False:
        return
    power = measure_speech_power(sources, data.sample_rate)
    # Row m holds the power gain of every source in the reference channel of source m.
    gains = model.mixing[model.reference_channels] ** 2
    for index, record in enumerate(records):
        image_power, input_power = gains[index, index] * power[index], gains[index] @ power
        segments = find_active_segments(image_power, input_power, data.sample_rate)
        if segments and not (assessment.is_reliable[index] or "speaker" in record):
            share = _estimate_typical_share(image_power, input_power)
            if assessment.is_noise[index] or share * len(records) < MIN_RELATIVE_SHARE:
                segments = []
        record["active_segments"] = segments


def _estimate_typical_share(power: Array, total_power: Array) -> float:
    """Compute the median of `power / total_power`, with the frames weighted by the source's amplitude."""
    shares = power / (total_power + np.finfo(float).tiny)
    return float(np.quantile(shares, 0.5, weights=np.sqrt(power), method="inverted_cdf"))
