"""The STFT frame lengths and the overlap of the demixing filters."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.stft import Stft

# From 16 to 65,536 samples: two or three times a power of two, for which the FFT is fast.
FRAME_LENGTHS = np.array(sorted(factor << exponent for factor in (2, 3) for exponent in range(3, 16))[:-1])
HOPS_PER_FRAME = 4
# The highest rate of audio converters. A signal at a higher rate is analysed as if it had this one, so that
# frames, filters and segments whose lengths are set in seconds stay bounded.
MAX_ACOUSTIC_RATE_HZ = 768_000


def create_stft(frame_length: int | Array) -> Stft:
    """Create the STFT of the demixing filters, whose frames overlap by 75%."""
    return Stft(int(frame_length), int(frame_length) // HOPS_PER_FRAME)
