"""The methods and their options. It imports only the standard library, so that `--help` is fast."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple

from icasep.errors import OptionError
from icasep.formatting import format_option

MAX_CHANNEL_COUNT = 1024
# One sample per femtosecond, which leaves room for oscilloscopes and for equivalent-time sampling.
MAX_SAMPLE_RATE_HZ = 1e15
# The split-half stability from which a source is usable, where its SIR cannot be estimated.
MIN_STABILITY = 0.9


class OptionSpec(NamedTuple):
    """The help text and the valid values of an option."""

    help: str
    number_type: type[int] | type[float] | None = None
    """The type of its numeric values, from `minimum` to `maximum`. `keywords` are valid as well."""
    minimum: float = 0
    maximum: float = float("inf")
    keywords: tuple[str, ...] = ()
    parse: Callable[[Any], Any] | None = None
    """For any other kind of value. It raises a ValueError that describes the valid values."""
    accepts_fraction: bool = False
    """Whether it also takes a number between 0 and 1."""

    def validate(self, value: Any) -> Any:
        if self.parse:
            return self.parse(value)
        if self.accepts_fraction and isinstance(value, Real) and 0 < float(value) < 1:
            return float(value)
        if not self._is_valid(value):
            raise ValueError(self.describe_valid_values())
        return value if isinstance(value, str) or self.number_type is None else self.number_type(value)

    def _is_valid(self, value: Any) -> bool:
        if isinstance(value, str | bool) or self.number_type is None:
            return value in self.keywords
        number: Any = value
        is_number = isinstance(value, Integral if self.number_type is int else Real)
        return is_number and isfinite(number) and bool(self.minimum <= number <= self.maximum)

    def describe_valid_values(self) -> str:
        upper_bound = f"to {self.maximum:g}" if isfinite(self.maximum) else "up"
        number = f"a {'whole ' if self.number_type is int else ''}number from {self.minimum:g} {upper_bound}"
        alternatives = [number] if self.number_type else []
        if self.accepts_fraction:
            alternatives.append("a fraction between 0 and 1")
        return " or ".join([*alternatives, *self.keywords])


class MethodSpec(NamedTuple):
    """A row of `METHODS`."""

    module: str
    """The module that defines its `solve`."""
    assumption: str
    use_case: str
    default_options: Mapping[str, Any]
    """The options that it uses, with their defaults."""
    reduces_by_pca: bool = True
    """Whether `n_components` is applied by PCA beforehand. If not, `solve` gets `source_count`."""
    allows_underdetermined: bool = False
    """Whether it accepts more sources than channels although it reduces by PCA."""
    max_channel_count: int = MAX_CHANNEL_COUNT
    model_kind: str = "linear"
    """The kind of model that it usually fits."""

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `icasep methods --json` prints."""
        return {
            "assumes": self.assumption,
            "choose_when": self.use_case,
            "options": self.default_options,
            "reduces": self.reduces_by_pca,
            "exceeds_channels": self.allows_underdetermined,
            "most_channels": self.max_channel_count,
            "model": self.model_kind,
        }


def _parse_intervals(value: Any) -> list[list[float | None]]:
    """Parse pairs, or text such as `10-14.5,200-`, into [start, stop] in seconds. None means the end."""
    intervals: list[list[float | None]] = []
    try:
        if isinstance(value, str):
            value = [] if value == "none" else [re.split(r"(?<![eE])[-–]", item) for item in value.split(",")]
        for start_text, stop_text in value:
            start, stop = float(start_text or 0), float(inf if stop_text in ("", None) else stop_text)
            if not 0 <= start < stop:
                raise ValueError
            intervals.append([start, stop if isfinite(stop) else None])
    except TypeError, ValueError:
        raise ValueError("intervals in seconds such as 10-14.5,200- or the word none") from None
    return intervals


def parse_boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


ODD_FUNCTIONS = ("linear", "cube", "tanh", "arctan", "sign")

