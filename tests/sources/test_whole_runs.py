"""Large logs are graded as they are read, with the cards that a temporary store would give."""

import shutil

import pytest

import spangate
from spangate.sources.paths import resolve_paths
from spangate.sources.whole_runs import map_whole_runs
from tests.readers.samples import CHAT, lines, save
from tests.support import CAPTURES


def session_line(number):
    role = ("user", "assistant")[number % 2]
    message = {"role": role, "content": [{"type": "text", "text": f"Line {number}."}]}
    envelope = {"sessionId": "s", "uuid": f"u{number}", "timestamp": f"2027-01-01T00:0{number}:00Z"}
    return {"type": role, "message": message, **envelope}


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr("spangate.sources.trace_files.BYTES_PER_TASK", 10_000)
    for number in (0, 1, 2, 1):
        chats = [{"id": trial, "case_id": number, "messages": CHAT} for trial in range(3)]
        save(tmp_path, lines(chats), f"{len(list(tmp_path.iterdir()))}.jsonl")
    for name, length in (("a", 2), ("b", 6), ("c", 4)):
        (tmp_path / name).mkdir()
        save(tmp_path / name, lines(map(session_line, range(length))), "s.jsonl")
    return tmp_path


def list_sizes(folder):
    with map_whole_runs(lambda run: len(run.steps), resolve_paths([folder]), None) as sizes:
        return sizes and list(sizes)


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_run_counts_once_and_in_its_latest_revision(logs, jobs):
    assert len(list_sizes(logs)) == 10
    assert spangate.evaluate(logs, jobs=jobs).runs == spangate.evaluate(spangate.load(logs)).runs


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_file_of_spans_among_them_is_left_to_the_store(logs, jobs):
    shutil.copy(CAPTURES / "strands" / "trace.otlp.jsonl", logs / "z.jsonl")
    assert list_sizes(logs) is None
    assert spangate.evaluate(logs, jobs=jobs).runs == spangate.evaluate(spangate.load(logs)).runs


def test_a_large_file_of_spans_is_not_read_in_vain(monkeypatch):
    monkeypatch.setattr("spangate.sources.trace_files.BYTES_PER_TASK", 100)
    monkeypatch.delattr("spangate.readers.registry.read_spans")
    assert list_sizes(CAPTURES / "strands" / "trace.otlp.jsonl") is None
