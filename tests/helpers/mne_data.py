"""A small synthetic EEG recording as an MNE Raw, with blinks that also appear in its EOG channel."""

from datetime import UTC, datetime

import numpy as np
import pytest

mne = pytest.importorskip("mne")
mne.set_log_level("error")

SCALP_CHANNELS = ["Fp1", "Fp2", "F3", "C3", "C4", "T7", "Pz", "O1"]
SAMPLE_RATE = 100
SAMPLE_COUNT = 4000
BLINKS = np.convolve(np.arange(SAMPLE_COUNT) % 310 == 150, np.hanning(30), "same")


def make_eeg_raw(seed=0, has_date=True, has_montage=True):
    """Make 8 EEG channels, VEOG and STI. T7 is marked bad, and acquisition starts 5 s before sample 0."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(8) + 0.2 * np.random.default_rng(0).normal(size=(8, 8))
    background = mixing[:, [1, 2, 3, 4, 6, 7]] @ rng.laplace(size=(6, SAMPLE_COUNT))
    eeg = background + 30 * np.outer([1, 0.9, 0.5, 0.2, 0.2, 0.1, 0.05, 0], BLINKS)
    eeg[SCALP_CHANNELS.index("T7")] = 50 * rng.normal(size=SAMPLE_COUNT)
    eog = 1e-4 * BLINKS + 1e-6 * rng.normal(size=SAMPLE_COUNT)
    triggers = np.arange(SAMPLE_COUNT) % 500 == 9
    info = mne.create_info([*SCALP_CHANNELS, "VEOG", "STI"], SAMPLE_RATE, ["eeg"] * 8 + ["eog", "stim"])
    raw = mne.io.RawArray(np.vstack([5e-6 * eeg, eog, triggers]), info, first_samp=500)
    raw.set_meas_date(datetime(2020, 1, 2, tzinfo=UTC) if has_date else None)
    raw.set_montage("easycap-M1" if has_montage else None)
    raw.info["bads"] = ["T7"]
    return raw.set_annotations(mne.Annotations([1.13, 20], [0, 2], ["go, left", "BAD_yawn"]))


def get_events(raw):
    """Return each annotation's onset and duration in samples, and its text without a marker type."""
    annotations = raw.annotations
    events = zip(
        annotations.onset - raw.first_time, annotations.duration, annotations.description, strict=True
    )
    return [
        (round(onset * SAMPLE_RATE), round(duration * SAMPLE_RATE), description.rpartition("/")[2])
        for onset, duration, description in events
    ]


def get_positions(instance):
    channels = [instance.info["chs"][instance.ch_names.index(name)] for name in SCALP_CHANNELS]
    return np.array([channel["loc"][:3] for channel in channels])


def compute_blink_correlation(samples):
    return abs(np.corrcoef(np.ravel(samples), BLINKS)[0, 1])
