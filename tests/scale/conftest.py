import pytest

from tests.judge.conftest import server  # noqa: F401
from tests.store.conftest import folder, small_sizes, store  # noqa: F401


@pytest.fixture
def few_in_memory(monkeypatch):
    monkeypatch.setattr("spangate.scoring.settling.MOST_IN_MEMORY", 5)
    monkeypatch.setattr("spangate.scoring.deck.HAND", 7)
    monkeypatch.setattr("spangate.scoring.shelf.BUFFER_BYTES", 3000)


@pytest.fixture
def small_shares(monkeypatch, small_sizes):  # noqa: F811
    monkeypatch.setattr("spangate.sources.trace_files.BYTES_PER_TASK", 50_000)
    monkeypatch.setattr("spangate.sources.trace_files.LEAD_IN_BYTES", 10_000)
    monkeypatch.setattr("spangate.sources.paths.FILES_PER_TASK", 10)
