"""Measure the accuracy, speed and peak memory of `icasep debleed`, with one close microphone per source."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import soxr
from scipy.ndimage import uniform_filter1d
from scipy.signal import oaconvolve

from benchmarks.harness import create_parser, print_table
from benchmarks.measurement import measure_command
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator
from sample_data.make_samples import simulate_close_microphones

STUDIO_SAMPLE_RATE_HZ = 48_000
TURN_SECONDS = 4
NOISE_DB = -45
# The relative difference in clock rate between successive recorders.
CLOCK_DRIFT = 35e-6
# Separate recorders start 1 s apart. Scoring skips the start, so that all of them are running.
UNSCORED_SECONDS = 3
TIMED_TRACK_COUNT = 3
EXCERPT_SECONDS = 20
# A video pull-down plays 30 frames in the time of 30.03.
PULL_DOWN_RATIO = 1.001
# SMPTE timecode has 80 bits in each of 25 frames per second.
TIMECODE_BITS_PER_SECOND = 2000
# An error this far below the track's level is inaudible, so its growth does not count.
ERROR_FLOOR_DB = -35
# The report's measurement does not resolve a higher ratio of target to crosstalk.
MAX_CLAIMED_SNR_DB = 30


def simulate_session(generator, sources):
    """Return the microphone signals and their clean targets, with shape (2, sample_count, track_count)."""
    direct, crosstalk = simulate_close_microphones(generator.rng, sources, SAMPLE_RATE_HZ, decay_seconds=0.35)
    noise = 10 ** (NOISE_DB / 20) * direct.std() * generator.rng.normal(size=direct.shape)
    recorded = direct + crosstalk + noise
    return np.array([recorded, direct]) * 0.8 / np.abs(recorded).max()


def draw_conversation(generator, speaker_count, seconds):
    """Draw speech in turns of TURN_SECONDS, which overlap by 15% and fade in and out."""
    sample_count = seconds * SAMPLE_RATE_HZ
    elapsed_turns = np.arange(sample_count)[:, None] / SAMPLE_RATE_HZ / TURN_SECONDS
    turn_phase = (elapsed_turns - np.arange(speaker_count)) % speaker_count
    envelope = np.clip(30 * np.minimum(turn_phase, 1.15 - turn_phase), 0, 1)
    return generator.draw_speech(speaker_count, sample_count) * envelope


def run_debleed(paths, output_directory):
    """Run `icasep debleed` and return its `ResourceUsage`."""
    return measure_command(
        [sys.executable, "-m", "icasep", "debleed", *paths, "-q", "--overwrite", "-o", output_directory]
    )


def compute_snr(target, estimate):
    return 10 * np.log10(target.var() / (estimate - target).var())


def debleed_tracks(tracks, directory):
    """Clean tracks of shape (sample_count, 2), whose columns are the microphone signal and its target.

    Return them with the output as a third column, the report, and the `ResourceUsage`.
    """
    paths = [directory / f"{index}.wav" for index in range(len(tracks))]
    for path, track in zip(paths, tracks, strict=True):
        soundfile.write(path, track[:, 0], SAMPLE_RATE_HZ, "PCM_24")
    with TemporaryDirectory(dir=directory) as output_name:
        usage = run_debleed(paths, output_directory := Path(output_name, "clean"))
        outputs = [soundfile.read(output_directory / path.name)[0] for path in paths]
        report = json.loads((output_directory / "report.json").read_text("utf-8"))
    return [np.column_stack(pair) for pair in zip(tracks, outputs, strict=True)], report, usage


def score_session(session, directory, has_separate_recorders=False):
    """Return the mean input SNR, the mean output SNR and the minimum output SNR over the tracks, in dB."""
    tracks = list(session.transpose(2, 1, 0))
    if has_separate_recorders:
        tracks = [
            soxr.resample(track[index * SAMPLE_RATE_HZ :], 1, 1 + CLOCK_DRIFT * index)
            for index, track in enumerate(tracks)
        ]
    input_snrs, output_snrs = [], []
    for track in debleed_tracks(tracks, directory)[0]:
        recorded, target, cleaned = track[UNSCORED_SECONDS * SAMPLE_RATE_HZ :].T
        input_snrs.append(compute_snr(target, recorded))
        output_snrs.append(compute_snr(target, cleaned))
    return np.mean(input_snrs), np.mean(output_snrs), min(output_snrs)


def score_edited_session(tracks, directory):
    """Return the worst gain, loss in one second and overstatement over the tracks, in dB, and the speed."""
    tracks, report, usage = debleed_tracks(tracks, directory)
    gains_db, losses_db, overstatements_db = [], [], []
    for track, row in zip(tracks, report["tracks"], strict=True):
        recorded, target, cleaned = track.T
        output_snr_db = compute_snr(target, cleaned)
        gains_db.append(output_snr_db - compute_snr(target, recorded))
        claimed_snr_db = np.inf if row["bleed_after_db"] is None else -row["bleed_after_db"]
        overstatements_db.append(min(claimed_snr_db, MAX_CLAIMED_SNR_DB) - output_snr_db)

        errors = np.array([recorded, cleaned]) - target
        seconds = errors[:, : len(target) - len(target) % SAMPLE_RATE_HZ].reshape(2, -1, SAMPLE_RATE_HZ)
        before, after = seconds.var(2) + 10 ** (ERROR_FLOOR_DB / 10) * target.var()
        losses_db.append(10 * np.log10(after / before).max())
    track_seconds = sum(map(len, tracks)) / SAMPLE_RATE_HZ
    return min(gains_db), max(losses_db), max(overstatements_db), round(track_seconds / usage.seconds)


def draw_tracks(generator, speaker_count, seconds):
    """Draw a conversation, as a list of tracks in the form that `debleed_tracks` takes."""
    session = simulate_session(generator, draw_conversation(generator, speaker_count, seconds))
    return list(session.transpose(2, 1, 0))


def cut_track(track, start_fractions, seconds):
    """Delete `seconds` of audio at each of `start_fractions` of the track's length."""
    starts = (np.array(start_fractions) * len(track)).astype(int)
    return np.delete(track, starts[:, None] + np.arange(round(seconds * SAMPLE_RATE_HZ)), axis=0)


