"""Small runs, written by hand and then redacted and rebuilt as any other."""

from functools import cache
from itertools import count

import msgspec

from spangate import stored_names
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.results.evaluation import evaluate
from spangate.suite import Suite
from spangate.trajectory import Span

_ids = count(1)


def step(kind, name, given=None, got=None, **fields):
    payloads = {"input_json": given, "output_json": got}
    texts = {key: dump(value) for key, value in payloads.items() if value is not None}
    return Span("", f"{next(_ids):016x}", kind=kind, name=name, **texts, **fields)


def call(name, got="ok", /, *, error=None, fields=None, **arguments):
    outcome = {"ok": False, "error_code": error} if error else {}
    return step("tool", name, arguments, None if error else got, **outcome, **(fields or {}))


def read(resource, error=None):
    return call("get", error=error, fields={"access": "reads", "resource": resource}, id=resource)


def write(resource):
    return call("put", fields={"access": "writes", "resource": resource}, id=resource)


def shell(command, output="", ok=True, **arguments):
    """A call of a coding agent's shell. `ok` is its exit status."""
    fields = {"coding_tool": "shell", "command_argument": "command", "ok": ok}
    return call("bash", output, fields=fields, command=command, **arguments)


def node(name, got, given="the topic"):
    return step("node", name, given, got)


def model(tokens_in=100, tokens_out=10, name="gpt-4o-mini", **fields):
    return step(
        "model", "chat", model=name, input_tokens=tokens_in, output_tokens=tokens_out, **fields
    )


def verifier(name, ok):
    return step("verifier", name, ok=ok)


def finish(answer, claim=None):
    facts = {} if claim is None else {stored_names.CLAIM: claim}
    return step("finish", "finish", got=answer, attributes_json=dump(facts))


def run_of(*steps, case="case", trial=None, goal=None, crashed=False, redactor=None, **labels):
    """A list among the steps holds calls that were issued together.

    The steps are laid out one after another. One that has times keeps only its duration.
    """
    facts = {stored_names.PREFIX + name: value for name, value in labels.items()}
    root = step("run", "run", goal, ok=not crashed, attributes_json=dump(facts))
    spans, clock = [root], 1_800_000_000 * 10**9 + next(_ids) * 10**9
    root.start_ns = clock
    for each in steps:
        start = clock = clock + 1000
        for span in each if isinstance(each, list) else [each]:
            length = 500 if span.duration_s is None else span.end_ns - span.start_ns
            clock = max(clock, start + length - 500)
            timed = {"start_ns": start, "end_ns": start + length, "parent_id": root.span_id}
            spans.append(msgspec.structs.replace(span, span_id=f"{next(_ids):016x}", **timed))
    root.end_ns = clock + 1000
    for number, span in enumerate(spans):
        span.trace_id = span.run_id = root.span_id * 2
        span.case_id, span.trial, span.process, span.sequence = case, trial, "main", number
        span.dialect = "spangate"
    (run,) = assemble_runs(map((redactor or get_default_redactor()).span, spans))
    return run


def turn(*steps, session="chat", **options):
    """A run of a session. It begins after the one that was made before it has ended."""
    (run,) = assemble_runs(
        msgspec.structs.replace(span, session=session) for span in run_of(*steps, **options).spans
    )
    return run


def suite_of(sections=None, **case):
    return msgspec.convert({**(sections or {}), "defaults": case}, Suite)


def card_of(*steps, sections=None, **case):
    """The card of one run of these steps, under a case with these keys."""
    return evaluate(run_of(*steps), suite=suite_of(sections, **case)).runs[0]


def scored(scores, case=None, **fields):
    """The card of a passing run with these scores. By default it is a case of its own."""
    card = _grade_passing_run()
    return msgspec.structs.replace(
        card, run_id=f"{next(_ids):032x}", case_id=case, scores=scores, **fields
    )


@cache
def _grade_passing_run():
    return card_of(call("a"), verifier("works", True))


def found(card, code):
    return [finding.step for finding in card.findings if finding.code == code]


def unchecked(card):
    return [each.code for each in card.unchecked]
