"""The scan of a recording: which samples and channels are valid, and their mean and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import (
    MaskedSignal,
    NanFilledSignal,
    find_gaps,
    interpolate_intervals,
    select_intervals,
)
from icasep.dsp.signal import LinearTransformSignal, MappedSignal, Signal, StackedSignal
from icasep.dsp.subsampling import select_subsample
from icasep.errors import InputError
from icasep.formatting import format_list, format_option, select_for_caller
from icasep.ica.scan.ar_interpolation import interpolate_autoregressive
from icasep.ica.scan.clipping import Clipping, compute_clipping_polarity, find_clipping_limits
from icasep.ica.scan.moments import Moments, compute_median_and_spread, compute_moments
from icasep.ica.scan.outliers import OUTLIER_THRESHOLDS, find_outliers
from icasep.ica.scan.quantization import estimate_quantization_variance
from icasep.ica.scan.segment_offsets import OffsetCorrectedSignal
from icasep.ica.scan.silence import find_silence
from icasep.ica.scan.truncated_pca import ImplicitCovariance
from icasep.registry import MAX_CHANNEL_COUNT

SUBSAMPLE_LENGTH = 1024
MIN_SAMPLE_COUNT = 10
MIN_SAMPLES_PER_DIMENSION = 2
# A shorter gap is interpolated for lags and frames. One this long would be a pause common to all sources.
LONG_GAP_SAMPLES = 64
# A channel with a larger fraction of invalid values is excluded, so that the others keep enough samples.
MAX_INVALID_FRACTION = 0.5
# The square of a smaller deviation is too near underflow.
MIN_SPREAD = 1e-140
# The causes of exclusion that mean a sample's values are wrong.
FAULT_CAUSES = ("gaps", "outliers", "clipping")
# The causes that come from the user or from annotations in the input.
USER_CAUSES = ("annotated", "excluded")


@dataclass(frozen=True)
class DataScan:
    """A signal with its excluded samples and channels. Derived signals and statistics are cached on use."""

    input_signal: Signal
    exclusions: dict[str, IntervalSet] = field(default_factory=dict)
    """The samples that are not fitted, by cause."""
    bad_channels: dict[str, Array] = field(default_factory=dict)
    """Boolean masks of shape (channel_count,), by cause."""
    clipping: Clipping | None = None
    before_offset_correction: DataScan | None = None
    """The scan of the uncorrected input, whose values are still on the quantisation grid."""
    n_components: float | None = None
    """The number of principal components required or, if below 1, their fraction of the variance."""

    @cached_property
    def signal(self) -> Signal:
        """Every sample of the input, with zeros in the bad channels."""
        if not self.bad_channels:
            return self.input_signal
        is_bad = np.any(list(self.bad_channels.values()), axis=0)[:, None]
        return MappedSignal(self.input_signal, lambda block: np.where(is_bad, 0, block))

    @cached_property
    def valid_intervals(self) -> IntervalSet:
        """The samples that are not excluded."""
        if self.exclusions:
            return ~self.get_exclusions(*self.exclusions)
        return IntervalSet(self.input_signal.sample_count, (0, self.input_signal.sample_count))

    @property
    def faulty_intervals(self) -> IntervalSet:
        """The samples that are excluded for a fault, and not also by the user."""
        return self.get_exclusions(*FAULT_CAUSES) - self.get_exclusions(*USER_CAUSES)

    @cached_property
    def valid_signal(self) -> Signal:
        """The valid samples, concatenated, for statistics that ignore time order."""
        return select_intervals(self.signal, self.valid_intervals)

    @cached_property
    def repaired_signal(self) -> Signal:
        """Every sample of the input, with estimates in place of missing, clipped and outlying values."""
        return _repair_faults(self)

    @cached_property
    def subsample(self) -> Array:
        """Up to `SUBSAMPLE_LENGTH` valid samples, of shape (channel_count, length), in float64."""
        subsample = select_subsample(self.valid_signal, SUBSAMPLE_LENGTH)
        return np.ascontiguousarray(subsample.read(0, subsample.sample_count), np.float64)

    @cached_property
    def sorted_subsample(self) -> Array:
        return np.sort(self.subsample)

    @property
    def is_high_dimensional(self) -> bool:
        """Whether truncated PCA replaces a covariance matrix that is too large, or has too few samples."""
        signal = self.valid_signal
        return self.n_components is not None and (
            signal.channel_count > MAX_CHANNEL_COUNT or signal.sample_count < get_min_sample_count(signal)
        )

    @cached_property
    def moments(self) -> Moments:
        """The moments of the valid samples."""
        n_components = self.n_components if self.is_high_dimensional else None
        return compute_moments(self.valid_signal, self.sorted_subsample, n_components)

    @property
    def mean(self) -> Array:
        return self.moments.mean

    @property
    def covariance(self) -> Array:
        return self.moments.covariance

    def get_exclusions(self, *causes: str) -> IntervalSet:
        """Return the union of the samples that are excluded for any of `causes`."""
        selected = (intervals for cause, intervals in self.exclusions.items() if cause in causes)
        return reduce(or_, selected, IntervalSet(self.signal.sample_count))

    def to_input_indices(self, indices: Array) -> Array:
        """Convert sample indices of `valid_signal` to those of the input."""
        return MaskedSignal(self.signal, self.valid_intervals).to_base_indices(indices)

    def make_contiguous(self, signal: Signal | None = None) -> Signal:
        """Interpolate short excluded intervals and omit long ones, for statistics of lags and frames.

        `signal` is as long as the input, and is `self.signal` by default.
        """
        signal = signal or self.signal
        if self.valid_intervals.sample_count == self.signal.sample_count:
            return signal
        return select_intervals(
            interpolate_intervals(signal, ~self.valid_intervals), self.contiguous_intervals
        )

    @property
    def contiguous_intervals(self) -> IntervalSet:
        """The samples that `make_contiguous` keeps."""
        return ~(~self.valid_intervals).drop_shorter_than(LONG_GAP_SAMPLES)

    def estimate_quantization_variance(self) -> Array:
        """Estimate the variance of each channel's quantisation noise."""
        return estimate_quantization_variance((self.before_offset_correction or self).sorted_subsample)

    def compute_moments_with_silence(self) -> tuple[Array, Array]:
        """Compute the mean and covariance of the valid and silent samples, which set the sources' scale."""
        silence = self.exclusions.get("silence")
        if not silence:
            return self.mean, self.covariance
        if self.is_high_dimensional:
            with_silence = replace(self, exclusions={"others": ~(self.valid_intervals | silence)})
            return with_silence.mean, with_silence.covariance
        silent = DataScan(select_intervals(self.signal, silence))
        is_active = np.diag(self.covariance) > 0
        offset = np.where(is_active, silent.mean - self.mean, 0)
        fraction = silence.sample_count / (silence.sample_count + self.valid_intervals.sample_count)
        covariance = (1 - fraction) * (self.covariance + fraction * np.outer(offset, offset))
        covariance += fraction * np.outer(is_active, is_active) * silent.covariance
        return self.mean + fraction * offset, covariance

    def exclude_intervals(self, cause: str, intervals: IntervalSet | None) -> DataScan:
        """Return a scan without `intervals`. Raise `InputError` if too few samples remain."""
        if not intervals:
            return self
        merged = intervals | self.exclusions.get(cause, intervals)
        scan = replace(self, exclusions=self.exclusions | {cause: merged})
        require_enough_samples(scan.valid_signal, list(scan.exclusions), self.n_components)
        return scan

    def exclude_channels(self, cause: str, is_bad: Array) -> DataScan:
        """Return a scan without the channels flagged in `is_bad`, of shape (channel_count,)."""
        return replace(self, bad_channels=self.bad_channels | {cause: is_bad}) if is_bad.any() else self


