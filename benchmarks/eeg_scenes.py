"""EEG, and the artefacts and evoked responses added to it. Signals are samples x channels, in microvolts."""

from typing import NamedTuple

import mne
import numpy as np
from scipy.signal import butter, find_peaks, resample, sosfiltfilt
from scipy.signal.windows import tukey

from benchmarks.eeg import ELECTRODE_ALIASES, HEAD_RADIUS_M, apply_highpass, locate_electrodes, read_eeg
from sample_data.make_samples import (
    compute_gaussian_pulse,
    generate_colored_noise,
    standardize,
    synthesize_ecg,
)

SYNTHETIC_SAMPLE_RATE_HZ = 250
SYNTHETIC_MONTAGE = (
    "FP1 FP2 F7 F3 FZ F4 F8 FC5 FC1 FC2 FC6 T7 C3 CZ C4 T8 CP5 CP1 CP2 CP6 P7 P3 PZ P4 P8 O1 OZ O2"
)
EYE_POSITIONS = np.array([[-0.3, 0.8, -0.15], [0.3, 0.8, -0.15]])
BLINK_SECONDS = 1.2
BLINK_PEAK_SECONDS = 0.4
BLINK_RANK = 2
RESPONSE_AMPLITUDE_UV = 10
# Each response's dipole position, which is also its orientation, and its slot in a cycle of events.
RESPONSES = {
    "Parietal": ([0, -0.35, 0.35], 1),
    "Frontal": ([0, 0.45, 0.25], 2),
    "Frontal, in a blink": ([0, 0.45, 0.25], 0),
}
SLOT_SECONDS = 1.2


class Recording(NamedTuple):
    eeg: np.ndarray
    channel_names: list[str]
    sample_rate: float

    @property
    def positions(self):
        """Channels x 3, on the unit sphere."""
        return np.array(list(locate_electrodes(self.channel_names).values())) / HEAD_RADIUS_M

    @property
    def times(self):
        return np.arange(len(self.eeg)) / self.sample_rate

    def select_channels(self, names):
        indices = [self.channel_names.index(name) for name in names]
        return Recording(self.eeg[:, indices], names, self.sample_rate)

    def create_raw(self, added=0):
        """Return the EEG plus `added` as MNE's `Raw`."""
        info = mne.create_info(self.channel_names, self.sample_rate, "eeg")
        positions = dict(zip(self.channel_names, HEAD_RADIUS_M * self.positions, strict=True))
        info.set_montage(mne.channels.make_dig_montage(positions, coord_frame="head"))
        return mne.io.RawArray(1e-6 * (self.eeg + added).T, info)


def read_recording(path):
    """Read the scalp channels of an EDF file, high-pass filtered, under upper-case 10-10 names."""
    eeg, names, sample_rate = read_eeg(path)
    indices = list(locate_electrodes(names))
    if not indices:
        raise SystemExit(f"{path} has no channel with a 10-05 name: {', '.join(names)}.")
    names = [ELECTRODE_ALIASES.get(name := names[index].upper(), name) for index in indices]
    return Recording(apply_highpass(eeg[:, indices], sample_rate), names, sample_rate)


def compute_dipole_map(electrode_positions, dipole_position, moment):
    """Compute a dipole's scalp map, with a peak of 1, in a uniform conductor. The head has radius 1."""
    displacements = electrode_positions - dipole_position
    potentials = displacements @ moment / np.linalg.norm(displacements, axis=1) ** 3
    return potentials / np.abs(potentials).max()


def synthesize_cortical_source(rng, sample_count, sample_rate, alpha_hz, alpha_gain):
    """Synthesise amplitude-modulated 1/f noise with a spectral peak at `alpha_hz`."""

    def compute_envelope_spectrum(frequency):
        return compute_gaussian_pulse(frequency, 0, 0.5)

    def compute_carrier_spectrum(frequency):
        return 1 / (2 + frequency) + alpha_gain * compute_gaussian_pulse(frequency, alpha_hz, 0.8)

    envelope = np.exp(0.5 * generate_colored_noise(rng, sample_count, compute_envelope_spectrum, sample_rate))
    carrier = generate_colored_noise(rng, sample_count, compute_carrier_spectrum, sample_rate)
    return standardize(envelope * carrier)


def synthesize_clean_eeg(rng, positions, sample_count, sample_rate):
    """Synthesise artefact-free EEG. As in real EEG, there are more sources than electrodes."""
    eeg = 0.3 * rng.normal(size=(sample_count, len(positions)))
    for _ in range(2 * len(positions)):
        direction = rng.normal(size=3)
        radius = rng.uniform(0.4, 0.7)
        dipole_position = radius * np.r_[direction[:2], abs(direction[2])] / np.linalg.norm(direction)
        is_posterior = dipole_position[1] < 0
        alpha_hz = rng.uniform(8.5, 11.5)
        alpha_gain = rng.uniform(0, 0.6 if is_posterior else 0.1)
        source = synthesize_cortical_source(rng, sample_count, sample_rate, alpha_hz, alpha_gain)
        amplitude = rng.uniform(2, 8)
        eeg += np.outer(
            amplitude * source, compute_dipole_map(positions, dipole_position, rng.normal(size=3))
        )
    return eeg


