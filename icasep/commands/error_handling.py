"""Conversion of failures to user-facing errors. Standard library only, because `--help` loads it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from icasep.errors import IcasepError


@contextmanager
def translate_system_errors() -> Iterator[None]:
    """Re-raise `MemoryError`, `ImportError` and `OSError` as an `IcasepError` that names a remedy."""
    try:
        yield
    except MemoryError:
        raise IcasepError("Out of memory. Choose fewer channels or a shorter recording.") from None
    except ImportError as error:
        # Under an address space limit, a shared library fails to load. NumPy wraps that error in an essay.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise IcasepError(
            f"Cannot load a library: {cause}. Raise the memory limit if there is one, or reinstall icasep."
        ) from None
    except BrokenPipeError:
        raise  # The reader closed the pipe, and click then exits without a message.
    except OSError as error:
        if error.filename:
            raise IcasepError(f"Cannot use {error.filename}: {error.strerror}. Check the path.") from None
        raise IcasepError(f"{error.strerror or error}. Check the disk, and the space in TMPDIR.") from None


def build_error_record(files: Sequence[Path], message: str) -> dict[str, Any]:
    """Return the record that `--json` prints for a failure."""
    return {"files": [str(path) for path in files], "error": message}
