"""Synchronisation of recordings from separate devices, from the sound that they share.

`grouping` selects the pairs of tracks to compare, and `pair` aligns one pair: `search` finds a first match,
`probes` follows its lag along the tracks, `drift` and `parts` fit a line with steps to the lags, and
`splices` locates each step. `clock` holds the result.
"""

from icasep.dsp.synchronization.clock import ClockModel, Gap, TimelineMapping, Track
from icasep.dsp.synchronization.grouping import synchronize_tracks

__all__ = ["ClockModel", "Gap", "TimelineMapping", "Track", "synchronize_tracks"]
