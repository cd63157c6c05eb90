"""Random recordings of speakers in simulated and measured rooms."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft

from icasep.dsp.arrays import Array, normalize_rows
from training.corpus import ROOM_RATE_HZ, Corpus

SOUND_SPEED_M_PER_S = 343
TAP_COUNT = 4096
# Arrivals are rounded to this fraction of a sample.
OVERSAMPLING_FACTOR = 12
IMAGE_INDICES = np.array(list(product(range(-3, 4), repeat=3)))
LATE_IMAGE_COUNT = 1500
LATE_START_SECONDS = 0.04
NOISE_SOURCE_COUNT = 6


class RoomScene(NamedTuple):
    mixture: Array
    """Of shape (microphone_count, sample_count)."""
    source_count: int
    family: str


class Sway(NamedTuple):
    """Factors on the rate of a speaker's sinusoidal movement, and on its slope."""

    speed: float = 1
    steepness: float = 1


def generate_room_scene(corpus: Corpus, rng: np.random.Generator, *, is_adverse: bool = False) -> RoomScene:
    """Draw the room, the array, the speakers, their overlap and the noise.

    An adverse scene is short, and may have point sources of noise, a quiet speaker, or a long silence.
    """
    speaker_count = int(rng.choice(8, p=[0.23, 0.3, 0.23, 0.15, 0.05, 0.025, 0.01, 0.005])) + 1
    background_count = 0
    if is_adverse:
        speaker_count, background_count = int(rng.choice([1, 1, 2, 2, 3])), int(rng.choice([0, 0, 1, 2, 3]))
    microphone_count = int(rng.choice([2, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8]))
    is_overlapped = speaker_count < 5 and rng.random() < 0.5
    seconds = 3 * (4 if is_overlapped else 20) ** (rng.random() ** (1.3 if is_overlapped else 1.8))
    if is_adverse:
        seconds = rng.uniform(3, 9)
    if not is_overlapped:
        seconds = max(seconds, rng.uniform(2.5, 6) * speaker_count)
    sources = _generate_sources(corpus, rng, speaker_count, int(seconds * ROOM_RATE_HZ), is_overlapped)
    if is_adverse:
        sources = _add_adversity(corpus, rng, sources, background_count)
    source_count = len(sources)

    room, kind = corpus.rooms[rng.integers(len(corpus.rooms))], rng.random()
    if kind < 0.35 and len(room) >= source_count:
        family, responses = "measured", _select_measured_responses(room, rng, source_count, microphone_count)
    elif kind > 0.92:
        family, responses = "random filters", _generate_random_filters(rng, source_count, microphone_count)
    else:
        is_swaying = not is_overlapped and speaker_count < 4 and seconds > 8 and rng.random() < 0.4
        family = "swaying" if is_swaying else "simulated"
        responses = _simulate_responses(rng, source_count, microphone_count, 4 if is_swaying else 1)
    family += ", overlapped" if is_overlapped else ", turns"
    return RoomScene(_record_sources(corpus, rng, sources, responses, Sway()), speaker_count, family)


def generate_ambiguous_scene(corpus: Corpus, rng: np.random.Generator) -> RoomScene:
    """Draw speakers who move, or two at mirror-image positions across the line of two microphones."""
    is_long_stereo = rng.random() < 0.4
    is_mirrored = is_long_stereo and rng.random() < 0.6
    speaker_count = 2 if is_mirrored else int(rng.choice([1, 1, 1, 2]))
    microphone_count = 2 if is_long_stereo else int(rng.integers(2, 7))
    sample_count = int(rng.uniform(*(12, 32) if is_long_stereo else (4, 11)) * ROOM_RATE_HZ)
    sources = _generate_sources(corpus, rng, speaker_count, sample_count, is_overlapped=False)
    responses = _simulate_responses(
        rng, speaker_count, microphone_count, 1 if is_mirrored else 4, is_mirrored=is_mirrored
    )
    # A change of posture is abrupt.
    sway = Sway() if is_long_stereo else Sway(rng.uniform(1, 3), rng.choice([1, 10]))
    mixture = _record_sources(corpus, rng, sources, responses, sway)
    return RoomScene(mixture, speaker_count, "mirrored" if is_mirrored else "moving")