def synthesize_recording(rng, seconds):
    recording = Recording(None, SYNTHETIC_MONTAGE.split(), SYNTHETIC_SAMPLE_RATE_HZ)
    sample_rate = recording.sample_rate
    eeg = synthesize_clean_eeg(rng, recording.positions, seconds * sample_rate, sample_rate)
    return recording._replace(eeg=apply_highpass(eeg, sample_rate))


def extract_blinks(donor, recording):
    """Cut out the blinks of `donor`, as blinks x samples x channels at the sample rate of `recording`.

    To exclude most of the donor's EEG, each is low-pass filtered and projected on the mean blink's main maps.
    """
    if missing_names := set(recording.channel_names) - set(donor.channel_names):
        raise SystemExit(f"--blinks lacks these channels of the EEG: {', '.join(sorted(missing_names))}.")
    eeg = donor.select_channels(recording.channel_names).eeg
    eeg = sosfiltfilt(butter(4, 15, fs=donor.sample_rate, output="sos"), eeg, 0)
    length = round(BLINK_SECONDS * donor.sample_rate)
    frontal = eeg[length:-length, recording.positions[:, 1].argmax()]
    peaks = length + find_peaks(frontal, np.quantile(frontal, 0.999) / 2, distance=length)[0]
    blinks = eeg[peaks[:, None] + np.arange(length) - round(BLINK_PEAK_SECONDS * donor.sample_rate)]
    maps = np.linalg.svd(blinks.mean(0)).Vh[:BLINK_RANK]
    blinks = tukey(length, 0.4)[:, None] * blinks @ maps.T @ maps
    return resample(blinks, round(BLINK_SECONDS * recording.sample_rate), axis=1)


def synthesize_blinks(recording):
    """Return blinks of several widths, in the same form as `extract_blinks`."""
    t = np.arange(0, BLINK_SECONDS, 1 / recording.sample_rate)
    pulses = compute_gaussian_pulse(t, BLINK_PEAK_SECONDS, np.linspace(0.06, 0.1, 5)[:, None])
    scalp_map = sum(compute_dipole_map(recording.positions, eye, [0, 0.5, 1]) for eye in EYE_POSITIONS)
    return 120 * pulses[..., None] * scalp_map


def draw_cycle_onsets(rng, recording):
    """Draw the start of each cycle of events in seconds. Its first slot holds a blink."""
    cycle_seconds = len(RESPONSES) * SLOT_SECONDS
    onsets = np.cumsum(cycle_seconds + rng.uniform(0, 2, int(recording.times[-1]))) - cycle_seconds
    return onsets[onsets < recording.times[-1] - cycle_seconds]


def draw_blink_train(rng, recording, blinks, onsets):
    train = np.zeros_like(recording.eeg)
    for start in (onsets * recording.sample_rate).astype(int):
        train[start : start + blinks.shape[1]] = rng.choice(blinks)
    return train


def synthesize_responses(rng, recording, onsets):
    """Return a train for each of `RESPONSES`: a negative wave and, 150 ms later, a larger positive one."""
    trains = []
    for position, slot in RESPONSES.values():
        peak_times = onsets + slot * SLOT_SECONDS + BLINK_PEAK_SECONDS + rng.uniform(-0.1, 0.1, len(onsets))
        delays = recording.times[:, None] - peak_times
        waves = compute_gaussian_pulse(delays, 0, 0.06) - 0.5 * compute_gaussian_pulse(delays, -0.15, 0.025)
        scalp_map = compute_dipole_map(recording.positions, position, position)
        trains.append(RESPONSE_AMPLITUDE_UV * np.outer(waves.sum(1), scalp_map))
    return trains


def synthesize_heartbeat(rng, recording):
    ecg = synthesize_ecg(rng, recording.times, rng.uniform(55, 90), 1)[:, 0]
    return np.outer(40 * ecg / np.abs(ecg).max(), recording.positions @ [0.8, -0.6, 0])


def synthesize_emg(rng, recording):
    """Synthesise bursts of both temporal muscles."""
    t, emg = recording.times, 0
    highpass = butter(2, 20, "high", fs=recording.sample_rate, output="sos")
    for side in (-1, 1):
        is_contracted = rng.random(int(t[-1]) + 1) < 0.3  # One value per second.
        envelope = 0.1 + is_contracted[t.astype(int)]
        noise = sosfiltfilt(highpass, rng.normal(size=len(t)))
        scalp_map = compute_dipole_map(recording.positions, [0.8 * side, 0.1, 0.2], [side, 0.3, 0])
        emg += np.outer(30 * envelope * noise, scalp_map)
    return emg


def synthesize_hum(rng, recording):
    """Synthesise 50 Hz with a drifting phase, and another amplitude and phase offset in each channel."""
    t, channel_count = recording.times, len(recording.channel_names)
    phase = 2 * np.pi * 50 * t + np.cumsum(rng.normal(0, 0.003, len(t)))
    return rng.uniform(1, 10, channel_count) * np.sin(phase[:, None] + rng.normal(0, 0.5, channel_count))
