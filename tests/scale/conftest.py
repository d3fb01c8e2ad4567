import pytest

from tests.results.conftest import few_in_memory  # noqa: F401
from tests.scoring.judge.conftest import server  # noqa: F401
from tests.store.conftest import folder, small_sizes, store  # noqa: F401


@pytest.fixture
def small_shares(monkeypatch, small_sizes):  # noqa: F811
    monkeypatch.setattr("spangate.sources.trace_files.BYTES_PER_TASK", 50_000)
    monkeypatch.setattr("spangate.sources.trace_files.LEAD_IN_BYTES", 10_000)
    monkeypatch.setattr("spangate.sources.paths.FILES_PER_TASK", 10)
