import numpy as np
import pytest
from helpers.commands import REPOSITORY_ROOT
from scipy.signal import butter, sosfiltfilt

import icasep


@pytest.mark.slow
def test_clean_subtracts_maternal_beats_from_low_passed_leads():
    time, *leads = np.loadtxt(REPOSITORY_ROOT / "sample_data/foetal.csv", delimiter=",", skiprows=1).T
    sample_rate = round(1 / (time[1] - time[0]))
    filtered = sosfiltfilt(butter(4, 30, fs=sample_rate, output="sos"), leads).T
    cleaned = icasep.clean(filtered, sample_rate=sample_rate, artefacts="maternal")

    assert (cleaned.var(0) < 0.5 * filtered.var(0)).all()