def scan_data(
    mixture: Signal,
    marked_intervals: dict[str, IntervalSet] | None = None,
    is_bad_channel: Sequence[bool] = (),
    discontinuities: Sequence[int] = (),
    n_components: float | None = None,
) -> DataScan:
    """Exclude silence, gaps, outliers and clipping from a mixture, and compute the moments of the rest.

    Fault-free data takes one pass. The search for each fault runs only if that pass shows evidence of it.

    Parameters
    ----------
    mixture : Signal of shape (channel_count, sample_count)
    marked_intervals : dict, optional
        Samples to exclude in any case, by cause.
    is_bad_channel : sequence of length channel_count, optional
        Channels to exclude in any case.
    discontinuities : sequence of int
        The sample indices at which the recording resumes after a pause. Each segment's offset is removed.
    n_components : float, optional
        The number of principal components required or, if below 1, their fraction of the variance.

    Raises
    ------
    InputError
        If too few samples are valid, or their covariance cannot be represented.
    """
    require_enough_samples(mixture, n_components=n_components)
    scan = DataScan(mixture, n_components=n_components)
    scan = scan.exclude_channels("marked", np.array(is_bad_channel, bool))
    for cause, intervals in (marked_intervals or {}).items():
        scan = scan.exclude_intervals(cause, intervals)
    # The statistics skip marked samples, so they would not reveal a gap there.
    has_marked_samples = bool(scan.exclusions)
    scan = _exclude_silence(scan)
    if has_marked_samples or _has_nonfinite_values(scan):
        scan = _exclude_gaps(scan)
    scan = _exclude_outliers(scan)
    scan = _exclude_clipping(scan)
    _require_representable_covariance(scan)
    if not discontinuities:
        return scan
    corrected = OffsetCorrectedSignal(scan.input_signal, discontinuities, scan.valid_intervals)
    return _exclude_outliers(replace(scan, input_signal=corrected, before_offset_correction=scan))


