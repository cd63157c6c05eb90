"""`icasep.separate` and its result."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import Signal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import ConvergenceWarning, OptionError, WarningRecord
from icasep.formatting import use_python_option_names
from icasep.io.containers import convert_to_mixture, is_mne_object
from icasep.io.recording import SkippedItem
from icasep.io.units import assign_unit
from icasep.pipeline.fit import FitResult, fit_mixture
from icasep.pipeline.guide import SpeakerSegments
from icasep.report.fit_warnings import build_convergence_warning
lazy from icasep.io.mne.decomposition import Decomposition
lazy from icasep.io.rttm import read_rttm
lazy from icasep.report.document import build_report

# A warning is attributed to the first caller outside these.
INTERNAL_PATHS = (str(Path(__file__).parent), contextlib.__file__)


def separate(
    x: Any,
    method: str = "auto",
    n_components: float | str | None = None,
    sample_rate: float | None = None,
    seed: int = 0,
    *,
    unit: str | None = None,
    diarization: str | PathLike[str] | SpeakerSegments | None = None,
    **options: Any,
) -> Result:
    """Separate a mixture into its sources.

    Parameters
    ----------
    x : array-like of shape (sample_count, channel_count), or MNE's Raw or Epochs
        An array, a data frame, a dict of columns or a structured array. NaN marks a missing value.
    method : str
        A name that `icasep methods` lists.
    n_components : int, float or "auto", optional
        The number of sources, or the fraction of the variance to keep; "auto" counts the sources above the
        noise.
    sample_rate : float, optional
        In Hz. By default it is taken from `x`, if that has a time axis.
    seed : int
        The seed of the random initialisation.
    unit : str, optional
        The unit of the channels that state none, such as "uV". The report and `Result.to_mne` use it.
    diarization : path or mapping, optional
        An RTTM file of one recording, or each speaker's (start, end) pairs in seconds by name. There is then
        one source for each speaker, in the order of their first turns.
    **options
        The command's fitting options, with `_` for `-`, such as `max_iter=50`.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If `x` cannot be separated.
    OptionError
        If an option is unknown, out of range, or not used by `method`.
    """
    options |= {"n_components": n_components, "sample_rate": sample_rate, "seed": seed}
    mne_info = x.info.copy() if is_mne_object(x) else None
    return separate_mixture(*convert_to_mixture(x), method, options, mne_info, unit, diarization)


@use_python_option_names()
def separate_mixture(
    mixture: Mixture,
    skipped: list[SkippedItem],
    input_warnings: list[WarningRecord],
    method: str,
    options: dict[str, Any],
    mne_info: Any = None,
    unit: str | None = None,
    diarization: Any = None,
) -> Result:
    """Like `separate`, for input that `convert_to_mixture` has converted."""
    if options.get("sample_rate") is not None:
        mixture = replace(mixture, sample_rate=options["sample_rate"])
    channels, unit_warnings = assign_unit(mixture.channels, unit)
    segments = None if diarization is None else _parse_diarization(diarization)
    fit = fit_mixture(replace(mixture, channels=channels), method, options, diarization=segments)
    if record := build_convergence_warning(method, fit.method_result.status, fit.runner):
        warnings.warn(record.message, ConvergenceWarning, skip_file_prefixes=INTERNAL_PATHS)
    sources = to_array(fit.sources, mixture.signal)
    return Result(fit, sources, LazyReport(fit, skipped, input_warnings + unit_warnings), mne_info)


def _parse_diarization(diarization: Any) -> SpeakerSegments:
    if isinstance(diarization, str | PathLike):
        return read_rttm(Path(diarization))
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        segments = {
            str(name): [(float(start), float(end)) for start, end in pairs]
            for name, pairs in diarization.items()
        }
        if (
            len(segments) == len(diarization)
            and all(segments)
            and all(start <= end for pairs in segments.values() for start, end in pairs)
        ):
            return segments
    raise OptionError(
        "diarization must be the path of an RTTM file, or map each speaker's name to (start, end) pairs in "
        "seconds, with start <= end."
    )


@limit_blas_threads()
def to_array(signal: Signal, like: Signal) -> Array:
    """Read `signal` into an array of shape (sample_count, channel_count), with the dtype of `like`."""
    return read_all(signal, like.read(0, 1).dtype).T


class Result:
    """The result of `separate`.

    Attributes
    ----------
    sources : ndarray of shape (sample_count, source_count)
        At unit variance.
    unmixing : ndarray of shape (source_count, channel_count), or None
        W, with `sources = (x - mean) @ unmixing.T`. None if the model is not a matrix.
    mixing : ndarray of shape (channel_count, source_count)
    mean : ndarray of shape (channel_count,)
    converged : bool
    iterations : int
    """

    def __init__(self, fit: FitResult, sources: Array, lazy_report: LazyReport, mne_info: Any = None) -> None:
        self.sources = sources
        self.model = fit.model
        self.mean, self.mixing = fit.model.mean, fit.model.mixing
        self.unmixing = fit.model.unmixing if fit.model.transform is None else None
        self.iterations = len(fit.runner.history)
        self.converged = fit.method_result.status == "converged"
        self.lazy_report = lazy_report
        self._input_summary = (
            fit.channels,
            fit.data.whitening.rank,
            fit.data.sample_rate,
            fit.data.sample_count,
        )
        self._mne_info = mne_info

    @property
    def report(self) -> dict[str, Any]:
        """The contents of `report.json`, computed on first use since it can cost more than the fit."""
        return self.lazy_report.get_report()

    @use_python_option_names()
    def to_mne(self) -> Any:
        """Return an `mne.preprocessing.ICA` whose components are these sources, in this order."""
        return Decomposition(self.model, *self._input_summary, self.iterations, self._mne_info).to_mne()


class LazyReport:
    """Builds the report on first use, and then drops its reference to the mixture."""

    def __init__(
        self, fit: FitResult, skipped: Sequence[SkippedItem], input_warnings: Sequence[WarningRecord]
    ) -> None:
        self._state: tuple[FitResult, Sequence[SkippedItem], Sequence[WarningRecord]] | dict[str, Any]
        self._state = fit, skipped, input_warnings

    @use_python_option_names()
    def get_report(self) -> dict[str, Any]:
        if isinstance(self._state, tuple):
            fit, skipped, input_warnings = self._state
            report = build_report(fit, input_warnings)
            report["input"]["skipped"] = [item.to_dict() for item in skipped]
            self._state = report
        return self._state

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the report, never the mixture."""
        return {"_state": self.get_report()}
