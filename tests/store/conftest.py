import pytest

from spangate.store import Store


@pytest.fixture(autouse=True)
def patient_close(monkeypatch):
    """On a loaded machine, closing would leave its work to another process."""
    monkeypatch.setattr("spangate.store.journal.CLOSE_WITHIN_S", 120)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def store(folder):
    return Store(folder, create=True)


@pytest.fixture
def small_sizes(monkeypatch):
    """A few hundred spans then take the paths that millions take."""
    monkeypatch.setattr("spangate.store.parquet.writer.ROW_GROUP_BYTES", 10_000)
    monkeypatch.setattr("spangate.store.parquet.writer.SEGMENT_BYTES", 60_000)
    monkeypatch.setattr("spangate.sources.planner.PARTITION_BYTES", 25_000)
    monkeypatch.setattr("spangate.sources.source_set.MAX_MEMORY_BYTES", 30_000)
