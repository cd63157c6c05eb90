"""On-demand import of MNE and the other optional dependencies of its formats."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from icasep.errors import InputError


def import_optional(
    module_name: str = "mne",
    purpose: str = "this format",
    remedy: str = 'Run `pip install ".[mne]"` in a clone of icasep.',
) -> Any:
    """Import a module, or raise InputError if it or one of its dependencies is not installed."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise make_missing_module_error(error, purpose, remedy) from None


def make_missing_module_error(error: ModuleNotFoundError, purpose: str, remedy: str) -> InputError:
    package_name = (error.name or "").partition(".")[0]
    return InputError(f"The package {package_name} is needed for {purpose}, and is not installed. {remedy}")


@contextmanager
def use_quiet_mne() -> Iterator[Any]:
    """Yield the `mne` module with only errors logged. It logs to stdout, which may carry the output."""
    mne = import_optional()
    with mne.use_log_level("error"):
        yield mne
