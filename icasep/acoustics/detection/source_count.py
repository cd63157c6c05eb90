"""The probability of each source count, and how a result reports a count that is in doubt."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.errors import WarningRecord
from icasep.formatting import format_option
from icasep.ica.result import MethodResult

# A less probable count is in doubt.
MIN_CONFIDENT_PROBABILITY = 0.9
# The SIR assigned to an output that holds two sources, or none.
MISCOUNT_SIR_DB = 10.0


class CountDistribution(NamedTuple):
    probabilities: Array
    """Index k holds the probability of k sources."""

    @property
    def most_probable_count(self) -> int:
        return int(self.probabilities.argmax())

    def is_confidently_above(self, source_count: int) -> bool:
        return bool(self.probabilities[source_count + 1 :].sum() > MIN_CONFIDENT_PROBABILITY)

    def flag_doubtful_count(self, result: MethodResult) -> MethodResult:
        """If the count of `result` is in doubt, warn of that first, and mark its worst source unreliable."""
        source_count = len(result.unmixing)
        others = np.where(np.arange(len(self.probabilities)) == source_count, 0, self.probabilities)
        others[0] = 0
        if others.sum() <= 1 - MIN_CONFIDENT_PROBABILITY or result.sir_db is None:
            return result
        alternative = int(others.argmax())
        warning = WarningRecord(
            "uncertain_count",
            f"The number of sources is uncertain: it may be {alternative} instead of {source_count}. "
            f"If so, give {format_option('n_components', alternative)}.",
        )
        sir_db = result.sir_db.copy()
        sir_db[sir_db.argmin()] = min(sir_db.min(), MISCOUNT_SIR_DB)
        return replace(result, sir_db=sir_db, warnings=[warning, *result.warnings])
