import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from benchmarks import corpus
from spangate import Finding, evaluate
from spangate.errors import InputError
from spangate.parallel import ProcessPool
from spangate.sources.source_set import stream_spans
from tests.parallel import traces
from tests.support import CAPTURES

UNGUARDED = """
import os, sys
import spangate
from spangate.sources import planner
from spangate.parallel import pool

class Where:
    code = "planning.where"
    def check(self, run):
        yield spangate.Finding(self.code, str(os.getpid()))

print("started")
planner.PARTITION_BYTES, pool.SPANS_PER_WORKER = 100_000, 100
cards = spangate.evaluate(sys.argv[1], rules=[Where()], jobs=2).runs
print(len(cards), any(each.message == str(os.getpid()) for c in cards for each in c.findings))
"""


class Where:
    code = "planning.where"

    def check(self, run):
        yield Finding(self.code, str(os.getpid()))


def processes_of(evaluation):
    found = (each for card in evaluation.runs for each in card.findings)
    return {int(each.message) for each in found if each.code == Where.code}


def printed(*sources, jobs, **options):
    with ProcessPool(jobs) as workers:
        text = b"".join(evaluate(*sources, jobs=workers, **options).stream_json())
    return re.sub(rb'"source_file": ?(?:null|"[^"]*")', b"", text)  # the sources differ on purpose


@pytest.fixture
def file(tmp_path):
    return traces.write(tmp_path / "traces.jsonl", traces.spans(60))


def test_two_processes_give_what_one_gives(tmp_path, file, store, small_tasks, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    monkeypatch.setattr("spangate.results.table.CARDS_PER_READ", 7)
    suite = traces.write_suite(tmp_path)
    store.add(stream_spans([file]))
    many = traces.scatter(tmp_path / "many", 60, files=40)
    alone = printed(file, suite=suite, jobs=1)
    assert b"it searched" in alone
    for source in (file, many, store.location):
        assert printed(source, suite=suite, jobs=2) == alone


def test_real_captures_are_graded_and_read_alike(small_tasks):
    files = sorted(CAPTURES.glob("*/trace.otlp.jsonl"))
    assert printed(*files, jobs=2) == printed(*files, jobs=1)
    with ProcessPool(2) as workers:
        spans = stream_spans(files, workers)
        first = next(spans)
        assert workers.size == 2
        assert [first, *spans] == list(stream_spans(files))


def test_the_judge_gets_the_runs_that_workers_graded(file, server, small_sizes):
    pytest.importorskip("openai")
    cause = {"reason": "It misread.", "step": 2, "verdict": "observation.misread_result"}
    server.script = lambda request: cause
    spread, alone = (evaluate(file, judge="m", jobs=jobs) for jobs in (2, 1))
    assert spread.runs == alone.runs
    assert any(each.by_model for card in spread.runs for each in card.findings)


def test_only_large_input_starts_processes(file, store, small_sizes, monkeypatch):
    store.add(stream_spans([file]))
    assert processes_of(evaluate(store.location, rules=[Where()])) == {os.getpid()}
    monkeypatch.setattr("spangate.parallel.pool.SPANS_PER_WORKER", 100)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    assert os.getpid() not in processes_of(evaluate(store.location, rules=[Where()]))


def test_a_rule_that_cannot_be_sent_is_run_here(file, small_sizes):
    rule = Where()
    rule.lock = threading.Lock()
    assert processes_of(evaluate(file, rules=[rule], jobs=2)) == {os.getpid()}


def test_a_script_without_a_main_guard_runs_once(tmp_path, file):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    store = tmp_path / "store"
    subprocess.run([sys.executable, "-m", "spangate", "import", file, "--into", store], check=True)
    done = subprocess.run([sys.executable, script, store], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n60 False\n", "")


def test_a_worker_names_a_bad_line_and_leaves_nothing(tmp_path, file, small_tasks, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    lines = file.read_text().splitlines()
    lines[70] = '{"resourceSpans": 3}'
    file.write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"traces.jsonl:71: "):
        evaluate(file, jobs=2)
    assert not list(scratch.iterdir())


def test_a_workers_notice_is_logged_once(file, small_tasks, caplog):
    file.write_text(file.read_text()[:-50])
    evaluate(file, jobs=2)
    assert ["cut off" in record.getMessage() for record in caplog.records] == [True]


def test_a_secret_is_known_across_the_boundary_between_read_tasks(tmp_path, small_tasks):
    spans = []
    for number in range(60):
        call, later = corpus.trace(number)[1:4:2]
        login = json.dumps({"password": f"plain words {number} here"})
        call["attributes"][3]["value"]["stringValue"] = login
        call["status"] = {}
        later["status"] = {"code": 2, "message": f"refused plain words {number} here"}
        spans += [call, later]
    with ProcessPool(2) as workers:
        read = list(stream_spans([traces.write(tmp_path / "a.jsonl", spans, a_line=1)], workers))
    errors = [span.error_message for span in read if span.error_message]
    assert [error.startswith("refused <secret:") for error in errors] == [True] * 60


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_worker_is_an_error_and_no_hang(file, small_sizes):
    class Lethal:
        code = "planning.lethal"

        def check(self, run, parent=os.getpid()):  # noqa: B008
            assert os.getpid() != parent
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(ChildProcessError, match="fewer --jobs"):
        evaluate(file, rules=[Lethal()], jobs=2)


def test_jobs_must_be_positive(file):
    with pytest.raises(InputError, match="at least 1"):
        evaluate(file, jobs=0)
