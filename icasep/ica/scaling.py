"""Output gains, which resolve ICA's scale ambiguity and keep audio below full scale.

The sources have unit variance, and every array of gains has shape (source_count,).
"""

from collections.abc import Iterable

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.statistics import compute_peak_amplitudes
from icasep.ica.model import Model

# Relative to full scale.
MAX_PEAK_AMPLITUDE = 0.98
# Headroom for a peak of this many standard deviations leaves 12 of 24 bits. No real source needs more.
MAX_CREST_FACTOR = 2000
# The factor by which a peak may exceed MAX_PEAK_AMPLITUDE before the sources are clipped.
PEAK_TOLERANCE = 1.01
MAX_PCM_24_AMPLITUDE = 1 - 2**-23


def compute_projection_gains(model: Model) -> Array:
    """Return the gains that give each source the level that it has in its reference channel."""
    weights = model.mixing[model.reference_channels, range(model.mixing.shape[1])]
    return _replace_nonpositive(np.abs(weights))


def compute_peak_gains(sources: Signal) -> Array:
    """Return the gains that normalise each source's peak to `MAX_PEAK_AMPLITUDE`."""
    return MAX_PEAK_AMPLITUDE / _replace_nonpositive(compute_peak_amplitudes(sources))


def compute_common_gain(signals: Iterable[Signal]) -> float:
    """Return the largest gain up to 1 that keeps all `signals` within `MAX_PEAK_AMPLITUDE`."""
    peak = max(compute_peak_amplitudes(signal).max() for signal in signals)
    gain: float = min(1, MAX_PEAK_AMPLITUDE / peak)
    return gain


def limit_gains(gains: Array, sources: Signal, *, preserve_balance: bool) -> tuple[Array, bool]:
    """Reduce `gains` so that the scaled sources stay within `MAX_PEAK_AMPLITUDE`.

    Parameters
    ----------
    preserve_balance : bool
        Whether all sources are attenuated by the same factor.

    Returns
    -------
    gains : ndarray of shape (source_count,)
    needs_clipping : bool
        Whether peaks beyond `MAX_CREST_FACTOR` still exceed the limit.
    """
    crest_factors = _replace_nonpositive(compute_peak_amplitudes(sources))
    attenuations = np.minimum(MAX_PEAK_AMPLITUDE / np.minimum(crest_factors, MAX_CREST_FACTOR) / gains, 1)
    gains = gains * (attenuations.min() if preserve_balance else attenuations)
    return gains, bool((gains * crest_factors).max() > PEAK_TOLERANCE * MAX_PEAK_AMPLITUDE)


def scale_sources(sources: Signal, gains: Array, *, clip: bool) -> Signal:
    """Multiply each source by its gain, and optionally clip it at `MAX_PEAK_AMPLITUDE`."""

    def scale_block(block: Array) -> Array:
        block = block * gains.astype(block.dtype)[:, None]
        return np.asarray(block.clip(-MAX_PEAK_AMPLITUDE, MAX_PEAK_AMPLITUDE)) if clip else block

    return MappedSignal(sources, scale_block)


def scale_residual(residual: Signal, gains: Array, model: Model) -> Signal:
    """Attenuate `residual` as much as `gains` attenuate the sources, and clip it to full scale."""
    gain = float((gains / compute_projection_gains(model)).min(initial=1))
    return MappedSignal(
        residual, lambda block: np.asarray(replace_nonfinite(gain * block).clip(-1, MAX_PCM_24_AMPLITUDE))
    )


def _replace_nonpositive(levels: Array) -> Array:
    """Use 1 for the level of a silent source, so that every level is a valid divisor."""
    divisors: Array = np.where(levels > 0, levels, 1)
    return divisors
