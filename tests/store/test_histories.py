"""A message is stored once, and every call still gets back just what it was sent."""

import random
import re
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import duckdb
import pandas as pd
import pytest

from spangate.message_history import History, MessagePool
from spangate.redaction import truncate_to_summary
from spangate.sources.run_loader import load
from spangate.store import Store, journal_format, tiers
from spangate.store.retention import Erasure, merge_small_segments, prune
from spangate.store.segment import Segment
from spangate.trajectory import Span
from tests.store.making import SYSTEM, all_text, chat_spans, contents, message, rows_in, same, seal
from tests.support import ROOT


def noise(chance, size=1000):
    """A message that does not compress."""
    return message(chance.randbytes(size // 2).hex())


def call(number, messages, trace="t"):
    return Span(trace, f"s{number}", kind="model", end_ns=2**62, history=History.of(list(messages)))


def size_of(folder):
    return sum(map(len, contents(folder).values()))


def changing_calls(seed, count=150):
    """Three conversations, which grow, repeat themselves, and are cut and edited."""
    chance = random.Random(seed)
    chats = {name: [SYSTEM] for name in "abc"}
    for number in range(count):
        chat = chats[name := chance.choice("abc")]
        place = chance.randrange(len(chat))
        match chance.randrange(8):
            case 0:
                chat[place] = noise(chance, 40)
            case 1:
                del chat[1:place]
            case 2:
                chat += chats[chance.choice("abc")][-chance.randrange(1, 9) :]
            case _:
                chat += [message("ok"), noise(chance, 400)]
        yield call(number, chat, name)


@pytest.mark.parametrize("seed", range(5))
def test_histories_come_back_from_journal_parquet_and_merges(store, small_sizes, seed):
    spans = list(changing_calls(seed))
    with store.journal() as journal:
        for number, span in enumerate(spans):
            journal.append(span)
            if number % 40 == 39:
                journal.seal()
        assert same(store.spans(), spans)
    assert same(store.spans(), spans)
    prune(store)
    assert same(store.spans(), spans)
    assert same((span for run in load(store.location) for span in run.spans), spans)


PATTERNS = {
    "appended": lambda said, turn: said,
    "a window": lambda said, turn: [SYSTEM, *said[-40:]],
    "a new prompt": lambda said, turn: [message(f"It is {turn}"), *said],
    "a passing reminder": lambda said, turn: [*said, message(f"Be brief, {turn}")],
    "old results cleared": lambda said, turn: [*said[:-9:2], *said[-9:]],
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("flush", [False, True])
def test_disk_follows_the_unique_content(store, folder, pattern, flush):
    chance, said = random.Random(0), []
    with store.journal() as journal:
        for turn in range(80):
            said += [noise(chance, 4000), '{"role":"assistant","parts":[]}']
            journal.append(call(turn, PATTERNS[pattern](said, turn), trace=f"t{turn}"))
            if flush:
                journal.seal()
        assert size_of(folder) < 3 * 80 * 4000
    assert size_of(folder) < 3 * 80 * 4000
    assert len(list(store.spans())) == 80


def test_a_conversation_larger_than_a_journal_or_row_group_is_not_repeated_for_each_call(
    store, folder, small_sizes
):
    chance, said = random.Random(0), []
    with store.journal(seal_at_bytes=10_000) as journal:
        for turn in range(100):
            said.append(noise(chance, 4000))
            journal.append(call(turn, said))
        journal.seal()
    assert size_of(folder) < 4 * 100 * 4000


def test_calls_that_are_read_share_their_messages(store):
    seal(store, chat_spans(1, turns=200))
    (run,) = load(store.location)
    threads = {id(s.thread): s.thread for step in run.steps for s in step.history.slices}
    assert sum(map(len, threads.values())) == 201


@pytest.mark.parametrize("seed", range(20))
def test_a_pool_changes_no_history_and_keeps_it_in_few_slices(seed):
    chance, pool = random.Random(seed), MessagePool()
    lists = [chance.choices("abc"[: seed % 3 + 1], k=chance.randrange(1, 99)) for _ in range(50)]
    histories = [pool.share(messages) for messages in lists]
    assert [history.messages() for history in histories] == lists
    assert max(len(history.slices) for history in histories) <= 16


def test_the_summary_is_that_of_the_whole_text():
    for span in changing_calls(0):
        assert tiers.split_tiers(span)[0].input_json == truncate_to_summary(span.input_text)[0]


def test_a_kill_at_any_byte_leaves_whole_calls(tmp_path):
    spans, journal = chat_spans(1, turns=3), tmp_path / "a.journal"
    whole = journal_format.HEADER + journal_format.encode_spans(spans)
    for length in range(0, len(whole), 7):
        journal.write_bytes(whole[:length])
        left = journal_format.read_journal(journal)[0]
        assert left == spans[: len(left)]


def test_a_failed_write_leaves_later_calls_whole(store, monkeypatch):
    spans = chat_spans(1, turns=3)
    with store.journal() as journal:
        journal.append(spans[0])
        with monkeypatch.context() as patch, pytest.raises(OSError, match="space"):
            patch.setattr("os.write", lambda descriptor, data: 0)
            journal.append(spans[1])
        journal.extend(spans[2:])
        assert same(store.spans(), [spans[0], *spans[2:]])


@pytest.mark.parametrize("sealed", [False, True])
def test_erasing_takes_a_runs_own_messages_and_leaves_shared_ones(store, folder, sealed):
    erased, kept = chat_spans(1, turns=3), chat_spans(2, turns=3)
    with store.journal() as journal:
        journal.extend(erased + kept)
        if sealed:
            journal.seal()
        assert prune(store, erase=Erasure({erased[0].trace_id: None})).erased == 4
        assert "<chat 1" not in all_text(folder)
        assert same(store.spans(), kept)


def test_a_writer_that_sends_an_erased_message_again_stores_it_again(store, folder):
    erased, later = chat_spans(1, turns=3), chat_spans(2, turns=3)
    with store.journal() as journal:
        journal.extend(erased)
        prune(store, erase=Erasure({erased[0].trace_id: None}))
        assert "share" not in all_text(folder)
        for span in later:
            journal.append(span)
        assert store.unsealed() == later
    assert same(store.spans(), later)


def test_erasing_during_writes_leaves_other_runs_whole(store):
    chats = [chat_spans(number, turns=3) for number in range(120)]
    for chat, other in zip(chats[::2], chats[1::2], strict=True):
        for span, duplicate in zip(chat, other, strict=True):
            duplicate.history = (
                span.history
            )  # so the writer is about to rely on what is being erased
    erase = Erasure({chat[0].trace_id: None for chat in chats[::2]})
    with store.journal() as journal, ThreadPoolExecutor(1) as writer:
        done = writer.submit(lambda: [(journal.extend(c), time.sleep(0.002)) for c in chats])
        while not done.done():
            prune(store, erase=erase)
        prune(store, erase=erase)
        assert same(store.spans(), [span for chat in chats[1::2] for span in chat])


def test_a_merge_of_conversations_that_is_cut_short_loses_nothing(store, folder, monkeypatch):
    chance, said, spans = random.Random(0), [], []
    with store.journal() as journal, monkeypatch.context() as patch:
        patch.setattr(Segment, "delete", lambda self: sys.exit())
        with pytest.raises(SystemExit):
            for turn in range(20):
                said += ['{"role":"assistant","parts":[]}', noise(chance, 9000)]
                spans.append(call(turn, said))
                journal.append(spans[-1])
                journal.seal()
    assert same(store.spans(), spans)
    assert merge_small_segments(store) == 0
    assert rows_in(folder) == (len(spans), len(spans))


@pytest.mark.parametrize("sealed", [False, True])
def test_a_message_is_kept_as_long_as_any_call_that_sent_it(store, folder, sealed):
    old, new = chat_spans(1, turns=3, days_old=9)[:2], chat_spans(1, turns=3)[2]
    old[0].history = History.of([message("padding " * 999 + "OLD-WORDS")])
    with store.journal() as journal:
        journal.extend([*old, new])
        if sealed:
            journal.seal()
        assert prune(store).full_dropped == 2
        assert same(store.spans(), [*(tiers.split_tiers(span)[0] for span in old), new])
        assert "OLD-WORDS" not in all_text(folder)


def test_a_span_that_comes_again_late_is_kept_once_and_whole(store):
    spans = chat_spans(1, turns=5)
    seal(store, spans[2:])
    seal(store, [copy(span) for span in spans[:4]])
    prune(store)
    assert same(store.spans(), spans)


def test_the_manuals_query_gives_every_call_its_messages(folder, small_sizes, monkeypatch):
    page = (ROOT / "docs" / "store.md").read_text(encoding="utf-8")
    (sql,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    shutil.copytree(ROOT / "tests" / "store" / "format-1" / "store", folder)
    spans = list(changing_calls(1, 60))
    seal(Store(folder), spans[:30])
    seal(Store(folder), spans[30:])
    monkeypatch.chdir(folder.parent)
    expected = {(span.trace_id, span.span_id): span.history.messages() for span in spans}
    assert {(trace, span): said for trace, span, said in duckdb.sql(sql).fetchall()} == expected
    assert all(len(pd.read_parquet(file)) for file in folder.glob("_full/*"))
