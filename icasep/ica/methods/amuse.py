"""AMUSE: the rows of W are the eigenvectors of one symmetrised lagged covariance of the whitened mixture z.

    C = E{z(t) z(t + τ)ᵀ}
    ½ (C + Cᵀ) = Wᵀ Λ W

The eigenvalues are the sources' autocorrelations at lag τ. Sources are identifiable only if these differ.

References
----------
L. Tong, V. C. Soon, Y. F. Huang and R. Liu, "AMUSE: a new blind identification algorithm", IEEE International
Symposium on Circuits and Systems, 1990.
"""

import numpy as np

from icasep.dsp.arrays import Array, zero_diagonal
from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_segments
from icasep.errors import WarningRecord
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.result import MethodResult
from icasep.ica.statistics.lagged_covariance import compute_gap_standard_error, compute_lagged_covariances

# In samples: every short lag, and longer ones for oversampled signals.
CANDIDATE_LAGS = (*range(1, 17), 20, 24, 32, 40, 48, 64, 80, 100, 128, 160, 200, 256)
MIN_SAMPLES_PER_LAG = 8
# An eigenvalue gap of this size separates two sources by about 20 dB.
MIN_GAP_STANDARD_ERRORS = 5


def solve(data: PreprocessedData, runner: IterationRunner, *, lag: int | str) -> MethodResult:
    """Separate sources whose autocorrelations differ at one lag.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    lag : int or "auto"
        τ, in samples.

    Returns
    -------
    MethodResult
        With an orthogonal W of shape (dimension_count, dimension_count).
    """
    whitened = runner.cache.load(data.contiguous_whitened)
    lag = select_lag(whitened) if isinstance(lag, str) else lag

    covariance = compute_lagged_covariances(whitened, [lag])[0]
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    w = eigenvectors.T

    # The closed-form solution is recorded in the history as a single iteration.
    min_gap = float(compute_min_gap(eigenvalues))
    residual = np.abs(zero_diagonal(w @ covariance @ w.T)).max()
    unmixing, status = runner.run(iter([Iterate(w, residual, min_gap)]), w, whitened.sample_count)
    return MethodResult(
        unmixing,
        status,
        warnings=_check_eigenvalue_gap(whitened, lag, min_gap),
        details={"lag": lag, "lag_eigenvalues": eigenvalues[::-1].tolist()},
    )


def select_lag(whitened: Signal) -> int:
    """Select the lag, in samples, that maximises the smallest eigenvalue gap."""
    subsample = select_segments(whitened, segment_count=16, segment_length=8192)
    max_lag = subsample.sample_count // MIN_SAMPLES_PER_LAG
    lags = [lag for lag in CANDIDATE_LAGS if lag <= max_lag]
    eigenvalues = np.linalg.eigvalsh(compute_lagged_covariances(subsample, lags))
    return lags[int(compute_min_gap(eigenvalues).argmax())]


def compute_min_gap(eigenvalues: Array) -> Array:
    """Compute the smallest gap along the last axis. For one eigenvalue it is 2, the largest possible."""
    gaps: Array = np.diff(eigenvalues).min(-1, initial=2)
    return gaps


def _check_eigenvalue_gap(whitened: Signal, lag: int, min_gap: float) -> list[WarningRecord]:
    if min_gap < MIN_GAP_STANDARD_ERRORS * compute_gap_standard_error(whitened):
        message = (
            f"At lag {lag}, two eigenvalues differ by only {min_gap:.2g}, so amuse cannot separate those "
            "sources. Try sobi, which uses many lags, or auto."
        )
        return [WarningRecord("close_eigenvalues", message)]
    return []
