"""What a conversation shows where no step holds it."""

import re

from spangate.jsonutil import dump
from spangate.report.html import write_report
from spangate.report.html.conversation import find_new_in_prompts, nest_steps
from spangate.trajectory import Run, Span, Step
from tests.report.html.traffic import ENGLISH, run_spans, stored


def say(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def test_each_turn_of_the_user_shows_once_even_if_it_repeats_another():
    messages, steps = [say("system", "Be brief."), say("user", "Cancel both.")], []
    for number in (1, 2, 3):
        steps.append(Step("t", "s", kind="model", input_json=dump(messages), number=number))
        messages += [say("assistant", f"Cancel {number}?"), say("user", "yes")]
    prompts = find_new_in_prompts(Run(run_id="r", steps=steps, tool_calls=[], goal="Cancel both."))
    assert list(prompts.values()) == [
        ([], [("system", '"Be brief."')]),
        (["yes"], []),
        (["yes"], []),
    ]


def test_a_short_answer_shows_although_the_user_said_it_too(tmp_path):
    *steps, finish, root = run_spans("r", "c", 1, words={**ENGLISH, "goal": "Pick A, B or C"})
    finish.kind, finish.input_json, finish.output_json = "user", dump("A or B"), None
    root.output_json = dump("B")
    html = write_report(
        tmp_path / "r.html", stored(tmp_path / "runs", [*steps, finish, root])
    ).read_text()
    assert re.search(r"Answer</bdi></p><div[^>]*><p>B</p>", html)


def test_sub_agents_nest_and_keep_their_steps_together():
    parents = {"main": None, "a": "main", "b": "main", "inner": "a"}
    spans = [Span("t", name, parent, "agent", name) for name, parent in parents.items()]
    owners = enumerate(["main", "a", "b", "inner", "a", "main"], 1)
    steps = [Step("t", str(n), parent, "model", number=n) for n, parent in owners]

    def outline(entries):
        return [
            e.number if isinstance(e, Step) else {e.agent.name: outline(e.entries)} for e in entries
        ]

    run = Run(run_id="r", steps=steps, tool_calls=[], spans=spans)
    assert outline(nest_steps(run, steps)) == [1, {"a": [2, {"inner": [4]}, 5]}, {"b": [3]}, 6]
