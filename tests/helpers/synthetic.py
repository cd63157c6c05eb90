"""Sources with known structure, and metrics of their recovery. Signals have shape (sample_count, count)."""

from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

SAMPLE_DATA_DIRECTORY = Path(__file__).parents[2] / "sample_data"


def standardize(signals):
    return (signals - signals.mean(0)) / signals.std(0)


def generate_laplacian(rng, source_count=3, sample_count=10_000):
    """Generate i.i.d. super-Gaussian sources."""
    return standardize(rng.laplace(size=(sample_count, source_count)))


def generate_uniform(rng, source_count=3, sample_count=10_000):
    """Generate i.i.d. sub-Gaussian sources."""
    return standardize(rng.random((sample_count, source_count)))


def generate_mixed_kurtosis(rng, source_count=3, sample_count=10_000):
    """Generate Laplacian sources, and a uniform one as the last."""
    laplacian = generate_laplacian(rng, source_count - 1, sample_count)
    return np.hstack([laplacian, generate_uniform(rng, 1, sample_count)])


def generate_autoregressive(rng, source_count=3, sample_count=10_000):
    """Generate Gaussian AR(2) sources, which differ only in their spectra."""
    denominators = ([1, -1.8 * np.cos(angle), 0.81] for angle in np.linspace(0.4, 2.5, source_count))
    sources = [lfilter([1], denominator, rng.normal(size=sample_count)) for denominator in denominators]
    return standardize(np.column_stack(sources))


def generate_nonstationary(rng, source_count=3, sample_count=10_000):
    """Generate white Gaussian sources whose variances change independently every 250 samples."""
    envelopes = np.exp(0.8 * rng.normal(size=(sample_count // 250 + 1, source_count))).repeat(250, axis=0)
    return standardize(envelopes[:sample_count] * rng.normal(size=(sample_count, source_count)))


def generate_eeg_like(rng, source_count=3, sample_count=10_000):
    """Generate low-pass, super-Gaussian sources with slowly changing envelopes."""
    log_envelopes = lfilter([1], [1, -0.99], rng.normal(size=(sample_count, source_count)), axis=0)
    carriers = lfilter([1], [1, -0.9], generate_laplacian(rng, source_count, sample_count), axis=0)
    return standardize(carriers * np.exp(0.4 * standardize(log_envelopes)))


def load_audio_sources():
    paths = sorted((SAMPLE_DATA_DIRECTORY / "cocktail_sources").glob("*.wav"))
    return standardize(np.column_stack([soundfile.read(path)[0] for path in paths]))


def generate_mixing_matrix(rng, channel_count, source_count=None):
    """Generate a random matrix with singular values from 1 down to 0.4. It is square by default."""
    shape = channel_count, source_count or channel_count
    u, _, v_transposed = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return u * np.linspace(1, 0.4, len(v_transposed)) @ v_transposed


def mix_sources(rng, sources):
    return sources @ generate_mixing_matrix(rng, sources.shape[1]).T


def match_sources(sources, outputs):
    """Return the SDR of each true source in dB, and the index of the output that is assigned to it."""
    source_count = sources.shape[1]
    return _assign_by_power(np.corrcoef(sources.T, outputs.T)[:source_count, source_count:] ** 2)


def compute_sdr(sources, outputs):
    return match_sources(sources, outputs)[0]


def compute_sir(result, mixing):
    """Compute the SIR of each output in dB, for sources of unit variance."""
    power = (result.unmixing @ mixing) ** 2
    return _assign_by_power(power / power.sum(1, keepdims=True))[0]


def get_warning_codes(result):
    return {warning["code"] for warning in result.report["warnings"]}


def _assign_by_power(power_fractions):
    """Assign a column to each row, and return its power against the remainder, in dB, and its index."""
    rows, columns = linear_sum_assignment(-power_fractions)
    assigned = power_fractions[rows, columns].clip(1e-12, 1 - 1e-12)
    return 10 * np.log10(assigned / (1 - assigned)), columns
