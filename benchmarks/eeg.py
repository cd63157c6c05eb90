"""Compare ICA methods on EEG by mutual information reduction and by the dipolarity of the scalp maps."""

from itertools import product
from pathlib import Path

import edfio
import mne
import numpy as np
from scipy.signal import butter, sosfiltfilt
from scipy.stats import differential_entropy

import icasep
from benchmarks import peers
from benchmarks.harness import create_parser, format_duration, print_table
from benchmarks.measurement import time_fastest_call
from sample_data.make_samples import ELECTRODE_POSITIONS, synthesize_eeg

METHODS = "auto", "adaptive", "picard", "fastica"
QUICK_AMICA_ITERATION_COUNT = 100
SYNTHETIC_SAMPLE_RATE_HZ = 128
HIGHPASS_CUTOFF_HZ = 1
HEAD_RADIUS_M = 0.09
# In MNE's sphere model, the brain has 0.9 times the radius of the head.
BRAIN_RADIUS_M = 0.08
GRID_SPACING_M = 0.008
GRID_REFINEMENT_COUNT = 4
MIN_ELECTRODE_COUNT = 8
RESIDUAL_VARIANCE_THRESHOLDS = 0.05, 0.1
# The 10-20 names that the 10-10 system replaced.
ELECTRODE_ALIASES = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}


def read_eeg(path):
    """Read the non-constant channels that have an EDF file's highest sample rate.

    Return the EEG (samples x channels), the channel names and the sample rate.
    """
    signals = edfio.read_edf(path).signals
    sample_rate = max(signal.sampling_frequency for signal in signals)
    selected = [
        signal for signal in signals if signal.sampling_frequency == sample_rate and np.ptp(signal.data)
    ]
    eeg = np.transpose([signal.data for signal in selected])
    # Recorders pad the last data records with constants, which would add a spike to every density.
    has_changed = np.diff(eeg, axis=0).any(1)
    sample_count = np.flatnonzero(has_changed[:-1] & has_changed[1:])[-1] + 2
    channel_names = [signal.label.removeprefix("EEG ").rstrip(".") for signal in selected]
    return eeg[:sample_count], channel_names, sample_rate


def generate_eeg(seed, seconds):
    """Return synthetic EEG in the same form as `read_eeg`."""
    rng = np.random.default_rng(seed)
    eeg, _ = synthesize_eeg(rng, seconds * SYNTHETIC_SAMPLE_RATE_HZ, SYNTHETIC_SAMPLE_RATE_HZ)
    return eeg, list(ELECTRODE_POSITIONS), SYNTHETIC_SAMPLE_RATE_HZ


def apply_highpass(eeg, sample_rate):
    sections = butter(4, HIGHPASS_CUTOFF_HZ, "highpass", fs=sample_rate, output="sos")
    return np.ascontiguousarray(sosfiltfilt(sections, eeg, 0))


def describe_eeg(eeg, is_recorded):
    sample_count, channel_count = eeg.shape
    origin = "Recorded" if is_recorded else "Synthetic"
    return (
        f"{origin} EEG of {channel_count} x {sample_count:,}, high-pass filtered at {HIGHPASS_CUTOFF_HZ} Hz"
    )


def estimate_mutual_information(signals):
    """Estimate the mutual information in bits, up to a constant that is invariant to invertible matrices."""
    entropies = differential_entropy(signals.astype(float), method="vasicek")
    return (entropies.sum() - np.linalg.slogdet(np.cov(signals.T))[1] / 2) / np.log(2)


def compute_mutual_information_reduction(eeg, sources):
    """Compute the reduction in bits per sample, relative to symmetric (ZCA) whitening."""
    u, _, vt = np.linalg.svd(eeg - eeg.mean(0), full_matrices=False)
    return estimate_mutual_information(u @ vt) - estimate_mutual_information(sources)


def compute_scalp_maps(eeg, sources):
    """Regress the EEG on the sources. The result has shape (source_count, channel_count)."""
    return np.linalg.lstsq(sources - sources.mean(0, dtype=float), eeg - eeg.mean(0))[0]


def locate_electrodes(channel_names, montage_path=None):
    """Map channel indices to positions on the scalp, in metres. EOG and unknown channels are omitted."""
    if montage_path:
        montage = mne.channels.read_custom_montage(montage_path)
    else:
        montage = mne.channels.make_standard_montage("spherical_1005")
    positions = {name.upper(): position for name, position in montage.get_positions()["ch_pos"].items()}
    for alias, name in ELECTRODE_ALIASES.items():
        if name in positions:
            positions.setdefault(alias, positions[name])
    return {
        index: HEAD_RADIUS_M * positions[name] / np.linalg.norm(positions[name])
        for index, name in enumerate(map(str.upper, channel_names))
        if name in positions and "EOG" not in name
    }


def _make_cubic_lattice(half_width):
    return np.array(list(product(range(-half_width, half_width + 1), repeat=3)), float)


