"""Random sources of zero mean and unit variance, and mixtures of them.

Signals have shape (sample_count, channel_count).
"""

from functools import cache

import numpy as np
import soundfile
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter, resample_poly

from sample_data.make_samples import (
    simulate_room,
    standardize,
    synthesize_flute,
    synthesize_guitar,
    synthesize_melody,
    synthesize_speech,
)

SAMPLE_RATE_HZ = 16_000
CLIP_SAMPLE_COUNT = 10 * SAMPLE_RATE_HZ
# The synthetic clips with these seeds are music, if music is requested. All others are speech.
MUSIC_CLIP_SEEDS = range(8, 12)
ENVELOPE_KNOT_SPACING_SAMPLES = 500


@cache
def _synthesize_clip(seed, is_music):
    rng = np.random.default_rng(seed)
    if not is_music:
        pitch_hz = rng.uniform(95, 230)
        formant_scale = 0.85 + pitch_hz / 650
        return synthesize_speech(rng, CLIP_SAMPLE_COUNT, SAMPLE_RATE_HZ, pitch_hz, formant_scale)
    instrument, min_key_hz = (synthesize_flute, 440) if seed % 2 else (synthesize_guitar, 110)
    semitones = rng.choice([0, 2, 4, 7, 9, 12], 30)
    beat_counts = rng.integers(1, 3, 30)
    melody = list(zip(semitones, beat_counts, strict=True))
    key_hz = min_key_hz * 2 ** rng.random()
    beat_seconds = rng.uniform(0.2, 0.4)
    return synthesize_melody(rng, CLIP_SAMPLE_COUNT, SAMPLE_RATE_HZ, instrument, melody, key_hz, beat_seconds)


@cache
def _load_clip(path):
    waveform, sample_rate = soundfile.read(path, always_2d=True)
    return standardize(resample_poly(waveform.mean(1), SAMPLE_RATE_HZ, sample_rate))


