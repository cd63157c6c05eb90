"""The BSS Eval signal-to-distortion ratio (SDR), which allows a time-invariant filter on each source.

References
----------
E. Vincent, R. Gribonval and C. Févotte, "Performance measurement in blind audio source separation",
IEEE Transactions on Audio, Speech, and Language Processing 14(4), 2006.

R. Scheibler, "SDR - Medium Rare with Fast Computations", arXiv:2110.06440, 2021: the algorithm of
`fast_bss_eval`, which does the computation.
"""

from functools import partial

import numpy as np
lazy from fast_bss_eval.numpy import sdr_loss

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import Signal

TAP_COUNT = 512
# The filter fits about TAP_COUNT / sample_count of the power of any noise, which scores -5 dB at this length.
MIN_SAMPLE_COUNT = 4 * TAP_COUNT
# The limit on references x estimates x samples. The signals are in memory, and every pair needs an FFT.
MAX_PAIR_SAMPLES = 1 << 26
PAIR_SAMPLES_PER_CALL = 1 << 20
MAX_ABS_SDR_DB = 120
DIAGONAL_LOADING = 1e-12


def compute_pairwise_sdr(references: Signal, estimates: Signal) -> Array:
    """Compute the SDR of every estimate against every reference.

    Parameters
    ----------
    references : Signal of shape (reference_count, sample_count)
    estimates : Signal of shape (estimate_count, sample_count)

    Returns
    -------
    ndarray of shape (reference_count, estimate_count)
        In dB.
    """
    reference_rows, estimate_rows = _read_peak_normalized(references), _read_peak_normalized(estimates)
    group_size = PAIR_SAMPLES_PER_CALL // references.sample_count + 1
    groups = [estimate_rows[start : start + group_size] for start in range(0, len(estimate_rows), group_size)]
    compute_loss = partial(
        sdr_loss, filter_length=TAP_COUNT, clamp_db=MAX_ABS_SDR_DB, load_diag=DIAGONAL_LOADING, pairwise=True
    )
    return -np.block([[compute_loss(group, row[None]) for group in groups] for row in reference_rows])


def _read_peak_normalized(signal: Signal) -> Array:
    """Scale each channel to unit peak, because `fast_bss_eval` treats a norm below 1e-6 as silence."""
    samples = np.nan_to_num(read_all(signal), copy=False)
    for row in samples:
        row /= np.abs(row).max() or 1
    return samples
