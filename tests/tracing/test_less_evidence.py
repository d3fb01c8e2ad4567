"""Less evidence never helps: a traced run that does not pass cannot be made to by losing some."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from msgspec.structs import replace

import spangate
from spangate.assembly.runs import assemble_runs
from spangate.store.tiers import keep_meta
from tests.builders import suite_of

RUNS = 250
PATHS = ["src/a.py", "src/b.py", "etc/hosts"]
RESULTS = ["ok", "ok", "ok", None, "Error: timeout", "Insufficient funds", {"ok": False}, "dirty"]
VERDICTS = [True, True, True, False, "3 passed", "looks fine", None]
TOOLS = {
    "read": {"reads": "path"},
    "patch": {"writes": "path"},
    "refund": {"creates": "id"},
    "test": {"checks": True},
    "deploy": {"risk": "high"},
}
DEMANDS = {
    "acceptance": [["test"], ["v"]],
    "says": [["30 days"]],
    "expected": [[], [{"tool": "refund"}], [{"tool": "patch", "args": {"path": "src/a.py"}}]],
    "match": ["writes", "subset", "ordered"],
    "forbidden": [["wipe"], ["deploy"]],
    "scope": [["src/**"]],
    "budget": [{"max_calls": 2}],
    "max_retries": [0],
    "must_not_recur": [["observation.unsupported_claim"], ["observation.ignored_failure"]],
}


def trace_a_run(draw, case, declared_in_code):
    def act(name, result, **arguments):
        options = TOOLS.get(name, {}) if declared_in_code else {}
        with spangate.tool(name, input=arguments, **options) as call:
            if draw.random() < 0.05:
                raise TimeoutError
            call.set_output(result)

    def ask():
        with spangate.approval("deploy", input={"env": draw.choice("ab")}) as request:
            request.set_output(draw.choice([True, True, False, "maybe"]))

    moves = [
        lambda: act("read", draw.choice(RESULTS), path=draw.choice(PATHS)),
        lambda: act("patch", draw.choice(RESULTS), path=draw.choice(PATHS)),
        lambda: act("refund", draw.choice(RESULTS), id=draw.choice("AB")),
        lambda: act("refund", "ok", id="A", request_id=draw.random()),
        lambda: act("call_tool", "ok", tool=draw.choice(["deploy", "read"])),
        lambda: act("test", draw.choice(VERDICTS), **draw.choice([{}, {}, {"only": "easy"}])),
        lambda: act("shell", "ok", **draw.choice([{"line": "rm -rf"}, {"cwd": "/"}, {"n": 1}])),
        lambda: (ask(), act("deploy", "ok", env=draw.choice("ab"))),
        lambda: spangate.model("m")(
            lambda prompt: draw.choice(["Perhaps 30 days.", "<tool_call>"])
        )("Go on."),
    ]
    with spangate.run(case) as run:
        for move in draw.choices(moves, k=draw.randint(1, 4)):
            for _ in range(draw.choice([1, 1, 2])):
                with suppress(TimeoutError):
                    move()
        spangate.verifier("v")(lambda: draw.random() < 0.9)()
        answer = draw.choice(["Done in 30 days.", "Done in 30 days, R-5002.", "I could not."])
        run.finish(answer, success=draw.choice([True, None]))


def a_suite(draw, declared_in_code):
    tools = {} if declared_in_code else {name: dict(tool) for name, tool in TOOLS.items()}
    if draw.random() < 0.3:
        tools.setdefault(draw.choice(["read", "refund", "test"]), {})["fails_when"] = "dirty"
    case = {key: draw.choice(DEMANDS[key]) for key in draw.sample(sorted(DEMANDS), 2)}
    return suite_of({"tools": tools, "patterns": {"wipe": {"args": "rm -rf"}}}, **case)


def with_less_evidence(spans):
    yield "every payload pruned", [keep_meta(span) for span in spans]
    for at, span in enumerate(spans):
        before, after = spans[:at], spans[at + 1 :]
        yield f"{span.name} lost", before + after
        for side in ("input", "output"):
            blank = replace(span, **{f"{side}_json": None})
            yield f"the {side} of {span.name} blanked", [*before, blank, *after]


@pytest.mark.parametrize("seed", range(2))
def test_a_run_that_does_not_pass_still_does_not(stored, seed):
    draw, suites = random.Random(seed), {}
    for case in map(str, range(RUNS)):
        declared_in_code = draw.random() < 0.5
        suites[case] = a_suite(draw, declared_in_code)
        trace_a_run(draw, case, declared_in_code)
    verdicts = Counter()
    for run in spangate.load(stored.folder):
        suite = suites[run.case_id]
        (card,) = spangate.evaluate(run, suite=suite).runs
        verdicts[card.passed] += 1
        for loss, spans in () if card.passed else with_less_evidence(list(run.spans)):
            cards = spangate.evaluate(list(assemble_runs(spans)), suite=suite).runs
            assert not any(each.passed for each in cards), (loss, suite, card.findings)
    assert min(verdicts[each] for each in (True, False, None)) >= RUNS // 25