def _record_sources(
    corpus: Corpus, rng: np.random.Generator, sources: Array, responses: Array, sway: Sway
) -> Array:
    """Mix with `responses` of shape (source_count, position_count, microphone_count, tap_count), in noise."""
    responses /= np.linalg.norm(responses, axis=(2, 3)).mean(1)[:, None, None, None]
    sources = _distribute_over_positions(sources, rng, responses.shape[1], sway)
    responses = responses.reshape(-1, *responses.shape[2:])
    speech = convolve_sources(sources, responses)
    mixture = speech / speech.std() + _generate_noise(corpus, rng, responses, speech.shape[1])
    if rng.random() < 0.05:
        limit = np.quantile(np.abs(mixture), rng.uniform(0.97, 1))
        mixture = mixture.clip(-limit, limit)
    return np.asarray(mixture / mixture.std(1, keepdims=True), np.float32)


def convolve_sources(sources: Array, responses: Array) -> Array:
    """Mix by overlap-save. `responses` has shape (source_count, channel_count, tap_count)."""
    tap_count, sample_count = responses.shape[2], sources.shape[1]
    fft_length, hop_length = 4 * tap_count, 3 * tap_count
    padded = np.pad(sources.astype(np.float32), ((0, 0), (tap_count, -sample_count % hop_length)))
    blocks = np.lib.stride_tricks.sliding_window_view(padded, fft_length, 1)[:, ::hop_length]
    filters = fft.rfft(responses.astype(np.float32), fft_length)
    spectra = sum(
        spectrum * gains[:, None] for spectrum, gains in zip(fft.rfft(blocks), filters, strict=True)
    )
    return np.asarray(fft.irfft(spectra)[..., tap_count:].reshape(responses.shape[1], -1)[:, :sample_count])