OPTIONS = {
    "whitening": OptionSpec(
        "Whiten by D^-1/2 U^T (pca), or by U D^-1/2 U^T (symmetric).", keywords=("pca", "symmetric")
    ),
    "contrast": OptionSpec("The measure of non-Gaussianity.", keywords=("logcosh", "exp", "kurtosis")),
    "alpha": OptionSpec("The a in log cosh(a y) / a.", float, 1, 2),
    "orthogonalization": OptionSpec(
        "How the unmixing vectors are kept orthogonal.", keywords=("symmetric", "iterative", "deflation")
    ),
    "units": OptionSpec("Extract only this many sources, without reducing the dimension.", int, 1),
    "lag": OptionSpec("AMUSE's lag, or SOBI's longest, in samples.", int, 1, keywords=("auto",)),
    "segments": OptionSpec(
        "Number of segments whose covariances NSS diagonalises.", int, 2, keywords=("auto",)
    ),
    "constraint": OptionSpec(
        "Whether Picard keeps the sources uncorrelated.", keywords=("free", "orthogonal")
    ),
    "hj_f": OptionSpec("The f in Herault-Jutten's f(y_i) g(y_j).", keywords=("auto", *ODD_FUNCTIONS)),
    "hj_g": OptionSpec("The g in Herault-Jutten's f(y_i) g(y_j).", keywords=("auto", *ODD_FUNCTIONS)),
    "frame": OptionSpec("Frame length in samples.", int, 16, 65536, keywords=("auto",)),
    "dereverb": OptionSpec("Also remove late reverberation.", parse=parse_boolean),
    "tol": OptionSpec("Convergence tolerance on the change per iteration.", float, keywords=("auto",)),
    "max_iter": OptionSpec("Iteration limit over all stages; under deflation, per source.", int, 1),
}
COMMON_OPTIONS = {
    "n_components": OptionSpec(
        "Number of sources; 0.99 keeps that fraction of the variance; auto counts those above the noise.",
        int,
        1,
        keywords=("auto",),
        accepts_fraction=True,
    ),
    "sample_rate": OptionSpec("Sample rate in Hz, if the file gives none.", float, 1e-12, MAX_SAMPLE_RATE_HZ),
    "highpass": OptionSpec("Fit on a copy that is high-pass filtered at this frequency in Hz.", float, 1e-12),
    "exclude": OptionSpec(
        "Intervals in seconds to leave out of the fit, as in 10-14.5,200-; none also fits BAD annotations.",
        parse=_parse_intervals,
    ),
    "seed": OptionSpec("Seed of the random initialisation.", int),
}
_COMMON_DEFAULTS = {"n_components": None, "sample_rate": None, "highpass": None, "exclude": None, "seed": 0}


def _build_iterative_options(tol: float | str, max_iter: int, **options: Any) -> dict[str, Any]:
    return {"whitening": "pca", **options, "tol": tol, "max_iter": max_iter}


_PROJECTION_PURSUIT_OPTIONS = {
    "contrast": "logcosh",
    "alpha": 1.0,
    "orthogonalization": "symmetric",
    "units": None,
}

