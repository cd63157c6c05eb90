"""Centring and whitening as the options request, with the checks that a method needs of its input."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np

from icasep import registry
from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import Signal
from icasep.errors import InputError, OptionError
from icasep.formatting import format_option, select_for_caller
from icasep.ica.data import CenteredData, PreprocessedData, whiten
from icasep.ica.scan.audio_detection import is_audio_by_metadata
from icasep.ica.scan.channel_kinds import compute_rms_by_kind, get_channel_kinds
from icasep.ica.scan.data_scan import DataScan, require_enough_samples, scan_data
from icasep.ica.scan.nonstationarity import highpass_scan
from icasep.ica.scan.truncated_pca import count_components_for_variance
from icasep.ica.whitening import compute_whitening
lazy from icasep.ica.statistics.factor_analysis import estimate_source_count


def center_for_method(mixture: Mixture, method: str, options: Mapping[str, Any]) -> CenteredData:
    """Check the mixture's shape against `method`, then scan and centre it."""
    n_components = options["n_components"]
    if n_components == "auto" or not registry.METHODS[method].reduces_by_pca:
        n_components = None
    _check_channel_count(mixture.signal, n_components, dereverb=options.get("dereverb", False))
    if options["highpass"] is not None and not commutes_with_filter(method):
        raise OptionError(
            f"{method} cannot use {format_option('highpass')}: a model of the filtered channels is not valid "
            "for the unfiltered ones. Omit the option, or use another method."
        )
    return center(mixture, scan_mixture(mixture, options["exclude"], n_components), options["highpass"])


def scan_mixture(
    mixture: Mixture, exclude: list[list[Any]] | None = None, n_components: float | None = None
) -> DataScan:
    """Find the valid samples of a mixture, and their mean and covariance.

    Parameters
    ----------
    mixture : Mixture
        Of shape (channel_count, sample_count).
    exclude : list of [start, stop], optional
        Intervals in seconds that are not fitted; None as a stop means the end. An empty list also overrides
        the intervals that the mixture marks as bad.
    n_components : float, optional
        The number of principal components, or the fraction of the variance, that a fit will keep.
    """
    signal = mixture.signal
    marked_intervals = {} if exclude == [] else dict(mixture.marked_intervals)
    if exclude:
        seconds = np.array([(start, np.inf if stop is None else stop) for start, stop in exclude])
        ranges = np.rint(seconds * _require_sample_rate(mixture.sample_rate, "exclude")).clip(
            0, signal.sample_count
        )
        marked_intervals["excluded"] = IntervalSet(signal.sample_count, ranges)
    is_bad = [channel.bad for channel in mixture.channels]
    n_components = n_components if n_components and n_components < signal.channel_count else None
    return scan_data(signal, marked_intervals, is_bad, mixture.discontinuities, n_components)


def center(mixture: Mixture, raw_scan: DataScan, highpass_hz: float | None) -> CenteredData:
    """Centre a scanned mixture, after a high-pass filter if `highpass_hz` is given."""
    if not np.diag(raw_scan.covariance).any():
        raise InputError("Every channel is silent or constant, so there is nothing to separate.")
    scan, cutoff, sample_rate = raw_scan, None, mixture.sample_rate
    if highpass_hz is not None:
        cutoff = highpass_hz / _require_sample_rate(sample_rate, "highpass")
        if cutoff >= 0.5:
            raise OptionError(
                f"{format_option('highpass')} must be below half the sample rate of {sample_rate:g} Hz, "
                f"not {highpass_hz:g}."
            )
        scan = highpass_scan(raw_scan, cutoff)
    channel_kinds = get_channel_kinds(mixture.channels)
    declared_audio = is_audio_by_metadata(sample_rate, (channel.kind for channel in mixture.channels))
    return CenteredData(scan, raw_scan, cutoff, sample_rate, declared_audio, channel_kinds)


