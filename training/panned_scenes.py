"""Random stereo mixes of panned instruments and voices, with and without reverberation."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from training.corpus import MUSIC_RATE_HZ, Corpus
from training.room_scenes import convolve_sources

TAP_COUNT = 8192
MIN_SPACING_DEGREES = 9


class PannedScene(NamedTuple):
    mixture: Array
    """Of shape (2, sample_count)."""
    degrees: Array
    family: str


def generate_panned_scene(
    corpus: Corpus, rng: np.random.Generator, *, is_adverse: bool = False
) -> PannedScene:
    """Draw the stems, their angles and levels, and the reverberation.

    An adverse scene has either strong reverberation, or a weak early reflection into the other channel.
    """
    source_count = int(rng.choice(6, p=[0.05, 0.22, 0.3, 0.28, 0.1, 0.05])) + 1
    sample_count = int(rng.choice([10, rng.uniform(3, 10)]) * MUSIC_RATE_HZ)
    family, sources = _select_stems(corpus, rng, source_count, sample_count)
    sources *= 10 ** rng.uniform(-0.25, 0.25, (source_count, 1)) / (sources.std(1, keepdims=True) + 1e-3)

    spacing = rng.uniform(MIN_SPACING_DEGREES, max(75 / source_count, MIN_SPACING_DEGREES))
    slack = np.sort(rng.uniform(-2, 92 - spacing * (source_count - 1), source_count))
    degrees = (slack + spacing * np.arange(source_count)).clip(0, 90)
    gains = np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]
    has_strong_reverb = is_adverse and rng.random() < 0.6
    if rng.random() < 0.25 and not has_strong_reverb:
        family, mixture = f"{family}, dry", gains.T @ sources
    else:
        taps = np.arange(TAP_COUNT)
        envelope = np.exp(-7 * taps / MUSIC_RATE_HZ / rng.uniform(0.4, 1.5)) * (taps > rng.integers(80, 500))
        responses = rng.normal(size=(source_count, 2, TAP_COUNT)) * envelope
        levels = rng.uniform(*(0.25, 0.65) if has_strong_reverb else (0.04, 0.25)) * rng.uniform(
            0.7, 1.2, (source_count, 1, 1)
        )
        responses *= levels / np.linalg.norm(responses, axis=2, keepdims=True)
        responses[..., 0] = gains
        family, mixture = f"{family}, reverberant", convolve_sources(sources, responses)
    if is_adverse and not has_strong_reverb:
        mixture += rng.uniform(-0.09, 0.09, (2, 1)) * np.roll(mixture[::-1], int(200 ** rng.random()), 1)
    mixture += 10 ** rng.uniform(-5, -1.3) * rng.standard_normal(mixture.shape, np.float32)
    return PannedScene(mixture.astype(np.float32), degrees, family)


def _select_stems(
    corpus: Corpus, rng: np.random.Generator, source_count: int, sample_count: int
) -> tuple[str, Array]:
    """Take the stems of one piece, which share notes and onsets, or unrelated stems, or speech."""
    family = str(rng.choice(["one piece", "several pieces", "speech"], p=[0.6, 0.28, 0.12]))
    stems = [stem for piece in corpus.pieces for stem in piece]
    piece = corpus.pieces[rng.integers(len(corpus.pieces))] if family == "one piece" else []
    others = (
        corpus.speech if family == "speech" else [stem for stem in stems if all(stem is not s for s in piece)]
    )
    clips = [group[index] for group in (piece, others) for index in rng.permutation(len(group))][
        :source_count
    ]
    # Resampling transposes the piece, which makes up for the small number of pieces.
    positions = rng.integers(MUSIC_RATE_HZ * 10) + np.arange(sample_count) * 2 ** rng.uniform(-0.6, 0.4)
    indices, fractions = positions.astype(int), (positions % 1).astype(np.float32)
    sources = [
        (1 - fractions) * clip.take(indices, mode="wrap") + fractions * clip.take(indices + 1, mode="wrap")
        for clip in clips
    ]
    return family, np.array(sources)[rng.permutation(source_count)]
