"""Parallel maps over a shared thread pool. Results keep the order of their inputs for any thread count."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import batched
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from icasep.errors import OptionError

# Each thread holds its own blocks, and more threads than this wait for memory and the interpreter lock.
MAX_DEFAULT_THREAD_COUNT = 8

_thread_state = threading.local()
# For each active `limit_blas_threads` context, the thread counts of the BLAS libraries when it was entered.
_saved_blas_thread_counts: list[list[int]] = []
_blas_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A forked child would deadlock on a lock that another thread of its parent held.
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def get_thread_count() -> int:
    """Return `ICASEP_THREADS` if it is set, otherwise the CPU count up to `MAX_DEFAULT_THREAD_COUNT`."""
    requested = os.environ.get("ICASEP_THREADS")
    if not requested:
        return min(get_cpu_count(), MAX_DEFAULT_THREAD_COUNT)
    if not requested.isdecimal():
        raise OptionError(f"ICASEP_THREADS must be a whole number, not {requested!r}.")
    return max(int(requested), 1)


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process, since a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(thread_name_prefix="icasep")


@cache
def _get_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread and ignore floating-point errors. All numeric work runs in this context.

    BLAS threads would compete with the pool, and would make sums depend on the CPU count. The limit is
    process-wide, so of several concurrent contexts the last to exit restores it. Gaps and rejected trial
    steps are expected to produce NaN.
    """
    with _blas_lock:
        _saved_blas_thread_counts.append([library.num_threads for library in _get_blas_libraries()])
        for library in _get_blas_libraries():
            library.set_num_threads(1)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _blas_lock:
            thread_counts = _saved_blas_thread_counts.pop()
            for library, thread_count in zip(_get_blas_libraries(), thread_counts, strict=True):
                library.set_num_threads(thread_count)


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Compute `[function(item) for item in items]` on all threads. A nested call runs serially."""
    if len(items) < 2 or getattr(_thread_state, "is_worker", False) or get_thread_count() == 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    pending = list(enumerate(items))[::-1]
    error_state = np.geterr()

    def process_items() -> None:
        _thread_state.is_worker = True
        try:
            with np.errstate(**error_state):
                while True:
                    try:
                        index, item = pending.pop()
                    except IndexError:
                        return
                    results[index] = function(item)
        finally:
            # After an exception or Ctrl-C, this stops the other threads too.
            pending.clear()
            _thread_state.is_worker = False

    pool_worker_count = _choose_worker_count(len(items)) - 1
    futures = [_get_pool(os.getpid()).submit(process_items) for _ in range(pool_worker_count)]
    try:
        process_items()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
    return [results[index] for index in range(len(items))]


def _choose_worker_count(item_count: int) -> int:
    """Choose the number of threads for a map, including the calling thread."""
    # The pool rejects work after the main thread has exited.
    if not threading.main_thread().is_alive():
        return 1
    worker_count = get_thread_count()
    # An extra thread uses the time that the others spend waiting for the interpreter lock or for another
    # library's threads. With few items it would only unbalance the load.
    if item_count >= 3 * worker_count:
        worker_count += 1
    return min(worker_count, item_count)


def imap_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], batch_size: int = 8
) -> Iterator[Result]:
    """Map lazily on all threads, with only `batch_size` items and their results in memory at a time."""
    for batch in batched(items, batch_size, strict=False):
        yield from map_parallel(function, batch)


def map_row_chunks[Result](
    function: Callable[[slice], Result], row_count: int, max_chunk_size: int
) -> list[Result]:
    """Call `function` in parallel on nearly equal slices of at most `max_chunk_size` rows."""
    chunk_count = -(-row_count // max_chunk_size)
    chunk_size = -(-row_count // chunk_count)
    chunks = [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]
    return map_parallel(function, chunks)
