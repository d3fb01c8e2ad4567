"""The proxy's spans and the agent's own give each call once."""

from itertools import count

from spangate.assembly.runs import assemble_runs
from spangate.proxy.joining import join_spans
from spangate.stored_names import PROXY_DIALECT
from spangate.trajectory import Span

ROOT_ID, MS, _numbers = "root", 10**6, count()
RANDOM_IDS = ["chatcmpl-8f3kq92mzx71b", "chatcmpl-0d7wv45nty38c"]


def span(maker, kind, start, end, parent=None, **fields):
    parent_id = parent.span_id if parent else None
    made = Span("t", f"s{next(_numbers)}", parent_id, kind, fields.pop("name", kind), **fields)
    made.start_ns, made.end_ns, made.dialect, made.scope = start * MS, end * MS, maker, maker
    return made


def proxied(start, end, **fields):
    return span(PROXY_DIALECT, "model", start, end, **{"input_tokens": 100, **fields})


def steps(own, proxy):
    root = Span("t", ROOT_ID, None, "run", "case", 1)
    spans = join_spans(own, proxy)
    for each in spans:
        each.parent_id = each.parent_id or ROOT_ID
    return next(assemble_runs([root, *spans])).steps


def test_spans_that_share_nothing_but_their_time_are_one_call():
    wrapper = span("adk", "model", 10, 900)
    own = [
        wrapper,
        span("adk", "model", 20, 890, wrapper, cost_usd=0.5),
        span("x", "model", 5, 950),
    ]
    (step,) = steps(own, [proxied(880, 885)])
    assert (step.dialect, step.input_tokens, step.cost_usd) == (PROXY_DIALECT, 100, 0.5)


def test_a_fault_and_the_clients_retry_inside_one_span_stay_in_order():
    failed = proxied(20, 21, ok=False, fault="model_error", input_tokens=None)
    joined = steps([span("x", "model", 10, 600, input_tokens=100)], [failed, proxied(500, 590)])
    assert [(step.fault, step.input_tokens) for step in joined] == [
        ("model_error", None),
        (None, 100),
    ]


def test_calls_side_by_side_each_take_one_span():
    own = [span("x", "model", 10 + n, 100 + n) for n in range(4)]
    assert len(steps(own, [proxied(20 + n, 90 + n) for n in range(4)])) == 4


def test_a_call_that_went_past_the_proxy_is_kept():
    ours, theirs = ({"response_id": RANDOM_IDS[n], "output_tokens": 10**n} for n in range(2))
    own = [span("x", "model", 10, 100, **theirs), span("x", "model", 200, 300)]
    assert [step.dialect for step in steps(own, [proxied(20, 90, **ours)])] == [
        "x",
        PROXY_DIALECT,
        "x",
    ]


def test_a_frameworks_tool_span_is_the_step_and_shows_what_a_fault_made_of_it():
    asks = proxied(10, 20, asked_ids=("",), asked_names=("github_search",))
    answered = proxied(50, 60, answered_ids=("",), answered_codes=("TIMEOUT",))
    faulted = {"fault": "timeout", "ok": False, "error_code": "TIMEOUT", "output_json": '"Error"'}
    seen = span(PROXY_DIALECT, "tool", 20, 50, asks, name="github_search", **faulted)
    own = span("x", "tool", 30, 40, name="search", output_json='"found"')

    _, step, _ = steps([own], [asks, seen, answered])
    assert (step.span_id, step.fault, step.output) == (own.span_id, "timeout", "Error")