class SphericalHeadModel:
    """MNE's model of four concentric spheres, with an average reference."""

    def __init__(self, positions_by_channel):
        self._channel_indices = list(positions_by_channel)
        positions_by_name = {str(index): position for index, position in positions_by_channel.items()}
        self._info = mne.create_info(list(positions_by_name), 1, "eeg")
        self._info.set_montage(mne.channels.make_dig_montage(positions_by_name, coord_frame="head"))
        self._conductor = mne.make_sphere_model((0, 0, 0), HEAD_RADIUS_M)
        # The grid is offset by half a step, because MNE's formula divides by the distance from the centre.
        grid = GRID_SPACING_M * (_make_cubic_lattice(round(BRAIN_RADIUS_M / GRID_SPACING_M)) + 0.5)
        self._grid = grid[np.linalg.norm(grid, axis=1) < BRAIN_RADIUS_M]
        self._grid_bases = self._compute_lead_field_bases(self._grid)

    def _compute_lead_field_bases(self, points):
        """Orthonormalise each point's lead field. The result has shape (point_count, electrode_count, 3)."""
        normals = np.tile([0.0, 0, 1], (len(points), 1))
        source_space = mne.setup_volume_source_space(pos={"rr": points, "nn": normals})
        forward = mne.make_forward_solution(self._info, None, source_space, self._conductor, meg=False)
        lead_field = forward["sol"]["data"]
        return np.linalg.qr((lead_field - lead_field.mean(0)).reshape(-1, len(points), 3).swapaxes(0, 1)).Q

    def compute_residual_variances(self, scalp_maps):
        """Fit one dipole per map by coarse-to-fine grid search. Return the unexplained variance fractions."""
        maps = scalp_maps[:, self._channel_indices]
        maps = maps - maps.mean(1, keepdims=True)
        maps /= np.linalg.norm(maps, axis=1, keepdims=True)
        dipole_positions = self._grid[np.square(maps @ self._grid_bases).sum(2).argmax(0)]
        for step in GRID_SPACING_M / 2 ** np.arange(1, GRID_REFINEMENT_COUNT + 1):
            # The step is shortened slightly so that no candidate falls on the centre.
            candidates = dipole_positions[:, None] + 0.99 * step * _make_cubic_lattice(1)
            candidates *= np.minimum(BRAIN_RADIUS_M / np.linalg.norm(candidates, axis=2, keepdims=True), 1)
            bases = self._compute_lead_field_bases(candidates.reshape(-1, 3))
            bases = bases.reshape(*candidates.shape[:2], -1, 3)
            explained_variances = np.square(np.einsum("se,sned->snd", maps, bases)).sum(2)
            dipole_positions = candidates[np.arange(len(maps)), explained_variances.argmax(1)]
        return 1 - explained_variances.max(1)


def compare_methods(eeg, sample_rate, head_model, is_quick):
    """Yield a row per icasep method and per peer."""

    def make_row(name, seconds, sources):
        residuals = head_model.compute_residual_variances(compute_scalp_maps(eeg, sources))
        dipolar_counts = [np.sum(residuals < threshold) for threshold in RESIDUAL_VARIANCE_THRESHOLDS]
        reduction = compute_mutual_information_reduction(eeg, sources)
        return name, format_duration(seconds), f"{reduction:.3f}", *dipolar_counts, f"{residuals.mean():.1%}"

    for method in METHODS:
        seconds, result = time_fastest_call(icasep.separate, eeg, method, sample_rate=sample_rate)
        yield make_row(f"`{method}`", seconds, result.sources)
    for peer in (peers.PICARD, peers.FASTICA, peers.INFOMAX):
        yield make_row(peer.name, *time_fastest_call(peer.separate, eeg))
    amica_options = {"max_iter": QUICK_AMICA_ITERATION_COUNT} if is_quick else {}
    yield make_row(peers.AMICA.name, *time_fastest_call(peers.AMICA.separate, eeg, **amica_options))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--positions", type=Path, metavar="FILE", help="a .locs file for --eeg")
    options = parser.parse_args()
    mne.set_log_level("error")
    if options.eeg:
        eeg, channel_names, sample_rate = read_eeg(options.eeg)
    else:
        eeg, channel_names, sample_rate = generate_eeg(options.seed, seconds=20 if options.quick else 120)
    positions = locate_electrodes(channel_names, options.positions)
    if len(positions) < MIN_ELECTRODE_COUNT:
        raise SystemExit(
            f"Dipole fitting needs {MIN_ELECTRODE_COUNT} electrode positions; {len(positions)} are known. "
            f"Pass --positions a .locs file with these channel names: {', '.join(channel_names)}."
        )
    print_table(
        f"{describe_eeg(eeg, bool(options.eeg))}. MIR is the mutual information reduction relative to "
        f"whitening. RV is the residual variance of a source's scalp map, on {len(positions)} electrodes, "
        "after fitting one dipole in a spherical head model.",
        ["Method", "Time", "MIR, bits per sample", "Sources with RV < 5%", "RV < 10%", "Mean RV"],
        compare_methods(
            apply_highpass(eeg, sample_rate), sample_rate, SphericalHeadModel(positions), options.quick
        ),
    )


if __name__ == "__main__":
    main()
