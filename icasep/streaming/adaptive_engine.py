"""Adaptive separation of a stream.

A refit starts at one update block, runs on a background thread, and takes effect at a predetermined later
block. The output is therefore independent of the machine's speed.
"""

import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import IcasepError
from icasep.streaming.block_history import BlockHistory
from icasep.streaming.instantaneous import MatrixSeparator, Passthrough
from icasep.streaming.matching import Separator
from icasep.streaming.sample_buffer import RecentSources, SampleBuffer
from icasep.streaming.schedule import ASSESSED_BLOCK_COUNT, StreamSchedule
from icasep.streaming.subband_filters import MAX_COEFFICIENT_COUNT, SubbandFilterSeparator

# The background thread imports the pipeline, so that the first samples do not wait for it.
lazy from icasep.streaming.kalman_tracker import KalmanTracker
lazy from icasep.streaming.refit import RefitResult, refit_separator

# A recent-window refit uses the history divided by this.
RECENT_WINDOW_DIVISOR = 4

# As an alias, because NamedTuple evaluates its annotations and would trigger the lazy import.
type _RefitFuture = Future[RefitResult | None]


class _PendingRefit(NamedTuple):
    future: _RefitFuture
    start_block: int
    due_block: int
    fitted_block_count: int
    is_recent_window: bool


