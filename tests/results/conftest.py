import pytest

from tests.store.conftest import folder, small_sizes, store  # noqa: F401


@pytest.fixture
def few_in_memory(monkeypatch):
    """Put more than five cards on disk, and move them in many small batches."""
    monkeypatch.setattr("spangate.results.table.MAX_CARDS_IN_MEMORY", 5)
    monkeypatch.setattr("spangate.results.table.CARDS_PER_READ", 7)
    monkeypatch.setattr("spangate.results.database.BYTES_PER_INSERT", 30_000)
    monkeypatch.setattr("spangate.results.database.ROWS_PER_FETCH", 7)
