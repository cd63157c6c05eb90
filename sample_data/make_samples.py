"""Writes the samples in this directory. Every one is synthesised here, from a fixed seed.

python sample_data/make_samples.py [DIRECTORY]
"""

import sys
from pathlib import Path

import edfio
import numpy as np
import soundfile
import soxr
from scipy.signal import fftconvolve, lfilter

SPEED_OF_SOUND_M_PER_S = 343.0
# The first three formants of a man's vowels, in Hz.
VOWEL_FORMANTS_HZ = np.array([
    [280, 2250, 2900], [400, 2000, 2550], [550, 1800, 2500], [700, 1650, 2450],
    [730, 1100, 2450], [570, 850, 2400], [320, 870, 2250], [490, 1350, 1700],
])  # fmt: skip
# (Semitones above the key note, beats)
ODE = [(4, 1), (4, 1), (5, 1), (7, 1), (7, 1), (5, 1), (4, 1), (2, 1), (0, 1), (0, 1), (2, 1), (4, 1), (4, 2)]
ARPEGGIO = [(note, 1) for note in (0, 7, 12, 16, 12, 7, -5, 2, 7, 11, 7, 2, -3, 4, 9, 12, 9, 4)]
# Seen from above, nose up; the ring through Fp1, T7 and O1 has radius 1.
ELECTRODE_POSITIONS = {
    "Fp1": (-0.31, 0.95), "Fp2": (0.31, 0.95), "F7": (-0.81, 0.59), "F3": (-0.4, 0.52), "Fz": (0, 0.5),
    "F4": (0.4, 0.52), "F8": (0.81, 0.59), "T7": (-1, 0), "C3": (-0.5, 0), "Cz": (0, 0), "C4": (0.5, 0),
    "T8": (1, 0), "P7": (-0.81, -0.59), "P3": (-0.4, -0.52), "Pz": (0, -0.5), "P4": (0.4, -0.52),
    "P8": (0.81, -0.59), "O1": (-0.31, -0.95), "O2": (0.31, -0.95), "EOG": (-0.3, 1.25),
}  # fmt: skip


def standardize(x):
    return (x - x.mean(0)) / x.std(0)


def generate_colored_noise(rng, sample_count, gain, sample_rate=1):
    """Gaussian noise whose amplitude spectrum is gain(frequency)."""
    spectrum = np.fft.rfft(rng.normal(size=sample_count))
    return standardize(
        np.fft.irfft(spectrum * gain(np.fft.rfftfreq(sample_count, 1 / sample_rate)), sample_count)
    )


def compute_gaussian_pulse(x, center, width):
    return np.exp(-0.5 * ((x - center) / width) ** 2)


def synthesize_vowel(rng, sample_count, sample_rate, pitches, formant_scale):
    """Harmonics of a gliding pitch, shaped by formants that move from one vowel towards another."""
    progress = np.linspace(0, 1, sample_count)
    pitch = np.interp(progress, [0, 0.4, 1], pitches) * (1 + 0.03 * rng.normal(size=sample_count))
    harmonics = np.arange(1, int(0.48 * sample_rate / max(pitches)))[:, None]
    frequency = harmonics * np.interp(progress, [0, 0.4, 1], pitches)
    first, second = VOWEL_FORMANTS_HZ[rng.choice(len(VOWEL_FORMANTS_HZ), 2)]
    formants = [*(first[:, None] + (second - first)[:, None] * progress**2), 3400, 4400, 5500, 6500]
    response = 1 / harmonics
    for formant in formants:
        ratio = frequency / (formant_scale * formant)
        response = response / (1 - ratio**2 + 1j * ratio * (0.04 + 50 / formant))
    waveform = (response * np.exp(2j * np.pi * harmonics * np.cumsum(pitch) / sample_rate)).real.sum(0)
    breath = 0.02 * rng.normal(size=sample_count)
    return (standardize(waveform) + breath) * np.interp(progress, [0, 0.12, 0.6, 1], [0, 1, 0.75, 0])


