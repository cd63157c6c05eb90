import numpy as np

from icasep.ica.statistics.metrics import compute_amari_index


def test_amari_index_ranges_from_zero_to_one():
    assert compute_amari_index(np.array([[0, -2.0], [3, 0]])) == 0
    assert compute_amari_index(np.ones((4, 4))) == 1
