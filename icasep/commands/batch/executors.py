"""The `Executor` of a batch: a local process pool or a Dask cluster. Both survive the crash of a worker."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

from icasep.errors import IcasepError

CONNECT_TIMEOUT_SECONDS = 10
SHUTDOWN_TIMEOUT_SECONDS = 5
CLUSTER_LOST_MESSAGE = (
    "The connection to the cluster was lost before the batch finished. To resume, pass --skip-existing."
)
WORKER_CRASH_MESSAGE = "The worker crashed on every attempt, perhaps for lack of memory. Use fewer workers."


class IsolatedProcessPool(ThreadPoolExecutor):
    """A process pool in which a crash fails only the job that was running.

    A `ProcessPoolExecutor` fails all its jobs when one process dies, so each thread drives a pool of one.
    """

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count, initializer=_block_sigint)
        self._pool_by_thread: dict[int, ProcessPoolExecutor] = {}
        # Workers exit when the parent's end closes, which happens even if the parent is killed.
        self._worker_connection, self._parent_connection = multiprocessing.Pipe(duplex=False)

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(self._run_in_process, partial(fn, *args, **kwargs))

    def terminate(self) -> None:
        """Cancel the pending jobs and interrupt the running ones, which then remove their partial output."""
        self.shutdown(wait=False, cancel_futures=True)
        self._parent_connection.close()
        self.shutdown()
        for pool in self._pool_by_thread.values():
            pool.shutdown()
        self._worker_connection.close()

    def _run_in_process[T](self, job: Callable[[], T]) -> T:
        thread_id = threading.get_ident()
        if thread_id not in self._pool_by_thread:
            # A fork would copy the locks that this process's threads hold.
            context = multiprocessing.get_context("spawn")
            self._pool_by_thread[thread_id] = ProcessPoolExecutor(
                1, context, _initialize_worker, (self._worker_connection,)
            )
        try:
            return self._pool_by_thread[thread_id].submit(_run_interruptible_job, job).result()
        except BrokenExecutor:
            self._pool_by_thread.pop(thread_id).shutdown()
            raise


def _block_sigint() -> None:
    """Block SIGINT in this thread. A child process inherits the mask, which covers Python's start-up."""
    if os.name == "posix":
        # The first child would otherwise start the resource tracker, and doing so unblocks SIGINT.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _initialize_worker(connection: Connection) -> None:
    def exit_with_parent() -> None:
        wait([connection])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(1)

    # Ctrl-C reaches the whole foreground process group, and only the parent should handle it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_interruptible_job[T](job: Callable[[], T]) -> T:
    """Run `job`. SIGTERM, which kills an idle worker at once, first lets the job clean up."""

    def handle_sigterm(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit

    try:
        signal.signal(signal.SIGTERM, handle_sigterm)
        return job()
    finally:
        was_terminated = signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_IGN
        if was_terminated:
            os._exit(1)


@contextmanager
def open_local_executor(worker_count: int) -> Iterator[Executor]:
    """Start a pool of local processes, and terminate them on exit."""
    pool = IsolatedProcessPool(worker_count)
    try:
        yield pool
    finally:
        pool.terminate()


@contextmanager
def open_cluster_executor(address: str, notify: Callable[[str], None]) -> Iterator[Executor]:
    """Connect to a Dask scheduler. On exit the client closes, and the scheduler drops any pending jobs."""
    try:
        from distributed.client import Client, ClosedClientError
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise IcasepError(
            '--scheduler needs Dask. In the clone of icasep, run: pip install ".[cluster]"'
        ) from None
    try:
        client: Any = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise IcasepError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, as in tcp://host:8786."
        ) from None
    # Dask logs a traceback when it loses the scheduler. CLUSTER_LOST_MESSAGE replaces it.
    with silence_logging_cmgr("critical"), client:
        if not client.nthreads():
            notify("The cluster has no workers yet. Waiting for one.")
        try:
            yield client.get_executor(pure=False)
        except ClosedClientError:
            raise IcasepError(CLUSTER_LOST_MESSAGE) from None


def is_worker_crash(error: BaseException | None) -> bool:
    # Dask's exception is identified by its class name, because Dask is optional.
    return isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"


def describe_failure(error: BaseException) -> str:
    """Return the message for a job that failed, on either executor."""
    if isinstance(error, IcasepError):
        return str(error)
    if is_worker_crash(error):
        return WORKER_CRASH_MESSAGE
    if isinstance(error, CancelledError):
        return CLUSTER_LOST_MESSAGE
    if isinstance(error, ImportError):
        return f"{error}. Install the same version of icasep on the scheduler and on every worker."
    return f"The job ended unexpectedly ({type(error).__name__}: {error}). Retry with --skip-existing."