def synthesize_consonant(rng, sample_rate):
    """A fricative or a plosive."""
    sample_count = int(sample_rate * rng.uniform(0.04, 0.1))
    center = rng.uniform(0.1, 0.4)
    noise = generate_colored_noise(rng, sample_count, lambda f: compute_gaussian_pulse(f, center, 0.08))
    if rng.random() < 0.5:
        return 0.25 * noise * np.hanning(sample_count)
    return 0.5 * np.append(
        np.zeros(sample_count // 2), noise * np.exp(-np.arange(sample_count) / (0.008 * sample_rate))
    )


def synthesize_speech(rng, sample_count, sample_rate, pitch=110, formant_scale=1.0):
    """Wordless speech: phrases of stressed and weak syllables on a falling pitch, with pauses between."""
    segments = [np.zeros(int(sample_rate * rng.uniform(0.02, 0.3)))]
    while sum(map(len, segments)) < sample_count:
        syllables = rng.integers(4, 10)
        for number, fall in enumerate(np.linspace(1.15, 0.9, syllables), 1):
            stress, last = rng.random() < 0.35, number == syllables
            ending = rng.choice([0.8, 0.8, 1.3]) if last else rng.uniform(0.92, 1.05)
            pitches = pitch * fall * np.array([rng.uniform(0.95, 1.05), 1 + 0.22 * stress, ending])
            length = int(sample_rate * rng.uniform(0.1, 0.16) * (1 + 0.6 * stress + 0.6 * last))
            if rng.random() < 0.7:
                segments.append(synthesize_consonant(rng, sample_rate))
            segments.append(
                (0.6 + 0.6 * stress) * synthesize_vowel(rng, length, sample_rate, pitches, formant_scale)
            )
        segments.append(np.zeros(int(sample_rate * rng.uniform(0.15, 0.45))))
    return standardize(np.concatenate(segments)[:sample_count] + 1e-3 * rng.normal(size=sample_count))


def synthesize_flute(rng, t, pitch):
    phase = 2 * np.pi * pitch * (t + 0.0002 * np.sin(2 * np.pi * 5.3 * t))
    tone = sum(np.sin(k * phase) / k**2 for k in range(1, 5)) + 0.015 * rng.normal(size=len(t))
    return tone * np.interp(t / t[-1], [0, 0.12, 0.8, 1], [0, 1, 0.8, 0])


def synthesize_guitar(rng, t, pitch):
    pluck_position = rng.uniform(0.15, 0.25)
    k = np.arange(1, int(0.45 / t[1] / pitch))[:, None]
    partials = np.sin(np.pi * k * pluck_position) / k * np.sin(2 * np.pi * k * pitch * t)
    return (partials * np.exp(-(3 + 1.2 * k) * t)).sum(0) * np.interp(t / t[-1], [0.9, 1], [1, 0])


def synthesize_melody(rng, sample_count, sample_rate, instrument, tune, key, beat):
    notes = [
        instrument(rng, np.arange(int(beats * beat * sample_rate)) / sample_rate, key * 2 ** (semitones / 12))
        for semitones, beats in tune
    ]
    return standardize(np.resize(np.concatenate(notes), sample_count) + 1e-3 * rng.normal(size=sample_count))


def simulate_room(rng, sources, sample_rate, microphone_count=2, decay_seconds=0.2):
    """Images (sources x samples x microphones) of speakers 1 m from a line of microphones 15 cm apart.

    Each response is the direct path, then plane waves from all sides that fall 60 dB in `decay_seconds`.
    """
    tap_count, reflection_count = int((decay_seconds + 0.02) * sample_rate), 600
    frequency = np.fft.rfftfreq(tap_count, 1 / sample_rate)[:, None]
    positions = 0.15 * (np.arange(microphone_count) - (microphone_count - 1) / 2)
    images = []
    for source, angle in zip(sources.T, np.linspace(0.8, 2.2, sources.shape[1]), strict=True):
        arrivals = rng.uniform(0.003, decay_seconds, reflection_count)
        gains = rng.normal(size=reflection_count) * 1000 ** (-arrivals / decay_seconds)
        gains = np.append(1, gains * np.sqrt(2.5 * decay_seconds) / np.linalg.norm(gains))
        cosines = np.append(np.cos(angle + rng.uniform(-0.1, 0.1)), rng.uniform(-1, 1, reflection_count))
        delays = [
            np.append(0, arrivals) + (1 - position * cosines) / SPEED_OF_SOUND_M_PER_S
            for position in positions
        ]
        response = np.fft.irfft(
            [np.exp(-2j * np.pi * frequency * delay) @ gains for delay in delays], tap_count
        )
        images.append(fftconvolve(source[:, None], response.T, axes=0)[: len(source)])
    return np.array(images)


def simulate_close_microphones(rng, sources, sample_rate, decay_seconds=0.25):
    """Each microphone's direct signal, and its crosstalk from sources five times as far away."""
    t = np.arange(int(decay_seconds * sample_rate)) / sample_rate
    direct, crosstalk = np.zeros((2, *sources.shape))
    for source, microphone in np.ndindex(sources.shape[1], sources.shape[1]):
        distance_m = 0.2 if source == microphone else rng.uniform(0.9, 1.2)
        response = rng.normal(size=len(t)) * 1000 ** (-t / decay_seconds) * (t > 0.006)
        response *= 0.15 / np.linalg.norm(response)
        response[round(distance_m / SPEED_OF_SOUND_M_PER_S * sample_rate)] = 0.2 / distance_m
        recorded = fftconvolve(sources[:, source], response)[: len(sources)]
        (direct if source == microphone else crosstalk)[:, microphone] += recorded
    return direct, crosstalk


def synthesize_ecg(rng, t, per_minute, time_compression):
    """Three components of the heart's dipole: P, Q, R, S and T waves, each pointing its own way."""
    beats = np.cumsum(60 / per_minute * rng.normal(1, 0.025, int(t[-1] * per_minute / 50))) - 0.3
    times, widths = [-0.18, -0.025, 0, 0.03, 0.24], [0.025, 0.009, 0.011, 0.011, 0.05]
    waves = [
        compute_gaussian_pulse(t[:, None], beats + time / time_compression, width / time_compression).sum(1)
        for time, width in zip(times, widths, strict=True)
    ]
    return np.transpose(waves) @ [[0.1, 0, 0], [-0.1, 0.3, 0], [1, 0, 0], [-0.2, -0.4, 0], [0.2, 0, 0.15]]


def synthesize_eeg(rng, sample_count, sample_rate):
    """Return the EEG in microvolts, and the blink times. The eyes are closed in the middle third."""
    t, positions = np.arange(sample_count) / sample_rate, np.array(list(ELECTRODE_POSITIONS.values()))

    def compute_scalp_pattern(center, width):
        return compute_gaussian_pulse(np.linalg.norm(positions - center, axis=1), 0, width)

    def generate_rhythm(frequency_hz, width):
        envelope = np.exp(
            0.6
            * generate_colored_noise(
                rng, sample_count, lambda f: compute_gaussian_pulse(f, 0, 0.5), sample_rate
            )
        )
        return standardize(
            envelope
            * generate_colored_noise(
                rng,
                sample_count,
                lambda f: compute_gaussian_pulse(f, frequency_hz, width) + 0.4 / (1 + f),
                sample_rate,
            )
        )

    def are_eyes_closed(times):
        return np.abs(times / t[-1] - 0.5) < 1 / 6

    blinks = np.cumsum(rng.uniform(2, 5, int(t[-1])))
    blinks = blinks[(blinks < t[-1] - 1) & ~are_eyes_closed(blinks)]
    x = np.outer(
        compute_gaussian_pulse(t[:, None], blinks, 0.07) @ rng.uniform(200, 300, len(blinks)),
        compute_scalp_pattern((0, 1.35), 0.5),
    )
    x += np.outer(np.sin(2 * np.pi * 50 * t), rng.uniform(3, 10, len(positions)))
    for center, frequency_hz in ((-0.3, -0.9), 9.8), ((0.35, -0.8), 10.6):
        x += np.outer(
            (6 + 14 * are_eyes_closed(t)) * generate_rhythm(frequency_hz, 0.6),
            compute_scalp_pattern(center, 0.45),
        )
    for center in positions[:-3]:
        background = generate_rhythm(rng.uniform(2, 22), 4)
        x += np.outer(6 * background, compute_scalp_pattern(center + rng.normal(0, 0.05, 2), 0.32))
    return x + 0.2 * rng.normal(size=x.shape), blinks


def write_audio(directory, name, mixture, sources, sample_rate):
    gain = 0.9 / max(np.abs(waveform).max() for waveform in (mixture, *sources.values()))
    soundfile.write(directory / f"{name}.wav", gain * mixture, sample_rate, "PCM_16")
    (directory / f"{name}_sources").mkdir(exist_ok=True)
    for source, waveform in sources.items():
        soundfile.write(
            directory / f"{name}_sources" / f"{source}.wav", gain * waveform, sample_rate, "PCM_16"
        )


def write_table(path, t, values, names, decimals):
    formats = ["%.3f"] + [f"%.{decimals}f"] * len(names)
    np.savetxt(
        path, np.column_stack([t, values]), formats, ",", header=",".join(["time", *names]), comments=""
    )


def write_cocktail(directory, rng, sample_count=96_000, sample_rate=16_000):
    sources = {
        "speech": synthesize_speech(rng, sample_count, sample_rate),
        "flute": synthesize_melody(
            rng, sample_count, sample_rate, synthesize_flute, ODE, key=523.25, beat=0.43
        ),
        "guitar": synthesize_melody(
            rng, sample_count, sample_rate, synthesize_guitar, ARPEGGIO, key=130.81, beat=0.215
        ),
    }
    mixing = np.array([[1, 0.6, 0.5], [0.6, 1, 0.7], [0.5, 0.4, 1]])
    write_audio(
        directory, "cocktail", np.column_stack(list(sources.values())) @ mixing.T, sources, sample_rate
    )


def write_room(directory, rng, sample_count=80_000, sample_rate=8000):
    voices = np.column_stack(
        [
            synthesize_speech(rng, sample_count, sample_rate),
            synthesize_speech(rng, sample_count, sample_rate, pitch=205, formant_scale=1.17),
        ]
    )
    low, high = simulate_room(rng, voices, sample_rate)
    write_audio(
        directory, "room", low + high, {"low_voice": low[:, 0], "high_voice": high[:, 0]}, sample_rate
    )


def write_podcast(directory, rng, seconds=16, sample_rate=8000):
    """A host and a guest take turns. The guest's recorder starts 1.5 s late, and runs 40 ppm fast."""
    t = np.arange(seconds * sample_rate) / sample_rate
    turn = np.sin(2 * np.pi * t / 8)
    host = synthesize_speech(rng, len(t), sample_rate) * np.clip(8 * turn + 3, 0, 1)
    guest = synthesize_speech(rng, len(t), sample_rate, pitch=205, formant_scale=1.17) * np.clip(
        3 - 8 * turn, 0, 1
    )
    direct, crosstalk = simulate_close_microphones(rng, np.column_stack([host, guest]), sample_rate)
    recorded = direct + crosstalk + 2e-3 * rng.normal(size=direct.shape)
    for name, tracks in ("podcast", recorded), ("podcast_sources", direct):
        (directory / name).mkdir(exist_ok=True)
        tracks = tracks * 0.8 / np.abs(recorded).max()
        delayed = soxr.resample(tracks[3 * sample_rate // 2 :, 1], 1, 1 + 40e-6)
        soundfile.write(directory / name / "host.wav", tracks[:, 0], sample_rate, "PCM_16")
        soundfile.write(directory / name / "guest.wav", delayed, sample_rate, "PCM_16")


def write_signals(directory, rng):
    t = np.arange(2000) / 200
    waves = np.sin(2 * np.pi * 1.3 * t), np.sign(np.sin(2 * np.pi * 0.7 * t + 1)), 2.9 * t % 1
    sources = standardize(np.column_stack([*waves, rng.laplace(size=len(t))]))
    mixing = 0.6 * np.eye(4) + rng.uniform(0.2, 0.8, (4, 4))
    write_table(directory / "signals.csv", t, sources @ mixing.T, [f"sensor_{i}" for i in range(1, 5)], 4)
    write_table(directory / "signals_sources.csv", t, sources, ["sine", "square", "sawtooth", "noise"], 4)


def write_eeg(directory, rng, seconds=60, sample_rate=128):
    x, blinks = synthesize_eeg(rng, seconds * sample_rate, sample_rate)
    signals = [
        edfio.EdfSignal(channel, sample_rate, label=name, physical_dimension="uV", physical_range=(-500, 500))
        for name, channel in zip(ELECTRODE_POSITIONS, x.T, strict=True)
    ]
    events = [(0, "eyes open"), (seconds / 3, "eyes closed"), (2 * seconds / 3, "eyes open")]
    events += [(round(time, 2), "blink") for time in blinks]
    annotations = [edfio.EdfAnnotation(time, None, text) for time, text in events]
    edfio.Edf(signals, annotations=annotations).write(directory / "eeg.edf")


def write_foetal(directory, rng):
    t = np.arange(2500) / 250
    mother = 400 * synthesize_ecg(rng, t, 78, 1) @ rng.normal(size=(3, 6)) * [1, 1, 1, 1, 3, 3]
    foetus = 60 * np.outer(synthesize_ecg(rng, t, 138, 2)[:, 0], [1, -0.7, 0.8, 0.5, 0, 0])
    breathing = np.outer(np.sin(2 * np.pi * 0.27 * t), rng.normal(0, 25, 6))
    muscle = np.outer(lfilter([1], [1, -0.5], rng.laplace(size=len(t))), rng.normal(0, 5, 6))
    x = mother + foetus + breathing + muscle + rng.normal(0, 0.3, mother.shape)
    names = [f"abdomen_{i}" for i in range(1, 5)] + ["thorax_1", "thorax_2"]
    write_table(directory / "foetal.csv", t, x, names, 1)


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    writers = write_cocktail, write_room, write_signals, write_eeg, write_foetal, write_podcast
    for seed, write in enumerate(writers):
        write(directory, np.random.default_rng(seed))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
