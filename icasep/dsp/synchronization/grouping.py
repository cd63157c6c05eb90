"""The groups of tracks that share sound, and the timeline of each group."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.synchronization.clock import ClockModel, TimelineMapping, Track
from icasep.dsp.synchronization.downmix import Downmix
from icasep.dsp.synchronization.pair import PairAlignment, align_pair

# Each track is compared with this many of the most similar others, which bounds its cost.
NEIGHBOR_COUNT = 3
SIMILARITY_SECONDS = 300


def synchronize_tracks(tracks: Sequence[Track]) -> list[dict[int, ClockModel]]:
    """Group the tracks that share sound, and estimate their clocks.

    Returns
    -------
    list of dict
        For each group, a map from track index to that track's clock. The group's timeline starts with its
        first track, and runs at that track's speed.
    """
    downmixes = [Downmix.from_track(track) for track in tracks]
    pairs = _select_pairs(downmixes)
    unassigned = list(range(len(tracks)))
    groups = []
    while unassigned:
        group = {unassigned.pop(0): ClockModel()}
        # A group grows by its best pair, since two distant microphones may share sound only with a third.
        while pair := next(((i, j) for i, j in pairs if i in group and j in unassigned), None):
            pairs.remove(pair)
            member, index = pair
            if alignment := align_pair(_insert_gaps(downmixes[member], group[member]), downmixes[index]):
                group = _add_track(group, downmixes, member, index, alignment)
                unassigned.remove(index)
        origin = group[min(group)].offset_seconds
        groups.append({index: group[index].shift(-origin) for index in sorted(group)})
    return groups


def _select_pairs(downmixes: Sequence[Downmix]) -> list[tuple[int, int]]:
    """Return the pairs to compare, in both orders and best first: near neighbours and a spanning tree."""
    pairs = list(combinations(range(len(downmixes)), 2))
    if len(downmixes) > NEIGHBOR_COUNT + 1:
        similarity = _compute_envelope_similarity(downmixes)
        neighbors = np.argsort(-similarity)[:, :NEIGHBOR_COUNT]
        components, ranked, pairs = np.arange(len(downmixes)), sorted(pairs, key=lambda p: -similarity[p]), []
        for i, j in ranked:
            if components[i] != components[j] or i in neighbors[j] or j in neighbors[i]:
                components[components == components[j]] = components[i]
                pairs.append((i, j))
    return [*((i, j), (j, i)) for i, j in pairs]


def _compute_envelope_similarity(downmixes: Sequence[Downmix]) -> Array:
    """Return the largest correlation of each two tracks' onsets at any lag, with zeros on the diagonal."""
    onsets = [downmix.compute_onsets(SIMILARITY_SECONDS) for downmix in downmixes]
    fft_length = 1 << max(each.shape[1] for each in onsets).bit_length()
    spectra = [
        np.fft.rfft(each / (np.linalg.norm(each) + 1e-12), fft_length, norm="ortho") for each in onsets
    ]
    similarity = np.zeros((len(onsets), len(onsets)))
    for i, j in combinations(range(len(onsets)), 2):
        correlation = np.fft.irfft(np.vecdot(spectra[i], spectra[j], axis=0), norm="ortho")
        similarity[i, j] = similarity[j, i] = correlation.max()
    return similarity


def _insert_gaps(downmix: Downmix, clock: ClockModel) -> Downmix:
    """Fill a track's known gaps with zeros, so that a comparison with it finds only new ones."""
    mapping = TimelineMapping.from_clock(downmix, ClockModel(gaps=clock.gaps), downmix.sample_rate)
    return Downmix(mapping.to_timeline(downmix.signal, mapping.stop), downmix.sample_rate)


def _add_track(
    group: dict[int, ClockModel], tracks: Sequence[Track], member: int, index: int, alignment: PairAlignment
) -> dict[int, ClockModel]:
    """Add track `index`, aligned with `member`. What only it has becomes a gap in all the others."""
    member_clock = group[member]
    for position, duration in reversed(alignment.first_gaps):
        time = member_clock.offset_seconds + position / member_clock.rate_ratio
        seconds = duration / member_clock.rate_ratio
        group = {i: clock.insert_gap(time, seconds, tracks[i].duration_seconds) for i, clock in group.items()}
    return group | {index: member_clock.compose_with(alignment.clock)}
