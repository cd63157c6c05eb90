"""`icasep.Stream`: block-by-block separation of a signal that is still arriving."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from icasep import registry
from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import InputError, OptionError
from icasep.formatting import format_count, format_option, use_python_option_names
from icasep.registry import OptionSpec
from icasep.streaming.adaptive_engine import AdaptiveEngine
from icasep.streaming.fixed_model_engine import FixedModelEngine
from icasep.streaming.schedule import StreamSchedule
lazy from icasep.api.separation import Result
lazy from icasep.commands.clean.request import RemovalRequest
lazy from icasep.commands.save_stream import save_stream_model
lazy from icasep.commands.saved_model import SavedModel
lazy from icasep.streaming.assessment import assess_recent_sources

DEFAULT_LATENCY_MS = 128

type SourceNumbers = str | int | Sequence[int]
type ModelArgument = str | PathLike[str] | Result | SavedModel


class Stream:
    """Separate a signal block by block, adaptively or with a fitted model.

    The output does not depend on how the input is divided into blocks.

    Parameters
    ----------
    channels : int
        The number of input channels.
    sample_rate : float, optional
        In hertz.
    n_components : int, optional
        The number of outputs of an adaptive stream. The default is one per channel.
    latency : float, optional
        The maximum delay in milliseconds. The default is 128, or whatever `model` needs.
    model : path or Result, optional
        A fitted model to apply instead of adapting.
    remove, keep : int, str or sequence of int, optional
        Sources of `model`, numbered from 1. The outputs are then the channels without the sources in
        `remove`, or without those that are not in `keep`.

    Attributes
    ----------
    channels, outputs : int
        The number of input and output columns.
    delay : int
        The maximum number of samples by which the output lags the input.
    """

    _use_option_names: Callable[[], AbstractContextManager[None]] = staticmethod(use_python_option_names)

    def __init__(
        self,
        channels: int,
        sample_rate: float | None = None,
        *,
        n_components: int | None = None,
        latency: float | None = None,
        model: ModelArgument | None = None,
        remove: SourceNumbers | None = None,
        keep: SourceNumbers | None = None,
    ) -> None:
        with self._use_option_names():
            self.channels = _validate_option(
                "channels", channels, OptionSpec("", int, 1, registry.MAX_CHANNEL_COUNT)
            )
            sample_rate = _validate_option("sample_rate", sample_rate, registry.COMMON_OPTIONS["sample_rate"])
            latency = _validate_option("latency", latency, OptionSpec("", float))
            latency_seconds = (DEFAULT_LATENCY_MS if latency is None else latency) / 1000
            self._schedule = StreamSchedule(self.channels, sample_rate, latency_seconds)

            self._engine: AdaptiveEngine | FixedModelEngine
            if model is not None:
                if n_components is not None:
                    raise OptionError(
                        f"{format_option('model')} is already fitted, "
                        f"so {format_option('n_components')} would not be used."
                    )
                self._engine = _create_fixed_model_engine(model, remove, keep, self._schedule)
            elif remove is not None or keep is not None:
                raise OptionError(
                    "Sources have numbers only once they are fitted. "
                    f"To remove any, give {format_option('model')}."
                )
            else:
                self._engine = _create_adaptive_engine(n_components, self._schedule)

            self.outputs = self._engine.output_count
            self.delay = self._engine.delay
            if latency is not None:
                _check_latency(self.delay, latency, sample_rate)
        self._is_closed = False

    @property
    def is_separating(self) -> bool:
        """False while the input is passed through unchanged."""
        return not isinstance(self._engine, AdaptiveEngine) or self._engine.is_separating

    def process(self, block: ArrayLike) -> Array:
        """Consume a block, and return the output samples that have become available.

        Parameters
        ----------
        block : array-like of shape (sample_count, channels)
            NaN marks a gap.

        Returns
        -------
        ndarray of shape (available_count, outputs)
            It may have no rows.
        """
        if self._is_closed:
            raise InputError("This stream has been flushed. Create a new one for further samples.")
        samples = np.asarray(block)
        if samples.ndim != 2 or samples.shape[1] != self.channels or samples.dtype.kind not in "iuf":
            raise InputError(
                f"A block must be real numbers, as samples x {self.channels} channels, "
                f"not {samples.dtype} of shape {samples.shape}."
            )
        with np.errstate(all="ignore"):
            return self._engine.process(np.where(np.isfinite(samples), samples, np.float64(np.nan)).T).T

    @np.errstate(all="ignore")
    def flush(self) -> Array:
        """Close the stream and return the delayed samples. The concatenated output aligns with the input."""
        was_closed, self._is_closed = self._is_closed, True
        return np.empty((0, self.outputs)) if was_closed else self._engine.flush().T

    def close(self) -> None:
        """Close the stream and discard the delayed samples."""
        self._is_closed = True
        self._engine.close()

    @limit_blas_threads()
    def verdict(self) -> dict[str, Any] | None:
        """Assess the latest sources, or return None while there are too few samples. This is thread-safe.

        The keys `verdict`, `overlapping` and `sources` have the same meaning as in the report.
        """
        recent = self._engine.copy_recent_sources()
        if recent is None or (assessment := assess_recent_sources(recent, self._schedule)) is None:
            return None
        columns = assessment.sir_db.tolist(), assessment.is_reliable.tolist(), assessment.stability.tolist()
        return {
            "verdict": assessment.verdict,
            "overlapping": assessment.has_dependent_sources,
            "sources": [
                {"estimated_sir_db": sir_db, "reliable": is_reliable, "stability": stability}
                for sir_db, is_reliable, stability in zip(*columns, strict=True)
            ],
        }

    def save(
        self, folder: str | PathLike[str], *, overwrite: bool = False, channels: list[Channel] | None = None
    ) -> None:
        """Save the adapted model in the directory `folder`, for `icasep apply`. No samples are saved."""
        if not isinstance(self._engine, AdaptiveEngine):
            raise OptionError("This stream applies a fixed model, so there is nothing to save.")
        with self._use_option_names():
            save_stream_model(self._engine, channels, Path(folder), overwrite)


class CommandStream(Stream):
    """A `Stream` whose messages name the flags of `icasep stream`."""

    _use_option_names = staticmethod(nullcontext)


def _create_adaptive_engine(n_components: int | None, schedule: StreamSchedule) -> AdaptiveEngine:
    channel_count = schedule.channel_count
    if channel_count < 2:
        raise InputError("There is only one channel, and separation needs at least two.")
    output_count = _validate_option("n_components", n_components, OptionSpec("", int, 1, channel_count))
    return AdaptiveEngine(schedule, output_count or channel_count)


def _create_fixed_model_engine(
    argument: ModelArgument,
    remove: SourceNumbers | None,
    keep: SourceNumbers | None,
    schedule: StreamSchedule,
) -> FixedModelEngine:
    result = SavedModel.load(Path(argument)) if isinstance(argument, str | PathLike) else argument
    model = result.model
    if len(model.mean) != schedule.channel_count:
        raise InputError(
            f"The model is for {len(model.mean)} channels, and the stream has {schedule.channel_count}."
        )
    placeholder = Mixture(InMemorySignal(model.mixing), [], schedule.sample_rate)
    saved_model = SavedModel(Path(), result.report, model)
    saved_model.check_sample_rate(placeholder)
    gains = saved_model.gains
    if remove is None and keep is None:
        return FixedModelEngine(model, gains, None, schedule)

    if model.transform is not None and not model.transform.preserves_reverberation:
        raise OptionError(
            "The model was fitted with dereverberation, so removing a source would leave its reverberation "
            "in the channels. Fit one without dereverberation."
        )
    request = RemovalRequest(_join_numbers(remove), _join_numbers(keep))
    return FixedModelEngine(model, gains, request.resolve_removed_indices(len(gains)), schedule)


def _join_numbers(numbers: SourceNumbers | None) -> str | None:
    return None if numbers is None else ",".join(map(str, np.ravel(numbers)))


def _check_latency(delay_samples: int, latency_ms: float, sample_rate: float | None) -> None:
    if delay_samples <= latency_ms * (sample_rate or 0) / 1000:
        return
    if sample_rate:
        required = f"{math.ceil(1000 * delay_samples / sample_rate):,} ms"
    else:
        required = format_count(delay_samples, "sample")
    raise OptionError(
        f"This model needs a latency of {required}. Raise {format_option('latency')}, "
        f"or omit {format_option('model')} to adapt instead."
    )


def _validate_option(name: str, value: Any, spec: OptionSpec) -> Any:
    try:
        return None if value is None else spec.validate(value)
    except ValueError as requirement:
        raise OptionError(f"{format_option(name)} must be {requirement}, not {value!r}.") from None
