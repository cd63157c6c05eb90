"""Score the foetal beats found in abdominal ECG, with and without `--artefacts maternal`."""

import warnings
from pathlib import Path

import numpy as np
from scipy.signal import find_peaks
lazy import wfdb

import icasep
from benchmarks.harness import create_parser, format_duration, print_table
from benchmarks.measurement import time_call
from sample_data.make_samples import synthesize_ecg

# The tolerance that is usual for foetal QRS detection.
TOLERANCE_SECONDS = 0.05
SYNTHETIC_SAMPLE_RATE_HZ = 500
SYNTHETIC_LEAD_COUNT = 4


def read_record(header_path):
    """Return a WFDB record's name, its leads by name, its sample rate and its foetal beats in seconds."""
    record = wfdb.read_record(header_path, layout="uniform")
    names, sample_rate = [signal.name for signal in record.metadata.signals], record.metadata.fs
    leads = dict(zip(names, record.signals.values.T, strict=True))
    beat_indices = wfdb.read_annotations(header_path.with_suffix(".fqrs")).sample
    return header_path.stem, leads, sample_rate, beat_indices / sample_rate


def synthesize_record(rng, name):
    """Return a minute of two hearts and noise, in the same form as `read_record`."""
    t = np.arange(60 * SYNTHETIC_SAMPLE_RATE_HZ) / SYNTHETIC_SAMPLE_RATE_HZ
    maternal = synthesize_ecg(rng, t, rng.uniform(65, 95), 1)
    foetal = synthesize_ecg(rng, t, rng.uniform(125, 155), 2)
    ecg = np.hstack([100 * maternal, 15 * foetal]) @ rng.normal(size=(6, SYNTHETIC_LEAD_COUNT))
    ecg += rng.normal(0, 2, ecg.shape)
    leads = {f"AECG{number}": lead for number, lead in enumerate(ecg.T, 1)}
    return name, leads, SYNTHETIC_SAMPLE_RATE_HZ, t[find_peaks(foetal[:, 0], 0.5)[0]]


def find_heartbeats(leads, sample_rate):
    """Return the beat times of each source that is labelled as a heart."""
    sources = icasep.separate(leads, sample_rate=sample_rate).report["sources"]
    return [source["event_times"] for source in sources if source["label"] == "heart"]


def compute_f1(detected_times, expected_times):
    is_matched = np.abs(np.subtract.outer(detected_times, expected_times)) <= TOLERANCE_SECONDS
    return 2 * is_matched.any(0).sum() / (len(detected_times) + len(expected_times))


def score_records(records):
    """Yield a row per record, and then the means."""
    scores = []
    for name, leads, sample_rate, expected_times in records:
        seconds, cleaned = time_call(icasep.clean, leads, sample_rate=sample_rate, artefacts="maternal")
        before, after = (
            [compute_f1(times, expected_times) for times in find_heartbeats(signals, sample_rate)] or [0]
            for signals in (leads, cleaned)
        )
        scores.append((max(before), after[0]))
        yield name, *(f"{score:.3f}" for score in scores[-1]), format_duration(seconds)
    yield "Mean", *(f"{score:.3f}" for score in np.mean(scores, 0)), ""


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--records", type=Path, metavar="DIR", help="WFDB records with .fqrs annotations")
    options = parser.parse_args()
    warnings.simplefilter("ignore", icasep.CleaningWarning)
    if options.records:
        if not (header_paths := sorted(options.records.glob("*.hea"))):
            parser.error(f"--records {options.records} contains no .hea file")
        records = map(read_record, header_paths)
    else:
        rng = np.random.default_rng(options.seed)
        records = (
            synthesize_record(rng, f"Simulated {index + 1}") for index in range(2 if options.quick else 8)
        )
    print_table(
        f"F1 of the foetal beats, within {1000 * TOLERANCE_SECONDS:.0f} ms of the reference.",
        ["Record", "Input: best heart source", "Cleaned: first heart source", "Time to clean"],
        score_records(records),
    )


if __name__ == "__main__":
    main()
