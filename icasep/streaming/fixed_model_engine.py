"""Application of a saved model to a stream. Outputs are read as for a file, once their input has arrived."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.signal import (
    InMemorySignal,
    LinearTransformSignal,
    MappedSignal,
    Signal,
    StackedSignal,
    scale_channels,
)
from icasep.dsp.threads import limit_blas_threads
from icasep.ica.model import Model, apply_transform
from icasep.streaming.instantaneous import MatrixSeparator, multiply_per_sample
from icasep.streaming.read_plan import ReadPlan, measure_read_plan
from icasep.streaming.sample_buffer import RecentSources, SampleBuffer
from icasep.streaming.schedule import ASSESSED_BLOCK_COUNT, StreamSchedule


class FixedModelEngine:
    """Outputs a model's sources, or the channels without some of the sources.

    Blocks have shape (channel_count, sample_count) and outputs (output_count, sample_count). The output lags
    the input by at most `delay` samples.

    Parameters
    ----------
    model : Model
    gains : ndarray of shape (source_count,)
        The factors for the sources, if those are the outputs.
    removed_indices : sequence of int, or None
        The sources to subtract from the channels; None outputs the sources instead.
    schedule : StreamSchedule
    """

    def __init__(
        self, model: Model, gains: Array, removed_indices: Sequence[int] | None, schedule: StreamSchedule
    ) -> None:
        self.model = model
        self.output_count = len(gains) if removed_indices is None else schedule.channel_count
        self._gains = gains
        self._is_removed = None if removed_indices is None else np.isin(range(len(gains)), removed_indices)
        self._has_memory = model.transform is not None and model.transform.has_memory
        with limit_blas_threads():
            plan = measure_read_plan(self._apply_model, len(model.mean)) if self._has_memory else ReadPlan()
        self._plan = plan
        self.delay = plan.lookahead_length + plan.read_length if self._has_memory else 0
        self._emitted_count = 0
        self._assessed_length = ASSESSED_BLOCK_COUNT * schedule.block_length
        required_length = plan.context_length + plan.lookahead_length + 2 * plan.read_length
        self._input = SampleBuffer(schedule.channel_count, max(required_length, self._assessed_length))

    def process(self, block: Array) -> Array:
        """Append `block` and return the output samples that have become available."""
        if not self._has_memory:
            self._input.append(block)
            return self._apply_memoryless_model(block)
        outputs = [np.empty((self.output_count, 0))]
        for start in range(0, block.shape[1], self._plan.read_length):
            self._input.append(block[:, start : start + self._plan.read_length])
            while self._next_read_stop + self._plan.lookahead_length <= self._input.appended_count:
                outputs.append(self._read_outputs_until(self._next_read_stop))
        return np.hstack(outputs)

    def flush(self) -> Array:
        """End the input and return the delayed samples."""
        sample_count = self._input.sample_count = self._input.appended_count
        if self.delay and sample_count:
            return self._read_outputs_until(sample_count)
        return np.empty((self.output_count, 0))

    def close(self) -> None:
        """Do nothing, as there is no background work."""

    def copy_recent_sources(self) -> RecentSources:
        """Unmix a copy of the latest input. This is thread-safe."""
        mixture = InMemorySignal(self._input.copy_latest(self._assessed_length))
        sample_count = mixture.sample_count
        sources = self.model.unmix(mixture).read(0, sample_count) if sample_count else mixture.values
        return RecentSources(sources, is_instantaneous=not self._has_memory)

    @property
    def _next_read_stop(self) -> int:
        read_length = self._plan.read_length
        return self._emitted_count + read_length - (self._emitted_count - self._plan.phase) % read_length

    @cached_property
    def _matrix_separator(self) -> MatrixSeparator:
        return MatrixSeparator(self.model.unmixing, self.model.mean)

    @limit_blas_threads()
    def _read_outputs_until(self, stop: int) -> Array:
        start, self._emitted_count = self._emitted_count, stop
        return self._apply_model(self._input).read(start, stop)

    def _apply_model(self, mixture: Signal) -> Signal:
        sources = self.model.unmix(mixture)
        if self._is_removed is None:
            return scale_channels(sources, self._gains)
        sources = _LastReadCache(sources)
        retained_sources = LinearTransformSignal(sources, np.diag(~self._is_removed).astype(float))

        def subtract_removed_sources(block: Array) -> Array:
            original, full_remix, retained_remix = np.split(block, 3)
            return np.asarray(original - replace_nonfinite(full_remix - retained_remix))

        stacked = StackedSignal([mixture, self.model.remix(sources), self.model.remix(retained_sources)])
        return MappedSignal(stacked, subtract_removed_sources, mixture.channel_count)

    def _apply_memoryless_model(self, block: Array) -> Array:
        """Compute the same as `_apply_model`, but bit-identically for any block length."""
        model, transform, is_removed = self.model, self.model.transform, self._is_removed
        mixture, sample_count = InMemorySignal(block), block.shape[1]
        if transform is None:
            sources = self._matrix_separator.read_outputs(mixture, 0, sample_count)
        else:
            transformed = apply_transform(transform, mixture, model.mean).read(0, sample_count)
            sources = multiply_per_sample(model.unmixing, transformed)
            sources[:, np.isnan(block[model.is_channel_used]).any(0)] = np.nan
        if is_removed is None:
            return np.asarray(sources * self._gains[:, None])
        if transform is None:
            removed_image = multiply_per_sample(model.mixing[:, is_removed], sources[is_removed])
            return np.asarray(block - replace_nonfinite(removed_image))
        inverse_unmixing = np.linalg.pinv(model.unmixing)

        def remix_sources(selected_sources: Array) -> Array:
            transform_outputs = InMemorySignal(multiply_per_sample(inverse_unmixing, selected_sources))
            return transform.inverse_transform(transform_outputs).read(0, sample_count)

        retained_sources = np.where(is_removed[:, None], 0, sources)
        return np.asarray(block - replace_nonfinite(remix_sources(sources) - remix_sources(retained_sources)))


class _LastReadCache(Signal):
    """Serves any read that lies within the previous one from memory."""

    def __init__(self, base: Signal) -> None:
        self.base = base
        self.channel_count, self.sample_count = base.channel_count, base.sample_count
        self._start = 0
        self._values = np.empty((base.channel_count, 0))

    def read(self, start: int, stop: int) -> Array:
        if not self._start <= start <= stop <= self._start + self._values.shape[1]:
            self._start, self._values = start, self.base.read(start, stop)
        return self._values[:, start - self._start : stop - self._start]
