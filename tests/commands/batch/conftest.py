"""Fixtures for the tests of `icasep batch`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from icasep.commands.batch import executors


@pytest.fixture
def thread_executor(monkeypatch):
    """Run jobs in threads, because starting a worker process takes longer than these separations."""
    monkeypatch.setenv("ICASEP_THREADS", "1")
    monkeypatch.setattr(executors, "open_local_executor", ThreadPoolExecutor)
