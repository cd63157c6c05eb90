"""The events and the start time of an input, for a writer of another format."""

from datetime import datetime, timedelta
from typing import NamedTuple

from icasep.io.edf.annotations import read_events, read_start_time
from icasep.io.edf.records import EdfLayout
from icasep.io.mne.annotations import extract_events
from icasep.io.mne.instances import MneLayout
from icasep.io.recording import Event, FileLayout
lazy from icasep.io.mne.eeglab import restore_start_time


class Timeline(NamedTuple):
    events: list[Event]
    acquisition_time: datetime | None = None
    first_sample: int = 0
    """The number of samples from `acquisition_time` to the recording's first sample."""

    def compute_start_time(self, sample_rate: float) -> datetime | None:
        """Return the time of the recording's first sample."""
        return self.acquisition_time and self.acquisition_time + timedelta(
            seconds=self.first_sample / sample_rate
        )


def read_timeline(layout: FileLayout) -> Timeline:
    """Return the timeline of a continuous MNE or EDF input, and an empty one for any other."""
    if isinstance(layout, MneLayout) and not layout.is_epoched:
        raw = layout.instance
        restore_start_time(raw, layout.path)
        return Timeline(extract_events(raw), raw.info["meas_date"], raw.first_samp)
    if isinstance(layout, EdfLayout):
        return Timeline(read_events(layout), read_start_time(layout))
    return Timeline([])