METHODS = {
    "auto": MethodSpec(
        "icasep.pipeline.auto",
        "Independent sources; it selects the model from the data.",
        "Always, unless you need a particular algorithm.",
        _build_iterative_options("auto", 500, dereverb=False),
        allows_underdetermined=True,
    ),
    "fastica": MethodSpec(
        "icasep.ica.methods.fastica",
        "Non-Gaussian sources.",
        "Speed matters most.",
        _build_iterative_options(1e-4, 500, **_PROJECTION_PURSUIT_OPTIONS),
    ),
    "gradient": MethodSpec(
        "icasep.ica.methods.gradient",
        "Non-Gaussian sources.",
        "You want FastICA's contrast by plain gradient ascent.",
        _build_iterative_options(1e-5, 2000, **_PROJECTION_PURSUIT_OPTIONS),
    ),
    "gradient-online": MethodSpec(
        "icasep.ica.methods.gradient_online",
        "Non-Gaussian sources.",
        "You study the online learning rule, on small batches in order.",
        _build_iterative_options(1e-5, 200, contrast="logcosh", alpha=1.0),
    ),
    "amuse": MethodSpec(
        "icasep.ica.methods.amuse",
        "Sources whose autocorrelations differ at one lag.",
        "Tones or rhythms, even Gaussian ones, with no iteration.",
        {"whitening": "pca", "lag": "auto"},
    ),
    "sobi": MethodSpec(
        "icasep.ica.methods.sobi",
        "Sources with different spectra.",
        "Rhythms in EEG or vibration; more robust than amuse.",
        _build_iterative_options(1e-4, 500, lag=12),
    ),
    "nss": MethodSpec(
        "icasep.ica.methods.nss",
        "Non-stationary sources with different variance profiles.",
        "Speech or bursts, even Gaussian ones.",
        _build_iterative_options(1e-4, 500, segments="auto"),
    ),
    "jade": MethodSpec(
        "icasep.ica.methods.jade",
        "Sources with non-zero kurtosis.",
        "Few channels, and a result that needs no random initialisation.",
        _build_iterative_options(1e-4, 500),
        max_channel_count=64,
    ),
    "com1": MethodSpec(
        "icasep.ica.methods.com1",
        "Sources with non-zero kurtosis.",
        "You want Comon's sweeps on the sum of |kurtosis|.",
        _build_iterative_options(1e-4, 200),
    ),
    "com2": MethodSpec(
        "icasep.ica.methods.com2",
        "Sources with non-zero kurtosis.",
        "You want Comon's sweeps on the sum of squared kurtosis.",
        _build_iterative_options(1e-4, 200),
    ),
    "infomax": MethodSpec(
        "icasep.ica.methods.infomax",
        "Sub- or super-Gaussian sources.",
        "You compare with EEG work that used extended Infomax.",
        _build_iterative_options(2.5e-4, 2000),
    ),
    "picard": MethodSpec(
        "icasep.ica.methods.picard",
        "Sub- or super-Gaussian sources.",
        "You want Infomax's optimum in fewer iterations.",
        _build_iterative_options(1e-4, 500, constraint="free"),
    ),
    "hj": MethodSpec(
        "icasep.ica.methods.hj",
        "A few sources, all sub-Gaussian or all super-Gaussian.",
        "You study the first ICA network.",
        _build_iterative_options(1e-5, 2000, whitening="symmetric", hj_f="auto", hj_g="auto"),
    ),
    "adaptive": MethodSpec(
        "icasep.ica.methods.adaptive",
        "Non-Gaussian sources of any density.",
        "EEG, ECG, or unordered samples.",
        _build_iterative_options("auto", 500),
    ),
    "spectral": MethodSpec(
        "icasep.ica.methods.spectral",
        "Sources whose power varies over time and frequency.",
        "Speech and music mixed without delays.",
        _build_iterative_options("auto", 500, frame="auto"),
    ),
    "auxiva": MethodSpec(
        "icasep.acoustics.auxiva",
        "Delays or reverberation; one envelope per source for all frequencies.",
        "A room recording, quickly.",
        {"frame": "auto", "tol": 1e-4, "max_iter": 200},
        reduces_by_pca=False,
        max_channel_count=16,
        model_kind="filters",
    ),
    "ilrma": MethodSpec(
        "icasep.acoustics.ilrma",
        "Delays or reverberation; spectrograms of low rank.",
        "Music in a room.",
        {"frame": "auto", "tol": 1e-4, "max_iter": 200},
        reduces_by_pca=False,
        max_channel_count=16,
        model_kind="filters",
    ),
    "room": MethodSpec(
        "icasep.acoustics.room",
        "Delays or reverberation; stationary speakers and microphones.",
        "A meeting or any room recording; it counts the speakers.",
        {"frame": "auto", "dereverb": False, "tol": 1e-4, "max_iter": 500},
        reduces_by_pca=False,
        max_channel_count=16,
        model_kind="voices",
    ),
    "sparse": MethodSpec(
        "icasep.acoustics.sparse",
        "No delays; few active sources in each time-frequency bin.",
        "More sources than channels, such as a panned stereo mix.",
        {"frame": "auto", "tol": 1e-4, "max_iter": 50},
        reduces_by_pca=False,
        max_channel_count=8,
        model_kind="sparse",
    ),
    "noisy": MethodSpec(
        "icasep.ica.methods.noisy",
        "Non-Gaussian sources, plus independent noise in each channel.",
        "More channels than sources, some much noisier than others.",
        {"tol": 1e-4, "max_iter": 500},
        reduces_by_pca=False,
        max_channel_count=256,
    ),
    "pnl": MethodSpec(
        "icasep.ica.methods.pnl",
        "A linear mixture, then an unknown monotone nonlinearity in each sensor.",
        "Sensors that saturate or distort.",
        {"tol": 5e-3, "max_iter": 1000},
        reduces_by_pca=False,
        max_channel_count=12,
        model_kind="pnl",
    ),
}

