"""A history is converted and redacted once, and still recorded as it stands at each call."""

import json
import os
from dataclasses import dataclass
from functools import partial

import pytest
from opentelemetry import trace
from pydantic import BaseModel

import spangate
from spangate.dialects import normalize_and_redact
from spangate.dialects.raw_span import RawLog
from spangate.redaction import Redactor
from spangate.redaction.truncation import MAX_FULL_TIER_CHARS
from spangate.store import journal_format
from spangate.tracing.output.store_writer import cut_for_export
from tests.assembly.spans import asks, calls, model, returns, says, the_run, user

PROMPT = "You are a careful assistant. " * 100
SECRET = "Zebra-Quartz-7741"


ask = partial(spangate.model("m")(lambda messages, system: "next"), system=PROMPT)


def said(span):
    return [[part.get("content", part.get("arguments")) for part in m["parts"]] for m in span.input]


@dataclass
class Plain:
    role: str
    content: str


class Model(BaseModel):
    role: str
    content: str


class Other:
    def __init__(self, role, content):
        self.role, self.content = role, content


@pytest.mark.parametrize("form", [dict, Plain, Model, Other])
def test_a_history_that_is_changed_in_place_is_recorded_as_it_stood(stored, form):
    messages = [form(role="user", content=f"turn {n}") for n in range(3)]
    ask(messages)
    (messages[1] if form is dict else vars(messages[1]))["content"] = "edited"
    ask(messages)
    del messages[0]
    ask(messages)
    messages.reverse()
    ask(messages, system=PROMPT + "!")
    assert [said(span) for span in stored.all()] == [
        [[PROMPT], ["turn 0"], ["turn 1"], ["turn 2"]],
        [[PROMPT], ["turn 0"], ["edited"], ["turn 2"]],
        [[PROMPT], ["edited"], ["turn 2"]],
        [[PROMPT + "!"], ["turn 2"], ["edited"]],
    ]
    assert len({span.input_digest for span in stored.all()}) == 4


def test_a_change_deep_inside_shows_even_if_python_finds_the_values_equal(stored):
    arguments = {}
    messages = [{"role": "assistant", "content": [{"type": "tool_use", "input": arguments}]}]
    for value in (1, True, 1.0):
        arguments["n"] = value
        ask(messages)
    assert [repr(said(span)[1][0]["n"]) for span in stored.all()] == ["1", "True", "1.0"]


def test_a_change_during_the_call_is_not_part_of_its_input(stored):
    spangate.model("m")(lambda messages: messages[0].clear())([{"role": "user", "content": PROMPT}])
    assert said(stored["m"]) == [[PROMPT]]


def test_a_cycle_in_a_message_costs_nothing(stored):
    looped = {"role": "user", "content": "hi"}
    looped["self"] = looped
    for _ in range(2):
        ask([looped])
    assert [said(span) for span in stored.all()] == [[[PROMPT], ["hi"]]] * 2


@pytest.mark.parametrize("foreign", [False, True])
def test_each_message_is_redacted_once(stored, monkeypatch, foreign):
    scanned, redact = [], Redactor._redact_fields
    monkeypatch.setattr(Redactor, "_may_hold_secret", lambda *given: True)
    monkeypatch.setattr(
        Redactor,
        "_redact_fields",
        lambda self, span: (scanned.append(span.input_json), redact(self, span)),
    )
    messages = [user(PROMPT)]
    with spangate.run("chat"):
        for turn in range(30):
            messages += [says("next"), user(f"<turn {turn}> password={SECRET}{turn}")]
            if foreign:
                sent = {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.input.messages": json.dumps(messages),
                }
                trace.get_tracer("library").start_span("chat", attributes=sent).end()
            else:
                ask(messages)
    assert "".join(filter(None, scanned)).count("<turn 3>") == 1
    assert SECRET not in "".join(span.input_text or "" for span in stored.all())
    assert "<turn 0>" in stored.all()[-1].input_text