def select_source_count(data: CenteredData, method: str, options: Mapping[str, Any]) -> int | None:
    """Resolve `n_components`, which may be a count, a fraction of the variance or "auto", to a count."""
    n_components = options["n_components"]
    if n_components == "auto":
        if not registry.METHODS[method].reduces_by_pca:
            return None
        return estimate_source_count(_equalize_channel_kinds(data), data.sample_count)
    if n_components is None or n_components >= 1:
        return None if n_components is None else int(n_components)
    if len(set(data.channel_kinds)) > 1 and not data.raw_scan.is_high_dimensional:
        whitening = compute_whitening(_equalize_channel_kinds(data))
    else:
        whitening = compute_whitening(data.covariance, data.raw_scan.estimate_quantization_variance)
    source_count = count_components_for_variance(n_components, whitening.variance_fractions)
    require_enough_samples(data.raw_scan.valid_signal, n_components=source_count)
    return source_count


def whiten_for_method(
    centered: CenteredData, method: str, options: Mapping[str, Any], source_count: int | None
) -> PreprocessedData:
    """Whiten, with a PCA reduction to `source_count` if `method` needs one, and check the rank."""
    max_dimensions = source_count if registry.METHODS[method].reduces_by_pca else None
    data = whiten(centered, max_dimensions, is_symmetric=options.get("whitening") == "symmetric")
    _check_rank(data, method, source_count or 0)
    return data


def commutes_with_filter(method: str) -> bool:
    """Whether the model that `method` fits to filtered channels is valid for the unfiltered ones."""
    kind = registry.METHODS[method].model_kind
    return kind == "linear" or bool(resolve_name(registry.TRANSFORM_CLASSES[kind]).commutes_with_filter)


def _equalize_channel_kinds(data: CenteredData) -> Array:
    """Return the covariance with every kind of channel scaled to the same level."""
    rms = compute_rms_by_kind(np.diag(data.covariance), data.channel_kinds)
    covariance: Array = data.covariance / rms / rms[:, None]
    return covariance


def _check_channel_count(signal: Signal, n_components: float | None, *, dereverb: bool) -> None:
    if signal.channel_count < 2:
        remedy = select_for_caller(
            command="If each channel is in its own file, give all the files.",
            python="Give one column per channel.",
        )
        if dereverb:
            call = select_for_caller(
                command="`icasep debleed FILE --dereverb -o DIR`",
                python="icasep.debleed(x, sample_rate, dereverb=True)",
            )
            remedy += f" To remove only its reverberation, use {call}."
        raise InputError(f"There is only one channel, and separation needs at least two. {remedy}")
    is_over_limit = (n_components or signal.channel_count) > registry.MAX_CHANNEL_COUNT
    # More channels than samples get the scan's error, which suggests transposing.
    if is_over_limit and signal.channel_count <= signal.sample_count:
        raise InputError(
            f"There are {signal.channel_count} channels, and the limit is {registry.MAX_CHANNEL_COUNT}. "
            f"Select fewer, or reduce them by PCA, as with {format_option('n_components', 20)}."
        )


def _check_rank(data: PreprocessedData, method: str, source_count: int) -> None:
    spec, rank = registry.METHODS[method], data.whitening.rank
    if rank < 2:
        raise InputError(
            "The channels hold only one signal: they are copies of each other (dual mono), or all but one "
            "are silent. Separation needs at least two different mixtures."
        )
    is_underdetermined = spec.allows_underdetermined and source_count > len(data.mean)
    if spec.reduces_by_pca and source_count > rank and not is_underdetermined:
        raise InputError(
            f"{method} cannot find {source_count} sources in {rank} independent channels. "
            f"Lower {format_option('n_components')}, or use the method sparse (no delays) or room."
        )
    if data.dimension_count > spec.max_channel_count:
        remedy = (
            f"Reduce them with {format_option('n_components')}" if spec.reduces_by_pca else "Select fewer"
        )
        raise InputError(
            f"{method} takes at most {spec.max_channel_count} independent channels, and there are "
            f"{data.dimension_count}. {remedy}, or use the method fastica or picard."
        )


def _require_sample_rate(sample_rate: float | None, option: str) -> float:
    if sample_rate is None:
        raise OptionError(
            f"{format_option(option)} needs the sample rate. Set it with {format_option('sample_rate')}."
        )
    return sample_rate
