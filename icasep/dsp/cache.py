"""Working copies of signals that are read many times."""

from weakref import WeakKeyDictionary

from icasep.dsp.blocks import CACHE_BYTES
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.spool import cache_signal


class SignalCache:
    """Float32 copies of computed signals. A copy is freed with its signal, or by `clear`."""

    def __init__(self, max_bytes: float = CACHE_BYTES) -> None:
        self.max_bytes = max_bytes
        """The memory limit for one copy."""
        self._copies: WeakKeyDictionary[Signal, Signal] = WeakKeyDictionary()

    @classmethod
    def for_input(cls, mixture: Signal) -> SignalCache:
        """Create a cache that allows a copy as large as `mixture`, if that is already in memory."""
        input_bytes = mixture.values.nbytes if isinstance(mixture, InMemorySignal) else 0
        return cls(max(CACHE_BYTES, input_bytes))

    def load(self, signal: Signal) -> Signal:
        """Return the copy of `signal`, computed on first use, or `signal` itself if it is too large."""
        copy = self._copies.get(signal) or cache_signal(signal, self.max_bytes)
        # A value that is its own key would never be freed.
        if copy is not signal:
            self._copies[signal] = copy
        return copy

    def clear(self) -> None:
        self._copies.clear()
