"""Compare `icasep.clean` with ICLabel, ASR and ZapLine, by the artefact left and the EEG kept.

Blinks, a heartbeat and muscle activity are added to --eeg, which should have no blinks of its own. Whatever
is not given as a recording is simulated.
"""

import hashlib
import shutil
import subprocess
import sys
import warnings
from itertools import batched, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
from scipy.signal import butter, periodogram, sosfiltfilt

import icasep
from benchmarks import eeg_peers, eeg_scenes
from benchmarks.eeg import apply_highpass, describe_eeg
from benchmarks.harness import create_parser, format_duration, print_table

MONTAGES = (
    "FP1 FP2 T7 T8",
    "FP1 FP2 C3 C4 P7 P8 O1 O2",
    "FP1 FP2 F7 F3 FZ F4 F8 T7 C3 CZ C4 T8 P7 P3 PZ P4 P8 O1 O2",
)
TRIAL_COUNT = 3
ALPHA_BAND_HZ = 8, 12
LINE_HALF_WIDTH_HZ = 2
SCORE_COLUMNS = "Artefact left", "Error, dB", "Alpha kept"


def clean_with_icasep(raw, label):
    return icasep.clean(raw, artefacts=label).get_data()


class Cleaners:
    """Runs icasep in this process, and each installed peer under `peer_python` with a cache."""

    def __init__(self, peer_python, cache_directory):
        self._peer_python, self._cache_directory = peer_python, cache_directory
        self._peers = {}
        for name, peer in eeg_peers.PEERS.items():
            modules = ", ".join(("mne", *peer.required_modules))
            if subprocess.run([peer_python, "-c", f"import {modules}"], capture_output=True).returncode:
                print(f"Skipped {name}: --peer-python {peer_python} cannot import all of {modules}.\n")
            else:
                self._peers[name] = peer

    def run_all(self, raws, label):
        """Yield each cleaner's name, its outputs (samples x channels, in microvolts) and its CPU time."""
        results = {"icasep": [eeg_peers.time_cleaning(clean_with_icasep, raw, label) for raw in raws]}
        for name, peer in self._peers.items():
            if label in peer.labels:
                results[name] = self._run_peer(name, raws, label)
        for name, runs in results.items():
            outputs, durations = zip(*runs, strict=True)
            yield name, [1e6 * output.T for output in outputs], format_duration(np.median(durations))

    def _run_peer(self, name, raws, label):
        result_paths, input_paths = [], []
        for raw in raws:
            key = repr((name, label, raw.ch_names, raw.info["sfreq"])).encode() + raw.get_data().tobytes()
            input_path = self._cache_directory / f"{hashlib.sha256(key).hexdigest()}_raw.fif"
            result_paths.append(input_path.with_suffix(".npz"))
            if not result_paths[-1].exists():
                raw.save(input_path, fmt="double", overwrite=True)
                input_paths.append(input_path)
        if input_paths:
            command = [self._peer_python, "-P", "-Wignore", eeg_peers.__file__, name, label, *input_paths]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return [(result["cleaned"], result["seconds"]) for result in map(np.load, result_paths)]


def apply_average_reference(eeg):
    return eeg - eeg.mean(-1, keepdims=True)


def compute_gains(output, components):
    """Regress `output` jointly on `components`, each of which has its shape."""
    return np.linalg.lstsq(np.reshape(components, (len(components), -1)).T, output.ravel())[0]


def score_cleaning(recording, artefact, cleaned):
    """Return the values of SCORE_COLUMNS, in the average reference because ICLabel's output has it."""
    signals = apply_average_reference(np.array([cleaned, recording.eeg, artefact]))
    bandpass = butter(4, ALPHA_BAND_HZ, "band", fs=recording.sample_rate, output="sos")
    alpha_by_channel = sosfiltfilt(bandpass, signals.transpose(2, 0, 1))
    alpha_gain = min(compute_gains(alpha[0], alpha[1:])[0] for alpha in alpha_by_channel)
    cleaned, expected, artefact = signals
    error_db = 10 * np.log10(np.sum((cleaned - expected) ** 2) / np.sum(artefact**2))
    return compute_gains(cleaned, [expected, artefact])[1], error_db, max(alpha_gain, 0) ** 2


def format_mean_scores(scores):
    artefact_gain, error_db, alpha_fraction = np.mean(scores, 0)
    return f"{artefact_gain:z.0%}", error_db, f"{alpha_fraction:z.0%}"


def compute_event_gains(difference, responses, cycle_starts):
    """Return the gain of each response in `difference`, as cycles x responses."""
    responses = apply_average_reference(np.array(responses))
    return [
        compute_gains(difference[start:stop], responses[:, start:stop])
        for start, stop in pairwise([*cycle_starts, None])
    ]


def compare_on_blinks(rng, cleaners, recording, blinks, trial_count):
    """Yield a row per cleaner. Each trial is cleaned without and with the evoked responses.

    A response's gain is a median over its events, since a decision that differs between the two runs changes
    the output by far more than the response does.
    """
    trials, raws = [], []
    for _ in range(trial_count):
        onsets = eeg_scenes.draw_cycle_onsets(rng, recording)
        trains = [eeg_scenes.draw_blink_train(rng, recording, blinks, onsets)]
        trains += eeg_scenes.synthesize_responses(rng, recording, onsets)
        trains = [apply_highpass(train, recording.sample_rate) for train in trains]
        trials.append(((onsets * recording.sample_rate).astype(int), *trains))
        raws += [recording.create_raw(trains[0]), recording.create_raw(sum(trains))]
    for name, outputs, duration in cleaners.run_all(raws, "eye"):
        scores, event_gains = [], []
        for trial, (cleaned, evoked) in zip(trials, batched(outputs, 2, strict=True), strict=True):
            cycle_starts, artefact, *responses = trial
            scores.append(score_cleaning(recording, artefact, cleaned))
            event_gains += compute_event_gains(evoked - cleaned, responses, cycle_starts)
        response_gains = (f"{gain:z.0%}" for gain in np.median(event_gains, 0))
        yield len(recording.channel_names), name, *format_mean_scores(scores), *response_gains, duration


