"""What a method's `solve` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.errors import WarningRecord
from icasep.ica.data import PreprocessedData
from icasep.ica.model import Transform
from icasep.ica.optimize.iteration import OptimizeStatus


@dataclass(frozen=True)
class MethodResult:
    """A method's estimate, with the sources in any order, sign and scale. The pipeline normalises those.

    Attributes
    ----------
    unmixing : ndarray of shape (source_count, dimension_count)
        W', which acts on the whitened signal or, if there is a `transform`, on its outputs.
    status : OptimizeStatus
        Why the iteration stopped.
    transform : Transform, optional
        The part of the model that is not a matrix.
    mixing : ndarray of shape (channel_count, source_count), optional
        A, if regression of the channels on the outputs would be biased.
    sir_db : ndarray of shape (source_count,), optional
        The method's signal-to-interference ratio, if the estimate for square linear models does not apply.
    warnings : sequence of WarningRecord
        Violated assumptions. They name no source, since the sources are not numbered yet.
    details : dict
        What the method selected or measured, as JSON values for the report.
    data : PreprocessedData, optional
        The data that was fitted, if the method preprocessed it differently.
    transform_outputs : Signal, optional
        The outputs for the whole recording, if the method has computed them. Their order is then kept.
    input_warnings : sequence of WarningRecord
        Warnings that are reported whatever the verdict.
    """

    unmixing: Array
    status: OptimizeStatus
    transform: Transform | None = None
    mixing: Array | None = None
    sir_db: Array | None = None
    warnings: Sequence[WarningRecord] = ()
    details: dict[str, Any] = field(default_factory=dict)
    data: PreprocessedData | None = None
    transform_outputs: Signal | None = None
    input_warnings: Sequence[WarningRecord] = ()
