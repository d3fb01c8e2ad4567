import os
import stat
import subprocess
import sys
import threading
import time

import pytest

from spangate.jsonutil import dump
from spangate.redaction import Redactor, get_default_redactor
from spangate.sources.run_loader import load
from spangate.store import Store
from spangate.store.retention import merge_small_segments, prune
from spangate.trajectory import Span
from tests.store.making import LONG, all_text, contents, many_runs, rows_in, run_spans, same, seal

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX permissions")

PRELUDE = """
import os, signal, sys
from spangate.store import Store
from spangate.trajectory import Span
store = Store(sys.argv[1], create=True)
journal = store.journal()
"""


def program(folder, code):
    command = [sys.executable, "-c", PRELUDE + code, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert not done.stderr
    return done.stdout


def ids(store):
    return sorted(span.span_id for span in store.spans())


@posix
@pytest.mark.parametrize("end", ["os._exit(0)", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_span_outlives_its_process_and_the_next_writer_seals_it(store, folder, end):
    program(folder, f"journal.append(Span('t', 'last'))\n{end}")
    assert ids(store) == ["last"]
    (journal,) = folder.rglob("*.journal")
    assert stat.S_IMODE(journal.stat().st_mode) == 0o600

    store.journal().close()
    assert rows_in(folder) == (1, 1)
    assert not journal.exists()


def test_journaling_imports_no_pyarrow_and_sealing_at_exit_no_pandas(folder):
    code = """
import atexit
journal.append(Span('t', 's'))
print(len(list(store.spans())), 'pyarrow' in sys.modules)
atexit.register(lambda: (journal.close(), print('pandas' in sys.modules)))
"""
    assert program(folder, code).split() == ["1", "False", "False"]
    assert rows_in(folder) == (1, 1)


@posix
def test_forked_children_and_pool_workers_store_their_spans_once(store, folder):
    code = """
import multiprocessing
def work(number):
    journal.append(Span('t', f'child {number}'))
journal.append(Span('t', 'before'))
with multiprocessing.get_context('fork').Pool(3) as pool:
    pool.map(work, range(6))
journal.append(Span('t', 'after'))
journal.seal()
"""
    program(folder, code)
    assert ids(store) == ["after", "before", *(f"child {n}" for n in range(6))]
    assert rows_in(folder) == (8, 8)


def test_a_running_writers_journal_is_not_sealed_by_another(store, folder):
    with store.journal() as living:
        living.append(Span("t", "a"))
        store.journal().close()
        assert not store.segments()
        living.append(Span("t", "b"))
        living.sync()
    assert ids(store) == ["a", "b"]


def test_a_journal_torn_at_any_byte_gives_its_whole_spans(store, folder):
    program(folder, "journal.extend([Span('t', 'a'), Span('t', 'b')])")
    (journal,) = folder.rglob("*.journal")
    whole = journal.read_bytes()
    for length in range(0, len(whole) + 1, 7):
        journal.write_bytes(whole[:length])
        assert ids(store) == ["a", "b"][: max(whole[:length].count(b"\n") - 1, 0)]
    journal.write_bytes(whole[:-9] + bytes(4096))  # as after a power cut
    store.journal().close()
    assert ids(store) == ["a"]


@posix
def test_a_write_to_a_full_disk_raises_and_later_writes_still_work(store, folder):
    code = """
import resource
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
journal.append(Span('t', 'a'))
try:
    journal.append(Span('t', 'too large', name='x' * 9000))
except OSError:
    print('refused')
journal.append(Span('t', 'b'))
"""
    assert program(folder, code) == "refused\n"
    assert ids(store) == ["a", "b"]


def test_a_journal_of_another_release_is_read_by_its_field_names(store, folder):
    (folder / "_journal").mkdir()
    header = '{"format":1,"fields":["span_id","later","trace_id","tags"]}'
    (folder / "_journal" / "old.journal").write_text(f'{header}\n["s",1,"t",["a"]]\n')
    assert list(store.spans()) == [Span("t", "s", tags=("a",))]


@pytest.mark.parametrize("settings", ["", "[tool.spangate.redaction]\npatterns = 3\n"])
def test_sealing_redacts_a_secret_from_earlier_spans_whatever_the_sealers_settings(
    store, folder, tmp_path, monkeypatch, settings
):
    secret = "Fake7xQ2m!plum"
    early, late = run_spans(1, steps=2)[:2]
    early.output_json, late.input_json = dump(f"It is {secret}."), dump({"password": secret})
    spans = list(map(Redactor().span, (early, late)))
    assert secret in early.output_json
    (tmp_path / "pyproject.toml").write_text(settings)
    monkeypatch.chdir(tmp_path)
    get_default_redactor.cache_clear()
    seal(store, spans)
    assert rows_in(folder) == (2, 2)
    assert secret not in all_text(folder)


def test_a_journal_whose_header_could_not_be_written_gets_no_spans(store, monkeypatch):
    with store.journal() as journal:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="space"):
            patch.setattr("os.write", lambda descriptor, data: 0)
            journal.append(Span("t", "lost"))
        journal.append(Span("t", "kept"))
        assert ids(store) == ["kept"]


def test_a_resent_span_is_sealed_once(store, folder):
    seal(store, run_spans(1) * 2)
    seal(store, run_spans(1) + run_spans(2))
    assert rows_in(folder) == (8, 8)


def test_readers_see_every_span_once_while_others_seal_merge_and_prune(store):
    written, failures = [], []

    def write():
        with store.journal(seal_at_bytes=3000) as journal:
            for number in range(40):
                spans = run_spans(number, output=LONG)
                journal.extend(spans)
                written.append(spans)
                prune(store) if number % 13 == 12 else merge_small_segments(store)
            journal.seal()

    def guarded():
        try:
            write()
        except Exception as error:
            failures.append(error)

    writer = threading.Thread(target=guarded)
    writer.start()
    while writer.is_alive():
        due = [span for spans in written.copy() for span in spans]
        due_runs = {span.run_id for span in due}
        assert same([span for span in store.spans() if span.run_id in due_runs], due)
        if due:
            runs = [run for run in load(store.location) if run.run_id in due_runs]
            assert same([span for run in runs for span in run.spans], due)
    assert not failures
    assert same(store.spans(), many_runs(40, output=LONG))


def test_reading_writes_nothing(store, folder):
    store.add(run_spans(1))
    program(folder, "journal.append(Span('t', 'left behind'))")
    before = contents(folder)
    assert len(list(Store(folder).spans())) == 5
    assert load(folder)
    assert contents(folder) == before


def test_what_a_slow_exit_leaves_is_sealed_after_it(folder):
    code = """
import spangate.store.journal
spangate.store.journal.CLOSE_WITHIN_S = -1
journal.append(Span('t', 's'))
journal.close()
"""
    program(folder, code)
    deadline = time.monotonic() + 60
    while list(folder.rglob("*.journal")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert rows_in(folder) == (1, 1)
