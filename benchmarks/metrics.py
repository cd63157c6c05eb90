"""Separation metrics against reference sources. Signals have shape (sample_count, channel_count)."""

import fast_bss_eval
import numpy as np
from scipy.optimize import linear_sum_assignment

# The score of a source that has no output.
MIN_SCORE_DB = -20
MAX_SCORE_DB = 120


def match_sources(power_fractions):
    """Assign an output to each source, maximising the sum of the power fractions.

    Parameters
    ----------
    power_fractions : ndarray of shape (source_count, output_count)
        The fraction of each output's power that is due to each source.

    Returns
    -------
    output_indices : ndarray of shape (source_count,)
        An index of `output_count` or more means that the source has no output.
    ratios_db : ndarray of shape (source_count,)
        The power of each source relative to the remainder of its output.
    """
    source_count, output_count = power_fractions.shape
    padded = np.pad(power_fractions, ((0, 0), (0, max(source_count - output_count, 0))))
    source_indices, output_indices = linear_sum_assignment(padded, maximize=True)
    target_fractions = padded[source_indices, output_indices]
    with np.errstate(divide="ignore"):
        ratios_db = 10 * np.log10(target_fractions / np.maximum(1 - target_fractions, 0))
    return output_indices, np.clip(ratios_db, MIN_SCORE_DB, MAX_SCORE_DB)


def compute_source_sirs(references, estimates):
    """Return each source's output index and signal-to-interference ratio (SIR) in dB.

    The `references` must have zero mean and unit variance.
    """
    gains = np.linalg.solve(references.T @ references, references.T @ (estimates - estimates.mean(0)))
    powers = gains**2
    return match_sources(powers / powers.sum(0))


def compute_mean_sir(references, estimates):
    _, sirs_db = compute_source_sirs(references, estimates)
    return float(sirs_db.mean())


def compute_mean_si_sdr(references, estimates):
    """Compute the mean scale-invariant SDR in dB. Unlike the SIR, it includes noise and distortion."""
    source_count = references.shape[1]
    correlations = np.corrcoef(references.T, estimates.T)[:source_count, source_count:]
    _, sdrs_db = match_sources(correlations**2)
    return float(sdrs_db.mean())


def compute_mean_bss_eval_sdr(images, estimates):
    """Compute the mean BSS Eval SDR in dB, which allows a distortion filter of 512 taps."""
    return float(fast_bss_eval.sdr(images.T, estimates.T.astype(float)).mean())
