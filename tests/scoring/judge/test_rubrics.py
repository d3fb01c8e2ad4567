"""Rubrics, and the storing of all that was paid for, through each command that grades."""

import json

import pytest
import time_machine
from msgspec.structs import replace

import spangate
from spangate.store import Store
from spangate.store.retention import prune
from spangate.suite import Suite
from tests.alerts.traffic import run_spans
from tests.builders import call, finish, model, run_of, suite_of, verifier
from tests.runner.conftest import Project
from tests.server.running import eventually, serving
from tests.support import cli, cli_json

RUBRIC = {"rubric": "It is polite.", "min": 0.7}
SECTIONS = {"judge": {"model": "m"}, "scores": {"polite": RUBRIC}}
AGENT = """
    def solve(task):
        (task.workspace / "out.txt").write_text("four")
        return "Thank you." if task.id == "kind" else "Go away."
"""


def prompt(request):
    return request["messages"][-1]["content"]


def grade_politeness(request):
    if "This run failed" in prompt(request):
        reply = {"reason": "It was curt.", "step": 1, "verdict": "intent.misunderstood"}
    elif "Rubric:" in prompt(request):
        reply = {"reason": "By its words.", "score": 0.25 if "Go away" in prompt(request) else 1}
    else:
        reply = {"reason": "It answered.", "verdict": "pass"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    return 200, json.dumps(
        {"choices": [{"message": {"content": json.dumps(reply)}}], "usage": usage}
    )


def saying(text, **options):
    return run_of(call("look"), finish(text), **options)


@pytest.fixture
def store(tmp_path, server):
    server.script = grade_politeness
    runs = [saying("Thank you.", case="kind"), saying("Go away.", case="rude")]
    Store(tmp_path / "store", create=True).add(span for run in runs for span in run.spans)
    (tmp_path / "suite.yaml").write_text(json.dumps(SECTIONS))
    return tmp_path / "store"


@pytest.fixture
def offline(server, tmp_path, monkeypatch):
    """Call it to become another machine: an empty cache, and no endpoint."""

    def leave():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
        monkeypatch.setenv("HOME", str(tmp_path / "elsewhere"))
        server.script = lambda _: (500, "{}")
        server.requests.clear()

    return leave


def test_a_rubric_gives_a_score_a_reason_and_its_own_cost(server):
    server.script = grade_politeness
    suite = suite_of({**SECTIONS, "prices": {"m": {"input": 1, "output": 100}}})
    evaluation = spangate.evaluate(saying("Thank you."), saying("Go away."), suite=suite)
    assert [(c.scores["polite"], c.passed) for c in evaluation.runs] == [(1, True), (0.25, False)]
    message = evaluation.runs[1].first_deviation.message
    assert message == "polite is 0.25, below its min of 0.7: By its words."
    judge = evaluation.judge
    assert (judge.calls, judge.input_tokens, judge.cost_usd) == (2, 2000, 0.004)
    assert [card.cost_usd for card in evaluation.runs] == [None, None]
    unpriced = spangate.evaluate(saying("Hello."), suite=suite_of(SECTIONS))
    assert unpriced.judge.cost_usd is None


@pytest.mark.parametrize(
    "reply",
    [
        (500, "{}"),
        "It is very polite: 1",
        {"score": 7},
        {"score": True},
        {"verdict": "pass"},
        {"score": None},
    ],
)
def test_a_rubric_that_could_not_be_graded_is_never_a_pass(server, reply):
    server.script = lambda _: reply
    run = run_of(finish("Thank you."), verifier("works", True))
    (card,) = spangate.evaluate(run, suite=suite_of(SECTIONS)).runs
    assert (card.scores, card.success, card.passed) == ({"polite": None}, True, None)


def test_without_a_judge_or_evidence_nobody_is_asked(server):
    (card,) = spangate.evaluate(saying("Hi."), suite=suite_of({"scores": {"polite": RUBRIC}})).runs
    assert card.passed is None and "--judge" in card.score_reasons["polite"]
    cut = replace(saying("Thank"), answer_lost=True)
    assert spangate.evaluate(cut, suite=suite_of(SECTIONS)).runs[0].passed is None
    assert server.requests == []


def test_what_a_rubric_is_shown(server):
    server.script = grade_politeness
    system = [{"role": "system", "parts": [{"type": "text", "content": "Reply in French."}]}]
    earlier = run_of(call("find_order", "A-1004 is late"), finish("Shall I refund it?"), goal="Hi")
    run = run_of(replace(model(), input_json=json.dumps(system)), finish("Oui."), goal="Yes")
    scores = {"own": {"rubric": "It is right."}, "ours": {"builtin": "instruction_following"}}
    suite = suite_of({**SECTIONS, "scores": scores}, data={"owner": "ada@example.com", "sum": 417})
    spangate.evaluate(replace(run, earlier_turns=[earlier]), suite=suite)
    own, ours = map(prompt, server.requests)
    for text in ("Reply in French.", "A-1004 is late", "Shall I refund it?", "Oui."):
        assert text in own and text in ours
    assert "417" in own and "ada@" not in own and "reference_data" not in ours


def test_later_commands_agree_and_pay_nothing(server, store, offline):
    suite = store.parent / "suite.yaml"
    first = cli_json("eval", store, "--suite", suite, "--judge", "m")
    assert [(c["success_source"], c["passed"]) for c in first["runs"]] == [
        ("judge", True),
        ("judge", False),
    ]
    offline()
    for options in (["--judge", "m"], []):
        assert cli_json("eval", store, "--suite", suite, *options)["runs"] == first["runs"]
    bare = spangate.evaluate(store).runs
    assert [(c.scores["polite"], c.success) for c in bare] == [(1, True), (0.25, True)]
    assert "By its words." in cli("show", store, bare[1].run_id, "--suite", suite).stdout
    assert server.requests == []


def test_a_stored_cause_is_the_first_deviation_later(server, tmp_path, offline):
    server.script = grade_politeness
    Store(tmp_path / "s", create=True).add(run_of(call("a"), reward=0).spans)
    judged = spangate.evaluate(tmp_path / "s", judge="m").runs
    offline()
    assert judged[0].first_deviation.by_model and spangate.evaluate(tmp_path / "s").runs == judged


@pytest.mark.parametrize(
    "change, calls",
    [
        ({"scores": {"polite": {**RUBRIC, "min": 0.2}}}, 0),
        ({"scores": {"polite": {"rubric": "It is kind."}}}, 2),
        ({"judge": {"model": "another"}}, 2),
        ({"defaults": {"data": {"tone": "formal"}}}, 2),
    ],
)
def test_only_another_question_or_model_is_asked_again(server, store, offline, change, calls):
    spangate.evaluate(store, suite=suite_of(SECTIONS))
    offline()
    (file := store.parent / "changed.yaml").write_text(json.dumps(SECTIONS | change))
    spangate.evaluate(store, suite=Suite.load(file))
    assert len(server.requests) == calls


def test_a_late_step_makes_a_stored_score_unknown(store):
    spangate.evaluate(store, suite=suite_of(SECTIONS))
    late = spangate.load(store)[0].spans[1]
    Store(store).add([replace(late, span_id="f" * 16, name="delete", process="other", sequence=0)])
    without_judge = suite_of({"scores": SECTIONS["scores"]})
    assert [c.scores["polite"] for c in spangate.evaluate(store, suite=without_judge).runs] == [
        None,
        0.25,
    ]


def test_pruning_keeps_scores_and_drops_reasons_and_erasing_leaves_nothing(store):
    kind, rude = spangate.evaluate(store, suite=suite_of(SECTIONS)).runs
    with time_machine.travel(2_000_000_000):
        prune(Store(store))
    pruned = spangate.evaluate(store, suite=suite_of(SECTIONS)).runs
    assert [(c.scores["polite"], c.score_reasons) for c in pruned] == [(1, {}), (0.25, {})]
    assert cli("prune", store, "--run", kind.run_id).returncode == 0
    assert {span.trace_id for span in Store(store).spans()} == {rude.run_id}


def test_each_store_gets_only_its_own_runs_answers(store, tmp_path):
    Store(tmp_path / "other", create=True).add(saying("Hello.").spans)
    spangate.evaluate(store, tmp_path / "other", saying("Hey."), suite=suite_of(SECTIONS))
    kinds = [[span.kind for span in Store(each).spans()] for each in (store, tmp_path / "other")]
    assert [each.count("evaluation") for each in kinds] == [2, 1]


def test_a_function_that_costs_money_is_called_once_for_each_run(store):
    calls = []

    @spangate.score(store=True)
    def paid(answer):
        calls.append(answer)
        return None if len(calls) == 1 else len(answer)

    found = [
        [c.scores["paid"] for c in spangate.evaluate(store, scores=[paid]).runs] for _ in "123"
    ]
    assert (found, len(calls)) == ([[None, 8], [10, 8], [10, 8]], 3)
    assert spangate.evaluate(store).summary.scores["paid"].mean == 9


def test_run_stores_every_score_and_no_later_command_runs_code(server, tmp_path, offline):
    server.script, project = grade_politeness, Project(tmp_path)
    project.agent(AGENT)
    project.agent(
        "@spangate.score(max=9, higher_is_better=False)\ndef size(answer): return len(answer)",
        "own",
    )
    scores = {"polite": RUBRIC, "size": {"python": "own:size"}, "same": {"builtin": "exact_match"}}
    project.suite(
        {"id": "kind", "data": {"answer": "Thank you."}}, "rude", **SECTIONS | {"scores": scores}
    )
    result = project.run()
    assert [(card["scores"], card["passed"]) for card in result["runs"]] == [
        ({"polite": 1, "size": 10, "same": 1}, False),
        ({"polite": 0.25, "size": 8, "same": None}, False),
    ]
    offline()
    assert cli_json("eval", "runs", "--suite", "suite.yaml", cwd=tmp_path)["runs"] == result["runs"]
    project.write("own.py", "raise SystemExit('imported')")
    assert cli_json("eval", "runs", cwd=tmp_path)["runs"] == result["runs"]
    assert server.requests == []
    for run in project.stored():  # less evidence never helps
        assert spangate.evaluate(replace(run, evaluations=())).runs[0].passed is None


def test_what_run_could_not_grade_is_graded_later_from_the_store(server, tmp_path):
    server.script, project = lambda _: (500, "{}"), Project(tmp_path)
    project.agent(AGENT)
    project.suite({"id": "kind", "data": {"to": "ada@example.com"}}, **SECTIONS)
    done = project.attempt()
    assert done.returncode == 2 and "1 failed judge call: HTTP 500" in done.stdout
    assert spangate.evaluate(tmp_path / "runs").runs[0].passed is None
    server.script = grade_politeness
    spangate.evaluate(tmp_path / "runs", judge="m")
    server.requests.clear()
    for suite in (None, tmp_path / "suite.yaml"):
        assert spangate.evaluate(tmp_path / "runs", suite=suite).runs[0].passed is True
    assert server.requests == []


def test_serve_judges_a_sample_of_new_runs_once(server, tmp_path):
    server.script = grade_politeness
    (suite := tmp_path / "suite.yaml").write_text(json.dumps(SECTIONS))
    spans = [span for _ in range(60) for span in run_spans(1_800_000_000, answer="Thank you.")]
    with serving(tmp_path, "--suite", suite, "--judge-sample-rate", 0.5) as live:
        live.send(spans)
        eventually(lambda: live.metric("spangate_runs_total") == 60)
        sampled = eventually(lambda: live.metric("spangate_scored_runs_total"))
        assert live.metric("spangate_judge_tokens_total", kind="input") == 1000 * sampled
    assert 10 < sampled == len(server.requests) < 50
    assert spangate.evaluate(tmp_path / "store").summary.scores["polite"].count == sampled


def test_gate_and_report_ask_only_about_the_runs_that_they_compare(server, tmp_path):
    server.script, store = grade_politeness, tmp_path / "store"
    said = {"old": "Thank you.", "new": "Go away.", "unrelated": "Hello."}
    runs = [
        run_of(finish(f"{text} {case}"), verifier("v", True), case=case, trial=n, commit=commit)
        for commit, text in said.items()
        for case in "abcdefgh"
        for n in (1, 2, 3)
    ]
    Store(store, create=True).add(span for run in runs for span in run.spans)
    (suite := tmp_path / "s.yaml").write_text('scores: {polite: {rubric: "It is polite."}}')
    options = ["--baseline", store, "--baseline-where", "commit=old", "--suite", suite]
    options += ["--candidate-where", "commit=new", "--judge", "m", "--judge-url", server.url]
    done = cli("gate", "--candidate", store, *options)
    assert done.returncode == 4 and "polite" in done.stdout and "The judge (m) made " in done.stdout
    assert not any("Hello." in prompt(request) for request in server.requests)
    server.requests.clear()
    assert cli("report", store, "-o", tmp_path / "r.html", *options).returncode == 0
    assert "BLOCK" in (tmp_path / "r.html").read_text("utf-8") and server.requests == []


def test_run_suite_takes_scores_and_a_judge(server, tmp_path):
    server.script = grade_politeness
    suite = Suite(cases=(spangate.Case("kind"),))
    options = {"trials": 1, "store": tmp_path / "runs", "judge": "m"}
    results = spangate.run_suite(suite, lambda task: "Hi.", scores=[len_of], **options)
    assert [(c.scores, c.success_source) for c in results.runs] == [({"len_of": 3}, "judge")]
    assert spangate.evaluate(tmp_path / "runs").runs == results.runs
    with pytest.raises(spangate.InputError, match="takes `workspace`"):
        spangate.run_suite(suite, lambda task: "Hi.", scores=[lambda workspace: 1], **options)


def len_of(answer):
    return len(answer)
