"""Read a recording, fit or apply a model, remove the requested sources, and write the result."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from icasep.biosignal.back_projection import subtract_signals
from icasep.biosignal.line_noise import MIN_MAINS_SAMPLE_RATE_HZ
from icasep.biosignal.montage import build_montage
from icasep.biosignal.source_removal import DEFAULT_BIOSIGNAL_RATE_HZ, Decomposition, remove_sources
from icasep.commands import staging
from icasep.commands.clean.mains import (
    add_line_noise_summary,
    estimate_masking_line_noise,
    remove_reference_line_noise,
    remove_requested_line_noise,
)
from icasep.commands.clean.plan import build_removal_plan
from icasep.commands.clean.references import resolve_reference
from icasep.commands.clean.request import RemovalRequest
from icasep.commands.clean.summary import CleaningSummary, build_cleaning_summary, build_unfitted_summary
from icasep.commands.saved_model import SavedModel
from icasep.commands.settings import SeparationSettings
from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import LinearTransformSignal, Signal, StackedSignal, scale_channels
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import InputError
from icasep.formatting import format_list, format_option
from icasep.ica.audit.band_power import BandAudit, audit_band_power
from icasep.ica.data import PreprocessedData
from icasep.ica.model import Model
from icasep.ica.optimize.iteration import ProgressCallback
from icasep.ica.scan.audio_detection import is_audio_by_metadata
from icasep.ica.scan.data_scan import DataScan
from icasep.io import writing
from icasep.io.formats import AUDIO_FAMILY
from icasep.io.recording import Recording
from icasep.io.units import assign_unit
from icasep.pipeline.sources import compute_transform_outputs
from icasep.report import storage
from icasep.report.document import Report, build_report, parse_channels
lazy from icasep.commands.clean import maternal

MIN_BIOSIGNAL_RATE_HZ = 20.0
MAX_BIOSIGNAL_RATE_HZ = 30_000.0
# In a shorter recording, drift cannot be resolved from the signal.
MIN_BIOSIGNAL_SECONDS = 4


@limit_blas_threads()
def clean_files(
    inputs: list[Path],
    output_path: Path,
    request: RemovalRequest,
    settings: SeparationSettings,
    model_path: Path | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> CleaningSummary:
    """Write the cleaned recording to `output_path` atomically, and return the summary."""
    protected_paths = [*inputs, storage.resolve_report_path(model_path)] if model_path else inputs
    staging.check_output_file(output_path, overwrite, protected_paths)
    saved_model = SavedModel.load(model_path) if model_path else None
    if saved_model:
        recording = settings.read_options.read_recording(inputs, model_names=saved_model.channel_names)
        saved_model.check_sample_rate(recording)
        model_unit = saved_model.report["input"].get("read_with", {}).get("unit")
        recording.channels, _ = assign_unit(recording.channels, model_unit)
    else:
        recording = settings.read(inputs)
    writing.check_recording_output(recording, output_path)

    signal, summary = clean_recording(recording, request, settings, saved_model, progress)
    with staging.stage_file(output_path, overwrite=overwrite, inputs=protected_paths) as staged_path:
        warnings = writing.rewrite_recording(recording, signal, staged_path)
    summary["warnings"] += [warning.to_dict() for warning in warnings]
    return {"files": [str(path) for path in inputs], "output": str(output_path), **summary}


def clean_recording(
    recording: Recording,
    request: RemovalRequest,
    settings: SeparationSettings,
    saved_model: SavedModel | None,
    progress: ProgressCallback | None = None,
) -> tuple[Signal, CleaningSummary]:
    """Return the cleaned channels and the summary. Without `saved_model`, fit a model with `settings`."""
    _check_sample_rate(request, recording.sample_rate)
    if request.includes_maternal:
        maternal.check_maternal_input(recording)
    is_given = {"model": bool(saved_model), "method": settings.method != "auto"}
    fit_options = [
        name for name in (*is_given, *settings.options) if is_given.get(name, name != "sample_rate")
    ]
    if request.is_only_maternal:
        maternal.reject_fit_options(fit_options)

    line_noise = remove_requested_line_noise(recording, request)
    if request.needs_sources or fit_options:
        hum = line_noise.estimate if line_noise else None
        signal, summary = _remove_requested_sources(recording, request, settings, saved_model, progress, hum)
    else:
        signal = line_noise.signal if line_noise else recording.signal
        summary = build_unfitted_summary(
            recording, _audit_change(recording, signal, ~IntervalSet(signal.sample_count))
        )
    add_line_noise_summary(summary, recording, request, line_noise)
    # The sources go first, so that they have the numbers that `separate` gives them.
    return (
        maternal.remove_maternal_ecg(recording, signal, summary)
        if request.includes_maternal
        else (signal, summary)
    )


def _remove_requested_sources(
    recording: Recording,
    request: RemovalRequest,
    settings: SeparationSettings,
    saved_model: SavedModel | None,
    progress: ProgressCallback | None,
    hum: Signal | None,
) -> tuple[Signal, CleaningSummary]:
    """Subtract `hum`, then the sources. They are fitted with the hum, as `separate` would fit them."""
    references = [resolve_reference(recording, name, settings) for name in request.like]
    source_hum = hum
    # A source named by number is removed with its hum.
    if not (hum or request.remove or request.keep) and _get_biosignal_rate(recording):
        masking = estimate_masking_line_noise(recording, references)
        source_hum = masking.estimate if masking else None
    if saved_model:
        decomposition, report = _apply_model(recording, saved_model, source_hum)
    else:
        decomposition, report = _fit_model(recording, settings, progress, source_hum)
    if source_hum:
        references = [remove_reference_line_noise(recording, reference) for reference in references]
    if not hum:
        # Hum that only masked a reference stays in the output.
        decomposition = replace(decomposition, signal=recording.signal)

    plan = build_removal_plan(request, references, decomposition, report)
    reference_names = [reference.name for reference in references]
    result = remove_sources(decomposition, plan, reference_names, settings.options.get("highpass"))
    if hum:
        result = result._replace(
            audit=_audit_change(recording, result.signal, decomposition.data.scan.valid_intervals)
        )
    return result.signal, build_cleaning_summary(request, plan, decomposition, result, report)


def _audit_change(recording: Recording, output: Signal, valid_intervals: IntervalSet) -> BandAudit:
    assert recording.sample_rate is not None
    return audit_band_power(StackedSignal([recording.signal, output]), recording.sample_rate, valid_intervals)


def _check_sample_rate(request: RemovalRequest, sample_rate: float | None) -> None:
    if sample_rate is None:
        if request.mains or request.artefacts:
            option = format_option("mains" if request.mains else "artefacts")
            raise InputError(
                f"{option} needs the sample rate, which the input does not give. "
                f"Set it with {format_option('sample_rate')}."
            )
    elif request.mains and sample_rate < MIN_MAINS_SAMPLE_RATE_HZ:
        raise InputError(
            f"{format_option('mains')} needs at least {MIN_MAINS_SAMPLE_RATE_HZ} samples per second, "
            f"and this recording has {sample_rate:g}."
        )


def _fit_model(
    recording: Recording, settings: SeparationSettings, progress: ProgressCallback | None, hum: Signal | None
) -> tuple[Decomposition, Report]:
    fit = settings.fit(recording, progress)
    report, data, model = build_report(fit, recording.warnings), fit.data, fit.model
    # Release the fit's signals before the sources are computed again.
    del fit
    return _decompose_recording(recording, data, model, np.ones(len(recording.channels)), hum), report


def _apply_model(
    recording: Recording, saved_model: SavedModel, hum: Signal | None
) -> tuple[Decomposition, Report]:
    """Apply `saved_model`, and copy its electrode positions to `recording`."""
    report, data = saved_model.apply(recording)[:2]
    unit_factors = 1 / np.nan_to_num(saved_model.compute_unit_factors(recording), nan=1)
    is_missing = saved_model.model.is_channel_used & (np.diag(data.raw_scan.covariance) == 0)
    if is_missing.any():
        names = format_list(np.array(recording.channel_names)[is_missing].tolist())
        raise InputError(
            f"The model needs {names}, but this recording has no usable signal there, and cleaning would "
            f"spread the error to the other channels. Omit {format_option('model')}."
        )
    for index, channel in enumerate(parse_channels(report)):
        recording.channels[index] = replace(recording.channels[index], position=channel.position)
    return _decompose_recording(recording, data, saved_model.model, unit_factors, hum), report


def _decompose_recording(
    recording: Recording, data: PreprocessedData, model: Model, unit_factors: Array, hum: Signal | None
) -> Decomposition:
    """Decompose what remains of `recording` without `hum`, which is in the recording's units."""
    # Faulty samples are interpolated first, or the removal would spread them to every channel.
    signal, repaired = recording.signal, data.raw_scan.repaired_signal
    if hum:
        signal = subtract_signals(signal, hum)
        repaired = subtract_signals(repaired, scale_channels(hum, 1 / unit_factors))
    if model.transform is None:
        sources = model.unmix(repaired, may_have_gaps=False)
    else:
        outputs = compute_transform_outputs(model.transform, DataScan(repaired), model.mean)
        sources = LinearTransformSignal(outputs, model.unmixing)
    return Decomposition(
        signal=signal,
        montage=build_montage(recording.channels),
        sample_rate=recording.sample_rate,
        biosignal_rate=_get_biosignal_rate(recording),
        data=data,
        model=model,
        sources=sources,
        unit_factors=unit_factors,
    )


def _get_biosignal_rate(recording: Recording) -> float | None:
    """Return the sample rate if `recording` may be from electrodes and is long enough, otherwise None."""
    sample_rate = recording.sample_rate or DEFAULT_BIOSIGNAL_RATE_HZ
    is_audio = recording.family is AUDIO_FAMILY and is_audio_by_metadata(sample_rate, ())
    is_in_range = MIN_BIOSIGNAL_RATE_HZ <= sample_rate <= MAX_BIOSIGNAL_RATE_HZ
    is_long_enough = recording.signal.sample_count >= MIN_BIOSIGNAL_SECONDS * sample_rate
    return sample_rate if is_in_range and is_long_enough and not is_audio else None
