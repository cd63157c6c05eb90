"""The model of guided separation, which holds no filters, because they follow one recording's turns."""

from dataclasses import dataclass, field

from icasep.acoustics.transforms.validation import require_shape
from icasep.dsp.arrays import Array
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.errors import InputError
from icasep.ica.model import Transform


@dataclass(frozen=True)
class GuidedTransform(Transform):
    """Maps the outputs back to their reference channel by `gains`, of shape (channel_count, source_count)."""

    kind = "guided"
    suppresses_noise = True

    gains: Array = field(metadata={"key": "front_gains"})

    def __post_init__(self) -> None:
        require_shape("gains", self.gains, None, None)

    @property
    def reference_gains(self) -> Array:
        return self.gains

    def apply(self, centered: Signal) -> Signal:
        raise InputError(
            "This result was guided by a diarisation, so it holds only for its own recording and has no "
            "model to apply. Run `icasep separate --diarization` with the turns of the new recording."
        )

    def count_outputs(self, channel_count: int) -> int:
        require_shape("gains", self.gains, channel_count, None)
        return int(self.gains.shape[1])

    def inverse_transform(self, outputs: Signal) -> Signal:
        return LinearTransformSignal(outputs, self.gains)
