"""Synthetic recordings with one close microphone per source. Arrays are (channel_count, sample_count)."""

import runpy
from functools import cache

import numpy as np
import soundfile
import soxr
from helpers.commands import REPOSITORY_ROOT, SAMPLE_RATE

SYNTHESIS = runpy.run_path(str(REPOSITORY_ROOT / "sample_data" / "make_samples.py"))
TURN_SECONDS = 2.5


@cache
def _synthesize_utterance(speaker):
    pitch_hz = 120 + 35 * speaker
    return SYNTHESIS["synthesize_speech"](
        np.random.default_rng(speaker), 10 * SAMPLE_RATE, SAMPLE_RATE, pitch_hz
    )


@cache
def generate_speech(speaker, duration_seconds):
    """Repeat a 10 s utterance at different pitches, which is faster than synthesising more."""
    repeats = [
        soxr.resample(_synthesize_utterance(speaker), 1, 1 + 0.037 * index)
        for index in range(duration_seconds // 10 + 1)
    ]
    return np.concatenate(repeats)[: duration_seconds * SAMPLE_RATE]


def generate_conversation(speaker_count, duration_seconds):
    """Generate speakers who take slightly overlapping turns of `TURN_SECONDS`."""
    times = np.arange(duration_seconds * SAMPLE_RATE) / SAMPLE_RATE
    turn_phases = (times / TURN_SECONDS - np.arange(speaker_count)[:, None] + 0.1) % speaker_count
    speech = np.array([generate_speech(speaker, duration_seconds) for speaker in range(speaker_count)])
    return speech * np.clip(20 * np.minimum(turn_phases, 1.2 - turn_phases), 0, 1)


def simulate_microphones(sources, seed=0):
    """Return the microphone signals, and their targets without crosstalk or noise."""
    rng = np.random.default_rng(seed)
    targets, crosstalk = SYNTHESIS["simulate_close_microphones"](rng, sources.T, SAMPLE_RATE)
    return 0.03 * (targets + crosstalk + 2e-3 * rng.normal(size=targets.shape)).T, 0.03 * targets.T


def simulate_recorder(channel, start_seconds=0.0, stop_seconds=None, drift_ppm=0.0, sample_rate=SAMPLE_RATE):
    """Return one channel as a recorder with an independent clock would capture it."""
    excerpt = channel[round(start_seconds * SAMPLE_RATE) : stop_seconds and round(stop_seconds * SAMPLE_RATE)]
    if (drift_ppm, sample_rate) == (0, SAMPLE_RATE):
        return excerpt
    return soxr.resample(excerpt, SAMPLE_RATE, sample_rate * (1 + drift_ppm * 1e-6))


def write_tracks(tracks, subtype="PCM_24"):
    """Write a.wav, b.wav and so on, and return the file names."""
    file_names = [f"{letter}.wav" for letter in "abcdef"[: len(tracks)]]
    for file_name, track in zip(file_names, tracks, strict=True):
        soundfile.write(file_name, track.T, SAMPLE_RATE, subtype)
    return file_names


def compute_channel_snr_db(expected, actual):
    return 10 * np.log10((expected**2).sum(-1) / ((actual - expected) ** 2).sum(-1))