def _generate_sources(
    corpus: Corpus, rng: np.random.Generator, speaker_count: int, sample_count: int, is_overlapped: bool
) -> Array:
    clips = [corpus.speech[index] for index in rng.choice(len(corpus.speech), speaker_count, replace=False)]
    piece = corpus.pieces[rng.integers(len(corpus.pieces))]
    if is_overlapped and 1 < speaker_count <= len(piece) and rng.random() < 0.1:
        clips = [piece[index] for index in rng.permutation(len(piece))[:speaker_count]]
    sources = np.zeros((speaker_count, sample_count), np.float32)

    def add_utterance(speaker: int, start: int, length: int) -> None:
        target = sources[speaker, start : start + length]
        indices = np.arange(len(target))
        fade = np.minimum(np.minimum(indices, indices[::-1]) / 200, 1)
        target += fade * clips[speaker].take(indices + rng.integers(len(clips[speaker])), mode="wrap")

    if is_overlapped:
        for speaker in range(speaker_count):
            add_utterance(speaker, int(rng.choice([0, 0, rng.uniform(0, 0.3)]) * sample_count), sample_count)
    else:
        max_turn_length = min(5 * ROOM_RATE_HZ, sample_count / speaker_count)
        start, turn_index, speaker, max_pause_seconds = 0, 0, 0, rng.choice([0.2, 0.4, 1])
        # In some scenes the last speaker has a single turn.
        regular_count = speaker_count - (speaker_count > 2 and rng.random() < 0.2)
        while start < sample_count:
            previous, length = speaker, int(rng.uniform(0.4, 1) * max_turn_length)
            speaker = (previous + int(rng.integers(1, max(regular_count, 2)))) % regular_count
            speaker = turn_index if turn_index < speaker_count else speaker
            add_utterance(speaker, start, length)
            if previous != speaker and rng.random() < 0.4:
                add_utterance(previous, start + int(rng.integers(length // 2)), ROOM_RATE_HZ)
            start += max(length + int(rng.uniform(-0.7, max_pause_seconds) * ROOM_RATE_HZ), length // 2)
            turn_index += 1
    return np.asarray(sources * 10 ** rng.uniform(-0.22, 0.22, (speaker_count, 1)))


def _add_adversity(corpus: Corpus, rng: np.random.Generator, speech: Array, background_count: int) -> Array:
    """Append rows of noise or babble to `speech`. Without any, attenuate a speaker or append silence."""
    sample_count = speech.shape[1]
    if not background_count:
        if rng.random() < 0.4:
            speech[0] *= 10 ** -rng.uniform(0.1, 0.5)
            return speech
        return np.pad(speech, ((0, 0), (0, int(rng.uniform(0, 0.8) * sample_count))))

    def draw_excerpt(clips: list[Array]) -> Array:
        clip = clips[rng.integers(len(clips))]
        return np.resize(np.roll(clip, rng.integers(len(clip))), sample_count)

    def draw_background() -> Array:
        if rng.random() < 0.6:
            return draw_excerpt(corpus.noises)
        return np.asarray(np.mean([draw_excerpt(corpus.speech) for _ in range(4)], 0))

    background = np.array([draw_background() for _ in range(background_count)])
    return np.vstack([speech, background * 10 ** -rng.uniform(0.25, 0.9) / background_count**0.5])


def _distribute_over_positions(
    sources: Array, rng: np.random.Generator, position_count: int, sway: Sway
) -> Array:
    """Crossfade each source slowly along its positions, into one row per source and position."""
    if position_count == 1:
        return sources
    seconds = np.arange(sources.shape[1], dtype=np.float32) * sway.speed / ROOM_RATE_HZ
    rates, phases = rng.random((2, len(sources), 1, 1), np.float32)
    wave = np.sin(2 * np.pi * ((0.03 + 0.12 * rates) * seconds + phases))
    path = (1 + np.clip(sway.steepness * wave, -1, 1)) * (position_count - 1) / 2
    weights = np.maximum(1 - np.abs(path - np.arange(position_count, dtype=np.float32)[:, None]), 0)
    return np.asarray((sources[:, None] * weights).reshape(-1, sources.shape[1]))


def _select_measured_responses(
    room: dict[str, list[Array]], rng: np.random.Generator, speaker_count: int, microphone_count: int
) -> Array:
    directions = [room[name] for name in rng.permutation(list(room))[:speaker_count]]
    responses = np.array([positions[rng.integers(len(positions))] for positions in directions])
    return np.asarray(responses[:, None, rng.permutation(responses.shape[1])[:microphone_count], :TAP_COUNT])


def _generate_random_filters(rng: np.random.Generator, speaker_count: int, microphone_count: int) -> Array:
    """Draw delays and gains of no geometry, with a decaying tail that may be negligible."""
    shape = (speaker_count, 1, microphone_count, 1)
    taps = np.arange(TAP_COUNT) - 20 - rng.uniform(-1, 1, shape) * rng.uniform(1, 8)
    tail = rng.normal(size=taps.shape) * np.exp(-np.abs(taps) / 10 ** rng.uniform(0.5, 2.5)) * (taps > 0)
    tail *= 10 ** rng.uniform(-2, 0.3) / np.linalg.norm(tail, axis=3, keepdims=True)
    return np.asarray(rng.uniform(0.5, 1, shape) * np.sinc(taps) + tail)


def _simulate_responses(
    rng: np.random.Generator,
    speaker_count: int,
    microphone_count: int,
    position_count: int,
    *,
    is_mirrored: bool = False,
) -> Array:
    """Simulate a shoebox, to shape (speaker_count, position_count, microphone_count, TAP_COUNT).

    Early reflections come from the image method, and late ones from images at random positions.
    """
    size, decay_seconds = rng.uniform([4.5, 4, 2.5], [9, 7, 3.5]), rng.uniform(0.12, 0.75)
    center = np.r_[size[:2] * rng.uniform(0.42, 0.58, 2), rng.uniform(0.8, 1.3)]
    radius = np.exp(rng.uniform(np.log(0.02), np.log(0.12 if rng.random() < 0.8 else 0.7)))

    def place_on_arc(count: int, radii: Array | float, arc_turns: float, jitter: float) -> Array:
        turns = rng.random() + arc_turns * (np.arange(count) + rng.uniform(-jitter, jitter, count)) / count
        offsets = np.c_[np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns), np.zeros(count)]
        return np.asarray(center + offsets * np.reshape(radii, (-1, 1)))

    microphones = place_on_arc(microphone_count, radius, 1, 0)
    if rng.random() < 0.2:
        microphones = center + np.outer(np.linspace(-radius, radius, microphone_count), [1.2, 0.9, 0])
    distances = rng.uniform(0.75, 0.4 * size[:2].min() + 0.1, speaker_count)
    seats = place_on_arc(speaker_count, distances, rng.choice([1, 1, 0.5]), 0.3)
    if is_mirrored:
        axis = normalize_rows(microphones[:1] - center)[0]
        offset = seats[0] - center
        seats[1] = center + (2 * (offset @ axis) * axis - offset) * distances[1] / distances[0]
    seats[:, 2] += rng.uniform(0, 0.45, speaker_count)
    sway = normalize_rows(rng.normal(size=(speaker_count, 3)) * [1, 1, 0.3]) * rng.uniform(0.01, 0.035)
    positions = seats[:, None] + sway[:, None] * np.arange(position_count)[:, None]

    surface = 2 * np.vdot(size, np.roll(size, 1))
    reflection_gain = np.exp(-0.0805 * size.prod() / surface / decay_seconds)
    late_seconds = rng.uniform(LATE_START_SECONDS, 0.48, LATE_IMAGE_COUNT)
    late_offsets = normalize_rows(rng.normal(size=(LATE_IMAGE_COUNT, 3))) * late_seconds[:, None]
    # Each late image stands for all those in its spherical shell.
    shell_volumes = (
        4 * np.pi * late_seconds**2 * SOUND_SPEED_M_PER_S**3 * np.ptp(late_seconds) / LATE_IMAGE_COUNT
    )
    late_gains = np.sqrt(shell_volumes / size.prod()) * 10 ** (-3 * late_seconds / decay_seconds)
    late_gains *= rng.choice([-1, 1], LATE_IMAGE_COUNT)
    gains = np.r_[reflection_gain ** np.abs(IMAGE_INDICES).sum(1), late_gains]
    signs = np.r_[1 - 2 * (IMAGE_INDICES % 2), rng.choice([-1, 1], late_offsets.shape)]
    origins = np.r_[(IMAGE_INDICES + 0.5) * size, size / 2 + late_offsets * SOUND_SPEED_M_PER_S]
    images = origins + signs * (positions - size / 2)[:, :, None, None]
    offsets = images - microphones[:, None]
    ranges = np.sqrt(np.einsum("...i,...i", offsets, offsets)).reshape(-1, len(gains))
    fine_count = OVERSAMPLING_FACTOR * TAP_COUNT
    arrivals = np.rint(ranges * (OVERSAMPLING_FACTOR * ROOM_RATE_HZ / SOUND_SPEED_M_PER_S)).astype(int)
    fine = np.zeros((len(ranges), fine_count), np.float32)
    np.add.at(
        fine, (np.arange(len(ranges))[:, None], arrivals % fine_count), (gains / ranges).astype(np.float32)
    )
    responses = fft.irfft(fft.rfft(fine)[:, : TAP_COUNT // 2 + 1])
    return np.asarray(responses.reshape(speaker_count, position_count, microphone_count, TAP_COUNT))


def _generate_noise(corpus: Corpus, rng: np.random.Generator, responses: Array, sample_count: int) -> Array:
    """Generate sensor noise and, in most scenes, diffuse noise, for speech of unit variance."""
    white = rng.standard_normal((responses.shape[1], sample_count), np.float32)
    if rng.random() < 0.35:
        return np.asarray(white * 10 ** -rng.choice([rng.uniform(0.2, 0.9), rng.uniform(0.5, 3)]))
    clip = corpus.noises[rng.integers(len(corpus.noises))]
    if rng.random() < 0.25:
        spectrum = fft.rfft(rng.standard_normal(1 << 16, np.float32))
        clip = fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum), dtype=np.float32) + 1000))
    # Different late parts of the room's responses give nearly diffuse noise.
    tail_count = rng.integers(3, NOISE_SOURCE_COUNT + 1)
    starts = rng.integers(300, 1000, tail_count)
    tails = np.array([responses[rng.integers(len(responses)), :, start : start + 1024] for start in starts])
    tails += 1e-12 * rng.normal(size=tails.shape)
    tails /= np.linalg.norm(tails, axis=(1, 2), keepdims=True)
    shifted = np.array([np.resize(np.roll(clip, rng.integers(len(clip))), sample_count) for _ in tails])
    diffuse = convolve_sources(shifted, tails)
    return np.asarray(
        (diffuse / diffuse.std() + rng.uniform(0.02, 0.15) * white) * 10 ** -rng.uniform(0.2, 1.7)
    )
