import pickle
import subprocess
import sys
import time

import pytest

from spangate.assembly.runs import assemble_runs
from spangate.results.sql import run_query
from spangate.sources.run_loader import find_run, load
from spangate.sources.source_set import open_sources
from spangate.store import Store, journal_format
from tests.store.making import LONG, many_runs, run_spans, same, seal
from tests.store.s3_server import BUCKET, isolated
from tests.support import CAPTURES, cli, cli_json

URL = f"s3://{BUCKET}/runs"
CAPTURE = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"
WRITER = """
import atexit, sys
from spangate.store import Store
from spangate.trajectory import Span
journal = Store(sys.argv[1], create=True).journal()
atexit.register(journal.close)
journal.append(Span("t", "early"))
journal.seal()
journal.append(Span("t", "at exit"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
def test_a_store_on_s3_is_written_read_and_pruned(tmp_path):
    done = isolated(sys.executable, "-m", "tests.store.test_s3", state=tmp_path)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def write_and_read():
    store, spans = Store(URL, create=True), many_runs(3, output=LONG, days_old=10)
    seal(store, spans[:6])
    assert store.add(spans) == 6
    assert not store.unsealed()
    assert same(store.spans(), spans)
    with open_sources([URL]) as sources, sources.open_partitions() as partitions:
        sent = pickle.loads(pickle.dumps(partitions))
        assert [run for partition in sent for run in partition.read_runs()] == list(
            assemble_runs(spans)
        )
    assert find_run([URL], "run-000002") == next(
        assemble_runs(run_spans(2, output=LONG, days_old=10))
    )
    with run_query(store, "SELECT count(*) FROM spans") as result:
        assert list(result.rows) == [(12,)]


def prune_and_erase():
    done = cli_json("prune", URL, "--run", "run-000001", "--full-days", "7")
    assert (done["erased"], done["full_dropped"], done["files_after"]) == (4, 6, 1)
    assert [run.steps[0].output_cut for run in load(URL)] == [True, True]
    assert not Store(URL).folder.list_names("_full")


def import_with_options_in_the_url():
    url = f"s3://{BUCKET}/imported/?scheme=http&endpoint_override=127.0.0.1:8333&region=us-east-1"
    assert cli_json("import", CAPTURE, "--into", url)["added"]
    assert load(url) == load(CAPTURE)


def upload_at_exit():
    store = Store(f"s3://{BUCKET}/exit", create=True)
    subprocess.run([sys.executable, "-c", WRITER, store.location], check=True)
    deadline = time.monotonic() + 60
    while journal_format.list_journals(store.folder.work_dir) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert [span.span_id for s in store.segments() for span in s.spans()] == ["early", "at exit"]


def refuse_clearly():
    for url in (f"s3://{BUCKET}/empty", "s3://absent/runs", f"s3://test:WRONG@{BUCKET}/runs"):
        done = cli("prune", url)
        assert done.returncode == 3, done
        assert "WRONG" not in done.stderr
        assert "Traceback" not in done.stderr


if __name__ == "__main__":
    write_and_read()
    prune_and_erase()
    import_with_options_in_the_url()
    upload_at_exit()
    refuse_clearly()
    print("done")
