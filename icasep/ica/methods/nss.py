"""NSS: nonstationary source separation, from covariances of the whitened mixture z in consecutive segments.

    C_k = E{z zᵀ} within segment k, whose mean power per dimension is p_k
    W minimises Σ_k off(W (C_k - p_k I) Wᵀ / p_k) over rotations

Here off(M) is the sum of the squared off-diagonal entries of M. The sampling error of C_k grows with p_k, so
the division keeps loud segments from dominating.

References
----------
S. Choi and A. Cichocki, "Blind separation of nonstationary sources in noisy mixtures", Electronics Letters
36, 2000.
"""

import math

import numpy as np

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.blocks import choose_block_length, map_block_ranges
from icasep.dsp.signal import Signal
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.joint_diagonalization import compute_min_diagonal_distance, diagonalize_jointly
from icasep.ica.result import MethodResult

MAX_COVARIANCE_VALUES = 1 << 22
# The limits of `segments="auto"`.
MIN_SEGMENT_SAMPLES = 256
MIN_SEGMENT_SAMPLES_PER_DIMENSION = 8
MAX_AUTO_SEGMENT_COUNT = 4096
# Added to p_k in the divisor. The mean power of z is one.
POWER_FLOOR = 0.01
# The RMS difference between two sources' relative powers that makes them identifiable.
MIN_DISTANCE_STANDARD_ERRORS = 3
SIMILAR_LOUDNESS_WARNING = WarningRecord(
    "similar_loudness",
    "The powers of two sources are constant or change together, so nss cannot separate them. Try auto, "
    "which also uses their densities and spectra.",
)


def solve(data: PreprocessedData, runner: IterationRunner, *, segments: int | str) -> MethodResult:
    """Separate sources whose powers change differently over time.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    segments : int or "auto"
        The number of segments.

    Returns
    -------
    MethodResult
        With an orthogonal W of shape (dimension_count, dimension_count).
    """
    whitened = runner.cache.load(data.whitened)
    segment_count = _select_segment_count(whitened, segments)

    covariances = compute_segment_covariances(whitened, segment_count)
    powers = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / data.dimension_count
    matrices = (covariances - powers * np.eye(data.dimension_count)) / (powers + POWER_FLOOR)
    unmixing, status = diagonalize_jointly(matrices, runner, whitened.sample_count)

    threshold = MIN_DISTANCE_STANDARD_ERRORS * math.sqrt(segment_count / whitened.sample_count)
    has_similar_sources = compute_min_diagonal_distance(matrices, unmixing) < threshold
    warnings = [SIMILAR_LOUDNESS_WARNING] if has_similar_sources else []
    return MethodResult(unmixing, status, warnings=warnings, details={"segments": segment_count})


def compute_segment_covariances(whitened: Signal, segment_count: int) -> Array:
    """Compute E{z zᵀ} in equal segments, with shape (segment_count, dimension_count, dimension_count).

    A segment that is longer than a block is averaged over equal chunks. Leftover samples are ignored.
    """
    block_length, size = choose_block_length(whitened), whitened.channel_count
    chunks_per_segment = math.ceil(whitened.sample_count / segment_count / block_length)
    chunk_length = whitened.sample_count // (segment_count * chunks_per_segment)
    end = segment_count * chunks_per_segment * chunk_length

    def compute_chunk_covariances(start: int, stop: int) -> Array:
        chunks = split_segments(whitened.read(min(start, end), min(stop, end)), chunk_length).swapaxes(0, 1)
        covariances: Array = np.asarray(chunks @ chunks.mT, np.float64) / chunk_length
        return covariances

    blocks = map_block_ranges(
        whitened, compute_chunk_covariances, block_length // chunk_length * chunk_length
    )
    mean: Array = np.concatenate(list(blocks)).reshape(segment_count, chunks_per_segment, size, size).mean(1)
    return mean


def _select_segment_count(whitened: Signal, requested: int | str) -> int:
    max_count = min(whitened.sample_count // 2, MAX_COVARIANCE_VALUES // whitened.channel_count**2)
    if isinstance(requested, str):
        min_length = max(MIN_SEGMENT_SAMPLES, MIN_SEGMENT_SAMPLES_PER_DIMENSION * whitened.channel_count)
        return max(min(whitened.sample_count // min_length, max_count, MAX_AUTO_SEGMENT_COUNT), 2)
    if not 2 <= requested <= max_count:
        raise InputError(
            f"For nss on this recording, {format_option('segments')} must be from 2 to {max_count}, "
            f"not {requested}."
        )
    return requested