class AdaptiveEngine:
    """Passes the input through until a refit improves on it, then tracks and refits.

    Blocks have shape (channel_count, sample_count) and outputs (output_count, sample_count).

    Attributes
    ----------
    delay : int
        The maximum number of samples by which the output lags the input.
    separator : Separator
        The latest accepted separator. It is bypassed while a channel that it uses is inactive.
    history : BlockHistory
        The blocks to refit on.
    """

    def __init__(self, schedule: StreamSchedule, output_count: int) -> None:
        self.schedule = schedule
        self.output_count = output_count
        self._block_length = schedule.block_length

        # The filters' delay applies from the start, since a later increase would leave a gap in the audio.
        stft = schedule.select_stft()
        self._hop_length = stft.hop_length if stft else 0
        self._overlap_length = stft.frame_length - stft.hop_length if stft else 0
        self.delay = self._overlap_length + self._hop_length

        input_capacity = self._block_length + 2 * self.delay + MAX_COEFFICIENT_COUNT * self._hop_length
        self._input = SampleBuffer(schedule.channel_count, input_capacity)
        self._output = SampleBuffer(output_count, ASSESSED_BLOCK_COUNT * self._block_length)
        self.history = BlockHistory(schedule.is_audio)

        self._passthrough = Passthrough(output_count)
        self.separator: Separator = self._passthrough
        self._active_separator: Separator = self._passthrough
        self._previous_separator: Separator = self._passthrough
        self._tracker: KalmanTracker | None = None
        self._first_separated_sample = 0

        # Refits are scheduled in blocks that enter the history, so silence does not count.
        self._block_count = 0
        self._next_refit_block = 0
        self._should_fit_recent_window = False
        self._pending_refit: _PendingRefit | None = None
        self._executor = ThreadPoolExecutor(1, "icasep-refit")
        self._closed = threading.Event()

    @property
    def is_separating(self) -> bool:
        return self._active_separator is not self._passthrough

    def process(self, block: Array) -> Array:
        """Append `block` and return the output samples that have become available."""
        outputs = [np.empty((self.output_count, 0))]
        while block.shape[1]:
            remaining_count = self._block_length - self._input.appended_count % self._block_length
            self._input.append(block[:, :remaining_count])
            block = block[:, remaining_count:]
            input_count = self._input.appended_count
            last_hop_stop = input_count - input_count % (self._hop_length or 1)
            outputs += self._compute_outputs_until(last_hop_stop - self._overlap_length)
            if input_count % self._block_length == 0:
                with limit_blas_threads():
                    self._update_separator(self._input.read(input_count - self._block_length, input_count))
        return np.hstack(outputs)

    def flush(self) -> Array:
        """Close the engine and return the delayed samples."""
        self.close()
        delayed_count = self._input.appended_count - self._output.appended_count
        outputs = self._compute_outputs_until(self._input.appended_count)
        return np.hstack([np.empty((self.output_count, 0)), *outputs])[:, :delayed_count]

    def close(self) -> None:
        """Cancel any running refit, without waiting for it."""
        self._closed.set()
        self._executor.shutdown(wait=False)

    def copy_recent_sources(self) -> RecentSources | None:
        """Copy the latest separated samples, or return None during passthrough. This is thread-safe."""
        separator = self._active_separator
        if isinstance(separator, Passthrough):
            return None
        separated_count = max(self._output.appended_count - self._first_separated_sample, 0)
        sample_count = min(separated_count, self._output.capacity)
        sources = self._output.copy_latest(sample_count)[separator.assigned_outputs]
        if isinstance(separator, MatrixSeparator):
            return RecentSources(sources, is_instantaneous=True)
        return RecentSources(sources, is_instantaneous=False, method_sir_db=separator.sir_db)

    def _compute_outputs_until(self, sample_index: int) -> list[Array]:
        """Compute whole hops. Each update block crossfades from the previous separator to the active one."""
        outputs = []
        while (start := self._output.appended_count) < sample_index:
            stop = start + self._hop_length if self._hop_length else sample_index
            output = self._active_separator.read_outputs(self._input, start, stop)
            if self._previous_separator is not self._active_separator:
                last_index = self._input.appended_count - 1
                fade_start = last_index - last_index % self._block_length - self._overlap_length
                ramp = (np.arange(start - fade_start, stop - fade_start) / self._block_length).clip(0, 1)
                previous_output = self._previous_separator.read_outputs(self._input, start, stop)
                output = previous_output + (output - previous_output) * ramp
            self._output.append(output)
            outputs.append(output)
        return outputs

    def _update_separator(self, samples: Array) -> None:
        """After a complete update block: apply a due refit, run the tracker, and start the next refit."""
        self._previous_separator = self._active_separator
        if (block := self.history.append(samples)) is None:
            return
        self._block_count += 1
        if self._pending_refit and self._block_count >= self._pending_refit.due_block:
            self._apply_refit(self._pending_refit)

        # Without one of its channels, a separator would only remix the others.
        is_applicable = (
            not isinstance(self.separator, Passthrough)
            and block.is_channel_active[self.separator.is_channel_used].all()
        )
        if is_applicable and self._tracker:
            self._tracker.update(samples)
            self.separator = self._tracker.build_separator()
        self._active_separator = self.separator if is_applicable else self._passthrough
        if self._previous_separator is self._passthrough:
            self._first_separated_sample = self._output.appended_count + self._block_length

        if self._block_count >= self._next_refit_block:
            blocks = self.history.select_training_blocks()
            if len(blocks) >= self.schedule.min_fit_block_count:
                self._start_refit(blocks)

    def _start_refit(self, blocks: list[Array]) -> None:
        window_count = len(blocks) // RECENT_WINDOW_DIVISOR
        is_recent_window = (
            self._should_fit_recent_window and window_count >= self.schedule.min_fit_block_count
        )
        if is_recent_window:
            blocks = blocks[-window_count:]
        self._pending_refit = _PendingRefit(
            future=self._executor.submit(self._run_refit, blocks, self.separator, is_recent_window),
            start_block=self._block_count,
            due_block=self._block_count + self.schedule.compute_refit_delay(len(blocks)),
            fitted_block_count=len(blocks),
            is_recent_window=is_recent_window,
        )
        self._next_refit_block = self._block_count + self.schedule.compute_refit_interval(len(blocks))

    def _run_refit(
        self, blocks: list[Array], separator: Separator, is_recent_window: bool
    ) -> RefitResult | None:
        def cancel_if_closed(_: object) -> None:
            if self._closed.is_set():
                raise CancelledError

        try:
            with limit_blas_threads():
                return refit_separator(
                    np.hstack(blocks),
                    separator,
                    self.schedule,
                    self.output_count,
                    is_recent_window,
                    cancel_if_closed,
                )
        except IcasepError, ValueError:
            # Samples that cannot be fitted, such as identical channels, must not end the stream.
            return None

    def _apply_refit(self, pending: _PendingRefit) -> None:
        """Wait for the refit, and install its replacement if it has one."""
        result = pending.future.result()
        self._pending_refit = None
        # If the whole history could not be separated, the mixture may have changed within it.
        has_succeeded = result is not None and (result.is_separated or result.replacement is not None)
        self._should_fit_recent_window = not (pending.is_recent_window or has_succeeded)
        if result is None or (replacement := result.replacement) is None:
            return

        new_blocks = list(self.history.blocks)[pending.start_block - self._block_count :]
        if isinstance(replacement, MatrixSeparator | SubbandFilterSeparator):
            self._tracker = None
            self.separator = replacement
        else:
            if self._tracker:
                replacement.process_noise = self._tracker.process_noise
            # Replay the blocks that arrived during the refit. The caller handles the last one.
            for block in new_blocks[:-1]:
                if block.is_channel_active[replacement.build_separator().is_channel_used].all():
                    replacement.update(block.samples)
            self._tracker = replacement
            self.separator = replacement.build_separator()
        if pending.is_recent_window:
            self.history.truncate(pending.fitted_block_count + len(new_blocks))
