"""Clean FIF files with a peer: eeg_peers.py PEER LABEL FILE... writes a .npz file beside each.

This script may run under another interpreter than icasep's, so it imports nothing from this repository and
imports each peer on use.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np
from scipy.signal import welch
from threadpoolctl import threadpool_limits

ICLABEL_CLASSES = {"eye": "eye blink", "heart": "heart beat", "muscle": "muscle artifact"}
ICLABEL_LOWPASS_HZ = 100
MAX_EOG_COMPONENT_COUNT = 15
# The default of 0.9 flags no component of recorded blinks.
MIN_EOG_CORRELATION = 0.5


class CleaningPeer(NamedTuple):
    labels: tuple[str, ...]
    """The artefacts that it is compared on."""
    required_modules: tuple[str, ...]
    clean: Callable
    """Maps a high-pass filtered `Raw` and a label to channels x samples, in volts."""


def measure_line_peaks_db(eeg, sample_rate, line_hz):
    """Return each channel's density at `line_hz` over its median 1.5 to 4 Hz away."""
    frequencies, density = welch(eeg, sample_rate, nperseg=round(4 * sample_rate))
    offsets = np.abs(frequencies - line_hz)
    baseline = np.median(density[:, (offsets > 1.5) & (offsets < 4)], axis=1)
    return 10 * np.log10(density[:, offsets < 0.3].max(1) / baseline)


def detect_line_frequency(eeg, sample_rate):
    return max((50, 60), key=lambda line_hz: measure_line_peaks_db(eeg, sample_rate, line_hz).mean())


def clean_with_iclabel(raw, label):
    """Fit extended Infomax, by Picard, with the reference and band that ICLabel was trained on."""
    from mne_icalabel import label_components

    raw.set_eeg_reference("average")
    lowpass_hz = ICLABEL_LOWPASS_HZ if raw.info["sfreq"] > 2 * ICLABEL_LOWPASS_HZ else None
    training = raw.copy().filter(None, lowpass_hz)
    ica = mne.preprocessing.ICA(
        len(raw.ch_names) - 1, method="picard", fit_params={"ortho": False, "extended": True}, random_state=0
    ).fit(training)
    classes = np.array(label_components(training, ica, "iclabel")["labels"])
    return ica.apply(raw, exclude=np.flatnonzero(classes == ICLABEL_CLASSES[label])).get_data()


def clean_with_eog_correlation(raw, _label):
    """Remove the components that correlate with the most frontal channel.

    The default test, by z-score, cannot flag one of fewer than 11 components.
    """
    component_count = min(len(raw.ch_names), MAX_EOG_COMPONENT_COUNT)
    ica = mne.preprocessing.ICA(component_count, method="picard", random_state=0).fit(raw)
    frontal_name = max(raw.info["chs"], key=lambda channel: channel["loc"][1])["ch_name"]
    components, _ = ica.find_bads_eog(raw, frontal_name, threshold=MIN_EOG_CORRELATION, measure="correlation")
    return ica.apply(raw, exclude=components).get_data()


def clean_with_asr(raw, _label, cutoff):
    """Calibrate on the windows that ASR finds clean, and transform 1 s at a time, as in meegkit's example."""
    from meegkit.asr import ASR

    eeg, sample_rate = raw.get_data(units="uV"), round(raw.info["sfreq"])
    asr = ASR(sfreq=sample_rate, cutoff=cutoff)
    asr.fit(eeg)
    windows = np.split(eeg, range(sample_rate, raw.n_times, sample_rate), axis=1)
    return 1e-6 * np.hstack([asr.transform(window) for window in windows])


def clean_with_zapline(raw, _label, component_count=None):
    """Remove `component_count` components or, by default, iterate until the mean spectrum has no peak."""
    from meegkit.dss import dss_line, dss_line_iter

    eeg, sample_rate = raw.get_data(units="uV"), raw.info["sfreq"]
    remove_line = partial(dss_line, nremove=component_count) if component_count else dss_line_iter
    return 1e-6 * remove_line(eeg.T, detect_line_frequency(eeg, sample_rate), sample_rate)[0].T


PEERS = {
    "MNE with ICLabel": CleaningPeer(
        tuple(ICLABEL_CLASSES), ("mne_icalabel", "onnxruntime", "picard"), clean_with_iclabel
    ),
    "MNE with `find_bads_eog`": CleaningPeer(("eye",), ("picard",), clean_with_eog_correlation),
    "ASR, cutoff 5": CleaningPeer(("eye", "muscle"), ("meegkit.asr",), partial(clean_with_asr, cutoff=5)),
    "ASR, cutoff 20": CleaningPeer(("eye", "muscle"), ("meegkit.asr",), partial(clean_with_asr, cutoff=20)),
    "ZapLine, iterative": CleaningPeer(("line",), ("meegkit.dss",), clean_with_zapline),
    "ZapLine, 4 components": CleaningPeer(
        ("line",), ("meegkit.dss",), partial(clean_with_zapline, component_count=4)
    ),
}


def time_cleaning(clean, raw, label):
    """Return the result of `clean` and its CPU seconds, with one BLAS thread so that none busy-waits."""
    with threadpool_limits(1):
        start = time.process_time()
        return clean(raw, label), time.process_time() - start


def main():
    peer_name, label, *paths = sys.argv[1:]
    mne.set_log_level("error")
    peer = PEERS[peer_name]
    for module_name in peer.required_modules:  # Imports are not timed.
        import_module(module_name)
    for path in map(Path, paths):
        cleaned, seconds = time_cleaning(peer.clean, mne.io.read_raw_fif(path, preload=True), label)
        np.savez(path.with_suffix(".npz"), cleaned=cleaned, seconds=seconds)


if __name__ == "__main__":
    main()
