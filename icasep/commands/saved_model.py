"""A saved model, and its application to a new recording."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.cache import SignalCache
from icasep.dsp.channels import compute_unit_factor
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import LinearTransformSignal, Signal, scale_channels
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list
from icasep.ica.data import PreprocessedData, detrend, exclude_outlier_segments, whiten
from icasep.ica.model import Model
from icasep.ica.quality.assessment_input import build_assessment_input
from icasep.ica.scan.data_scan import DataScan, get_min_sample_count
from icasep.io.recording import Recording
from icasep.pipeline.preprocessing import center, scan_mixture
from icasep.pipeline.sources import compute_sources, compute_transform_outputs
from icasep.report import storage
from icasep.report.document import Report, build_applied_report, parse_channels


class AppliedModel(NamedTuple):
    """What `SavedModel.apply` returns."""

    report: Report
    preprocessed: PreprocessedData
    """The recording, in the model's units."""
    sources: Signal
    """Of shape (source_count, sample_count), before any gain."""


@dataclass(frozen=True)
class SavedModel:
    """A model and the report that it was loaded from."""

    path: Path
    """The path of report.json."""
    report: Report
    model: Model

    @classmethod
    def load(cls, path: Path) -> SavedModel:
        """Load a report.json, or the one in the directory `path`."""
        return cls(storage.resolve_report_path(path), *storage.load_result(path))

    @property
    def channel_names(self) -> list[str]:
        names: list[str] = self.report["input"]["channels"]
        return names

    @property
    def gains(self) -> Array:
        """The gains with which the sources were written, of shape (source_count,)."""
        return np.array([source["gain"] for source in self.report["sources"]], float)

    def check_sample_rate(self, mixture: Mixture) -> None:
        """Raise `InputError` if the model has filters for a sample rate other than the mixture's."""
        model_rate, mixture_rate = self.report["input"]["sample_rate"], mixture.sample_rate
        if self.model.requires_sample_rate and model_rate and mixture_rate and mixture_rate != model_rate:
            raise InputError(
                f"The model's filters are for {model_rate:g} Hz, and this recording has {mixture_rate:g} Hz. "
                "Resample it, or fit a new model to it."
            )

    def compute_unit_factors(self, mixture: Mixture) -> Array:
        """Return the factor from each channel's unit to the model's; NaN if the units are incompatible."""
        pairs = zip(mixture.channels, parse_channels(self.report), strict=True)
        return np.array([compute_unit_factor(*pair) for pair in pairs], float)

    def convert_units(self, mixture: Mixture) -> Mixture:
        """Convert `mixture` to the model's units and names. A channel that was bad in the fit stays bad."""
        channels = [
            replace(
                channel,
                name=model_channel.name,
                unit=model_channel.unit or channel.unit,
                bad=channel.bad or model_channel.bad,
                position=channel.position or model_channel.position,
            )
            for channel, model_channel in zip(mixture.channels, parse_channels(self.report), strict=True)
        ]
        signal = scale_channels(mixture.signal, np.nan_to_num(self.compute_unit_factors(mixture), nan=1))
        return replace(mixture, signal=signal, channels=channels)

    def build_unit_warnings(self, mixture: Mixture) -> list[WarningRecord]:
        """Warn about the channels whose units cannot be converted to the model's."""
        factors = self.compute_unit_factors(mixture)
        incompatible = [
            f"{channel.name} ({channel.unit}, not {model_channel.unit})"
            for channel, model_channel, factor in zip(
                mixture.channels, parse_channels(self.report), factors, strict=True
            )
            if np.isnan(factor)
        ]
        if not incompatible:
            return []
        message = (
            "These units cannot be converted to the model's, so the values are used unchanged: "
            f"{format_list(incompatible)}. If they measure another quantity, fit a new model."
        )
        return [WarningRecord("other_units", message)]

    def apply(self, recording: Recording) -> AppliedModel:
        """Compute the sources of `recording`, and assess their separation."""
        mixture, model = self.convert_units(recording), self.model
        scan = self._scan_mixture(mixture)
        cache = SignalCache.for_input(mixture.signal)
        data = self._preprocess_mixture(mixture, scan, cache)
        transform_outputs = None
        if model.transform is not None:
            transform_outputs = compute_transform_outputs(model.transform, scan, model.mean)
        warnings = [*recording.warnings, *self.build_unit_warnings(recording)]
        assessment_input = build_assessment_input(data, model, transform_outputs, cache)
        sources = compute_sources(model, scan, transform_outputs)
        report = build_applied_report(
            self.report, model, mixture.channels, data, assessment_input, warnings, sources
        )
        report["applied_from"] = str(self.path)
        return AppliedModel(report, data, sources)

    def _scan_mixture(self, mixture: Mixture) -> DataScan:
        # Nothing is fitted, so annotations that would exclude nearly every sample are ignored.
        ignores_annotations = any(
            (~intervals).sample_count < get_min_sample_count(mixture.signal)
            for intervals in mixture.marked_intervals.values()
        )
        source_count = None if self.model.transform else len(self.model.unmixing)
        return scan_mixture(mixture, [] if ignores_annotations else None, source_count)

    def _preprocess_mixture(self, mixture: Mixture, scan: DataScan, cache: SignalCache) -> PreprocessedData:
        """Repeat the fit's preprocessing, so that what the fit excluded does not affect the verdict."""
        data = whiten(center(mixture, scan, self._get_highpass_hz(mixture)), None, is_symmetric=False)
        input_record = self.report["input"]
        if input_record.get("highpass") or "steps" in input_record["left_out"]:
            data = detrend(data, cache) or data
        if "wild" in input_record["left_out"] and self.model.transform is None:
            sources = LinearTransformSignal(data.scan.valid_signal, self.model.unmixing, data.mean)
            data = exclude_outlier_segments(data, sources, include_single_output=True) or data
        return data

    def _get_highpass_hz(self, mixture: Mixture) -> float | None:
        """Return the fit's `highpass` option, if it is a frequency below the mixture's Nyquist frequency."""
        cutoff_hz = self.report["options"].get("highpass")
        if isinstance(cutoff_hz, int | float) and 0 < 2 * cutoff_hz < (mixture.sample_rate or 0):
            return cutoff_hz
        return None