def compare_on_montages(rng, cleaners, recording, blinks, montages, trial_count):
    for names in montages:
        subset = blinks[..., [recording.channel_names.index(name) for name in names]]
        yield from compare_on_blinks(rng, cleaners, recording.select_channels(names), subset, trial_count)


def compare_on_heart_and_muscle(rng, cleaners, recording, trial_count):
    for label, synthesize in (
        ("heart", eeg_scenes.synthesize_heartbeat),
        ("muscle", eeg_scenes.synthesize_emg),
    ):
        artefacts = [
            apply_highpass(synthesize(rng, recording), recording.sample_rate) for _ in range(trial_count)
        ]
        for name, outputs, duration in cleaners.run_all(list(map(recording.create_raw, artefacts)), label):
            scores = [score_cleaning(recording, *pair) for pair in zip(artefacts, outputs, strict=True)]
            yield label, name, *format_mean_scores(scores), duration


def compare_on_hum(cleaners, recordings_by_name):
    for recording_name, recording in recordings_by_name.items():
        eeg, _, sample_rate = recording
        line_hz = eeg_peers.detect_line_frequency(eeg.T, sample_rate)
        frequencies, density = periodogram(eeg.T, sample_rate, "hann")
        offsets = np.abs(frequencies - line_hz * np.maximum(np.round(frequencies / line_hz), 1))
        is_off_line = offsets > LINE_HALF_WIDTH_HZ
        results = [("Input", [eeg], ""), *cleaners.run_all([recording.create_raw()], "line")]
        for name, (cleaned,), duration in results:
            peaks_db = eeg_peers.measure_line_peaks_db(cleaned.T, sample_rate, line_hz)
            change_density = periodogram((cleaned - eeg).T, sample_rate, "hann")[1]
            change = np.sqrt(change_density[:, is_off_line].sum() / density[:, is_off_line].sum())
            yield recording_name, name, *np.quantile(peaks_db, [1, 0.5, 0]), f"{change:.1%}", duration


def print_tables(options, cleaners):
    rng = np.random.default_rng(options.seed)
    trial_count = 1 if options.quick else TRIAL_COUNT
    if options.eeg:
        recording = eeg_scenes.read_recording(options.eeg)
    else:
        recording = eeg_scenes.synthesize_recording(rng, seconds=30 if options.quick else 120)
    if options.blinks:
        blinks = eeg_scenes.extract_blinks(eeg_scenes.read_recording(options.blinks), recording)
    else:
        blinks = eeg_scenes.synthesize_blinks(recording)
    all_names = recording.channel_names
    subsets = [names for names in map(str.split, MONTAGES) if set(names) < set(all_names)]
    montages = [*subsets, all_names]
    description = describe_eeg(recording.eeg, bool(options.eeg))
    print_table(
        f"{description}, with {'recorded' if options.blinks else 'simulated'} blinks added. The artefact "
        "left and the simulated evoked responses kept are amplitudes. The error includes lost EEG, and is "
        "relative to the artefact. Alpha is the power kept in the worst channel.",
        ["Channels", "Cleaner", *SCORE_COLUMNS, *eeg_scenes.RESPONSES, "CPU time"],
        compare_on_montages(rng, cleaners, recording, blinks, montages, trial_count),
    )
    subset = recording.select_channels(min(montages, key=lambda names: abs(len(names) - 19)))
    print_table(
        f"{len(subset.channel_names)} channels of the same EEG, with a simulated artefact added.",
        ["Artefact", "Cleaner", *SCORE_COLUMNS, "CPU time"],
        compare_on_heart_and_muscle(rng, cleaners, subset, trial_count),
    )
    recordings_by_name = {path.name: eeg_scenes.read_recording(path) for path in options.hum} or {
        "Simulated hum": recording._replace(eeg=recording.eeg + eeg_scenes.synthesize_hum(rng, recording))
    }
    print_table(
        "The mains peak over the neighbouring spectrum, by channel, and the RMS change of the EEG more than "
        f"{LINE_HALF_WIDTH_HZ} Hz from any harmonic.",
        ["Recording", "Cleaner", "Highest peak, dB", "Median", "Lowest", "Change elsewhere", "CPU time"],
        compare_on_hum(cleaners, recordings_by_name),
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--blinks", type=Path, metavar="FILE", help="an EDF recording to cut blinks from")
    parser.add_argument("--hum", type=Path, nargs="+", default=[], metavar="FILE", help="EDF files with hum")
    parser.add_argument("--peer-python", default=sys.executable, metavar="PATH", help="the peers' Python")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="reuse the peers' outputs, keyed by input")
    options = parser.parse_args()
    if not shutil.which(options.peer_python):
        parser.error(f"--peer-python {options.peer_python} is not an executable")
    mne.set_log_level("error")
    warnings.simplefilter("ignore", icasep.CleaningWarning)
    with TemporaryDirectory() as temporary_directory:
        cache_directory = options.cache or Path(temporary_directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        print_tables(options, Cleaners(options.peer_python, cache_directory))


if __name__ == "__main__":
    main()
