"""`clean` on recordings with strong hum."""

import numpy as np
import pytest
from helpers.commands import compute_snr_db
from helpers.eeg import (
    BLINKS,
    OCULAR_MAP,
    POSITIONS,
    SAMPLE_RATE,
    TIMES,
    generate_brain_activity,
)

import icasep

BRAIN = generate_brain_activity()
TONE = np.sin(2 * np.pi * 50 * TIMES)
HUM = np.outer(400 * TONE, 2 + POSITIONS[:, 1])
pytestmark = pytest.mark.filterwarnings("ignore::icasep.CleaningWarning")

OPTIONS = {"sample_rate": SAMPLE_RATE, "return_summary": True}


@pytest.mark.slow
@pytest.mark.parametrize("mains", [False, True])
def test_like_removes_blinks_that_hum_masks(mains):
    blinks = np.outer(150 * BLINKS, OCULAR_MAP)
    reference = str(OCULAR_MAP.argmax() + 1)
    output, _ = icasep.clean(BRAIN + blinks + HUM, like=reference, mains=mains, method="fastica", **OPTIONS)
    expected = BRAIN if mains else BRAIN + HUM
    assert (output - expected).var(0).sum() < 0.05 * blinks.var(0).sum()


@pytest.mark.slow
def test_like_removes_hum_with_reference_that_has_only_hum():
    sources = np.c_[np.random.default_rng(0).laplace(size=(len(TONE), 2)), 5 * TONE]
    mixing = np.array([[1, 0.5, 1], [0.4, 1, 0.7], [0.05, 0.02, 1]])
    output, _ = icasep.clean(sources @ mixing.T, like="3", method="fastica", **OPTIONS)
    assert compute_snr_db(sources[:, :2] @ mixing[0, :2], output[:, 0]) > 20


def test_mains_warns_if_nothing_is_subtracted():
    mixture = (BRAIN + HUM)[: 10 * SAMPLE_RATE, :2]
    mixture[np.arange(len(mixture)) % 20 >= 13] = np.nan
    _, summary = icasep.clean(mixture, mains=True, **OPTIONS)
    assert summary["mains"] is None
    assert "hum_remains" in [warning["code"] for warning in summary["warnings"]]
