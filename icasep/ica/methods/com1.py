"""CoM1 (Moreau, Comon): Jacobi sweeps that maximise Σ |κ_i|, where κ_i is the kurtosis of output i.

A rotation of one pair by θ gives κ₁ + κ₂ = m + Re(s e^-4iθ) and κ₁ - κ₂ = Re(d e^-2iθ). The pair's contrast
|κ₁| + |κ₂| is the larger of |κ₁ + κ₂| and |κ₁ - κ₂|, and each of those has its maximum in closed form.

References
----------
P. Comon, "Independent component analysis, a new concept?", Signal Processing 36(3), 1994, for the sweeps.
"""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.jacobi import PairCumulants, run_jacobi_sweeps
from icasep.ica.result import MethodResult
from icasep.ica.statistics.kurtosis import check_zero_kurtosis


def solve(data: PreprocessedData, runner: IterationRunner) -> MethodResult:
    """Separate sources with non-zero kurtosis by a rotation W of shape (dimension_count, dimension_count)."""
    whitened = runner.cache.load(data.whitened)
    unmixing, status = run_jacobi_sweeps(whitened, runner, compute_optimal_angles, exponent=1)
    return MethodResult(unmixing, status, warnings=check_zero_kurtosis(whitened, unmixing, "com1"))


def compute_optimal_angles(pairs: PairCumulants) -> Array:
    """Compute the θ that maximises |κ₁| + |κ₂| for each pair, in radians, with shape (pair_count,)."""
    m, s, d = pairs
    max_sum, sum_angle = np.abs(m) + np.abs(s), np.angle(np.copysign(1, m) * s) / 4
    max_difference, difference_angle = np.abs(d), np.angle(d) / 2
    return np.where(max_sum >= max_difference, sum_angle, difference_angle)