def _exclude_silence(scan: DataScan) -> DataScan:
    silence = find_silence(scan.signal, scan.subsample)
    min_sample_count = get_min_sample_count(scan.input_signal, scan.n_components)
    if not silence or (scan.valid_intervals - silence).sample_count < min_sample_count:
        return scan
    return scan.exclude_intervals("silence", silence - ~scan.valid_intervals)


def _has_nonfinite_values(scan: DataScan) -> bool:
    return not (np.isfinite(scan.subsample).all() and np.isfinite(scan.moments.extrema.values).all())


def _exclude_gaps(scan: DataScan) -> DataScan:
    is_missing = ~np.isfinite(scan.subsample)
    has_data = ~is_missing.all(0)
    if not has_data.any():
        raise InputError("Nearly every value is missing. Select a segment that contains data.")
    scan = scan.exclude_channels("empty", is_missing[:, has_data].mean(1) > MAX_INVALID_FRACTION)
    return scan.exclude_intervals("gaps", find_gaps(scan.signal))


def _exclude_outliers(scan: DataScan) -> DataScan:
    median, spread = compute_median_and_spread(scan.sorted_subsample)
    deviations = np.abs(scan.moments.extrema.values - median[:, None])
    if (deviations <= OUTLIER_THRESHOLDS.min_distance_ratio * spread[:, None]).all():
        return scan
    signal = scan.valid_signal
    if isinstance(covariance := scan.covariance, ImplicitCovariance):
        # An outlier that is large enough to matter lies in the principal subspace.
        _, eigenvectors = covariance.principal_components
        signal = LinearTransformSignal(signal, eigenvectors.T, scan.mean)
        median, spread = compute_median_and_spread(DataScan(signal).sorted_subsample)
    indices = scan.to_input_indices(find_outliers(signal, median, spread))
    return scan.exclude_intervals("outliers", IntervalSet.from_indices(scan.signal.sample_count, indices))


def _exclude_clipping(scan: DataScan) -> DataScan:
    limits = find_clipping_limits(scan.valid_signal, scan.sorted_subsample, scan.moments.extrema)
    if np.isnan(limits).all():
        return scan
    is_saturated = np.abs(compute_clipping_polarity(scan.subsample, limits)).mean(1) > MAX_INVALID_FRACTION
    limits[is_saturated] = np.nan
    polarity = MappedSignal(scan.input_signal, lambda block: compute_clipping_polarity(block, limits))
    clipping = Clipping(is_clipped=np.isfinite(limits).any(1), polarity=polarity)
    scan = replace(scan.exclude_channels("railed", is_saturated), clipping=clipping)
    return scan.exclude_intervals(
        "clipping", IntervalSet.from_predicate(polarity, lambda block: block.any(0))
    )