class SignalGenerator:
    """Draws sources (`draw_*`) and mixes them (`mix_*`) with one random generator, seeded by --seed."""

    def __init__(self, options):
        self.rng = np.random.default_rng(options.seed)
        self._clip_paths = options.data and sorted(
            path for path in options.data.rglob("*") if path.suffix in (".wav", ".flac")
        )
        self.audio_origin = "recorded" if options.data else "synthesised"

    def draw_laplace(self, source_count, sample_count):
        return standardize(self.rng.laplace(size=(sample_count, source_count)))

    def draw_uniform(self, source_count, sample_count):
        return standardize(self.rng.random((sample_count, source_count)))

    def draw_gaussian(self, source_count, sample_count):
        return standardize(self.rng.normal(size=(sample_count, source_count)))

    def draw_super_and_sub_gaussian(self, source_count, sample_count):
        """Draw half Laplace and half uniform sources."""
        uniform_count = source_count // 2
        laplace = self.draw_laplace(source_count - uniform_count, sample_count)
        return np.hstack([laplace, self.draw_uniform(uniform_count, sample_count)])

    def draw_assorted_densities(self, source_count, sample_count):
        """Draw i.i.d. sources from heavy-tailed, skewed, bounded or multimodal densities of random shape."""
        rng = self.rng

        def draw_gaussian_mixture():
            mode_count = rng.integers(2, 5)
            means = rng.choice(mode_count, sample_count, p=rng.dirichlet(np.full(mode_count, 5)))
            return rng.normal(means, rng.uniform(0.15, 0.3))

        samplers = [
            lambda: rng.standard_t(rng.uniform(3, 6), sample_count),
            lambda: rng.gamma(rng.uniform(1, 4), size=sample_count),
            lambda: rng.beta(*rng.uniform(0.8, 2, 2), sample_count),
            lambda: rng.laplace(size=sample_count),
            draw_gaussian_mixture,
            draw_gaussian_mixture,
        ]
        return standardize(np.column_stack([rng.choice(samplers)() for _ in range(source_count)]))

    def draw_autoregressive(self, source_count, sample_count):
        """Draw Gaussian AR(2) processes, each resonant in a different frequency band."""
        sources = []
        for index in range(source_count):
            pole_angle = np.pi * (index + self.rng.uniform(0.3, 0.7)) / source_count
            pole_radius = self.rng.uniform(0.75, 0.97)
            denominator = [1, -2 * pole_radius * np.cos(pole_angle), pole_radius**2]
            sources.append(lfilter([1], denominator, self.rng.normal(size=sample_count)))
        return standardize(np.column_stack(sources))

    def draw_nonstationary(self, source_count, sample_count):
        """Draw white Gaussian noise with a smooth random envelope, which varies by about 6 dB per knot."""
        knots = np.arange(0, sample_count + 2 * ENVELOPE_KNOT_SPACING_SAMPLES, ENVELOPE_KNOT_SPACING_SAMPLES)
        log_envelope = CubicSpline(knots, self.rng.normal(0, 0.7, (len(knots), source_count)))
        envelope = np.exp(log_envelope(np.arange(sample_count)))
        return standardize(envelope * self.draw_gaussian(source_count, sample_count))

    def draw_heterogeneous(self, source_count, sample_count):
        """Draw non-Gaussian, autoregressive and nonstationary sources, a third of each."""
        samplers = self.rng.permutation(
            [self.draw_assorted_densities, self.draw_autoregressive, self.draw_nonstationary]
        )
        group_sizes = np.bincount(np.arange(source_count) % len(samplers))
        return np.hstack(
            [draw(size, sample_count) for draw, size in zip(samplers, group_sizes, strict=False)]
        )

    def draw_audio(self, source_count, sample_count, include_music=True):
        """Draw clips of speech and music at SAMPLE_RATE_HZ, each looped from a random offset.

        With --data, the clips are the files in that directory, and `include_music` has no effect.
        """
        if self._clip_paths is None:
            clip_count = MUSIC_CLIP_SEEDS.stop if include_music else MUSIC_CLIP_SEEDS.start
            seeds = self.rng.choice(max(source_count, clip_count), source_count, replace=False)
            clips = [_synthesize_clip(seed, include_music and seed in MUSIC_CLIP_SEEDS) for seed in seeds]
        elif source_count <= len(self._clip_paths):
            paths = self.rng.choice(self._clip_paths, source_count, replace=False)
            clips = [_load_clip(path) for path in paths]
        else:
            raise SystemExit(
                f"This benchmark needs {source_count} clips, but --data contains {len(self._clip_paths)}."
            )
        looped = [np.resize(np.roll(clip, self.rng.integers(len(clip))), sample_count) for clip in clips]
        # Without dither, a short excerpt could be all zeros.
        return standardize(np.transpose(looped) + 1e-5 * self.draw_gaussian(source_count, sample_count))

    def draw_speech(self, source_count, sample_count):
        return self.draw_audio(source_count, sample_count, include_music=False)

    def draw_mixing_matrix(self, channel_count, source_count):
        """Draw a matrix with a condition number of at most 5."""
        u, _, vt = np.linalg.svd(self.rng.normal(size=(channel_count, source_count)), full_matrices=False)
        return u * self.rng.uniform(0.2, 1, len(vt)) @ vt

    def mix_instantaneous(self, sources, noise_db=None):
        """Mix with a square matrix, and optionally add white noise at `noise_db` relative to the mixture."""
        sample_count, source_count = sources.shape
        mixture = sources @ self.draw_mixing_matrix(source_count, source_count).T
        if noise_db is None:
            return mixture
        return mixture + 10 ** (noise_db / 20) * mixture.std() * self.draw_gaussian(
            source_count, sample_count
        )

    def mix_panned(self, sources, channel_count=2):
        """Make an underdetermined mixture by panning the sources from the first channel to the last."""
        source_count = sources.shape[1]
        jitter = self.rng.uniform(0.35, 0.65, source_count)
        positions = (np.arange(source_count) + jitter) / source_count * (channel_count - 1)
        distances = np.abs(positions[:, None] - np.arange(channel_count))
        return sources @ np.cos(np.pi / 2 * np.minimum(distances, 1))

    def mix_anechoic(self, sources, max_delay_samples=8):
        """Mix with gains and delays, such that source i reaches microphone i first.

        Return the mixture and the source images at the first microphone.
        """
        sample_count, source_count = sources.shape
        is_diagonal = np.eye(source_count, dtype=bool)
        gains = np.where(is_diagonal, 1, self.rng.uniform(0.5, 0.9, is_diagonal.shape))
        delays = np.where(is_diagonal, 0, self.rng.integers(1, max_delay_samples + 1, is_diagonal.shape))
        images = gains * sources[np.arange(sample_count)[:, None, None] - delays, np.arange(source_count)]
        return images.sum(2), images[:, 0]

    def mix_reverberant(self, sources, rt60_seconds, microphone_count=None):
        """Mix in a simulated room. Return the mixture and the source images at the first microphone."""
        microphone_count = microphone_count or sources.shape[1]
        images = simulate_room(self.rng, sources, SAMPLE_RATE_HZ, microphone_count, rt60_seconds)
        return images.sum(0), images[:, :, 0].T

    def mix_with_sensor_noise(self, sources, channel_count):
        """Mix with a different noise level per channel. Return the mixture and the oracle Wiener estimate."""
        sample_count, source_count = sources.shape
        mixing = self.rng.normal(size=(channel_count, source_count))
        noise_std = self.rng.permutation(np.geomspace(0.1, 2, channel_count))
        mixture = sources @ mixing.T + noise_std * self.draw_gaussian(channel_count, sample_count)
        covariance = mixing @ mixing.T + np.diag(noise_std**2)
        return mixture, mixture @ np.linalg.inv(covariance) @ mixing

    def mix_post_nonlinear(self, sources):
        """Mix linearly, then apply a saturating, expansive or asymmetric nonlinearity to each channel."""
        nonlinearities = [np.tanh, lambda u: np.sinh(0.8 * u), lambda u: np.exp(0.5 * u)]
        source_count = sources.shape[1]
        mixing = self.rng.uniform(-0.6, 0.6, (source_count, source_count)) / np.sqrt(source_count - 1)
        np.fill_diagonal(mixing, 1)
        channels = standardize(sources @ mixing).T
        return np.column_stack(
            [nonlinearities[index % len(nonlinearities)](channel) for index, channel in enumerate(channels)]
        )


def quantize_to_16_bits(signal):
    """Normalise the peak and quantise, as if the signal were read from a 16-bit file."""
    return np.round(signal / np.abs(signal).max() * 30_000) / 32_768
