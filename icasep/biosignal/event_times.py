"""The times of the beats of heart sources and of the blinks of eye sources, over a whole recording."""

from collections.abc import Iterator, Sequence

from icasep.biosignal.beat_tracking import ADULT, FETAL, find_beats
from icasep.biosignal.classification import SourceLabel
from icasep.biosignal.events import find_events
from icasep.biosignal.fetal_ecg import MAX_CHANNEL_COUNT
from icasep.dsp.arrays import Array
from icasep.dsp.blocks import choose_block_length
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import LinearTransformSignal
from icasep.dsp.spool import spool_signal
from icasep.ica.model import Model
from icasep.ica.scan.data_scan import DataScan


def find_event_times(
    labels: Sequence[SourceLabel], model: Model, scan: DataScan, sample_rate: float
) -> dict[int, list[float]]:
    """Map the index of each heart or eye source of a linear model to its events, in seconds of the input."""
    events = [*_find_blinks(labels, model, scan, sample_rate), *_find_beats(labels, model, scan, sample_rate)]
    return {source: seconds.round(3).tolist() for source, seconds in events}


def _unmix_sources(model: Model, scan: DataScan, sources: list[int]) -> LinearTransformSignal:
    return LinearTransformSignal(scan.repaired_signal, model.unmixing[sources], model.mean)


def _find_blinks(
    labels: Sequence[SourceLabel], model: Model, scan: DataScan, sample_rate: float
) -> Iterator[tuple[int, Array]]:
    if sources := [source for source, label in enumerate(labels) if label.label == "eye"]:
        signal = spool_signal(_unmix_sources(model, scan, sources), choose_block_length(scan.signal))
        for row, source in enumerate(sources):
            events = find_events(select_channels(signal, [row]), sample_rate, scan.valid_intervals)
            yield source, events.find_peak_indices() / sample_rate


def _find_beats(
    labels: Sequence[SourceLabel], model: Model, scan: DataScan, sample_rate: float
) -> Iterator[tuple[int, Array]]:
    """The sources of one heart are tracked together, and get the same times."""
    hearts = [label.heart for label in labels]
    for heart_index in {heart.heart_index for heart in hearts if heart}:
        members = [
            source for source, heart in enumerate(hearts) if heart and heart.heart_index == heart_index
        ]
        is_weak = any(heart.may_be_fetal for heart in hearts if heart and heart.heart_index == heart_index)
        # Every other source may hold some of a weak heart, or some of the noise in its sources.
        others = [source for source, heart in enumerate(hearts) if is_weak and not heart]
        signal = _unmix_sources(model, scan, (members + others)[:MAX_CHANNEL_COUNT])
        seconds = find_beats(signal, sample_rate, FETAL if is_weak else ADULT)
        yield from ((source, seconds) for source in members)
