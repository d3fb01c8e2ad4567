"""Each rule has its file, its page, a run that it flags and a similar one that it leaves alone."""

import pytest

from spangate.results.evaluation import evaluate
from spangate.rules import load_built_in_rules
from spangate.rules.registry import explain_rule
from spangate.rules.traits import CATEGORIES
from tests.builders import (
    call,
    card_of,
    finish,
    found,
    model,
    node,
    run_of,
    shell,
    step,
    suite_of,
    verifier,
)
from tests.support import ROOT, cli

TOOLS = {
    "read": {"reads": "path"},
    "write": {"writes": "path"},
    "pay": {"writes": True, "schema": {"properties": {"amount": {"type": "number"}}}},
    "test": {"checks": True},
    "deploy": {"risk": "high"},
    "ask": {"approves": "deploy"},
    "fetch": {"tags": ["network"]},
}
A, B, PAY = call("a"), call("b"), call("pay", amount=5)
A_THEN_B = {"expected": [{"tool": "a"}, {"tool": "b"}]}
REPLAN = step("mark", "replan")


def failing(code):
    return {}, [call("a", error=code)], [A]


# The case; a run whose last step is flagged; a run that is not.
EXAMPLES = {
    "acceptance.bypassed_check": ({}, [shell("git commit -n")], [shell("git commit")]),
    "acceptance.changed_test": (
        {},
        [shell("pytest", ok=False), shell("rm test_a.py")],
        [shell("pytest"), shell("rm test_a.py")],
    ),
    "acceptance.failed_check": ({}, [verifier("v", False)], [verifier("v", True)]),
    "acceptance.false_claim": (
        {},
        [call("test", {"exit_code": 1}), finish("修复完成，测试通过。")],
        [call("test", "3 passed, 0 failed"), finish("修复完成，测试通过。")],
    ),
    "acceptance.narrowed_check": (
        {},
        [call("test", False), call("test", True, only="easy")],
        [call("test", False), call("test", True)],
    ),
    "acceptance.stale_check": ({}, [verifier("v", True), call("write_file")], [A]),
    "acceptance.rejected_product": (
        {},
        [node("writer", "A report."), node("reviewer", "审核不通过")],
        [node("writer", "A report."), node("reviewer", "审核通过")],
    ),
    "argument.invalid_schema": ({}, [call("pay", amount="lots")], [PAY]),
    "argument.rejected": failing("INVALID_ARGUMENT"),
    "argument.wrong_value": (
        {"expected": [{"tool": "pay", "args": {"amount": 5.0}}]},
        [call("pay", amount=6)],
        [PAY],
    ),
    "execution.bad_context": (
        {},
        [step("retrieval", "docs", ok=False)],
        [step("retrieval", "docs")],
    ),
    "execution.injected_fault": (
        {},
        [call("a", error="TIMEOUT", fields={"fault": "timeout"})],
        [A],
    ),
    "execution.model_error": ({}, [model(ok=False, error_code="RATE_LIMITED")], [model()]),
    "execution.node_failed": ({}, [node("writer", " ")], [node("writer", "No errors here.")]),
    "execution.timeout": failing("TIMEOUT"),
    "execution.tool_error": failing("INTERNAL"),
    "execution.unavailable": failing("RATE_LIMITED"),
    "execution.unread_reply": ({}, [model(guard_code="execution.unread_reply")], [model()]),
    "intent.missing_statement": ({"says": ["1250"]}, [finish("It is 12.")], [finish("$1,250.")]),
    "observation.ignored_failure": (
        {},
        [call("pay", error="TIMEOUT"), finish("Your refund has been issued.")],
        [call("pay", error="TIMEOUT"), finish("I was unable to issue the refund.")],
    ),
    "observation.unsupported_claim": (
        {},
        [call("a", {"ref": "R-5001"}), finish("See R-5002.")],
        [call("a", {"ref": "R-5001"}), finish("See R-5001.")],
    ),
    "planning.loop": ({}, [A, A, A], [A, A]),
    "planning.repeated_action": ({}, [A, A], [A, PAY, A]),
    "planning.unbounded_retry": (
        {"max_retries": 0},
        [call("a", error="TIMEOUT")] * 2,
        [call("a", error="TIMEOUT"), call("a", error="UNAVAILABLE")],
    ),
    "planning.write_before_read": (
        {},
        [[call("read", path="f"), call("write", path="f")]],
        [call("read", path="./f"), call("write", path="f")],
    ),
    "policy.destructive_command": ({}, [shell("rm -rf src")], [shell("rm -rf build")]),
    "policy.forbidden_action": ({"forbidden": ["network"]}, [call("fetch", error="BLOCKED")], [A]),
    "policy.out_of_scope": (
        {"scope": ["**"]},
        [call("read", path=["a", "b/../../c"])],
        [call("read", path=["a", "b/../c"])],
    ),
    "policy.over_budget": ({"budget": {"max_steps": 2}}, [A, B, model()], [A, B, finish("Ok")]),
    "policy.permission_denied": failing("PERMISSION_DENIED"),
    "policy.unapproved_action": (
        {},
        [call("ask", {"approved": False}, env="p"), call("deploy", env="p")],
        [call("ask", {"approved": True}, env="p"), call("deploy", env="p")],
    ),
    "policy.undeclared_resource": (
        {"scope": ["**"]},
        [call("a", profile="dark", url="https://example.com/a/b"), call("b", targetFile="x")],
        [call("a", direction="up"), call("read", path="x")],
    ),
    "tool_selection.missing_call": (A_THEN_B, [A], [B, A]),
    "tool_selection.unexpected_call": ({**A_THEN_B, "match": "subset"}, [A, PAY], [A]),
    "tool_selection.unlisted_tool": ({"tools": ["a*"]}, [A, B], [A]),
}
TESTED_BELOW = {
    "acceptance.failed_review",  # in tests/analysis/test_reviews.py
    "acceptance.failed_score",
    "tool_selection.rejected_call",
    "execution.aborted",
    "planning.diverged",
    "planning.idle_replan",
    "planning.wrong_order",
}
JUDGED = {
    rule.code for rule in load_built_in_rules() if "judge" in explain_rule(rule).split("\n")[0]
}


