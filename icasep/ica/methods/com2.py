"""CoM2: Jacobi sweeps that maximise Σ κ_i², where κ_i is the kurtosis of output i.

A rotation of one pair by θ gives κ₁ + κ₂ = m + Re(s e^-4iθ) and κ₁ - κ₂ = Re(d e^-2iθ). With u = e^-4iθ, the
pair's contrast is a constant plus a multiple of Re(p u + q u²), where p = 2 m s + d²/2 and q = s²/2. Its
extrema solve Comon's quartic equation.

References
----------
P. Comon, "Independent component analysis, a new concept?", Signal Processing 36(3), 1994.
"""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.jacobi import PairCumulants, run_jacobi_sweeps
from icasep.ica.result import MethodResult
from icasep.ica.statistics.kurtosis import check_zero_kurtosis

NEWTON_ITERATIONS = 8


def solve(data: PreprocessedData, runner: IterationRunner) -> MethodResult:
    """Separate sources with non-zero kurtosis by a rotation W of shape (dimension_count, dimension_count)."""
    whitened = runner.cache.load(data.whitened)
    unmixing, status = run_jacobi_sweeps(whitened, runner, compute_optimal_angles, exponent=2)
    return MethodResult(unmixing, status, warnings=check_zero_kurtosis(whitened, unmixing, "com2"))


def compute_optimal_angles(pairs: PairCumulants) -> Array:
    """Compute the θ that maximises κ₁² + κ₂² for each pair, in radians, with shape (pair_count,).

    With ψ = 4θ - arg s, the contrast varies as a cos ψ + b sin ψ + |q| cos 2ψ, where a + ib = p e^(-i arg s).
    Its maximum is in the quadrant of (a, b). There t = |tan ψ| solves |a| t + 4|q| t / √(1 + t²) = |b|, and
    Newton's method converges to that root monotonically from t = 0.
    """
    m, s, d = pairs
    p = (2 * m * s + d**2 / 2) * np.exp(-1j * np.angle(s))
    a, b, four_q = np.abs(p.real) + 1e-30, np.abs(p.imag), 2 * np.abs(s) ** 2
    t = np.zeros(len(p))
    for _ in range(NEWTON_ITERATIONS):
        cos = 1 / np.hypot(1, t)
        t += (b - (a + four_q * cos) * t) / (a + four_q * cos**3)
    psi = np.arctan2(np.copysign(t, p.imag), np.copysign(1, p.real))
    theta: Array = (np.angle(s) + psi) / 4
    return theta
