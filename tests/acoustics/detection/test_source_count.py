import numpy as np
import pytest

from icasep.acoustics.detection.source_count import CountDistribution
from icasep.ica.quality.verdict import MIN_RELIABLE_SIR_DB
from icasep.ica.result import MethodResult


def flag_two_sources(probabilities):
    result = MethodResult(np.eye(2), "converged", sir_db=np.array([30.0, 25.0]))
    return CountDistribution(np.array(probabilities)).flag_doubtful_count(result)


@pytest.mark.parametrize(("probabilities", "alternative"), [([0, 0.3, 0.6, 0.1], 1), ([0, 0.1, 0.6, 0.3], 3)])
def test_count_distribution_names_alternative_to_doubtful_count(probabilities, alternative):
    result = flag_two_sources(probabilities)
    assert [warning.code for warning in result.warnings] == ["uncertain_count"]
    assert f"may be {alternative} instead of 2" in result.warnings[0].message
    assert result.sir_db[0] > MIN_RELIABLE_SIR_DB > result.sir_db[1]


def test_count_distribution_leaves_confident_count_unchanged():
    result = flag_two_sources([0, 0.02, 0.96, 0.02])
    assert not result.warnings
    assert result.sir_db.tolist() == [30, 25]


@pytest.mark.parametrize(
    ("probabilities", "expected"), [([0, 0.3, 0.7], False), ([0, 0.02, 0.5, 0.48], True)]
)
def test_count_distribution_contradicts_requested_count_only_if_confident(probabilities, expected):
    assert CountDistribution(np.array(probabilities)).is_confidently_above(1) == expected
