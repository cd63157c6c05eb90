"""A zero-phase Butterworth high-pass filter for signals of any length."""

from collections.abc import Callable

import numpy as np

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.blocks import choose_block_length, iterate_block_ranges, map_block_ranges
from icasep.dsp.signal import Signal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.threads import map_parallel

# The impulse response is negligible after this many periods of the cutoff frequency.
SETTLING_PERIODS = 4
# The trend is a cubic B-spline with this many knots per period of the cutoff, which aliases at -90 dB.
KNOTS_PER_PERIOD = 16
MIN_KNOT_SPACING_SAMPLES = 4
FFT_BLOCK_VALUES = 1 << 19


def apply_highpass(signal: Signal, cutoff: float) -> Signal:
    """Apply the response of a fourth-order Butterworth high-pass filter run forwards and backwards.

    `cutoff` is in cycles per sample. The result has the shape of `signal`.
    """
    knot_spacing = int(min(1 / cutoff, signal.sample_count / 2) / KNOTS_PER_PERIOD)
    if knot_spacing < MIN_KNOT_SPACING_SAMPLES:
        return _apply_frequency_response(signal, cutoff, lambda f: 1 - compute_butterworth_gain(f, cutoff))
    return _SplineDetrendedSignal(signal, cutoff, knot_spacing)


def compute_butterworth_gain(frequencies: Array, cutoff: float) -> Array:
    """Compute |H(f)|² of a fourth-order Butterworth low-pass filter: its gain when run in both directions."""
    gain: Array = 1 / (1 + (frequencies / cutoff) ** 8)
    return gain


class _SplineDetrendedSignal(Signal):
    """A signal minus its low-pass trend, which is filtered and stored at the rate of its spline knots."""

    def __init__(self, base: Signal, cutoff: float, knot_spacing: int) -> None:
        self.channel_count, self.sample_count = base.channel_count, base.sample_count
        self._base, self._knot_spacing = base, knot_spacing
        # The four polynomial pieces of the cubic B-spline, of shape (4, knot_spacing).
        t = (np.arange(knot_spacing) + 0.5) / knot_spacing
        self._basis = (
            np.array([(1 - t) ** 3, 4 - 3 * t * t * (2 - t), 4 - 3 * (1 - t) ** 2 * (1 + t), t**3]) / 6
        )
        block_length = -(-choose_block_length(base) // knot_spacing) * knot_spacing
        decimated = spool_blocks(
            map_block_ranges(base, self._decimate_block, block_length), base.channel_count
        )
        # Decimation and interpolation by the spline each have a sinc⁴ response, which is equalised here.
        knot_cutoff = cutoff * knot_spacing
        self._knots = _apply_frequency_response(
            decimated, knot_cutoff, lambda f: compute_butterworth_gain(f, knot_cutoff) / np.sinc(f) ** 8
        )

    def _decimate_block(self, start: int, stop: int) -> Array:
        """Compute the spline-weighted mean of the samples around each knot."""
        spacing = self._knot_spacing
        block = self._base.read(start, min(stop + 3 * spacing, self.sample_count))
        partial_means = split_segments(np.ascontiguousarray(block), spacing) @ (self._basis.T / spacing)
        knot_count = max(partial_means.shape[1] - 3, 0)
        return np.asarray(sum(partial_means[:, k : k + knot_count, 3 - k] for k in range(4)))

    def read(self, start: int, stop: int) -> Array:
        first, last = start // self._knot_spacing, stop // self._knot_spacing + 1
        knots = self._read_knots(first, last)
        trend = np.stack([knots[:, k : k + last - first] for k in range(4)], 2).reshape(-1, 4) @ self._basis
        origin = first * self._knot_spacing
        trend = trend.reshape(self.channel_count, -1)[:, start - origin : stop - origin]
        return np.asarray(self._base.read(start, stop) - trend)

    def _read_knots(self, first: int, last: int) -> Array:
        """Read the knots that support spline intervals `first` to `last` (exclusive)."""
        knot_count = self._knots.sample_count
        start, stop = max(min(first - 3, knot_count - 5), 0), min(max(last, 5), knot_count)
        knots = self._knots.read(start, stop)
        if start > 0 and stop < knot_count:
            return knots
        # Knots whose support extends past an end of the signal are extrapolated by odd reflection.
        extended = np.pad(knots, ((0, 0), (3, 4)), "reflect", reflect_type="odd")
        return extended[:, first - start : last + 3 - start]


def _apply_frequency_response(
    signal: Signal, cutoff: float, compute_gain: Callable[[Array], Array]
) -> Signal:
    """Filter by overlap-save with a real frequency response. `cutoff` sets the length of the overlap."""
    margin = min(int(SETTLING_PERIODS / cutoff), signal.sample_count - 1)
    min_block_length = min(max(2 * margin, FFT_BLOCK_VALUES // signal.channel_count), signal.sample_count)
    fft_length = 1 << (min_block_length + 2 * margin - 1).bit_length()
    response = compute_gain(np.fft.rfftfreq(fft_length))

    # These weights give the intercept of the least-squares line through a quarter period at a channel's end.
    fit_length = int(np.clip(0.25 / cutoff, 2, margin + 1))
    intercept_weights = np.linalg.pinv(np.vander(np.linspace(0, 1, fit_length), 2))[1]

    def filter_channel(channel: Array, pad_before: int) -> Array:
        pad_after = fft_length - pad_before - len(channel)
        padded = np.pad(channel.astype(np.float64), (pad_before, pad_after), "reflect")
        # Odd reflection continues a trend. It is about the intercept, as a noisy end sample would add a step.
        for padding, samples_from_edge in (
            (slice(pad_before), channel),
            (slice(pad_before + len(channel), None), channel[::-1]),
        ):
            padded[padding] = 2 * (intercept_weights @ samples_from_edge[:fit_length]) - padded[padding]
        filtered = np.fft.irfft(np.fft.rfft(padded - channel[0]) * response)
        return np.asarray(filtered + response[0] * channel[0])

    def filter_block(start: int, stop: int) -> Array:
        read_start = max(start - margin, 0)
        channels = list(signal.read(read_start, min(stop + margin, signal.sample_count)))
        rows = map_parallel(lambda channel: filter_channel(channel, margin - (start - read_start)), channels)
        return np.array(rows)[:, margin : margin + stop - start]

    block_ranges = iterate_block_ranges(signal, fft_length - 2 * margin)
    return spool_blocks((filter_block(start, stop) for start, stop in block_ranges), signal.channel_count)
