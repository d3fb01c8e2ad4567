"""Real captures, and made-up runs that span several traces."""

from msgspec.structs import replace

from spangate.trajectory import Span
from tests.store.making import NOW_NS, many_runs
from tests.support import CAPTURES

CAPTURE = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"
ALL_CAPTURES = sorted(CAPTURES.glob("*/trace.otlp.jsonl"))


def by_id(runs):
    return sorted(runs, key=lambda run: run.run_id)


def conversation(number, parent=None):
    """Three model calls, each in a trace of its own, tied only by the ids of tool calls."""
    calls = [(), *((f"call_{number:04d}abcdefgh{turn}123",) for turn in range(2)), ()]
    return [
        Span(
            f"{turn}{number:031x}",
            f"{turn}{number:015x}",
            parent,
            kind="model",
            dialect="genai",
            start_ns=NOW_NS + (number + 30 * turn) * 10**9,
            end_ns=NOW_NS + (number + 30 * turn) * 10**9 + 5,
            answered_ids=calls[turn],
            answered_codes=("OK",) * len(calls[turn]),
            asked_ids=calls[turn + 1],
            asked_names=("search",) * len(calls[turn + 1]),
        )
        for turn in range(3)
    ]


def mixed(parent=None):
    """Runs of one trace, runs that cross traces by their id, and runs that do so by calls."""
    spans = many_runs(60)
    spans += [replace(spans[n], trace_id=f"e{n:031x}", span_id="far") for n in range(0, 240, 28)]
    calls = [span for number in range(40) for span in conversation(number, parent)]
    return spans + sorted(calls, key=lambda span: span.start_ns)