def _repair_faults(scan: DataScan) -> Signal:
    scans = [scan]
    if scan.get_exclusions(*USER_CAUSES):
        # The search for faults skipped the marked intervals, which is where most faults are.
        exclusions = {
            cause: samples for cause, samples in scan.exclusions.items() if cause not in USER_CAUSES
        }
        scans.append(
            _exclude_clipping(_exclude_outliers(replace(scan, exclusions=exclusions, clipping=None)))
        )
    complete_scan = scans[-1]
    if not complete_scan.faulty_intervals:
        return scan.signal
    signal = NanFilledSignal(scan.signal, complete_scan.get_exclusions("outliers"))
    if scan.is_high_dimensional:
        # With so many channels, one value has little effect on the sources, so the mean is enough.
        mean = scan.mean[:, None]
        return MappedSignal(signal, lambda block: np.where(np.isfinite(block), block, mean))
    polarity = _sum_clipping_polarities(scans, signal)
    std = np.sqrt(np.diag(scan.covariance))
    return interpolate_autoregressive(signal, polarity, scan.valid_intervals, scan.mean, std)


def _sum_clipping_polarities(scans: list[DataScan], signal: Signal) -> Signal:
    """Sum the clipping polarities from several scans of `signal`. Without clipping the sum is zero."""
    polarities = [scan.clipping.polarity for scan in scans if scan.clipping]
    if not polarities:
        return MappedSignal(signal, np.zeros_like)
    return MappedSignal(
        StackedSignal(polarities),
        lambda block: np.sum(np.split(block, len(polarities)), 0),
        signal.channel_count,
    )


def _require_representable_covariance(scan: DataScan) -> None:
    _, spread = compute_median_and_spread(scan.sorted_subsample)
    if not np.isfinite(np.diag(scan.covariance)).all() or ((spread > 0) & (spread < MIN_SPREAD)).any():
        raise InputError("The values are too large or too small to square. Rescale them to within 1e±140.")


def get_min_sample_count(mixture: Signal, n_components: float | None = None) -> int:
    """Return the number of samples needed to fit `n_components` sources, by default one per channel."""
    return max(MIN_SAMPLE_COUNT, MIN_SAMPLES_PER_DIMENSION * int(n_components or mixture.channel_count))


def require_enough_samples(
    mixture: Signal, causes: Sequence[str] = (), n_components: float | None = None
) -> None:
    """Raise `InputError` if `mixture` is too short. `causes` are those of the exclusions already applied."""
    min_sample_count = get_min_sample_count(mixture, n_components)
    if mixture.sample_count >= min_sample_count:
        return
    exclusions = f" after exclusions ({format_list(causes)})" if causes else ""
    has_source_count = n_components is not None and n_components > 1
    dimensions = f"{n_components} sources" if has_source_count else f"{mixture.channel_count} channels"
    raise InputError(
        f"Too few samples: {mixture.sample_count}{exclusions}, and {dimensions} need at least "
        f"{min_sample_count}. {_format_sample_count_remedy(mixture, causes)}"
    )


def _format_sample_count_remedy(mixture: Signal, causes: Sequence[str]) -> str:
    if "excluded" in causes:
        return f"Shorten the intervals of the option {format_option('exclude')}."
    if "annotated" in causes:
        return f"To fit the intervals that are annotated as bad, pass {format_option('exclude', 'none')}."
    remedy = "Record for longer"
    if not causes and 1 < mixture.sample_count < mixture.channel_count:
        transpose = select_for_caller(command=format_option("transpose"), python="x.T")
        remedy = f"If the input is transposed, pass {transpose}. Otherwise record for longer"
    if mixture.sample_count < MIN_SAMPLE_COUNT:
        return f"{remedy}."
    max_source_count = mixture.sample_count // MIN_SAMPLES_PER_DIMENSION
    return f"{remedy}, or request at most {max_source_count} sources with {format_option('n_components')}."