def compress_track(track, window_seconds, threshold_db, ratio):
    """Apply a compressor whose detector is the RMS of the preceding window. `threshold_db` is relative."""
    length = round(window_seconds * SAMPLE_RATE_HZ)
    power = uniform_filter1d(track[:, 0] ** 2, length, origin=(length - 1) // 2)
    excess = np.maximum(power / track[:, 0].var() / 10 ** (threshold_db / 10), 1)
    return track * excess[:, None] ** ((1 / ratio - 1) / 2)


def draw_call(generator, seconds):
    """Draw the two ends of a call. Each has the other's voice, after a network delay and a room."""
    voices = 0.02 * draw_conversation(generator, 2, seconds).T
    tracks = []
    for near, far in (voices, voices[::-1]):
        room = generator.rng.normal(size=SAMPLE_RATE_HZ // 8) * np.geomspace(1, 1e-3, SAMPLE_RATE_HZ // 8)
        delay_samples = round(generator.rng.uniform(0.08, 0.4) * SAMPLE_RATE_HZ)
        echo = oaconvolve(far, np.pad(0.25 * room / np.linalg.norm(room), (delay_samples, 0)))[: len(far)]
        noise = 10 ** (NOISE_DB / 20) * near.std() * generator.rng.normal(size=len(near))
        tracks.append(np.column_stack([near + echo + noise, near]))
    return tracks


def draw_timecode_session(generator, seconds):
    """Draw a conversation and a track of biphase-mark timecode, which leaks into the last microphone."""
    *tracks, last = draw_tracks(generator, 2, seconds)
    bits = generator.rng.integers(0, 2, seconds * TIMECODE_BITS_PER_SECOND)
    transitions = np.column_stack([np.ones_like(bits), bits]).ravel()
    timecode = 0.3 * np.repeat((-1.0) ** transitions.cumsum(), len(last) // len(transitions))
    noise = 1e-4 * generator.rng.normal(size=len(timecode))
    return [*tracks, last + np.outer(0.01 * timecode, [1, 0]), np.column_stack([timecode + noise, timecode])]


def benchmark_edited_sessions(generator, directory, seconds, many_track_count):
    """Yield a row for each way in which a real session differs from an untouched one."""
    first, second = draw_tracks(generator, 2, seconds)
    late_gain = np.where(np.arange(len(second)) < (seconds - 4) * SAMPLE_RATE_HZ, 1, 0.35)[:, None]
    tracks_by_name = {
        "Untouched": [first, second],
        "A recorder paused for 5 s": [first, cut_track(second, [0.45], 5)],
        "Three cuts of 0.5 s": [first, cut_track(second, [0.22, 0.53, 0.78], 0.5)],
        "One track 0.1% slow": [first, soxr.resample(second, 1, PULL_DOWN_RATIO)],
        "A gain change 4 s from the end": [first, late_gain * second],
        "A call with echo in both directions": draw_call(generator, seconds),
        "A 4:1 compressor on each track": [compress_track(track, 0.05, -5, 4) for track in (first, second)],
        "Automatic gain control": [compress_track(track, 2, -12, np.inf) for track in (first, second)],
        "A timecode track": draw_timecode_session(generator, seconds),
        f"{many_track_count} tracks": draw_tracks(
            generator, many_track_count, many_track_count * TURN_SECONDS
        ),
    }
    for name, tracks in tracks_by_name.items():
        yield name, *score_edited_session(tracks, directory)


def benchmark_accuracy(generator, directory, seconds):
    """Yield a row per session."""
    for speaker_count in (2, 4):
        session = simulate_session(generator, draw_conversation(generator, speaker_count, seconds))
        yield f"{speaker_count} speakers", *score_session(session, directory)

    session = simulate_session(generator, draw_conversation(generator, 3, seconds))
    yield "3 speakers on separate recorders", *score_session(session, directory, has_separate_recorders=True)

    halves = np.split(draw_conversation(generator, 2, seconds), 2)
    session = np.concatenate([simulate_session(generator, half) for half in halves], axis=1)
    yield "2 speakers who change position", *score_session(session, directory)

    session = simulate_session(generator, generator.draw_audio(3, seconds * SAMPLE_RATE_HZ))
    yield "3 simultaneous sources", *score_session(session, directory)


def benchmark_resources(generator, directory, minutes):
    """Yield the speed and peak memory for one recorder and for separate recorders.

    The tracks are random excerpts of a one-minute session, so that only the true offset aligns them.
    """
    recorded, _ = simulate_session(generator, draw_conversation(generator, TIMED_TRACK_COUNT, 60))
    recorded = soxr.resample(recorded, SAMPLE_RATE_HZ, STUDIO_SAMPLE_RATE_HZ)
    excerpt_length = EXCERPT_SECONDS * STUDIO_SAMPLE_RATE_HZ
    excerpt_count = 60 * minutes // EXCERPT_SECONDS
    starts = generator.rng.integers(0, (60 - EXCERPT_SECONDS) * STUDIO_SAMPLE_RATE_HZ, excerpt_count)
    paths = [directory / f"{index}.wav" for index in range(TIMED_TRACK_COUNT)]
    for label, drift in (("One recorder", 0), ("Separate recorders", CLOCK_DRIFT)):
        has_staggered_starts = drift > 0 and minutes > 1
        for index, path in enumerate(paths):
            resampler = soxr.ResampleStream(1, 1 + drift * index, 1, "float64")
            first_excerpt = index if has_staggered_starts else 0
            with soundfile.SoundFile(path, "w", STUDIO_SAMPLE_RATE_HZ, 1, "PCM_24") as file:
                for start in starts[first_excerpt:]:
                    file.write(
                        resampler.resample_chunk(recorded[start : start + excerpt_length, index].copy())
                    )
        usage = run_debleed(paths, directory / "clean")
        yield label, 60 * minutes / usage.seconds, round(usage.peak_memory_mb)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--minutes", type=int, default=10, help="duration of the timed session")
    options = parser.parse_args()
    generator = SignalGenerator(options)
    seconds, minutes = (20, 1) if options.quick else (60, options.minutes)
    with TemporaryDirectory() as directory_name:
        print_table(
            "Ratio of each track's target source to its crosstalk, noise and distortion, in dB, for "
            f"{seconds} s of {generator.audio_origin} sources in a simulated room.",
            ["Session", "Input, mean", "Output, mean", "Output, worst track"],
            benchmark_accuracy(generator, Path(directory_name), seconds),
        )
        print_table(
            "Edited and processed sessions, in dB, for the worst track in each column. The gain is in the "
            "ratio above, so it is 0 for a timecode track that is left unchanged. The worst second is the "
            "largest rise of the error. The overstatement is how much better `bleed_after_db` is than "
            "the truth.",
            ["Session", "Gain", "Worst second", "Overstatement", "Track seconds per second"],
            benchmark_edited_sessions(generator, Path(directory_name), seconds, 6 if options.quick else 24),
        )
        print_table(
            f"`icasep debleed`, end to end, on {minutes} min of three 24-bit tracks at 48 kHz.",
            ["Tracks", "Speed, x real time", "Peak memory, MB"],
            benchmark_resources(generator, Path(directory_name), minutes),
        )


if __name__ == "__main__":
    main()
