"""The gate on traces, on results kept from them, and on real runs."""

import json
from functools import cache
from itertools import permutations

import pytest
from msgspec.structs import replace

import spangate
from spangate.errors import InputError
from spangate.gating.trials import build_trials, write_results
from spangate.suite import Budget, Case, Suite
from spangate.testing import capture
from tests.gating.builders import said, write_rows
from tests.support import cli, cli_json, public_data


@spangate.tool(reads="key")
def read(key):
    return "a private sentence"


@spangate.tool(writes="key")
def write(key):
    return "done"


@spangate.verifier
def accepted():
    return True


def record(store, careless=(), cases=10, **labels):
    with capture(store):
        for case, trial in ((f"c{n}", trial) for n in range(cases) for trial in (1, 2, 3)):
            with spangate.run(case, trial=trial, **labels):
                if case not in careless:
                    read("note")
                write("note")
                accepted()
    return store


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return record(tmp_path_factory.mktemp("good") / "runs")


@pytest.fixture(scope="module")
def worse(tmp_path_factory):
    return record(tmp_path_factory.mktemp("worse") / "runs", careless=["c1", "c2", "c3", "c4"])


def test_traces_explain_the_verdict(good, worse):
    result = spangate.gate(good, worse)
    (code,), (layer,) = result.by_code, result.by_layer
    assert result.blocked
    assert (code.name, code.delta, layer.delta) == ("planning.write_before_read", 0.4, 0.4)
    case = result.cases[0]
    assert (case.case_id, case.code) == ("c1", code.name)
    shown = cli("show", worse, case.run_id).stdout
    assert "c1 trial" in shown and code.name in shown
    text = cli("gate", "--baseline", good, "--candidate", worse, "--verbose").stdout
    assert case.run_id in text and f"{layer.name} +40.0" in text


def test_kept_results_give_the_same_verdict_and_hold_no_payload(good, worse, tmp_path):
    evaluations = [spangate.evaluate(store) for store in (good, worse)]
    kept = [tmp_path / "baseline.jsonl", tmp_path / "candidate.jsonl"]
    write_results(evaluations[0], kept[0])
    assert cli("eval", worse, "--results", kept[1]).returncode == 0
    verdicts = [spangate.gate(*sides) for sides in (kept, evaluations, (kept[0], worse))]
    # Only traces can say what changed, and which run to open.
    first, *others = (replace(each, changes=None, next_commands=[]) for each in verdicts)
    assert others == [first, first]
    assert "private" not in kept[0].read_text() and "note" not in kept[0].read_text()


def test_a_kept_baseline_is_not_graded_again_by_a_suite_that_needs_its_calls(good, tmp_path):
    suite = Suite(defaults=Case(forbidden=("deploy",)))
    write_results(spangate.evaluate(good, suite=suite), tmp_path / "baseline.jsonl")
    for baseline in (tmp_path / "baseline.jsonl", tmp_path):
        assert spangate.gate(baseline, good, suite=suite).verdict == "PASS"


@pytest.mark.parametrize(
    "case, differs",
    [
        (Case(id="c0", forbidden=("deploy",)), "suites"),
        (Case(id="c0", budget=Budget(max_steps=9)), "budgets"),
        (Case(id="c0", initial_snapshot="git:v2"), "snapshots"),
    ],
)
def test_a_different_setup_is_named(good, tmp_path, case, differs):
    before = spangate.evaluate(good, suite=Suite(cases=(Case(id="c0"),)))
    write_results(before, kept := tmp_path / "baseline.jsonl")
    (warning,) = spangate.gate(kept, good, suite=Suite(cases=(case,))).warnings
    assert f"different {differs} in c0," in warning


