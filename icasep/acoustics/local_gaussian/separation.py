"""Separation by the local Gaussian model, alternating between the variances and the Wiener estimates.

One time-frequency bin says little about the variances, so they are first fitted to its neighbourhood, and
then refitted from each estimated source's pauses, spectrum and transients. The estimates at two frame lengths
have different errors, and are averaged.
"""

import math
import os
import threading
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from icasep.acoustics.local_gaussian.model import LocalGaussianModel, create_stft_pair
from icasep.acoustics.local_gaussian.updates import (
    EPSILON,
    compute_posterior_variances,
    compute_wiener_estimate,
)
from icasep.acoustics.local_gaussian.variance_estimation import VarianceEstimator
from icasep.dsp.arrays import Array
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.stft import Stft
from icasep.dsp.threads import map_parallel

CHUNK_VALUES = 1 << 20
# Each chunk holds many spectrograms, so their number must not grow with the number of cores.
MAX_CONCURRENT_CHUNKS = 2
ERROR_ESTIMATE_ITERATIONS = 4


@cache
def _get_chunk_semaphore(process_id: int) -> threading.BoundedSemaphore:
    """Each process has its own, since a forked child must not wait for its parent's threads."""
    return threading.BoundedSemaphore(MAX_CONCURRENT_CHUNKS)


class SeparatedSignal(Signal):
    """The sources of a whitened mixture, computed in overlapping chunks when read."""

    def __init__(self, whitened: Signal, model: LocalGaussianModel) -> None:
        self._whitened, self._model = whitened, model
        self.channel_count, self.sample_count = model.directions.shape[1], whitened.sample_count

    def read(self, start: int, stop: int) -> Array:
        long_stft, short_stft = create_stft_pair(self._model.frame_length)
        alignment = math.lcm(long_stft.hop_length, short_stft.hop_length)
        margin_frames = self._model.settings.count_context_frames(long_stft) // 2 + 4
        margin = alignment * math.ceil(long_stft.hop_length * margin_frames / alignment)
        chunk_length = max(CHUNK_VALUES // self.channel_count, margin)
        block = np.empty((self.channel_count, stop - start), np.float32)
        for chunk_start in range(start, stop, chunk_length):
            chunk_stop = min(chunk_start + chunk_length, stop)
            read_start = max(chunk_start // alignment * alignment - margin, 0)
            read_stop = min(chunk_stop + margin, self.sample_count)
            with _get_chunk_semaphore(os.getpid()):
                sources = separate_sources(self._whitened.read(read_start, read_stop), self._model)
            chunk = sources[:, chunk_start - read_start : chunk_stop - read_start]
            block[:, chunk_start - start : chunk_stop - start] = chunk
        return block


def separate_sources(whitened: Array, model: LocalGaussianModel) -> Array:
    """Separate a mixture of shape (dimension_count, sample_count) to shape (source_count, sample_count)."""
    estimators = [
        VarianceEstimator(stft, stft.compute_stft(InMemorySignal(whitened)), model)
        for stft in create_stft_pair(model.frame_length)
    ]

    def estimate_sources(estimate_variances: Callable[[VarianceEstimator], Array]) -> Array:
        def apply_wiener_filter(estimator: VarianceEstimator) -> Array:
            spectra = estimator.map_bins(
                compute_wiener_estimate, estimate_variances(estimator), estimator.spectra, np.complex64
            )
            return np.vstack(
                [estimator.stft.compute_istft(source[None], 0, 0, whitened.shape[1]) for source in spectra]
            )

        sources, short_frame_sources = map_parallel(apply_wiener_filter, estimators)
        sources += short_frame_sources
        sources /= 2
        return sources

    sources = estimate_sources(VarianceEstimator.fit_neighborhoods)
    for _ in range(model.settings.refinement_count):
        sources = estimate_sources(partial(VarianceEstimator.refit_variances, sources=sources))
    return estimate_sources(
        lambda estimator: estimator.predict_variances(sources, model.settings.final_exponents)
    )


def estimate_signal_to_error(stft: Stft, spectra: Array, model: LocalGaussianModel) -> Array:
    """Estimate each source's power over the expected error of its Wiener estimate, from whitened spectra."""
    settings = model.settings._replace(neighborhood_iterations=ERROR_ESTIMATE_ITERATIONS)
    estimator = VarianceEstimator(stft, spectra, model._replace(settings=settings))
    variances = estimator.fit_neighborhoods()
    errors = estimator.map_bins(compute_posterior_variances, variances, spectra)
    ratios: Array = (variances.sum((1, 2), np.float64) + EPSILON) / (errors.sum((1, 2), np.float64) + EPSILON)
    return ratios
