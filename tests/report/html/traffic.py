"""Seeded runs of a support agent, with labels, times, costs and typical failures."""

import random

from spangate import evaluate
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.store import Store
from spangate.trajectory import Span

SECOND = 10**9
END_NS = 1_780_000_000 * SECOND
ENGLISH = {
    "tasks": ("refund", "booking", "lookup"),
    "tools": ("search_orders", "read_order", "update_order"),
    "goal": "Please move my order to the new address and refund the delivery charge.",
    "answer": "The order is updated.",
    "error": "the order service did not answer in 30 s",
}
CHINESE = {
    "tasks": ("退款处理", "机票改签", "订单查询"),
    "tools": ("搜索订单", "读取订单", "修改订单"),
    "goal": "请把我的订单改寄到新的地址，并退还运费。如果无法修改，请告诉我具体原因和下一步。",
    "answer": "订单已经修改，运费将在三个工作日内退回。",
    "error": "订单服务在三十秒内没有响应",
}


def run_spans(run_id, case, trial, *, fault=None, start=END_NS, labels=(), words=ENGLISH, **more):
    """One run. Its `fault` is None, "timeout", "blind", "argument" or "unjudged"."""
    chance, spans, clock = random.Random(run_id), [], start
    trace = f"{chance.getrandbits(128):032x}"
    shared = {"trace_id": trace, "run_id": run_id, "dialect": "spangate", "process": "p"}

    def step(kind, name, seconds, **fields):
        nonlocal clock
        begun, clock = clock, clock + int(seconds * chance.lognormvariate(0, 0.4) * SECOND)
        number = len(spans) + 1
        place = {"span_id": f"{number:016x}", "parent_id": "f" * 16, "sequence": number}
        spans.append(
            Span(kind=kind, name=name, start_ns=begun, end_ns=clock, **place, **shared, **fields)
        )

    def call(name, arguments, **fields):
        tokens = 600 + 150 * len(spans) + chance.randrange(900)
        usage = {"input_tokens": tokens, "output_tokens": 40, "cost_usd": tokens * 3e-6}
        step("model", "choose_action", 0.9, asked_names=(name,), asked_ids=("",), **usage)
        result = more.get("output", {"order": chance.getrandbits(40), "status": "open"})
        fields.setdefault("output_json", dump(result))
        step("tool", name, 0.3, input_json=dump(arguments), **fields)

    search, read, update = words["tools"]
    for page in range(more.get("searches", 2 + chance.randrange(2))):
        call(search, {"query": words["goal"][:14], "page": page})
    if fault != "blind":
        call(read, {"order": "A-1"}, access="reads", resource="A-1")
    failure = {"ok": False, "error_code": "TIMEOUT", "error_message": words["error"]}
    arguments = {"order": "A-1", "refund": 50 if fault == "argument" else 5}
    outcome = {**failure, "output_json": None} if fault == "timeout" else {}
    call(update, arguments, access="writes", resource="A-1", **outcome)
    if "mark" in more:
        step("mark", more["mark"], 0)
    step("finish", "finish", 0, output_json=dump(words["answer"]))

    facts = {f"spangate.{name}": value for name, value in dict(labels).items()}
    if fault != "unjudged":
        facts["spangate.reward"] = int(fault in (None, "blind"))
    facts["spangate.critical"] = more.get("critical", False)
    about = {"input_json": dump(words["goal"]), "attributes_json": dump(facts)}
    times = {"start_ns": start, "end_ns": clock, "case_id": case, "trial": trial}
    return [*spans, Span(span_id="f" * 16, kind="run", sequence=0, **about, **times, **shared)]


def traffic(
    cases=12, trials=5, *, seed=0, broken=(), words=ENGLISH, tenants=2, days=10, end=END_NS
):
    """Every trial of a `broken` case fails; a third of the other cases are flaky."""
    chance = random.Random(seed)
    for case in range(cases):
        task = words["tasks"][case % 3]
        for trial in range(1, trials + 1):
            faults = ("timeout", "timeout", "blind", "argument", "unjudged")
            flaky = case % 3 == 1 and chance.random() < 0.5
            labels = {
                "task_type": task,
                "model": chance.choice(("small", "large")),
                "prompt_version": chance.choice(("v1", "v2")),
                "tool_version": chance.choice(("1.0", "1.1")),
                "tenant": f"tenant-{chance.randrange(tenants)}",
                "difficulty": ("easy", "hard")[case % 2],
            }
            marks = {"mark": chance.choice(("reflection", "takeover"))}
            yield from run_spans(
                f"{chance.getrandbits(128):032x}",
                f"{task}-{case:03d}",
                trial,
                fault="blind" if case in broken else chance.choice(faults) if flaky else None,
                start=end - chance.randrange(days * 86400) * SECOND,
                labels=labels,
                words=words,
                critical=case < 2,
                **(marks if chance.random() < 0.2 else {}),
            )


def stored(folder, spans):
    Store(folder, create=True).add(map(get_default_redactor().span, spans))
    return folder


def grade_traffic():
    """Return the cards of some traffic in which two cases are broken."""
    spans = map(get_default_redactor().span, traffic(broken=(0, 3), seed=1))
    return list(evaluate(assemble_runs(list(spans))).runs)
