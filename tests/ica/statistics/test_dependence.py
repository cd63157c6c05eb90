import numpy as np
import pytest
from helpers import synthetic

from icasep.ica.statistics.dependence import estimate_dependence


@pytest.mark.slow
@pytest.mark.parametrize("generate_sources", [synthetic.generate_laplacian, synthetic.generate_eeg_like])
def test_dependence_has_few_false_positives_among_many_groups(generate_sources):
    sources = generate_sources(np.random.default_rng(0), 1024, 2000).T.astype(np.float32)

    assert np.count_nonzero(estimate_dependence(sources, is_audio=False)) <= 8
