"""Exceptions and warnings. Every message names the cause and, where there is one, the remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# The exit status after SIGINT or SIGTERM.
EXIT_INTERRUPTED = 130


class IcasepError(Exception):
    """A failure that the user can act on; the command prints it without a traceback."""


class InputError(IcasepError, ValueError):
    """The recording or saved model cannot be used."""


class OptionError(IcasepError, ValueError):
    """An option is unknown, out of range, or not used by the chosen method."""


class OutputError(IcasepError):
    """The result cannot be written."""


class ConvergenceWarning(UserWarning):
    """A method stopped before it converged."""


class CleaningWarning(UserWarning):
    """A warning of `icasep.clean` or `icasep.debleed`, which the command would print."""


class WarningRecord(NamedTuple):
    """A warning in the report. Programs may rely on `code`; `message` is for people."""

    code: str
    message: str

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}

    @classmethod
    def from_dict(cls, record: dict[str, str]) -> WarningRecord:
        return cls(record["code"], record["message"])


_ERRNO_REMEDIES = {
    errno.ENOSPC: "Free some disk space, or choose another output path.",
    errno.EPIPE: "The program that reads the output stopped early.",
}


@contextmanager
def translate_output_errors(target: Path | str) -> Iterator[None]:
    """Raise an `OutputError` that names `target` in place of any `OSError` or `UnicodeEncodeError`."""
    try:
        yield
    except OSError as error:
        remedy = _ERRNO_REMEDIES.get(error.errno or 0, "Choose another output path.")
        raise OutputError(f"Cannot write {target}: {error.strerror or error}. {remedy}") from None
    except UnicodeEncodeError as error:
        raise OutputError(
            f"Cannot write {target}: its format cannot store {error.object[error.start]!a} in a channel "
            "or file name. Rename that channel or file, or choose another format."
        ) from None