# The class of each kind of saved transform, as "module:Class". Reports store the kind, so it never changes.
TRANSFORM_CLASSES = {
    "filters": "icasep.acoustics.transforms.demixing:DemixingTransform",
    "room": "icasep.acoustics.transforms.demixing:LegacyWienerTransform",
    "voices": "icasep.acoustics.transforms.postfilter:PostfilterTransform",
    "dry_voices": "icasep.acoustics.transforms.dereverberated:DereverberatedPostfilterTransform",
    "dry_crowd": "icasep.acoustics.transforms.dereverberated:DereverberatedSpatialWienerTransform",
    "crowd": "icasep.acoustics.transforms.spatial_wiener:SpatialWienerTransform",
    "guided": "icasep.acoustics.transforms.guided:GuidedTransform",
    "sparse": "icasep.acoustics.transforms.panned:DirectionalTransform",
    "panned": "icasep.acoustics.transforms.panned:PannedTransform",
    "panned_with_reverb": "icasep.acoustics.transforms.panned:ReverberantPannedTransform",
    "pnl": "icasep.ica.nonlinearities:InverseNonlinearities",
}
# The kinds that `room` fits, whose sources are speakers.
SPEAKER_MODEL_KINDS = ("room", "voices", "dry_voices", "crowd", "dry_crowd", "guided")


def load_method(method: str) -> Callable[..., Any]:
    """Import the method's `solve` function."""
    solve: Callable[..., Any] = import_module(METHODS[method].module).solve
    return solve


def resolve_options(method: str, requested: Mapping[str, Any]) -> dict[str, Any]:
    """Return every option of `method`: the validated value in `requested`, or the default if that is None."""
    if method not in METHODS:
        raise OptionError(f"Unknown method {method!r}. Choose from: {', '.join(METHODS)}.")
    options = {**_COMMON_DEFAULTS, **METHODS[method].default_options}
    for name, value in requested.items():
        spec = OPTIONS.get(name) or COMMON_OPTIONS.get(name)
        if spec is None:
            raise OptionError(f"Unknown option {name!r}. {method} takes: {', '.join(options)}.")
        if value is None:
            continue
        if name not in options:
            methods = ", ".join(list_methods_using(name))
            raise OptionError(f"{method} does not use {format_option(name)}. It applies to: {methods}.")
        try:
            options[name] = spec.validate(value)
        except ValueError as valid_values:
            raise OptionError(f"{format_option(name)} must be {valid_values}, not {value!r}.") from None
    if options.get("contrast", "logcosh") != "logcosh":
        if requested.get("alpha") is not None:
            raise OptionError(
                f"{format_option('alpha')} belongs to the logcosh contrast; "
                f"{options['contrast']} does not use it."
            )
        del options["alpha"]
    return options


def select_solve_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a method's `solve` takes. The pipeline and the runner apply the others."""
    pipeline_options = {*COMMON_OPTIONS, "whitening", "tol", "max_iter"}
    return {name: value for name, value in options.items() if name not in pipeline_options}


def list_methods_using(option: str) -> list[str]:
    return [name for name, method in METHODS.items() if option in method.default_options]
