"""Method selection for `auto`: whether a mixture is convolutive, underdetermined, or fit for linear ICA."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from icasep import registry
from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.errors import InputError, OptionError
from icasep.formatting import format_option
from icasep.ica.data import DEFAULT_AUDIO_RATE_HZ, PreprocessedData, whiten_all_dimensions
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.quality.verdict import MIN_RELIABLE_SIR_DB
from icasep.ica.result import MethodResult
from icasep.ica.selection.source_model import LinearSearch
from icasep.ica.statistics.coherence import estimate_coherent_power
from icasep.ica.statistics.noise_detection import (
    WEAK_POWER_FRACTION,
    is_locally_collinear,
    is_noise_only,
)
lazy from icasep.acoustics.detection.delays import DELAY_Z_SCORE_THRESHOLD, compute_delay_z_score
lazy from icasep.acoustics.detection.directions import count_directions
lazy from icasep.acoustics.detection.panning import is_panned_pair
lazy from icasep.acoustics.detection.phase import measure_phase_differences
lazy from icasep.acoustics.detection.speech_band import decimate_to_speech_band
lazy from icasep.acoustics.sparse import find_panned_sources
lazy from icasep.ica.selection.mixing_change import has_temporary_mixing_change
lazy from icasep.ica.statistics.coactivity import is_codec_noise

# Shorter audio has too few frames for the acoustic tests.
MIN_AUDIO_SAMPLES = 8192


class DelayThresholds(NamedTuple):
    """When inter-channel delays call for a convolutive model."""

    min_phase_z_score: float = 6
    """Of the imaginary cross-spectrum, in standard errors, for a delay of any size."""
    strong_imaginary_fraction: float = 0.05
    """Above this fraction of imaginary cross-power, linear ICA is not tried."""
    strong_phase_z_score: float = 4
    """The significance that so large a fraction needs, in standard errors."""
    brief_imaginary_fraction: float = 0.1
    brief_phase_z_score: float = 2.5
    """A few words in noise cannot reach the other z-scores, so this suffices above that fraction."""
    max_residual_coherence: float = 4e-3
    """The coherent fraction of the outputs' power up to which linear ICA is kept despite weak delays."""


DELAY_THRESHOLDS = DelayThresholds()


class DelayStrength(Enum):
    NONE = auto()
    WEAK = auto()
    """Significant, but linear ICA may suffice."""
    STRONG = auto()


class MethodReason(Enum):
    """Why `auto` does not fit plain linear ICA. The value is the report's `details.reason`."""

    DEREVERBERATION = "dereverberation was requested"
    PANNED = "the sources are panned to {source_count} positions"
    DELAYS = "the sources reach the channels at different times"
    UNDERDETERMINED = "{source_count} sources were requested, more than there are channels"
    DIRECTIONS = "the sources come from {source_count} directions"
    MONO_WITH_NOISE = "the channels differ only by low-level noise"


class MethodChoice(NamedTuple):
    """A decision of `select_method`, with the count that it measured or was given."""

    method: str
    reason: MethodReason
    source_count: int | None = None

    def to_details(self) -> dict[str, str]:
        return {"chosen": self.method, "reason": self.reason.value.format(source_count=self.source_count)}


def select_method(search: LinearSearch, source_count: int | None, *, dereverb: bool) -> MethodChoice | None:
    """Select the method for a mixture, or return None for linear ICA.

    Parameters
    ----------
    search : LinearSearch
        Holds the data. Its linear fit is computed only if a test needs it.
    source_count : int or None
        The requested number of sources.
    dereverb : bool
        Whether dereverberation was requested.
    """
    data = search.data
    is_underdetermined = source_count is not None and source_count > data.whitening.rank
    is_long_enough = data.contiguous_whitened.sample_count >= MIN_AUDIO_SAMPLES
    if not (is_long_enough and search.is_audio and _accepts_rank("room", data)):
        if dereverb:
            raise OptionError(
                f"{format_option('dereverb')} needs audio with at least {MIN_AUDIO_SAMPLES} samples and at "
                f"most {registry.METHODS['room'].max_channel_count} channels. Omit the option."
            )
        return _select_underdetermined(data, source_count, has_delays=False) if is_underdetermined else None
    if dereverb:
        return MethodChoice("room", MethodReason.DEREVERBERATION)
    # Panning is tested first, since the reverberation of a panned mix looks like delays.
    if panned_count := find_panned_sources(data, source_count)[1]:
        return _select_sparse(search, source_count, MethodReason.PANNED, panned_count)

    speech_band = decimate_to_speech_band(search.subsample, data.sample_rate)
    delays = _classify_delays(search, speech_band)
    if is_underdetermined:
        return _select_underdetermined(data, source_count, has_delays=delays is not DelayStrength.NONE)
    if delays is DelayStrength.STRONG or (
        delays is DelayStrength.WEAK and not _is_linear_fit_sufficient(search, speech_band)
    ):
        return MethodChoice("room", MethodReason.DELAYS)
    if source_count is not None:
        return None
    # Mono is tested first, since a codec rounds one source's weak bands into separate directions.
    if _is_mono_with_noise(search):
        return MethodChoice("matrix", MethodReason.MONO_WITH_NOISE)
    if delays is DelayStrength.NONE and (count := count_directions(speech_band)) > data.dimension_count:
        return _select_sparse(search, source_count, MethodReason.DIRECTIONS, count)
    return None