def inputs(redactor, *histories, trace="t"):
    raws = [model(f"m{n}", "p", n, n + 1, reads=h, trace=trace) for n, h in enumerate(histories)]
    return [next(normalize_and_redact([raw], redactor)).input_text for raw in raws]


def test_a_secret_found_late_goes_from_the_messages_that_were_remembered():
    early = [user(PROMPT), says("Go on"), user(f"Try {SECRET} there")]
    later = [*early, says("Which?"), user(f"password: {SECRET}")]
    before, after, again = inputs(Redactor(key="k"), early, later, early)
    assert (SECRET in before, SECRET in after, SECRET in again) == (True, False, False)


def test_a_run_learns_a_secret_from_messages_that_another_run_sent_first():
    redactor, told = Redactor(key="k"), [user(PROMPT), says("Which?"), user(f"password: {SECRET}")]
    inputs(redactor, told, told, trace="one")
    bare = [user(PROMPT), says(f"I typed {SECRET}")]
    assert SECRET not in "".join(inputs(redactor, told, bare, trace="two"))
    assert SECRET in "".join(inputs(redactor, bare, trace="three"))


def test_a_secret_that_a_tool_shows_goes_from_earlier_calls_when_they_are_sealed(stored):
    with spangate.run("chat"):
        ask([{"role": "user", "content": f"Try {SECRET} there"}])
        spangate.tool("login")(lambda password: "ok")(SECRET)
    spangate.flush()
    assert "Try <secret:" in stored["m"].input_text


def test_a_tool_call_is_recovered_from_a_long_history():
    asked = asks(("a", "read", {"path": "p"}))
    run = the_run(
        model("m1", None, 1, 2, reads=[user(PROMPT)], writes=asked),
        model("m2", None, 3, 4, reads=[user(PROMPT), asked, returns("a", "text")]),
    )
    assert (calls(run), run.tool_calls[0].output) == ([("read", {"path": "p"}, True)], "text")
    assert run.goal == PROMPT


def test_a_history_that_comes_as_a_log_record_joins_its_call():
    sent = [user(PROMPT), says("next"), user("More")]
    fields = {"gen_ai.input.messages": sent}
    log = RawLog("t1", "m", "gen_ai.client.inference.operation.details", None, fields)
    (step,) = the_run(model("m", None, 1, 2), log).steps
    assert (step.input, step.history is not None) == (sent, True)


def test_only_a_single_message_or_an_export_is_cut_to_the_limit(stored):
    ask(
        [
            {"role": "user", "content": f"{n} " + "word " * (MAX_FULL_TIER_CHARS // 20)}
            for n in range(5)
        ]
    )
    ask([{"role": "user", "content": "word " * (MAX_FULL_TIER_CHARS // 4)}])
    long, huge = stored.all()
    assert (long.input_cut, len(long.input_text) > MAX_FULL_TIER_CHARS) == (False, True)
    for span in (huge, cut_for_export(long, "full")):
        assert (span.input_cut, len(span.input_json) <= MAX_FULL_TIER_CHARS) == (True, True)


CHAT = """
    ask = spangate.model("m")(lambda messages: "next")
    messages = [{"role": "user", "content": "Take care. " * 300}]
    def chat(word):
        for turn in range(3):
            messages.append({"role": "user", "content": f"{word} {turn}"})
            ask(messages)
    spangate.configure()
    chat("before")
    if not os.fork():
        chat("child")
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()
    chat("parent")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("in_a_trial", [False, True])
def test_histories_outlive_a_fork_and_a_kill(script, store, tmp_path, in_a_trial):
    shared = tmp_path / "spans"
    shared.write_bytes(journal_format.HEADER)
    trial = {"SPANGATE_TRIAL_FILE": str(shared)} if in_a_trial else {}
    script(CHAT, SPANGATE_STORE=str(store.folder), **trial)
    spans = journal_format.read_journal(shared)[0] if in_a_trial else store.all()
    before, child, parent = (
        [[f"{w} {n}"] for n in range(3)] for w in ("before", "child", "parent")
    )
    assert [said(span)[1:] for span in spans[2::3]] == [before, before + child, before + parent]
