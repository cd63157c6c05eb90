import pytest

from icasep.dsp.threads import map_parallel


def test_map_parallel_propagates_an_exception_from_any_thread(monkeypatch):
    monkeypatch.setenv("ICASEP_THREADS", "3")

    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda number: 1 / (number - 40), range(100))