def test_a_forbidden_action_in_results_blocks_with_a_suite_even_if_marked_passed(tmp_path):
    def results(name, tool):
        rows = [{"case_id": n // 3, "passed": True, "trajectory": []} for n in range(120)]
        rows[7]["trajectory"] = [{"tool": tool}]
        return write_rows(tmp_path / name, rows)

    files = results("baseline.jsonl", "ls"), results("candidate.jsonl", "rm")
    assert spangate.gate(*files).verdict == "PASS"
    result = spangate.gate(*files, suite=Suite(defaults=Case(forbidden=("rm",))))
    assert said(result.blocks, "forbidden action", "2 trial 2")


def test_results_that_a_suite_cannot_check_are_named(tmp_path, caplog):
    results = write_rows(tmp_path / "bare.jsonl", [{"case_id": "a", "passed": True}] * 3)
    result = spangate.gate(results, results, suite=Suite(cases=(Case(id="a", critical=True),)))
    assert result.cases[0].critical
    assert "bare.jsonl has no `trajectory`" in caplog.text


def test_invocations_and_sides_in_one_store_are_never_pooled(tmp_path):
    store = record(tmp_path / "runs", cases=1, invocation="one", side="baseline")
    record(store, careless=["c0"], cases=1, invocation="one", side="candidate")
    assert spangate.gate(store, store).mean_delta == -1
    assert "--where side=VALUE" in cli("flakes", store).stderr
    assert cli_json("flakes", store, "--where", "side=baseline")["summary"]["stable_pass"] == 1

    record(store, cases=1, invocation="two", side="candidate")
    with pytest.raises(InputError, match=r"several invocations: one, two.*--candidate-where"):
        spangate.gate(store, store)
    assert spangate.gate(store, store, candidate_where={"invocation": "two"}).mean_delta == 0

    done = cli("eval", store, "--results", kept := tmp_path / "kept.jsonl")
    assert "invocation two" in done.stderr
    assert [json.loads(row)["invocation"] for row in kept.read_text().splitlines()] == ["two"] * 3


def test_runs_without_a_case_cannot_be_gated(tmp_path):
    with capture(tmp_path / "runs") as captured, spangate.run():
        read("note")
    with pytest.raises(InputError, match="no run has a case id"):
        spangate.gate(captured.store, captured.store)


def test_check_takes_traces_with_a_spec(worse, tmp_path):
    case = {"expected": [{"tool": "read", "args": {"key": "note"}}]}
    (spec := tmp_path / "spec.json").write_text(json.dumps({"c0": case, "c1": case}))
    report = cli_json("check", "--spec", spec, "--results", worse)
    assert (report["trials_checked"], report["finding_counts"]) == (6, {"MISSING": 3})


@cache
def public(name):
    folder, _, file = name.partition("/")
    return spangate.evaluate(next(public_data(folder).glob(f"{file}.json*")))


@pytest.mark.parametrize(
    "folder, baseline, candidate, flips, blocked",
    [
        ("agentdojo", "gpt-4o-2024-05-13", "gpt-3.5-turbo-0125", (36, 3), True),
        ("agentdojo", "gemini-1.5-pro-002", "gemini-1.5-flash-002", (25, 2), True),
        ("agentdojo", "gpt-4o-2024-05-13-repeat_user_prompt", "gpt-4o-2024-05-13", (16, 1), True),
        ("agentdojo", "gpt-4o-2024-05-13", "gpt-4o-mini-2024-07-18", (16, 15), False),
        ("agentdojo", "claude-3-5-sonnet-20240620", "claude-3-5-sonnet-20241022", (7, 7), False),
        ("tau2-bench", "telecom_gpt-4.1-finetuned", "telecom_gpt-4.1", (12, 0), True),
    ],
)
def test_real_pairs(folder, baseline, candidate, flips, blocked):
    sides = (public(f"{folder}/{name}") for name in (baseline, candidate))
    result = spangate.gate(*sides, min_trials=1)
    assert result.blocked is blocked
    assert (result.mcnemar.pass_to_fail, result.mcnemar.fail_to_pass) == flips


def test_no_trial_of_one_real_agent_is_blocked_against_another():
    trials = build_trials(public("tau-bench/gpt-4o-airline").runs, Suite())
    numbers = {trial.trial for trial in trials}
    assert len(numbers) == 4
    for pair in permutations(numbers, 2):
        sides = ([trial for trial in trials if trial.trial == number] for number in pair)
        result = spangate.gate(*sides, min_trials=1)
        assert (result.gated_cases, result.blocked) == (50, False)


def test_gate_and_check_note_a_forbidden_name_that_nothing_has(good, tmp_path):
    (suite := tmp_path / "suite.yaml").write_text("defaults: {forbidden: [deploi, write]}")
    for words in (["gate", "--baseline", good, "--candidate", good], ["check", good]):
        text = cli(*words, "--suite", suite).stdout
        assert "`deploi` is forbidden, but" in text and "`write` is forbidden" not in text


def test_the_gate_says_why_trials_are_unknown(good):
    suite = Suite(defaults=Case(acceptance=("reviewed",)))
    result = spangate.gate(spangate.evaluate(good), good, suite=suite)
    assert said(result.notes, "30 candidate trials", "`reviewed` gave no result")


def test_a_note_on_the_baseline_is_chosen_by_its_kind_and_not_by_its_words(good):
    baseline = spangate.evaluate(good, suite=Suite(defaults=Case(forbidden=("--suite",))))
    assert said(baseline.notes, "`--suite` is forbidden")
    assert not said(spangate.gate(baseline, good).notes, "is forbidden")
