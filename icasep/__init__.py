"""Blind source separation: `separate`, `clean` and `debleed`; `Stream` live; `ICA` for scikit-learn."""

from icasep.errors import CleaningWarning, ConvergenceWarning, IcasepError, InputError, OptionError

# Lazy, so that `icasep --help` does not import NumPy.
lazy from icasep.api.cleaning import clean
lazy from icasep.api.debleeding import DebleedResult, debleed
lazy from icasep.api.estimator import ICA
lazy from icasep.api.separation import Result, separate
lazy from icasep.api.stream import Stream

__version__ = "0.2.0"
__all__ = [
    "ICA",
    "CleaningWarning",
    "ConvergenceWarning",
    "DebleedResult",
    "IcasepError",
    "InputError",
    "OptionError",
    "Result",
    "Stream",
    "clean",
    "debleed",
    "separate",
]