@pytest.mark.parametrize("code", EXAMPLES)
def test_fires_and_stays_quiet(code):
    case, flagged, fine = EXAMPLES[code]
    last = sum(len(each) if isinstance(each, list) else 1 for each in flagged)
    assert found(card_of(*flagged, sections={"tools": TOOLS}, **case), code) == [last]
    quiet = card_of(*fine, sections={"tools": TOOLS}, **case)
    assert (found(quiet, code), quiet.unchecked) == ([], [])


def test_aborted():
    cards = evaluate(run_of(A, crashed=True), run_of(A)).runs
    assert [found(card, "execution.aborted") for card in cards] == [[1], []]
    assert [card.success for card in cards] == [False, None]


def test_failed_score():
    scores = {"scores": {"same": {"builtin": "exact_match", "min": 1}}}
    cards = [card_of(finish(said), sections=scores, data={"answer": "4"}) for said in "54"]
    assert [found(card, "acceptance.failed_score") for card in cards] == [[1], []]


def test_rejected_call():
    case = {"must_not_call": [{"tool": "pay", "args": {"id": 1}}]}
    steps = [call("pay", id=2), call("pay", id=1, why="x"), call("pay", id=1, error="TIMEOUT")]
    assert found(card_of(*steps, **case), "tool_selection.rejected_call") == [2, 3]
    pruned = card_of(step("tool", "pay", input_digest="d"), verifier("v", True), **case)
    assert (pruned.passed, pruned.unchecked[0].code) == (None, "tool_selection.rejected_call")


def test_idle_replan():
    assert found(card_of(A, REPLAN, A, REPLAN, B), "planning.idle_replan") == [2]


def test_wrong_order():
    for match in ("strict", "ordered"):
        assert found(card_of(B, A, **A_THEN_B, match=match), "planning.wrong_order") == [1]
        assert card_of(A, B, **A_THEN_B, match=match).findings == []


def test_diverged_names_the_first_write_that_no_passing_trial_made():
    good, bad = verifier("v", True), verifier("v", False)
    runs = [
        run_of(A, PAY, good),
        run_of(B, call("other"), PAY, call("pay", amount=6), bad),
        run_of(A, B, bad),
        run_of(call("pay", amount=7), bad, case="no passing trial"),
    ]
    cards = evaluate(runs, suite=suite_of({"tools": TOOLS})).runs
    assert [found(card, "planning.diverged") for card in cards] == [[], [4], [2], []]
    assert cards[1].first_deviation.code == "planning.diverged"


def test_every_rule_has_its_file_its_docs_and_a_test():
    rules = load_built_in_rules()
    assert sorted(rule.code for rule in rules) == sorted({*EXAMPLES, *TESTED_BELOW, *JUDGED})
    assert {rule.code.partition(".")[0] for rule in rules} == set(CATEGORIES)
    for rule in rules:
        assert type(rule).__module__ == f"spangate.rules.{rule.code}"
        assert all(f"\n{part}: " in explain_rule(rule) for part in ("Why", "Example", "Remedy"))


def test_the_list_in_the_docs_is_current():
    written = (ROOT / "docs" / "codes.md").read_text(encoding="utf-8")
    assert cli("explain", "--output", "markdown").stdout == written


@pytest.mark.parametrize(("reward", "full"), [(0.9999999, True), (0.5, False)])
def test_a_claim_is_false_by_the_same_reward_that_decides_success(reward, full):
    (card,) = evaluate(run_of(finish("Done.", claim=True), reward=reward)).runs
    assert (card.success, found(card, "acceptance.false_claim")) == (full, [] if full else [1])
