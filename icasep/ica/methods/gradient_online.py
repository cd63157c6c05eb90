"""The online gradient rule: stochastic ascent on non-Gaussianity, over mini-batches in temporal order.

    Δγ ∝ G(wᵀz) - E{G(ν)} - γ    for a standard normal ν
    Δw ∝ sign(γ) z g(wᵀz)        for each row w of W, which is then orthonormalised

References
----------
A. Hyvärinen, J. Karhunen and E. Oja, "Independent Component Analysis", Wiley, 2001.
"""

from collections.abc import Iterator

import numpy as np

from icasep.dsp.arrays import Array, compute_cosine_distance, orthogonalize_symmetric
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.signal import Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.contrasts import Contrast, create_contrast
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.line_search import limit_step_size
from icasep.ica.result import MethodResult

INITIAL_LEARNING_RATE = 0.3
LEARNING_RATE_DIVISOR = 3
# Long enough for the sign of γ to be reliable.
GAMMA_TIME_CONSTANT_SAMPLES = 2000
# Limits the effect of one outlier on W.
MAX_STEP = 0.2
BATCHES_PER_EPOCH = 200
MIN_BATCH_SAMPLES_PER_DIMENSION = 8
MAX_BATCH_SAMPLES = 4096
CHECKPOINTS_PER_EPOCH = 16


def solve(
    data: PreprocessedData, runner: IterationRunner, *, contrast: str, alpha: float = 1.0
) -> MethodResult:
    """Separate non-Gaussian sources with the online rule, and return the final W.

    `contrast` and `alpha` are those of `fastica.solve`. W has shape (dimension_count, dimension_count).
    """
    initial_unmixing = runner.draw_rotation(data.dimension_count)
    whitened = runner.cache.load(data.whitened)
    epochs = _iterate_epochs(create_contrast(contrast, alpha), whitened, initial_unmixing)
    unmixing, status = runner.run(epochs, initial_unmixing, data.sample_count)
    return MethodResult(unmixing, status)


def iterate_batches(
    contrast: Contrast, whitened: Signal, unmixing: Array, gamma: Array, learning_rate: float, batch_size: int
) -> Iterator[tuple[Array, Array]]:
    """Yield W and γ after each mini-batch. At a fixed learning rate, W tracks a slowly changing mixture.

    Parameters
    ----------
    contrast : Contrast
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (source_count, dimension_count)
        The initial W.
    gamma : ndarray of shape (source_count,)
        The initial γ.
    learning_rate : float
    batch_size : int
        In samples.
    """
    w = unmixing
    for start, stop in iterate_block_ranges(whitened, batch_size):
        z = whitened.read(start, stop)
        y = w.astype(z.dtype) @ z
        gamma_rate = min((stop - start) / GAMMA_TIME_CONSTANT_SAMPLES, 1)
        gamma = gamma + gamma_rate * (contrast.evaluate(y).mean(1) - contrast.gaussian_mean - gamma)
        g, _ = contrast.compute_score(y)
        step = learning_rate / batch_size * np.sign(gamma)[:, None] * (g @ z.T)
        step -= np.vecdot(step, w)[:, None] * w  # The component along w does not change its direction.
        w = orthogonalize_symmetric(w + step * limit_step_size(1, step, MAX_STEP))
        yield w, gamma


def _iterate_epochs(contrast: Contrast, whitened: Signal, unmixing: Array) -> Iterator[Iterate[Array]]:
    """Yield one iterate per pass over the data. Its change is the largest excursion of W within the pass."""
    batch_size = _select_batch_size(whitened)
    checkpoint_interval = max(whitened.sample_count // batch_size // CHECKPOINTS_PER_EPOCH, 1)
    learning_rate, gamma = INITIAL_LEARNING_RATE, np.zeros(len(unmixing))
    while True:
        checkpoints = [unmixing]
        batches = iterate_batches(contrast, whitened, unmixing, gamma, learning_rate, batch_size)
        for batch_index, state in enumerate(batches):
            unmixing, gamma = state
            if batch_index % checkpoint_interval == 0:
                checkpoints.append(unmixing)
        distances = [compute_cosine_distance(unmixing, checkpoint) for checkpoint in checkpoints]
        net_change, excursion = distances[0], max(distances)
        yield Iterate(unmixing, excursion, np.abs(gamma).sum())
        # Anneal once gradient noise moves W further within a pass than the whole pass does.
        if net_change < excursion / 2:
            learning_rate /= LEARNING_RATE_DIVISOR


def _select_batch_size(whitened: Signal) -> int:
    min_size = MIN_BATCH_SAMPLES_PER_DIMENSION * whitened.channel_count
    return max(min(whitened.sample_count // BATCHES_PER_EPOCH, MAX_BATCH_SAMPLES), min_size)