def is_reverberant_panned_pair(
    data: PreprocessedData, source_count: int | None, room_result: MethodResult
) -> bool:
    """Whether stereo that `room` did not separate is two panned sources, which linear ICA suits better.

    Coincident microphones look panned too, but need filters, so `room` is always tried first.
    """
    sir_db = room_result.sir_db
    if len(data.mean) != 2 or source_count == 1 or sir_db is None:
        return False
    if len(sir_db) == 2 and sir_db.min() >= MIN_RELIABLE_SIR_DB:
        return False
    return is_panned_pair(data.contiguous_centered, data.sample_rate or DEFAULT_AUDIO_RATE_HZ)


def build_source_count_error(data: PreprocessedData, source_count: int | None) -> InputError:
    rank = data.whitening.rank
    return InputError(
        f"Cannot find {source_count} sources in these {rank} independent channels. "
        f"Set {format_option('n_components')} to at most {rank}."
    )


def _select_sparse(
    search: LinearSearch, source_count: int | None, reason: MethodReason, direction_count: int
) -> MethodChoice | None:
    """Select `sparse`, unless the extra directions come from a temporary change of the mixing matrix."""
    if source_count is None and has_temporary_mixing_change(search.data, search.runner):
        return None
    return MethodChoice("sparse", reason, direction_count)


def _select_underdetermined(
    data: PreprocessedData, source_count: int | None, *, has_delays: bool
) -> MethodChoice:
    if not (has_delays or _accepts_rank("sparse", data)):
        raise build_source_count_error(data, source_count)
    return MethodChoice("room" if has_delays else "sparse", MethodReason.UNDERDETERMINED, source_count)


def _accepts_rank(method: str, data: PreprocessedData) -> bool:
    return data.whitening.rank <= registry.METHODS[method].max_channel_count


def _classify_delays(search: LinearSearch, speech_band: Signal) -> DelayStrength:
    data = search.data
    # One speaker on several microphones is convolutive too, so this test needs every dimension.
    if data.dimension_count < data.whitening.rank:
        data = whiten_all_dimensions(data)
    whitened = search.runner.cache.load(data.contiguous_whitened)
    phase = measure_phase_differences(whitened, data.sample_rate or DEFAULT_AUDIO_RATE_HZ)
    if (
        phase.imaginary_fraction > DELAY_THRESHOLDS.strong_imaginary_fraction
        and phase.z_score > DELAY_THRESHOLDS.strong_phase_z_score
    ):
        return DelayStrength.STRONG
    min_z_score = DELAY_THRESHOLDS.min_phase_z_score
    if phase.imaginary_fraction > DELAY_THRESHOLDS.brief_imaginary_fraction:
        min_z_score = DELAY_THRESHOLDS.brief_phase_z_score
    if phase.z_score > min_z_score or compute_delay_z_score(speech_band) > DELAY_Z_SCORE_THRESHOLD:
        return DelayStrength.WEAK
    return DelayStrength.NONE


def _is_linear_fit_sufficient(search: LinearSearch, speech_band: Signal) -> bool:
    """Whether linear ICA leaves the outputs incoherent. A single output cannot show that."""
    if speech_band.channel_count == 1:
        return False
    coherence = estimate_coherent_power(_subsample_outputs(speech_band, search.best.unmixing), True).mean()
    return not float(coherence) > DELAY_THRESHOLDS.max_residual_coherence


def _is_mono_with_noise(search: LinearSearch) -> bool:
    """Whether two channels hold one source and low-level noise, as a lossy codec leaves mono in stereo."""
    whitening, whitened = search.data.whitening, search.subsample
    powers = whitening.eigenvalues
    if len(powers) != 2 or powers[1] > WEAK_POWER_FRACTION * powers[0] or is_locally_collinear(whitened):
        return False
    # The principal components are tested first, since a fit to a codec's noise may mix them again.
    if is_codec_noise(whitened, np.array([False, True]))[1]:
        return True
    unmixing = search.best.unmixing
    mixing = np.linalg.pinv(normalize_rows(unmixing) @ whitening.matrix)
    power_fractions = (mixing**2).sum(0) / powers.sum()
    return bool(is_noise_only(_subsample_outputs(whitened, unmixing), power_fractions, is_audio=True).any())


def _subsample_outputs(whitened: Signal, unmixing: Array) -> Array:
    outputs = LinearTransformSignal(whitened, unmixing.astype(np.float32))
    return SeparationStatistics(outputs, is_audio=True).subsample
