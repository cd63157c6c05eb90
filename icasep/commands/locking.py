"""The hidden staging directory of an output path, and the lock that gives one process at a time its use."""

import errno
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from locket import LockError, lock_file

from icasep.errors import OutputError

STAGING_PREFIX = ".icasep-"
LOCK_FILENAME = "lock"
# Some network file systems do not support locks. They are written to without one.
# ENOTSUP differs from EOPNOTSUPP on macOS. Linux leaks its internal ENOTSUPP, which `errno` does not name.
LINUX_ENOTSUPP = 524
LOCK_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, LINUX_ENOTSUPP)


@contextmanager
def acquire_staging_directory(target: Path, parent: Path) -> Iterator[Path]:
    """Lock `target`, and yield the empty directory `parent/.icasep-<hash of target>/<random name>`.

    That directory is always removed on exit. Those of killed processes are removed only after a success.
    """
    encoded_target = os.fsencode(target)
    name = f"{STAGING_PREFIX}{zlib.crc32(encoded_target):08x}{zlib.adler32(encoded_target):08x}"
    lock_directory = parent / name
    staging_directory = lock_directory / os.urandom(8).hex()
    with ExitStack() as locks:
        locks.enter_context(_hold_lock(lock_directory, target))
        # A process that started when fewer of the target's ancestors existed has a different `parent`.
        lock_directories = [
            ancestor / name for ancestor in (target, *target.parents) if os.path.lexists(ancestor / name)
        ]
        for directory in set(lock_directories) - {lock_directory}:
            locks.enter_context(_hold_lock(directory, target))
        try:
            staging_directory.mkdir()
            yield staging_directory
            for directory in lock_directories:
                for entry in directory.iterdir():
                    shutil.rmtree(entry, ignore_errors=True)
        except BaseException:
            # This also completes a removal that Ctrl-C interrupted.
            shutil.rmtree(staging_directory, ignore_errors=True)
            raise


@contextmanager
def _hold_lock(lock_directory: Path, target: Path) -> Iterator[None]:
    """Hold a file lock, which the operating system releases if the process is killed."""
    lock_path = lock_directory / LOCK_FILENAME
    with ExitStack() as stack:
        stack.callback(_remove_lock_directory, lock_directory)
        try:
            with suppress(FileExistsError):
                lock_directory.mkdir()
            file = stack.enter_context(lock_path.open("ab"))
            try:
                stack.enter_context(lock_file(lock_path, timeout=0, retry_period=0))
            except OSError as error:
                if error.errno not in LOCK_UNSUPPORTED_ERRNOS:
                    raise
            # The previous holder unlinks the file on exit, and a lock on an unlinked file excludes no one.
            if not os.path.samestat(os.fstat(file.fileno()), lock_path.stat()):
                raise LockError
        except LockError, FileNotFoundError:
            raise OutputError(
                f"Another run of icasep is writing {target}. Wait for it, or choose another output path."
            ) from None
        if os.name == "posix":
            stack.callback(lock_path.unlink, missing_ok=True)
        yield


def _remove_lock_directory(lock_directory: Path) -> None:
    with suppress(OSError):
        if os.name != "posix":
            # Windows deletes a file only when no process has it open.
            (lock_directory / LOCK_FILENAME).unlink()
        lock_directory.rmdir()
