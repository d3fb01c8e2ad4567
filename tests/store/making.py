"""Spans for the store's tests, and views of a store that do not go through its own code."""

import time

import duckdb

from spangate.jsonutil import dump
from spangate.message_history import History
from spangate.trajectory import Span

DAY_NS = 86_400 * 10**9
NOW_NS = time.time_ns()
LONG = dump({"text": "the quick brown fox " * 200 + "FINAL-WORDS"})


def run_spans(number, *, steps=3, days_old=0, tenant="acme", trace=None, output='"short prose"'):
    """A run as the SDK records it: its tool calls, then its root."""
    start = NOW_NS - int(days_old * DAY_NS) - 10**12 + number * 10**6
    shared = {
        "trace_id": trace or f"{number:032x}",
        "run_id": f"run-{number:06d}",
        "dialect": "spangate",
        "process": "p",
    }
    root = f"{number:08x}{0:08x}"
    calls = [
        Span(
            span_id=f"{number:08x}{step:08x}",
            parent_id=root,
            kind="tool",
            name="read_file",
            sequence=step,
            start_ns=start + step * 10,
            end_ns=start + step * 10 + 5,
            input_json=dump({"path": f"{step}.py"}),
            output_json=output,
            input_digest="in",
            output_digest="out",
            **shared,
        )
        for step in range(1, steps + 1)
    ]
    facts = dump({"spangate.tenant": tenant, "spangate.reward": 1})
    times = {"start_ns": start, "end_ns": start + steps * 10 + 9}
    return [
        *calls,
        Span(span_id=root, kind="run", sequence=0, attributes_json=facts, **times, **shared),
    ]


def message(words):
    return dump({"role": "user", "parts": [{"type": "text", "content": words}]})


SYSTEM = message("A prompt that all chats share. " * 80)


def chat_spans(number, *, turns, first=0, **options):
    """A run of model calls, each of which is sent all the messages so far."""
    *calls, root = run_spans(number, steps=turns, **options)
    said = [message(f"<chat {number}, turn {turn}>") for turn in range(turns)]
    for turn, call in enumerate(calls, 1):
        call.kind, call.input_json = "model", None
        call.history = History.of([SYSTEM, *said[:turn]])
    return [*calls[first:], root]


def many_runs(count, **options):
    return [span for number in range(count) for span in run_spans(number, **options)]


def seal(store, spans):
    with store.journal() as journal:
        journal.extend(spans)
        journal.sync()
        journal.seal()


def same(spans, others):
    def identity(span):
        return span.trace_id, span.span_id

    return sorted(spans, key=identity) == sorted(others, key=identity)


def rows_in(folder):
    """Rows and distinct spans, as DuckDB sees them."""
    counts = "count(*), count(DISTINCT (trace_id, span_id))"
    return duckdb.sql(f"SELECT {counts} FROM read_parquet('{folder}/**/*.parquet')").fetchall()[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def all_text(folder):
    """Every value in every file, whatever its compression."""
    return "".join(
        str(duckdb.read_parquet(str(path)).fetchall() if data.startswith(b"PAR1") else data)
        for path, data in contents(folder).items()
    )
