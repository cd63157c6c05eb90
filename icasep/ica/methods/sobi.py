"""SOBI: second-order blind identification, from covariances of the whitened mixture z at many lags.

    C_τ = E{z(t) z(t + τ)ᵀ}
    W minimises Σ_τ off(W ½ (C_τ + C_τᵀ) Wᵀ) over rotations

Here off(M) is the sum of the squared off-diagonal entries of M.

References
----------
A. Belouchrani, K. Abed-Meraim, J.-F. Cardoso and E. Moulines, "A blind source separation technique using
second-order statistics", IEEE Transactions on Signal Processing 45(2), 1997.
"""

from typing import NamedTuple

from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_segments
from icasep.errors import WarningRecord
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.joint_diagonalization import compute_min_diagonal_distance, diagonalize_jointly
from icasep.ica.result import MethodResult
from icasep.ica.statistics.lagged_covariance import compute_gap_standard_error, compute_lagged_covariances


class LagSelectionSettings(NamedTuple):
    """The evenly spaced lags of `lag="auto"`."""

    lag_count: int = 12
    max_autocorrelation: float = 0.5
    """The spacing doubles until the mean autocorrelation at the longest lag is below this."""
    min_samples_per_lag: int = 8
    """It also stops doubling when the longest lag, times this, reaches the length of the subsample."""


LAG_SELECTION = LagSelectionSettings()
# The RMS difference between two sources' autocorrelations that makes them identifiable.
MIN_DISTANCE_STANDARD_ERRORS = 2
SIMILAR_SPECTRA_WARNING = WarningRecord(
    "similar_spectra",
    "Two sources have the same spectrum, so sobi cannot separate them. Try auto, which also uses their "
    "densities and loudness.",
)


def solve(data: PreprocessedData, runner: IterationRunner, *, lag: int | str) -> MethodResult:
    """Separate sources with different spectra.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    lag : int or "auto"
        The longest lag, in samples. Every lag from 1 up to it is used.

    Returns
    -------
    MethodResult
        With an orthogonal W of shape (dimension_count, dimension_count).
    """
    whitened = runner.cache.load(data.contiguous_whitened)
    lags = select_lags(whitened) if isinstance(lag, str) else list(range(1, lag + 1))

    covariances = compute_lagged_covariances(whitened, lags)
    unmixing, status = diagonalize_jointly(covariances, runner, whitened.sample_count)

    threshold = MIN_DISTANCE_STANDARD_ERRORS * compute_gap_standard_error(whitened)
    has_similar_sources = compute_min_diagonal_distance(covariances, unmixing) < threshold
    warnings = [SIMILAR_SPECTRA_WARNING] if has_similar_sources else []
    return MethodResult(unmixing, status, warnings=warnings, details={"lags": lags})


def select_lags(whitened: Signal) -> list[int]:
    """Select evenly spaced lags, further apart for an oversampled signal, whose short lags are redundant."""
    settings = LAG_SELECTION
    subsample = select_segments(whitened, segment_count=8, segment_length=4096)
    stride = 1
    while settings.min_samples_per_lag * settings.lag_count * stride < subsample.sample_count:
        covariance = compute_lagged_covariances(subsample, [settings.lag_count * stride])[0]
        if covariance.trace() < settings.max_autocorrelation * whitened.channel_count:
            break
        stride *= 2
    lag_count = min(settings.lag_count, whitened.sample_count // 4)
    return [stride * multiple for multiple in range(1, lag_count + 1)]
